import pytest

from nbfilter.mail.parser import parse_message


def parse_with_subject(subject):
    return parse_message(f"Subject: {subject}\nThread-Topic: {subject}\n\nText".encode())


@pytest.mark.parametrize("prefix", ["", "Re: ", "[garden] Fwd: "])
@pytest.mark.parametrize(
    "mark",
    [
        "***SPAM***",
        "*** SPAM ***",
        "*****SPAM(7.2)*****",
        "[SPAM]",
        "[Spam] [SPAM 5.1]",
        "{Spam?}",
        "[Suspected Spam]",
        "SPAM:",
        "=?utf-8?q?=5BSPAM=5D?=",
        "=?utf-8?b?W+Weg+WcvumCruS7tl0=?=",
    ],
)
def test_spam_mark_does_not_change_the_parsed_message(prefix, mark):
    assert parse_with_subject(f"{prefix}{mark} Keys") == parse_with_subject(f"{prefix}Keys")


@pytest.mark.parametrize("subject", ["Spam: a history", "[spam-users] Hello", "Why is [SPAM] added?"])
def test_subject_about_spam_is_unchanged(subject):
    assert parse_with_subject(subject).subject == subject


def test_subject_is_in_display_order():
    assert parse_with_subject("=?utf-8?q?Your_=E2=80=AEsunob?=").subject == "Your bonus"
