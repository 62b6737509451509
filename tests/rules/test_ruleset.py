import email
import re

import pytest

from nbfilter import Filter
from nbfilter.config import FilterSettings
from nbfilter.errors import ConfigError
from nbfilter.rules import RuleSet
from nbfilter.testing.sample_messages import compose_message, generate_ham, generate_spam
from tests.support.samples import train_on_samples

GTUBE = "XJS*C4JDBQADN1.NSBN3*2IDNEN*GTUBE-STANDARD-ANTI-UBE-TEST-EMAIL*C.34X"
MESSAGE = (
    "From: Ann <Ann@mail.bank.example>\nSubject: =?utf-8?B?5Y+R56Wo?=\nX-Long: one\n two\n"
    "Content-Type: multipart/mixed; boundary=b\n\n--b\nContent-Type: text/html; charset=utf-8\n\n"
    "<a href='http://www.shop.example/x'>cheap <b>pi\u200blls</b></a> 優*惠\n"
    "--b\nContent-Type: application/zip; name=Bill.ZIP\n\nx\n--b--\n"
).encode()


@pytest.fixture
def open_filter_with_rules(tmp_path):
    filters = []

    def open_filter(*rules):
        (tmp_path / "user.toml").write_text("".join(f"[[rule]]\n{rule}\n" for rule in rules))
        settings = FilterSettings(rules=tmp_path / "user.toml", trusted_servers=("mx.example",))
        filters.append(Filter.open(tmp_path / "state", settings))
        return filters[-1]

    yield open_filter
    for mail_filter in filters:
        mail_filter.close()


def test_gtube_is_spam_without_training_and_is_listed_in_the_status_header(empty_filter):
    raw = compose_message("a@b.example", "test", GTUBE, 1)
    status = email.message_from_bytes(empty_filter.tag(raw, empty_filter.classify(raw)))["X-Spam-Status"]
    assert re.fullmatch(r"Yes, .* tests=NBFILTER_SPAM,GTUBE", status)


@pytest.mark.parametrize(
    ("condition_type", "matching_value", "other_value"),
    [
        ("sender", "ann@mail.bank.example", "nn@mail.bank.example"),
        ("sender", "*@*.bank.example", "*@bank.example"),
        ("domain", "BANK.example", "ank.example"),
        ("domain", "@bank.example", "mail.bank"),
        ("link", "shop.example", "hop.example"),
        ("attachment", "application/zip", "application/pdf"),
        ("attachment", "zip", "*.zi"),
        ("header", "^x-long: one two$", "^two"),
        ("header", "^Subject: 发票", "Subject:.*two"),
        ("body", r"cheap\s+pills", "href"),
        ("body", "优惠", "(a+)+$"),
    ],
)
def test_rule_matches_only_if_all_conditions_match(
    open_filter_with_rules, condition_type, matching_value, other_value
):
    other_type = "link" if condition_type == "body" else "body"
    mail_filter = open_filter_with_rules(
        f"name = 'MATCH'\n{condition_type} = ['{other_value}', '{matching_value}']",
        f"name = 'NO_MATCH'\n{condition_type} = '{other_value}'",
        f"name = 'PARTIAL_MATCH'\n{condition_type} = '{matching_value}'\n{other_type} = 'absent'",
    )
    assert mail_filter.classify(MESSAGE).rules == ("MATCH",)


@pytest.mark.parametrize(
    ("results", "is_allowed"),
    [
        (["mx.example; dkim=pass header.d=best-deals1.example"], True),
        (["mx.example; spf=none", "mx.example; dmarc=pass header.from=best-deals1.example"], False),
        (["mx.example; dmarc=fail", "mx.example; dkim=pass header.d=best-deals1.example"], False),
        ([], False),
        (["forger.example; dkim=pass header.d=best-deals1.example"], False),
        (["mx.example; dkim=pass header.d=forger.example"], False),
        (["mx.example; dkim=pass header.d=deals1.example"], False),
        (["mx.example; dkim=none", "mx.example; dkim=pass header.d=best-deals1.example"], False),
    ],
)
def test_allow_rule_requires_an_aligned_pass_from_a_trusted_server(
    open_filter_with_rules, results, is_allowed
):
    mail_filter = open_filter_with_rules("name = 'FRIEND'\ndomain = 'best-deals1.example'\nverdict = 'ham'")
    train_on_samples(mail_filter)
    raw = "".join(f"Authentication-Results: {result}\n" for result in results).encode() + generate_spam(1)
    assert mail_filter.classify(raw).verdict == ("ham" if is_allowed else "spam")


def test_user_label_overrides_a_rule_and_a_built_in_rule_can_be_disabled(open_filter_with_rules):
    mail_filter = open_filter_with_rules(
        "name = 'NO'\ndomain = 'example.org'\nverdict = 'spam'", "name = 'GTUBE'\nenabled = false"
    )
    mail_filter.learn(generate_ham(1), "ham")
    assert [mail_filter.classify(generate_ham(index)).verdict for index in (1, 2)] == ["ham", "spam"]
    assert mail_filter.classify(compose_message("a@b.example", "test", GTUBE, 1)).rules == ()


