"""The built-in ham withholds spam verdicts from kinds of mail of which the user has no ham examples."""

import os
import random
import shutil
import string
import subprocess
import sys

import numpy as np
import pytest

from nbfilter import Filter
from nbfilter.classifier.builtin_ham import compute_builtin_features
from nbfilter.classifier.example import LabeledMessage
from nbfilter.storage.synchronizer import SNAPSHOT_FILENAME
from nbfilter.testing.sample_messages import generate_spam
from tests.support.generated_mail import generate_examples
from tests.support.state import get_model, read_examples, refit_model

WITHHELD_REASON = "it resembles the built-in ham more than the spam examples"
FOOTER_SENTENCES = [
    "You are receiving this email because you have an account with us.",
    "Unsubscribe, manage your preferences or read our privacy policy.",
    "All rights reserved. Please do not reply to this email.",
    "If you have any questions, contact customer support.",
    "Thank you for your order. Your payment is secure and shipping is free.",
]


def compose_html_message(name, address, subject, text, seed):
    domain = address.partition("@")[2]
    return (
        f"From: {name} <{address}>\nTo: you@example.org\nSubject: {subject}\n"
        f"Date: Mon, 3 Mar 2025 10:00:00 +0000\nMessage-ID: <{seed}@{domain}>\nMIME-Version: 1.0\n"
        f"DKIM-Signature: v=1; a=rsa-sha256; d={domain}; s=key; b=AAAA\n"
        f"List-Unsubscribe: <https://{domain}/unsubscribe>\nContent-Type: text/html; charset=utf-8\n\n"
        f'<html><body><p>{text}</p><a href="https://{domain}/account">View your account</a></body></html>\n'
    ).encode()


def generate_html_spam(seed):
    rng = random.Random(seed)
    text = generate_spam(seed).decode().partition("\n\n")[2] + " ".join(rng.sample(FOOTER_SENTENCES, 3))
    name = "".join(rng.choices(string.ascii_lowercase, k=8))
    return compose_html_message("Rewards", f"{name}{seed}@{name}.com", "Your order of prizes", text, seed)


def generate_receipt(seed):
    text = (
        f"Thank you for your order. We have received your payment for order {4100 + seed}. "
        "Subtotal $42.00, shipping $4.50, tax $3.10, total $49.60, paid with the card ending in 4242. "
        "We will send a tracking number when your items have shipped. If you have any questions about "
        "this receipt, visit our help center or contact customer support."
    )
    return compose_html_message("Kettle Store", "orders@kettlestore.com", "Your order receipt", text, seed)


@pytest.fixture
def html_spam_filter(empty_filter):
    """A filter whose ham examples are all plain text, and whose spam examples are all HTML."""
    spam = [LabeledMessage(generate_html_spam(seed), "spam") for seed in range(1000, 1030)]
    empty_filter.learn_many(generate_examples(30, 0) + spam)
    return empty_filter


def test_features_are_the_same_in_another_process():
    program = (
        "from nbfilter.classifier.builtin_ham import compute_builtin_features\n"
        "print(*(features.checksum for features in compute_builtin_features()))"
    )
    environment = os.environ | {"PYTHONHASHSEED": "1", "TZ": "Asia/Shanghai", "LC_ALL": "C"}
    output = subprocess.check_output([sys.executable, "-c", program], env=environment)
    checksums = [features.checksum for features in compute_builtin_features()]
    assert list(map(int, output.split())) == checksums
    assert len(set(checksums)) == len(checksums) > 400


def test_builtin_messages_are_not_counted_as_examples(empty_filter):
    empty_filter.learn_many(LabeledMessage(generate_spam(seed), "spam") for seed in range(12))
    assert get_model(empty_filter).fit.builtin_increments
    assert empty_filter.get_example_counts() == {"spam": 12, "ham": 0}
    assert empty_filter.get_missing_example_counts() == {"ham": 10}
    assert empty_filter.get_status().example_count == len(read_examples(empty_filter)) == 12


def test_receipt_is_withheld_when_all_html_examples_are_spam(html_spam_filter):
    result = html_spam_filter.classify(generate_receipt(1))
    assert result.score > html_spam_filter.settings.spam_above
    assert (result.verdict, result.reason) == ("unsure", WITHHELD_REASON)
    assert html_spam_filter.classify(generate_html_spam(1)).verdict == "spam"


def test_spam_label_on_similar_mail_overrides_the_builtin_ham(html_spam_filter):
    html_spam_filter.learn(generate_receipt(2), "spam")
    assert html_spam_filter.classify(generate_receipt(1)).verdict == "spam"
    refit_model(html_spam_filter)
    assert html_spam_filter.classify(generate_receipt(1)).verdict == "spam"


def test_replay_of_the_log_gives_the_same_table(html_spam_filter, tmp_path):
    html_spam_filter.learn(generate_receipt(2), "spam")  # an incremental update after the refit
    directory = shutil.copytree(
        html_spam_filter.state_directory,
        tmp_path / "replica",
        ignore=shutil.ignore_patterns(SNAPSHOT_FILENAME),
    )
    with Filter.open(directory) as replica:
        actual, expected = get_model(replica), get_model(html_spam_filter)
        assert expected.table.layer_counts.any()
        assert np.array_equal(actual.table.layer_counts, expected.table.layer_counts)
        assert np.array_equal(actual.table.global_counts, expected.table.global_counts)
        assert actual.fit.builtin_threshold == expected.fit.builtin_threshold > 0
