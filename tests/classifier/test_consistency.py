"""The feature group that describes how well the parts of a message agree on its sender."""

import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from nbfilter import Filter
from nbfilter.classifier.consistency import list_consistency_features
from nbfilter.classifier.example import LabeledMessage
from nbfilter.classifier.features import CONSISTENCY_GROUP
from nbfilter.mail.content_hash import compute_content_hash
from nbfilter.mail.parser import parse_message
from nbfilter.storage.model_store import TRAINING_LOG_FILENAME
from nbfilter.testing.sample_messages import compose_message, generate_ham, generate_spam
from tests.support.generated_mail import generate_examples
from tests.support.state import get_model, refit_model


def list_features(sender="news@acme.com", headers=(), body="Hello"):
    header_block = "\n".join([f"From: {sender}", "Content-Type: text/html; charset=utf-8", *headers])
    return list_consistency_features(parse_message(f"{header_block}\n\n{body}\n".encode(), ["mx"]))


def format_signatures(*domains):
    return [f"DKIM-Signature: v=1; a=rsa-sha256; d={domain}; s=key; b=AAAA" for domain in domains]


def format_links(*hosts):
    return " ".join(f'<a href="https://{host}/">open</a>' for host in hosts)


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ({"headers": format_signatures("mail.acme.com")}, "signed by the sender's domain"),
        ({"headers": format_signatures("other.com")}, "signed by another domain"),
        ({"headers": format_signatures("acme.com", "b.com")}, "signed by the sender's and another domain"),
        ({"headers": format_signatures("acme.com", "b.com")}, "2 signatures"),
        ({"headers": ["Message-ID: <1@MX.Acme.com>"]}, "Message-ID at the sender's domain"),
        ({"headers": ["Message-ID: <1@other.com>"]}, "Message-ID at another domain"),
        ({"headers": ["Reply-To: help@acme.com"]}, "Reply-To at the sender's domain"),
        ({"headers": ["Reply-To: help@other.com"]}, "Reply-To at another domain"),
        ({"body": format_links("www.acme.com")}, "links lead to the sender's domain"),
        ({"body": format_links("acme.com.other.com")}, "links lead to another domain"),
        ({"body": format_links("a.com", "www.a.com", "b.com", "c.com")}, "under 4 link domains"),
        ({"sender": "Big Shop <news@big-shop.com>"}, "display name matches"),
        ({"sender": "Acme Support <news@acmemail.com>"}, "display name matches"),
        ({"sender": "Your Bank <news@acme.com>"}, "display name differs"),
        ({"body": "Thanks from A.C.M.E."}, "text names the sender's domain"),
        ({"sender": "jo.doe42@acme.com"}, "local part like a.a9"),
        ({"sender": "jo.doe42@acme.com"}, "local part under 10 characters"),
        ({"sender": "news@shop-24.com"}, "domain like a-9"),
        ({"sender": "news@a.b.acme.com"}, "2 subdomain levels"),
        ({"headers": ["List-Unsubscribe: <https://acme.com/u>"]}, "List-Unsubscribe present"),
        ({"body": f'Hello <p style="display:none">{"word " * 10}</p>'}, "hidden text under 80 characters"),
        ({"body": "word " * 50}, "text under 400 characters"),
        ({"headers": ["Authentication-Results: mx; dkim=fail header.d=acme.com"]}, "dkim=fail"),
    ],
)
def test_property_is_described(arguments, expected):
    assert expected in list_features(**arguments)
    assert expected not in list_features()


def test_absent_parts_are_described():
    assert set(list_features()) >= {
        *("signed by no domain", "Message-ID at no domain", "Reply-To at no domain"),
        *("links lead to no domain", "display name is absent", "text omits the sender's domain"),
        "List-Unsubscribe absent",
    }


@pytest.mark.parametrize(
    ("sender_host", "other_host", "expected"),
    [
        ("bank.me.uk", "www.bank.me.uk", "the sender's domain"),
        ("bank.me.uk", "other.me.uk", "another domain"),
        ("a.github.io", "www.a.github.io", "the sender's domain"),
        ("a.github.io", "b.github.io", "another domain"),
        ("a.github.io", "github.io", "another domain"),
    ],
)
def test_domains_are_compared_below_their_public_suffix(sender_host, other_host, expected):
    features = list_features(f"news@{sender_host}", format_signatures(other_host), format_links(other_host))
    assert set(features) >= {f"signed by {expected}", f"links lead to {expected}", "0 subdomain levels"}


