import email
import email.policy
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nbfilter.mail.content_hash import compute_content_hash
from nbfilter.mail.result import Result
from nbfilter.mail.tagging import insert_result_headers, read_signed_verdict
from nbfilter.testing.sample_messages import generate_ham

SECRET = b"secret"
SPAM = Result("spam", 0.99, 4.6)
HAM = Result("ham", 0.01, -4.6)
RESULT_HEADER_LINE = re.compile(rb"X-(?:NBFilter-\w+|Spam-Status|Spam-Flag): .*\n")


def tag_message(raw, result=SPAM):
    return bytes(insert_result_headers(raw, result, compute_content_hash(raw), SECRET))


def test_result_headers_use_the_spamassassin_format():
    spam, ham = (email.message_from_bytes(tag_message(generate_ham(1), result)) for result in (SPAM, HAM))
    assert (spam["X-NBFilter-Verdict"], spam["X-NBFilter-Score"], spam["X-Spam-Flag"]) == (
        "spam",
        "0.9900",
        "YES",
    )
    assert spam["X-Spam-Status"].startswith("Yes, score=5.0 required=5.0")
    assert ham["X-Spam-Status"].startswith("No, score=-4.6 required=5.0")
    assert "X-Spam-Flag" not in ham


FRAGMENTS = [
    b"\n",
    b"\r\n",
    b"\r",
    b" ",
    b"\t",
    b"From ",
    b"Subject: a",
    b"To:",
    b"\0",
    b"\xff",
    b"text",
    b":",
]


@given(st.lists(st.sampled_from(FRAGMENTS), max_size=12).map(b"".join))
def test_tagging_changes_only_the_result_headers(raw):
    tagged = tag_message(raw)
    remainder = RESULT_HEADER_LINE.sub(b"", tagged)
    if (
        remainder != raw
    ):  # a blank line separates an unterminated last line of white space from the result headers
        start = raw.rfind(b"\n") + 1
        assert raw[start:].startswith((b" ", b"\t"))
        assert remainder in (raw[:start] + b"\n" + raw[start:], raw[:start] + b"\r\n" + raw[start:])
    else:
        assert read_signed_verdict(tagged, SECRET).verdict == "spam"
    assert len(RESULT_HEADER_LINE.findall(tag_message(tagged))) == 5


@pytest.mark.parametrize("newline", [b"\n", b"\r\n"])
def test_repeated_folded_and_mixed_case_forged_headers_are_removed(newline):
    forged = b"X-Spam-Flag: YES\nx-spam-FLAG : yes\nX-NBFilter-Verdict:\n spam\n\tspam\n"
    forged += b"X-NBFilter-Category: Bills\n"
    expected = b"Subject: hello\nX-Spam-Level: ***\n\nX-Spam-Flag: in the body\n"
    raw = (forged + expected.replace(b"\n\n", b"\nX-Spam-Status: Yes\n\n")).replace(b"\n", newline)
    lines = tag_message(raw, HAM).split(newline)
    assert lines[0] == b"X-NBFilter-Verdict: ham"
    assert b"\n".join(lines[4:]) == expected


def test_an_mbox_separator_stays_first():
    assert (
        tag_message(b"From a@b Mon Jan  1 00:00:00 2024\n" + generate_ham(1)).split(b"\n")[1]
        == b"X-NBFilter-Verdict: spam"
    )


def test_signature_survives_delivery_and_has_a_unique_nonce():
    first, second = tag_message(generate_ham(1)), tag_message(generate_ham(1))
    delivered = (b"Return-Path: <a@b>\nReceived: by mx\n with LMTP\nX-TUID: x\n" + first).replace(
        b"\n", b"\r\n"
    )
    assert (
        read_signed_verdict(delivered, SECRET)
        == read_signed_verdict(first, SECRET)
        != read_signed_verdict(second, SECRET)
    )


