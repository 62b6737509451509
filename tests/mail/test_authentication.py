import pytest

from nbfilter.mail.parser import parse_message
from nbfilter.rules import RuleSet

RESULTS = "Authentication-Results: mx.example; "
DKIM_PASS = RESULTS + "dkim=pass header.d=bank.example"
DMARC_PASS = RESULTS + "dmarc=pass header.from=bank.example"
INBOUND = "Received: from a.example (a.example [192.0.2.1]) by mx.example (Postfix) with ESMTP id 1"
LOOPBACK = "Received: from filter (localhost [127.0.0.1]) by mx.example (Postfix) with ESMTP id 2"
LMTP = "Received: from mx.example ([10.0.0.1]) by imap.example with LMTP id 3"
RELAY = "Received: from mx.example (mx.example [10.0.0.1]) by imap.example (Postfix) with ESMTP id 4"
GMAIL_INBOUND = INBOUND.replace("mx.example (Postfix)", "mx.google.com")
GMAIL = "Authentication-Results: mx.google.com; "


@pytest.fixture
def is_allowed(tmp_path):
    (tmp_path / "a.toml").write_text("[[rule]]\nname = 'BANK'\ndomain = 'bank.example'\nverdict = 'ham'\n")
    rule_set = RuleSet(tmp_path)

    def match_allow_rule(headers, sender="ann@bank.example"):
        raw = "\n".join([*headers, f"From: {sender}", "", ""]).encode()
        return "BANK" in [
            rule.name for rule in rule_set.match(raw, parse_message(raw, ["mx.example", "mx.google.com"]))
        ]

    return match_allow_rule


@pytest.mark.parametrize(
    "headers",
    [
        [DKIM_PASS, INBOUND],
        [LMTP, LOOPBACK, RELAY, DKIM_PASS, INBOUND],
        [DKIM_PASS, INBOUND, RESULTS + "dmarc=fail"],
        [RESULTS + 'spf=pass smtp.mailfrom="a b"@bank.example', INBOUND],
        [DMARC_PASS, RESULTS + "dkim=pass header.d=mail.bank.example", INBOUND],
        [DMARC_PASS + "; dkim=pass header.d=other.example", INBOUND],
        ['Authentication-Results: mx.example/4XyZ 1; dkim=pass (a (b; c)) header.d="bank.example"', INBOUND],
        [
            "Received: by 2002:a05::1 with SMTP id 1",
            GMAIL_INBOUND,
            GMAIL + "dkim=pass header.i=@bank.example",
        ],
    ],
)
def test_trusted_aligned_results_satisfy_an_allow_rule(is_allowed, headers):
    assert is_allowed(headers)


@pytest.mark.parametrize(
    "headers",
    [
        [INBOUND, DKIM_PASS],
        [LOOPBACK, DKIM_PASS],
        [LMTP, INBOUND, DKIM_PASS, INBOUND],
        [INBOUND, LOOPBACK, DKIM_PASS, INBOUND],
        [INBOUND.replace("from a.example", "from [127.0.0.1]"), DKIM_PASS, INBOUND],
        [INBOUND.replace("from a.example", "from mx.example"), DKIM_PASS, INBOUND],
        [INBOUND.replace(" by", ' (Client CN "(x) by a with LMTP") by'), DKIM_PASS, INBOUND],
        ["Received: from unknown (HELO [127.0.0.1]) (192.0.2.1) by mx.example with SMTP", DKIM_PASS, INBOUND],
        [DMARC_PASS, INBOUND],
        [DMARC_PASS, RESULTS + "dkim=pass header.d=other.example", INBOUND],
        [RESULTS + "dmarc=fail", DKIM_PASS, INBOUND],
        [DKIM_PASS + "; dkim=fail" * 20 + "; dmarc=fail", INBOUND],
        [RESULTS + "dkim=fail (a (b); dkim=pass header.d=bank.example c)", INBOUND],
        [RESULTS + "spf=pass smtp.mailfrom=header.d=bank.example@other.example", INBOUND],
        [RESULTS + 'spf=pass smtp.mailfrom="a@bank.example "@other.example', INBOUND],
        [RESULTS + "dkim=fail header.d=a.example; " * 135 + "dkim=pass header.d=bank.example", INBOUND],
        [DKIM_PASS, INBOUND, "DKIM-Signature: d=other.example; i=a=3Bdkim=3Dpass@other.example"],
        [INBOUND, GMAIL + "dkim=pass header.i=@bank.example"],
        [GMAIL_INBOUND, GMAIL + "spf=none", GMAIL + "dkim=pass header.i=@bank.example"],
        [DKIM_PASS, INBOUND, "From: bob@bank.example"],
    ],
)
def test_forgeable_or_vetoed_results_do_not_satisfy_an_allow_rule(is_allowed, headers):
    assert not is_allowed(headers)


@pytest.mark.parametrize(
    ("sender", "expected"),
    [
        ('"a@b"@bank.example', True),
        ("ann@bank.example <Ann@bank.example>", True),
        ("ann@bank.example, bob@other.example", False),
        ("bob@other.example <ann@bank.example>", False),
        ("=?utf-8?q?=3Cann=40bank.example=3E?=", False),
        pytest.param("ann@bank.example\n" + "X: y\n" * 220_000 + "From: b@c.example", False, id="oversize"),
    ],
)
def test_an_allow_rule_requires_a_unique_sender(is_allowed, sender, expected):
    assert is_allowed([DKIM_PASS, INBOUND], sender) == expected