def test_shift_is_added_to_the_log_odds(open_filter_with_rules, trained_filter):
    explanation = open_filter_with_rules("name = 'UP'\nheader = 'Mailer 1'\nshift = 2.5").explain(
        generate_ham(1)
    )
    assert explanation.group_contributions["rule UP"] == 2.5
    assert explanation.result.log_odds == pytest.approx(
        trained_filter.classify(generate_ham(1)).log_odds + 2.5
    )


def test_feature_rule_weight_is_trained(open_filter_with_rules):
    mail_filter = open_filter_with_rules("name = 'BLAST'\nheader = 'BulkBlast'")
    assert mail_filter.classify(generate_spam(1)).log_odds == 0
    train_on_samples(mail_filter)
    assert {
        contribution.text: contribution.weight
        for contribution in mail_filter.explain(generate_spam(1)).feature_contributions
    }["rule BLAST"] > 0


@pytest.mark.parametrize(
    ("rule", "line", "expected_error"),
    [
        ("name = 'B'\nbody = '(?<=a)b'", 7, "RE2"),
        ("name = 'B'\nbody = \"\\bword\"", 7, "single quotes"),
        ("name = 'B'\nbody = \"\\d+\"", 7, "single quotes"),
        ("name = 'B'\n\nbdoy = 'x'", 8, "no key 'bdoy'"),
        ("name = 'B'\nsender = 'Ann <a@b>'", 7, "bare address"),
        ("name = 'B'\nbody = 'x'\nverdict = 'junk'", 8, '"spam" or "ham"'),
        ("name = 'B'\nbody = 'x'\nverdict = 'ham'", 6, "any sender could"),
        ("name = 'B'\nverdict = 'spam'", 6, "every message"),
        ("name = 'A'\nbody = 'x'", 6, "already"),
        ("name = 'B\\n'\nbody = 'x'", 6, "needs a name"),
        ("body = 'x'", 5, "needs a name"),
    ],
)
def test_invalid_file_error_names_the_line_and_keeps_the_current_rules(tmp_path, rule, line, expected_error):
    valid_rules = "# A comment\n[[rule]]\nname = 'A'\nbody = 'x'\n"
    (tmp_path / "user.toml").write_text(valid_rules)
    rule_set = RuleSet(tmp_path)
    (tmp_path / "user.toml").write_text(f"{valid_rules}[[rule]]\n{rule}\n")
    with pytest.raises(ConfigError, match=rf"user.toml.*line {line}\b.*{re.escape(expected_error)}"):
        rule_set.reload()
    assert rule_set.rules[-1].name == "A"


def test_rules_check_validates_and_matches_the_rules_in_the_config_directory(cli, private_home, tmp_path):
    directory = private_home / ".config/nbfilter/rules"
    directory.mkdir()
    (directory / "a.toml").write_text("[[rule]]\nname = 'BANK'\ndomain = 'bank.example'\nverdict = 'ham'\n")
    (tmp_path / "m").write_bytes(MESSAGE.replace(b"Bill.ZIP", b"Bill.exe"))
    output = cli("rules", "check", tmp_path / "m").out
    assert "BANK can never hit" in output
    assert "RUNNABLE_ATTACHMENT: feature\n  BANK: no hit" in output
    (directory / "b.toml").write_text("[rule]\nname = 'X'")
    result = cli("rules", "check")
    assert result.status == 1
    assert "b.toml, line 1" in result.err


@pytest.mark.parametrize("host", ["bücher.example", "xn--bcher-kva.example"])
@pytest.mark.parametrize(
    "condition",
    [
        'domain = "BÜCHER.example"',
        'domain = "xn--bcher-kva.example"',
        'sender = "*@bücher.example"',
        'sender = "*@bü*.example"',
        'sender = "*@xn--*"',
        'link = "bücher.example"',
        'link = "xn--bcher-kva.example"',
        'body = "bonus"',
    ],
)
def test_rules_match_decoded_hosts_and_normalized_text(open_filter_with_rules, condition, host):
    raw = (
        f"From: Bücher für Müller <ann@{host}>\nContent-Type: text/plain; charset=utf-8\n\n"
        f"ʙᴏɴᴜꜱ https://r.example/?u=https%3A%2F%2F{host}%2F"
    ).encode()
    assert "MATCH" in open_filter_with_rules(f'name = "MATCH"\n{condition}').classify(raw).rules


def test_explanation_names_redirect_destinations_and_normalized_words(empty_filter):
    raw = "Content-Type: text/plain; charset=utf-8\n\nʙᴏɴᴜꜱ http://r.example/?u=http://b.example".encode()
    texts = {contribution.text for contribution in empty_filter.explain(raw).feature_contributions}
    assert {"bonus", "link to r.example", "link to b.example"} <= texts


@pytest.mark.parametrize("word_count", [0, 150, 480, 2000])
def test_gtube_matches_in_the_prefix_or_the_sample_of_a_long_text(empty_filter, word_count):
    text = f"{'hello ' * word_count}{GTUBE} {'WOW! ' * (2000 - word_count)}"
    raw = compose_message("a@b.example", "test", text, 1)
    assert empty_filter.classify(raw).rules == ("GTUBE",)