def test_signature_rejects_another_secret_changed_content_and_added_headers():
    genuine = tag_message(generate_ham(1), HAM)
    assert read_signed_verdict(genuine, SECRET).verdict == "ham"
    assert read_signed_verdict(genuine, b"another secret") is None
    assert read_signed_verdict(genuine + b"P.S. buy pills\n", SECRET) is None
    assert read_signed_verdict(genuine.replace(b": ham", b": unsure"), SECRET) is None
    assert read_signed_verdict(b"X-Spam-Flag: YES\n" + genuine, SECRET) is None


@pytest.mark.parametrize("newline", [b"\n", b"\r\n"])
@pytest.mark.parametrize(
    "category",
    ["账单", "账" * 16, "账单 a" * 60, "Büro 😀" * 9, "=?b?" * 20, "a" * 1200],
    ids=["short", "16-han", "long", "emoji", "encoded-word-syntax", "long-ascii"],
)
def test_encoded_category_is_within_rfc_2047_limits_and_its_signature_verifies(category, newline):
    raw = generate_ham(1).replace(b"\n", newline)
    message = tag_message(raw, HAM._replace(category=category))
    lines = message.removesuffix(raw).split(newline)
    assert max(len(line) for line in lines if b"Category" in line or line.startswith(b" ")) <= 76
    assert not any(b"\n" in line for line in lines)
    assert email.message_from_bytes(message, policy=email.policy.default)["X-NBFilter-Category"] == category
    assert read_signed_verdict(message, SECRET).category == category
    assert RESULT_HEADER_LINE.sub(b"", tag_message(message)) == raw


def test_released_signature_with_an_overlong_encoded_word_verifies():
    message = (
        b"X-NBFilter-Verdict: ham\n"
        b"X-NBFilter-Score: 0.0100\n"
        b"X-NBFilter-Seal: ham bec8eb29b02ff7fc bc0f1b12d819749918bb2c10c79a5c32\n"
        b"X-Spam-Status: No, score=-4.6 required=5.0 tests=NBFILTER_HAM\n"
        b"X-NBFilter-Category: =?utf-8?B?6LSm6LSm6LSm6LSm6LSm6LSm6LSm6LSm6LSm6LSm6LSm6LSm6LSm6LSm6LSm6LSm?=\n"
        b"Subject: invoice\n"
        b"\n"
        b"text\n"
    )
    assert read_signed_verdict(message, SECRET).category == "账" * 16


def test_signature_rejects_a_line_folded_into_the_category():
    message = tag_message(generate_ham(1), HAM._replace(category="Bills"))
    assert read_signed_verdict(message, SECRET).category == "Bills"
    assert read_signed_verdict(message.replace(b"Bills\n", b"Bills\n paid\n"), SECRET) is None


def test_content_hash_depends_on_body_and_subject():
    assert compute_content_hash(generate_ham(1)) != compute_content_hash(generate_ham(1) + b"more\n")
    assert compute_content_hash(generate_ham(1)) != compute_content_hash(
        generate_ham(1).replace(b"Subject: ", b"Subject: Re: ")
    )


def test_result_header_after_a_bare_carriage_return_is_neutralized():
    raw = b"Subject: hi\rX-Spam-Flag: YES\n\rx-nbfilter-verdict: spam\nTo: you\n\ntext\n"
    parsed = email.message_from_bytes(tagged := tag_message(raw, HAM))
    assert (parsed.get_all("X-NBFilter-Verdict"), parsed["X-Spam-Flag"], parsed["To"]) == (
        ["ham"],
        None,
        "you",
    )
    assert read_signed_verdict(tagged, SECRET)
    assert not read_signed_verdict(tagged.replace(b" X-Spam-Flag", b"\rX-Spam-Flag"), SECRET)


def test_byte_order_mark_is_ignored_by_hashing_and_removed_by_tagging():
    assert compute_content_hash(b"\xef\xbb\xbf" + generate_ham(1)) == compute_content_hash(generate_ham(1))
    assert RESULT_HEADER_LINE.sub(b"", tag_message(b"\xef\xbb\xbf" + generate_ham(1))) == generate_ham(1)


def test_long_header_name_does_not_cause_backtracking():
    raw = b"X-" + b"spam" * 500_000 + b"\n" + generate_ham(1)  # backtracking over it would take hours
    assert tag_message(raw).endswith(raw)
