import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from nbfilter.classifier.features import list_metadata_features
from nbfilter.mail.parser import parse_message
from nbfilter.testing.sample_messages import compose_message, generate_ham, generate_spam
from tests.support.samples import train_on_samples


@pytest.mark.parametrize(
    "raw",
    [
        generate_spam(1),
        generate_ham(1),
        generate_spam(1, "zh"),
        generate_spam(1000),
        b"",
        b"Subject: \xe5\x8f\x91\n\n",
    ],
)
@pytest.mark.parametrize("user", [None, "ann"])
def test_group_contributions_sum_to_the_log_odds(trained_filter, raw, user):
    train_on_samples(trained_filter, language="zh")
    trained_filter.learn(generate_ham(2), "spam", "ann")
    explanation = trained_filter.explain(raw, user)
    assert explanation.result == trained_filter.classify(raw, user)
    assert sum(explanation.group_contributions.values()) == pytest.approx(explanation.result.log_odds)


def test_feature_contributions_name_message_words_and_sum_to_the_log_odds(trained_filter):
    train_on_samples(trained_filter, language="zh")
    for text, spam_word in (
        ("Cheap pills, guaranteed! See the agenda.", "pills"),
        ("正规发票，点数低。开会的记录", "发票"),
    ):
        explanation = trained_filter.explain(compose_message("a@b.example", "Hello", text, 1))
        weights = {
            contribution.text: contribution.weight for contribution in explanation.feature_contributions
        }
        assert weights[spam_word] > 0 > weights.get("agenda", weights.get("记录"))
        assert sum(weights.values()) + explanation.group_contributions["balance"] == pytest.approx(
            explanation.result.log_odds, abs=0.05
        )


def test_metadata_features_cover_links_senders_attachments_and_authentication():
    raw = (
        b"Authentication-Results: mx; dkim=fail header.d=bank.example\nFrom: a@mail.bank.co.uk\n"
        b"Reply-To: b@other.example\nContent-Type: multipart/mixed; boundary=b\n\n"
        b"--b\nContent-Type: text/html\n\n"
        b"<a href=http://www.evil.example/>bank.co.uk</a>\n"
        b"--b\nContent-Type: application/zip; name=Bill7.ZIP\n\nx\n--b--"
    )
    assert set(list_metadata_features(parse_message(raw, ["mx"]))) >= {
        *("from bank.co.uk", "reply to other.example", "replies go to another domain"),
        *("link to www.evil.example", "link to evil.example", "link text names another host"),
        *("attached application/zip", "attached bill.zip", "dkim=fail", "dkim=fail bank.example"),
    }


def test_explain_command_escapes_control_characters(cli, trained_filter, tmp_path):
    raw = compose_message(
        "x@evil.example",
        "=?utf-8?q?a=1B[2Jb=C2=9B?=",
        "\x1b]0;title\x07 cheap\x1b[31mpills now",
        1,
        "\x1b[1m",
    )
    trained_filter.learn(raw, "spam")
    (tmp_path / "m").write_bytes(raw + b"again")
    output = cli("explain", tmp_path / "m", "--state", trained_filter.state_directory).out
    assert "Most like spam" in output
    assert output.replace("\n", "").isprintable()
    report = json.loads(
        cli("explain", "--json", tmp_path / "m", "--state", trained_filter.state_directory).out
    )
    assert sum(report["shares"].values()) == pytest.approx(report["log_odds"])
    assert report["clues"]["spam"][0].keys() == {"kind", "text", "weight"}


@pytest.mark.parametrize("method", ["explain", "explain_parsed"])
def test_classification_proceeds_during_word_segmentation(trained_filter, monkeypatch, method):
    verdicts = []

    def classify_concurrently(text):
        verdicts.append(executor.submit(trained_filter.classify, generate_spam(1)).result(timeout=10).verdict)
        return text

    raw = generate_spam(1, "zh")
    monkeypatch.setattr("nbfilter.classifier.explanation.insert_word_spaces", classify_concurrently)
    with ThreadPoolExecutor(1) as executor:
        if method == "explain":
            trained_filter.explain(raw)
        else:
            trained_filter.explain_parsed(parse_message(raw), trained_filter.classify(raw))
    assert verdicts == ["spam"]
