"""End-to-end classification of obfuscated spam."""

from email.message import EmailMessage

import pytest

from nbfilter.mail.parser import parse_message
from nbfilter.testing.sample_messages import generate_ham, generate_spam
from tests.support.samples import train_on_samples

HEADERS, _, SPAM_TEXT = generate_spam(1).decode().partition("\n\n")
SENDER_HEADERS = HEADERS.partition("\nMIME-Version")[0] + "\n"
HAM_TEXT = " ".join(" ".join(parse_message(generate_ham(index)).text for index in range(20)).split()[:500])
HTML = SENDER_HEADERS + "Content-Type: text/html; charset=utf-8\n\n"
HIDDEN = f'<div style="display:none">{HAM_TEXT}</div>'
ALTERNATIVE = SENDER_HEADERS + "Content-Type: multipart/alternative; boundary=b\n\n--b\n{}\n--b\n{}\n--b--\n"
PLAIN_PART, HTML_PART = f"\n{HAM_TEXT}", f"Content-Type: text/html\n\n{SPAM_TEXT}"


def insert_inside_words(character):
    words = (
        word[:2] + character + word[2:] if word[:3].isalpha() and word[2:] else word
        for word in SPAM_TEXT.split()
    )
    return f"{HEADERS}\n\n{' '.join(words)}"


OBFUSCATED_MESSAGES = {
    "zero-width": insert_inside_words("\u200b"),
    "combining": insert_inside_words("\u0336"),
    "stars": insert_inside_words("*"),
    "homoglyphs": f"{HEADERS}\n\n{SPAM_TEXT.translate(str.maketrans('aceopxy', 'асеорху'))}",
    "hidden before": HTML + HIDDEN + SPAM_TEXT,
    "hidden after": HTML + SPAM_TEXT + HIDDEN,
    "alternative before": ALTERNATIVE.format(PLAIN_PART, HTML_PART),
    "alternative after": ALTERNATIVE.format(HTML_PART, PLAIN_PART),
    "CSS": f"{HTML}<style>{'.wide { margin: 0 }' * 2200}</style>{SPAM_TEXT}",
    "signatures": f"ARC-Seal: b={'x' * 4000}\nDKIM-Signature: b={'y' * 4000}\n{HEADERS}\n\n{SPAM_TEXT}",
    "no boundary": f"{SENDER_HEADERS}Content-Type: multipart/mixed; boundary=b\n\n{SPAM_TEXT}",
    "not base64": f"{SENDER_HEADERS}Content-Transfer-Encoding: base64\n\n{SPAM_TEXT}",
    "forged ham headers": f"X-Spam-Status: No, score=-9\nX-Spam-Flag: NO\n{HEADERS}\n\n{SPAM_TEXT}",
}


def test_obfuscated_spam_is_classified_as_spam(trained_filter):
    verdicts = {
        name: trained_filter.classify(message.encode()).verdict
        for name, message in OBFUSCATED_MESSAGES.items()
    }
    assert verdicts == dict.fromkeys(OBFUSCATED_MESSAGES, "spam")


def test_emoji_and_russian_do_not_make_ham_spam(trained_filter):
    assert trained_filter.classify(generate_ham(1) + "🎉 👩‍👩‍👧 Спасибо, хорошо!".encode()).verdict == "ham"


def test_chinese_spam_is_detected_in_any_charset_or_variant(empty_filter):
    train_on_samples(empty_filter, language="zh")
    text = generate_spam(1, "zh").decode()
    variants = [
        text.replace("utf-8", "gb2312").encode("gbk"),
        text.replace("; charset=utf-8", "").encode("gbk"),
        text.translate(str.maketrans("发优贷奖", "發優貸獎")).encode(),
        "".join(f"{letter}*" if letter in "发贷大现" else letter for letter in text).encode(),
    ]
    assert [empty_filter.classify(raw).verdict for raw in variants] == ["spam"] * 4


@pytest.mark.parametrize("megabytes", [3, 60])
def test_spam_with_a_large_attachment_is_classified_as_spam(trained_filter, megabytes):
    raw = f"{SENDER_HEADERS}Content-Type: multipart/mixed; boundary=b\n\n--b\n\n{SPAM_TEXT}\n--b\n".encode()
    raw += b"Content-Type: application/pdf\nContent-Transfer-Encoding: base64\n\n"
    assert (
        trained_filter.classify(raw + (b"A" * 63 + b"\n") * (megabytes << 14) + b"--b--\n").verdict == "spam"
    )


def test_message_with_only_a_pdf_is_trainable(trained_filter):
    def generate_pdf_message(index):
        message = EmailMessage()
        message["From"] = f"billing{index}@pay-now.example"
        message.add_attachment(
            b"%PDF", maintype="application", subtype="pdf", filename=f"overdue {index}.pdf"
        )
        message.set_boundary(f"b{index}")
        return bytes(message)

    for index in range(10):
        trained_filter.learn(generate_pdf_message(index), "spam")
    assert trained_filter.classify(generate_pdf_message(99)).verdict == "spam"
