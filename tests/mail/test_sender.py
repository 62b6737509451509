import pytest

from nbfilter.mail.parser import parse_message

ADDRESS = "ann@example.org"
LONG_ENCODED_NAME = "\n ".join(["=?utf-8?B?5Y+R56Wo5Y+R56Wo5Y+R56Wo?="] * 30)


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ("Ann <Ann@Example.org>", ADDRESS),
        ("Ann <ann@example.org> (via <list@other.example>)", ADDRESS),
        ("ann@example.org (Ann <3)", ADDRESS),
        ("(bob@other.example, (nested)) ann@example.org", ADDRESS),
        ("ann (comment) @ example.org", ADDRESS),
        ('"ann smith"@example.org', '"ann smith"@example.org'),
        ('"a@bank.example"@example.org', '"a@bank.example"@example.org'),
        ('"ann"@example.org', ADDRESS),
        ('"Ann \\" <bob@other.example>" <ann@example.org>', ADDRESS),
        pytest.param(f"{LONG_ENCODED_NAME} <ann@example.org>", ADDRESS, id="long encoded name"),
        pytest.param(f"{LONG_ENCODED_NAME} <ann@example.org> (x)", ADDRESS, id="long name and comment"),
        ("ann@example.org (=?utf-8?q?=29_=3Cbob=40other.example=3E?=)", ADDRESS),
        ("Authors: ann@example.org;", ADDRESS),
        ("ann@example.org, Bob <bob@other.example>", ADDRESS),
        ("张三 <张三@example.org>", "张三@example.org"),
        pytest.param(f"{'a' * 100}@example.org", f"{'a' * 100}@example.org", id="long local part"),
        # Malformed values.
        ("bob@other.example <ann@example.org>", ADDRESS),
        ('"Ann"ann@example.org', ADDRESS),
        ("Smith, Ann <ann@example.org>", ADDRESS),
        ('"Ann <ann@example.org>', ADDRESS),
        ("=?utf-8?q?Ann_=3Cann=40example.org=3E?=", ADDRESS),
        pytest.param("(" * 5000 + "<ann@example.org>", ADDRESS, id="nested comments"),
        pytest.param("a:" * 5000 + "<ann@example.org>", ADDRESS, id="nested groups"),
        pytest.param("a," * 100_000 + "<ann@example.org>", ADDRESS, id="oversize"),
        ("Ann", ""),
        ("<>", ""),
    ],
)
def test_from_and_reply_to_yield_the_address(value, expected):
    parsed = parse_message(f"From: {value}\nReply-To: {value}\n\n".encode())
    assert (parsed.sender, parsed.reply_to) == (expected, expected)


def test_preceding_headers_do_not_hide_the_sender():
    assert parse_message(b"Cc: a@b.example\n" * 100 + b"From: ann@example.org\n\n").sender == ADDRESS
