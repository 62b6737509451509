"""After padding, either the text is extracted or a parser flag names the limit that was reached."""

import tracemalloc

import pytest

from nbfilter.mail.content_hash import compute_content_hash
from nbfilter.mail.parser import parse_message
from nbfilter.mail.result import UNSCORED
from nbfilter.mail.tagging import insert_result_headers

SPAM_TEXT = b"Claim your prize"
HTML = b"Content-Type: text/html\n\n"
MIXED = b"Content-Type: multipart/mixed; boundary=b\n\n"


def build_nested_parts(level_count):
    return b"".join(
        b"Content-Type: multipart/mixed; boundary=b%dx\n\n--b%dx\n" % (n, n) for n in range(level_count)
    )


PADDING_WITHIN_LIMITS = {
    "a long comment": lambda: HTML + b"<!--" + b"-" * 2_000_000 + b"-->",
    "much CSS": lambda: HTML + b"<style>" + b".a{color:red}" * 100_000 + b"</style>",
    "deep elements": lambda: HTML + b"<div><b x=1>" * 10_000,
    "unclosed quotes": lambda: HTML + b'<a href="' * 20_000 + b">",
    "control characters": lambda: b"\n" + b"\0\x1b" * 50_000,
    "combining marks": lambda: b"Content-Type: text/plain; charset=utf-8\n\n" + "\u0301".encode() * 50_000,
    "blank parts": lambda: MIXED + b"--b\n\n \n" * 900 + b"--b\n\n",
    "300 levels": lambda: build_nested_parts(300) + b"\n",
    "unfinished encoded words": lambda: b"Subject: " + b"=?a?q?" * 100_000 + b"\n\n",
}
PADDING_OVER_LIMITS = [
    ("long-markup", lambda: HTML + b"<i></i>" * 20_000),
    ("long-text", lambda: HTML + b"<!--" + b"x" * 5_000_000 + b"-->"),
    ("many-parts", lambda: MIXED + b"--b\n\n\n" * 5000 + b"--b\n\n"),
    ("long-message", lambda: MIXED + b"--b\n\n\n" * 400_000 + b"--b\n\n"),
    ("long-message", lambda: b"Content-Type: message/rfc822\n\n" * 250 + b"\n" + b" " * 1_000_000),
    ("long-message", lambda: b"Subject: x" + b"\n " * 400_000 + b"\n\n"),
    ("more-text", lambda: b"\n" + b". " * 2000),
    ("many-links", lambda: HTML + b"".join(b"<img src=//h%d.example>" % n for n in range(50))),
]


@pytest.mark.parametrize("padding", PADDING_WITHIN_LIMITS)
def test_text_after_padding_is_extracted(padding):
    assert SPAM_TEXT.decode() in parse_message(PADDING_WITHIN_LIMITS[padding]() + SPAM_TEXT).text


@pytest.mark.parametrize(("flag", "padding"), PADDING_OVER_LIMITS)
def test_exceeded_limit_sets_a_parser_flag(flag, padding):
    assert flag in parse_message(padding() + SPAM_TEXT).parser_flags


@pytest.mark.parametrize(
    ("first_line", "line"), [(b"X-Spam-Flag: YES", b"\n "), (b" ", b"\n "), (b"A: b", b"\nX-Spam-Flag:\nA:")]
)
def test_many_short_header_lines_are_hashed_and_tagged_in_bounded_memory(first_line, line):
    raw = first_line + line * 20_000 + b"\n\n"
    tracemalloc.start()
    try:
        insert_result_headers(raw, UNSCORED, compute_content_hash(raw), b"secret")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 4 * len(raw) + 300_000


def test_a_large_forwarded_message_keeps_its_text_and_encoded_file_name():
    raw = (
        b"Content-Type: message/rfc822\n\n" + MIXED + b"--b\nContent-Transfer-Encoding: base64\n\nSGk=\n"
        b'--b\nContent-Type: application/pdf; name="=?utf-8?q?caf=C3=A9.pdf?="\n\n'
        + b"?" * 100_000
        + b"\n--b--\n"
    )
    parsed = parse_message(raw)
    assert (parsed.text, parsed.attachments) == ("Hi", (("café.pdf", "application/pdf"),))
