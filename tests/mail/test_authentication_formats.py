"""Authentication-Results as real servers write them, and the relaxed alignment of RFC 7489."""

import pytest

from nbfilter.mail.authentication import is_authenticated
from nbfilter.mail.parser import parse_message

INBOUND = "Received: from a.example (a.example [192.0.2.1]) by mx.example (Postfix) with ESMTP id 1"
MICROSOFT_HOPS = [
    "Received: from AB1.eurprd01.prod.outlook.com (2603:10a6:1:2::3) by\n AB2.eurprd01.prod.outlook.com"
    " with HTTPS; Mon, 4 Jan 2027 10:00:02 +0000",
    "Received: from AB3.eop-EUR01.prod.protection.outlook.com\n (2603:10a6:1:2:cafe::4) by"
    " AB4.outlook.office365.com\n (2603:10a6:1:2::5) with Microsoft SMTP Server (version=TLS1_3) id 15.20.1",
]
MICROSOFT_INBOUND = (
    "Received: from out.bank.example (192.0.2.1) by\n AB3.mail.protection.outlook.com (10.1.2.3)"
    " with Microsoft SMTP Server id 15.20.1 via Frontend Transport"
)
MICROSOFT_RESULTS = (
    "Authentication-Results: spf=pass (sender IP is 192.0.2.1)\n smtp.mailfrom=bank.example; user.example;"
    " dkim=pass (signature was verified)\n header.d=bank.example;dmarc=pass action=none"
    " header.from=bank.example;compauth=pass reason=100"
)


def parse_results(headers, trusted_server):
    raw = "\n".join([*headers, "From: ann@bank.example", "", ""]).encode()
    return parse_message(raw, [trusted_server]).authentication


def test_microsoft_results_count_only_if_microsoft_is_trusted():
    headers = [*MICROSOFT_HOPS, MICROSOFT_RESULTS, MICROSOFT_INBOUND]
    assert parse_results(headers, "mx.microsoft.com") == (
        "dmarc=pass bank.example",
        "spf=pass bank.example",
        "dkim=pass bank.example",
        "compauth=pass",
    )
    assert parse_results(headers, "mx.example") == ()
    assert parse_results([MICROSOFT_RESULTS, INBOUND], "mx.example") == ()


@pytest.mark.parametrize(
    "actual_hops",
    [
        [INBOUND],
        [*MICROSOFT_HOPS, MICROSOFT_INBOUND],
        [*MICROSOFT_HOPS, MICROSOFT_INBOUND.replace("192.0.2.1", "2a01:111:f400::1")],  # another tenant
        [MICROSOFT_HOPS[1].replace("2603:10a6:1:2:cafe::4", "192.0.2.1")],  # a submission
    ],
)
def test_microsoft_headers_that_came_with_the_message_are_ignored(actual_hops):
    headers = [*actual_hops, *MICROSOFT_HOPS, MICROSOFT_RESULTS, MICROSOFT_INBOUND]
    assert parse_results(headers, "mx.microsoft.com") == ()


@pytest.mark.parametrize(
    "value",
    [
        "mx.example/4XyZ; dkim=pass header.d=bank.example",
        '"mx.example" 1; dkim/1 = pass header.d = "bank.example"',
        r"(a (b)) mx.example (c); (d) dkim=pass (e \) (f; g) header.d=other.example) header.d=bank.example",
        'mx.example; dkim=pass reason="a; \\" header.d=other.example" header.d=bank.example',
        'mx.example; dkim=pass reason= "header.d=other.example" header.d=bank.example',
    ],
)
def test_job_ids_quoted_values_and_nested_comments(value):
    results = parse_results([f"Authentication-Results: {value}", INBOUND], "mx.example")
    assert results == ("dkim=pass bank.example",)


@pytest.mark.parametrize(
    ("sender_domain", "authenticated_domain", "expected"),
    [
        ("bank.example", "bounces.bank.example", True),
        ("news.example.co.uk", "mail.example.co.uk", True),
        ("example.co.uk", "other.co.uk", False),
        ("example.co.uk", "co.uk", False),
        ("ann.github.io", "bob.github.io", False),
        ("example.xn--55qx5d.cn", "other.xn--55qx5d.cn", False),
        ("bank.example", "", False),
    ],
)
def test_relaxed_alignment(sender_domain, authenticated_domain, expected):
    assert is_authenticated(f"ann@{sender_domain}", [f"dkim=pass {authenticated_domain}"]) == expected
