"""Pins the fast-mail-parser behavior that each workaround depends on, next to the workaround's result.

If an assertion about the library fails after an upgrade, the workaround that the test names may be obsolete.
"""

import pytest
from fast_mail_parser import DecodeError, ParseError, parse_email_tree

from nbfilter.mail import mime
from nbfilter.mail.parser import parse_message


def parse_with_library(raw):
    return parse_email_tree(raw, mode="lazy")


@pytest.mark.parametrize("body", [b"SGVsbG8sIHdvcmxkISE", b"SGVsbG8sIHdvcmxkISE=\n-- \nA list footer."])
def test_rename_encoding_headers_recovers_base64_that_the_library_rejects(body):
    raw = b"Content-Transfer-Encoding: base64\n\n" + body
    with pytest.raises(DecodeError):
        _ = parse_with_library(raw).content
    tree = mime.MimeTree(raw, bypass_decoder=True)
    assert tree.decode_content(tree.root)[0].startswith(b"Hello, world!!\n")


def test_decode_content_rejects_quoted_printable_whose_8_bit_bytes_the_library_drops():
    raw = b"Content-Transfer-Encoding: quoted-printable\n\ncaf\xe9=21"
    assert parse_with_library(raw).content == b"caf!"
    tree = mime.MimeTree(raw)
    with pytest.raises(DecodeError, match="8-bit"):
        tree.decode_content(tree.root)


def test_get_filename_decodes_an_encoded_word_that_the_library_leaves():
    raw = b'Content-Type: application/pdf; name="a=?utf-8?q?=C3=A9?=b.pdf"\n\n'
    assert "=?utf-8?" in parse_with_library(raw).filename
    tree = mime.MimeTree(raw)
    assert tree.get_filename(tree.root) == "aéb.pdf"


def test_read_raw_body_recovers_a_message_that_the_library_rejects():
    raw = b" continuation\nSubject: test\n\nHello"
    with pytest.raises(ParseError):
        parse_with_library(raw)
    assert parse_message(raw).text == "Hello"


def test_keep_content_headers_omits_headers_that_the_library_decodes():
    headers = b"Subject: =?utf-8?q?a?=\nContent-Type: text/html"
    assert parse_with_library(headers + b"\n\nHello").headers["Subject"] == ["a"]
    part = parse_with_library(mime.keep_content_headers(headers, b"\nHello"))
    assert "Subject" not in part.headers
    assert (part.content_type, part.content) == ("text/html", b"Hello")


def test_mask_encoded_words_bounds_a_scan_that_the_library_does_not_limit():
    raw = b"Subject: " + b"=?a?q?" * 3000 + b" x\n =?utf-8?q?end?=\n\n=?"
    assert parse_with_library(raw).headers["Subject"][0].endswith("end")
    tree = mime.MimeTree(raw)
    assert "=?" not in tree.root.headers["Subject"][0]
    assert tree.decode_content(tree.root)[0] == b"=?"


def test_limit_parser_input_bounds_a_header_count_that_the_library_does_not_limit():
    header_count = mime.MAX_SEPARATORS + 1
    raw = b"A: b\n" * header_count + b"\n"
    assert len(parse_with_library(raw).headers["A"]) == header_count
    tree = mime.MimeTree(raw)
    assert tree.is_truncated
    assert len(tree.root.headers["A"]) < header_count // 5