@pytest.mark.parametrize(
    ("sender", "headers"),
    [
        (f"{'a1' * 50_000}@acme.com", []),
        (f"a@{'b.' * 50_000}com", []),
        (f'"{"<" * 100_000}" <a@acme.com>', []),
        ("=?utf-8?q?=00=1B=ED=A0=80?= <发@票.中国>", []),
        ("a@[127.0.0.1]", ["Reply-To: @", "DKIM-Signature: d=; d=..; d"]),
        ("a@acme.com", [f"Message-ID: {'@' * 100_000}"]),
        ("a@acme.com", format_signatures(*(f"d{index}.com" for index in range(2000)))),
    ],
    ids=["local part", "host", "display name", "encoding", "syntax", "Message-ID", "signatures"],
)
def test_malformed_or_huge_headers_give_few_short_features(sender, headers):
    features = list_features(sender, headers)
    assert len(features) <= len(list_features())
    assert all(len(feature.encode()) < 60 for feature in features)


def test_group_is_empty_without_a_sender():
    assert list_consistency_features(parse_message(b"Subject: Hello\n\nHello\n")) == []


def test_feature_contributions_sum_to_the_group_contribution(trained_filter):
    raw = generate_spam(1)
    explanation, features = trained_filter.explain(raw), list_consistency_features(parse_message(raw))
    weights = [item.weight for item in explanation.feature_contributions if item.text in features]
    assert len(weights) == len(features)
    assert explanation.group_contributions["consistency"] > 0.1
    assert sum(weights) == pytest.approx(explanation.group_contributions["consistency"], abs=1e-4)


def test_new_spam_after_a_format_1_upgrade_junks_no_new_ham(tmp_path):
    with closing(sqlite3.connect(tmp_path / TRAINING_LOG_FILENAME)) as database:
        database.executescript((Path(__file__).parents[1] / "storage/formats/1.sql").read_text())
    with Filter.open(tmp_path) as mail_filter:
        mail_filter.learn_many(LabeledMessage(generate_spam(seed), "spam") for seed in range(100, 160))
        assert get_model(mail_filter).calibration.weights[CONSISTENCY_GROUP] == 0
        new_ham = [*map(generate_ham, range(20)), *(example.raw for example in generate_examples(20, 0))]
        assert "spam" not in {result.verdict for result in mail_filter.classify_many(new_ham)}


def test_group_has_a_weight_only_once_both_classes_have_it(empty_filter):
    empty_filter.defer_refits()
    for raw, label, *_ in generate_examples(40, 40):
        stored_message = parse_message(raw)._replace(signing_domains=None)  # as in format 1
        empty_filter.learn_parsed(compute_content_hash(raw), stored_message, label)
    empty_filter.learn_many(generate_examples(0, 40, start=1000))
    refit_model(empty_filter)
    assert get_model(empty_filter).fit.calibration.weights[CONSISTENCY_GROUP] == 0
    results = empty_filter.classify_many(example.raw for example in generate_examples(50, 0, start=2000))
    assert "spam" not in {result.verdict for result in results}

    empty_filter.learn_many(generate_examples(40, 0, start=1000))
    refit_model(empty_filter)
    assert get_model(empty_filter).fit.calibration.weights[CONSISTENCY_GROUP] > 0


@pytest.mark.parametrize("user", [None, "ann"])
def test_one_spam_label_does_not_junk_unrelated_mail_of_the_same_shape(trained_filter, user):
    unrelated_ham = compose_message(
        "curator@museum.example",
        "Fossil exhibition",
        "The trilobite gallery reopens after its renovation.",
        2,
    )
    before = trained_filter.explain(unrelated_ham, user).group_contributions["consistency"]
    trained_filter.learn(generate_ham(1), "spam", user)
    explanation = trained_filter.explain(unrelated_ham, user)
    assert explanation.group_contributions["consistency"] == pytest.approx(before, abs=0.1)
    assert explanation.result.verdict != "spam"
