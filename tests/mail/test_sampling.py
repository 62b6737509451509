"""A long text is sampled, so that visible padding does not displace the rest."""

import pytest

from nbfilter.mail.parser import MAX_TEXT_LENGTH, parse_message
from nbfilter.testing.sample_messages import compose_message, generate_ham, generate_spam

PADDING = "minutes of the meeting " * 200
SPAM_TEXT = "Claim your $500 prize NOW!"


@pytest.mark.parametrize("content_type", ["text/plain", "text/html"])
@pytest.mark.parametrize(("before", "after"), [(1, 0), (0, 1), (1, 1), (1, 4), (4, 1)])
def test_sample_contains_the_text_next_to_padding(content_type, before, after):
    raw = f"Content-Type: {content_type}\n\n{PADDING * before}{SPAM_TEXT} {PADDING * after}"
    parsed = parse_message(raw.encode())
    assert SPAM_TEXT in parsed.text
    assert len(parsed.text) <= MAX_TEXT_LENGTH
    assert set(parsed.text.split()) == {*PADDING.split(), *SPAM_TEXT.split(), "..."}


def test_text_within_the_limit_is_not_sampled():
    parsed = parse_message(b"\n" + b"x" * MAX_TEXT_LENGTH)
    assert (parsed.text, parsed.text_prefix) == ("x" * MAX_TEXT_LENGTH, "")


def test_sampled_message_keeps_its_prefix_for_rules():
    assert parse_message(f"\n{PADDING}".encode()).text_prefix == PADDING[:MAX_TEXT_LENGTH]


def test_links_outside_the_sample_are_extracted():
    parsed = parse_message(f"\n{PADDING}{SPAM_TEXT} {PADDING}www.prize.example {PADDING}".encode())
    assert "prize.example" not in parsed.text
    assert parsed.links == (("www.prize.example", ""),)


def test_attachment_does_not_cause_a_long_body_to_be_sampled():
    body = PADDING[:2000].strip()
    raw = (
        f"Content-Type: multipart/mixed; boundary=b\n\n--b\n\n{body}\n"
        f"--b\nContent-Type: text/plain; name=a.txt\n\n{'log ' * 5000}\n--b--\n"
    )
    assert parse_message(raw.encode()).text.startswith(f"{body} log")


def test_spam_after_ham_padding_is_not_ham(trained_filter):
    def join_texts(generate, count):
        return " ".join(parse_message(generate(index)).text for index in range(count))

    padding = join_texts(generate_ham, 20)
    padded_spam, long_ham = (
        trained_filter.classify(
            compose_message("someone@other.test", "Hello", f"{padding} {text}", 1, "Other")
        )
        for text in (join_texts(generate_spam, 3), padding)
    )
    assert (padded_spam.verdict, padded_spam.reason) == ("unsure", "a part of this long text scores as spam")
    assert long_ham.verdict == "ham"
