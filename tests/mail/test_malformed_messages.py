"""Surrogates, parser panics and unexpected exceptions must not disable classification or training."""

import gzip
import subprocess
import sys
from types import SimpleNamespace

import cramjam
import pytest
import webencodings

from nbfilter.errors import InputError
from nbfilter.mail import mime
from nbfilter.mail.message_file import decompress_message
from nbfilter.mail.parser import parse_message
from nbfilter.testing.sample_messages import generate_ham, generate_spam
from nbfilter.text.charsets import decode_text

GTUBE = b"XJS*C4JDBQADN1.NSBN3*2IDNEN*GTUBE-STANDARD-ANTI-UBE-TEST-EMAIL*C.34X"
SURROGATE_ADDRESS = b"=?utf-7?Q?a+2AA-?=@a.example"
# U+D800 as UTF-7, UTF-8, UTF-16 in both byte orders, and Python's escape codecs would write it.
ENCODED_SURROGATES = (b"+2AA-", b"\xed\xa0\x80", b"\x00\xd8", b"\xd8\x00", b"\\ud800")


class PanicException(BaseException):
    """Like PyO3's class, which cannot be imported."""


def raise_panic(*_, **__):
    raise PanicException


def test_no_charset_decodes_to_a_surrogate():
    labels = [*webencodings.LABELS, "", "utf-7", "unicode-1-1-utf-7", "unicode_escape", "utf-32"]
    for label in labels:
        for data in ENCODED_SURROGATES:
            text = decode_text(data, label)
            assert not any("\ud800" <= character <= "\udfff" for character in text), (label, data)


def test_utf7_surrogate_pair_is_kept_and_lone_surrogate_is_replaced():
    assert decode_text(b"+2D3eAA- a+2AA-b +3AA-", "utf-7") == "😀 a\ufffdb \ufffd"


@pytest.mark.parametrize("header_name", [b"From", b"Reply-To", b"X-Mailer"])
def test_gtube_with_a_surrogate_in_a_header_is_spam_and_is_trainable(trained_filter, header_name):
    raw = b"%s: %s\n\n%s\n" % (header_name, SURROGATE_ADDRESS, GTUBE)
    assert trained_filter.classify_and_tag(raw, None, "test").result.verdict == "spam"
    assert trained_filter.learn(raw, "spam")


def test_train_accepts_a_message_with_a_surrogate(cli, tmp_path):
    result = cli("train", "--spam", write_messages(tmp_path, b"Reply-To: %s\n\ntext" % SURROGATE_ADDRESS, 5))
    assert "Learned 5 new messages of 5." in result.out
    assert result.status == 0


def write_messages(parent_directory, special_message, message_count):
    """Write `message_count` files, of which 2.eml holds `special_message`, and return their directory."""
    directory = parent_directory / "messages"
    directory.mkdir()
    for index in range(message_count):
        (directory / f"{index}.eml").write_bytes(special_message if index == 2 else generate_spam(index))
    return directory


# Runs in a new process, since forking one that has threads is unsafe.
FAILING_PARSER_SCRIPT = """
import sys
from nbfilter.classifier import analyzer
from nbfilter.cli import main

def parse_or_raise(raw, trusted_servers, parse_message=analyzer.parse_message):
    if raw.startswith(b"X-Fail:"):
        raise ValueError("private text")
    return parse_message(raw, trusted_servers)

analyzer.parse_message = parse_or_raise
sys.exit(main())
"""


@pytest.mark.parametrize("message_count", [5, 520], ids=["serial", "parallel"])
def test_train_names_counts_and_skips_failing_messages(tmp_path, message_count):
    directory = write_messages(tmp_path, b"X-Fail: yes\n" + generate_ham(1), message_count)
    (directory / "3.eml").write_bytes(gzip.compress(generate_spam(3))[:20])

    command = [sys.executable, "-X", "cpu_count=2", "-c", FAILING_PARSER_SCRIPT, "train", "--spam", directory]
    result = subprocess.run(command, capture_output=True, text=True)

    assert f"Learned {message_count - 2} new messages of {message_count}." in result.stdout
    assert "Skipped 2 messages that could not be read." in result.stdout
    assert result.returncode == 1
    assert result.stderr.count(f"cannot parse '{directory}/2.eml': ValueError") == 1
    assert result.stderr.count("3.eml") == 1
    assert "private text" not in result.stderr


class PanickingPart(SimpleNamespace):
    """A lazy MIME part that panics when its content is decoded."""

    content = property(raise_panic)


def parse_to_panicking_part(*_, **__):
    return PanickingPart(content_type="text/plain", children=[], filename="", headers={})


@pytest.mark.parametrize("parser", [raise_panic, parse_to_panicking_part])
def test_parser_panic_falls_back_to_the_raw_body(trained_filter, monkeypatch, parser):
    monkeypatch.setattr(mime, "parse_email_tree", parser)
    raw = b"Subject: test\n\n" + GTUBE
    assert parse_message(raw).parser_flags == ("unparsed", "raw-body")
    assert trained_filter.classify(raw).verdict == "spam"
    assert trained_filter.learn(raw, "spam")


@pytest.mark.parametrize("exception_type", [KeyboardInterrupt, SystemExit])
def test_interrupt_in_the_parser_is_not_converted(monkeypatch, exception_type):
    def raise_interrupt(*_, **__):
        raise exception_type

    monkeypatch.setattr(mime, "parse_email_tree", raise_interrupt)
    with pytest.raises(exception_type):
        parse_message(generate_ham(1))


def test_decompressor_panic_is_an_input_error(monkeypatch):
    monkeypatch.setattr(cramjam, "gzip", SimpleNamespace(decompress_into=raise_panic))
    with pytest.raises(InputError, match="cannot be decompressed"):
        decompress_message(gzip.compress(generate_ham(1)), "message.gz")
