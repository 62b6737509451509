import base64
import json
import zlib
from email.message import EmailMessage

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from nbfilter.mail.parser import ParsedMessage, parse_message
from nbfilter.testing.sample_messages import generate_ham
from tests.support.round_trip import check_round_trip, open_filter_pair

SPAM_TEXT = "Claim your prize"
CHINESE = "餐飲業的發票，歡迎來電咨詢"


@pytest.mark.parametrize(
    ("codec", "label"),
    [
        ("gbk", "gb2312"),
        ("gbk", "cp936"),
        ("big5", "big5"),
        ("utf-8", ""),
        ("gbk", ""),
        ("big5", ""),
        ("utf-8", "us-ascii"),
    ],
)
def test_chinese_is_decoded_in_any_charset(codec, label):
    content_type = f"Content-Type: text/plain; charset={label}\n" if label else ""
    parsed = parse_message(f"Subject: {CHINESE}\n{content_type}\n{CHINESE}\n".encode(codec))
    assert (parsed.subject, parsed.text) == (CHINESE, CHINESE)


def test_encoded_words_that_adjoin_text_or_split_a_character_are_decoded():
    first, second = (base64.b64encode(half).decode() for half in ("发票".encode()[:2], "发票".encode()[2:]))
    assert (
        parse_message(f"Subject: Re:=?utf-8?B?{first}?=\n =?utf-8?B?{second}?=!\n\n".encode()).subject
        == "Re:发票!"
    )


@pytest.mark.parametrize(
    "raw",
    [
        f"Content-Type: multipart/mixed; boundary=missing\n\n{SPAM_TEXT}",
        f"Content-Type: multipart/mixed\n\n--x\n\n{SPAM_TEXT}",
        f"Content-Transfer-Encoding: base64\n\n{SPAM_TEXT}, today!",
        "Content-Transfer-Encoding: base64\n\nQ2xhaW0geW91ciBwcml6ZQ\n--\nA footer.",
        f" stray\nSubject: x\n\n{SPAM_TEXT}",
        f"Subject: x\n{SPAM_TEXT}",
        f"Content-Type: message/rfc822\n\nSubject: inner\n\n{SPAM_TEXT}",
        "".join(f"Content-Type: multipart/mixed; boundary=b{n}x\n\n--b{n}x\n" for n in range(3))
        + f"\n{SPAM_TEXT}",
        f"Content-Type: multipart/digest; boundary=b\n\n--b\n\nSubject: inner\n\n{SPAM_TEXT}\n--b--",
        f"Content-Type: multipart/related; boundary=b\n\n--b\nContent-Type: text/html\n\n{SPAM_TEXT}\n--b--",
        f"Content-Type: multipart/mixed; boundary=b\n\n--b\nContent-Type: text/plain\n{SPAM_TEXT}\n--b--",
        f"Content-Type: multipart/alternative; boundary=b\n\n--b\n\n{SPAM_TEXT}\n--b\n"
        "Content-Type: text/html\n\n<p>",
        *(
            f"Content-Type: {content_type}\n\n{SPAM_TEXT}"
            for content_type in ("text", "text/enriched", "text/calendar", "TEXT/HTML")
        ),
        SPAM_TEXT,
    ],
)
def test_text_is_extracted_from_malformed_or_unusual_structure(raw):
    assert SPAM_TEXT in parse_message(raw.encode()).text


def test_8_bit_bytes_in_quoted_printable_are_kept():
    raw = "Content-Type: text/plain; charset=utf-8\nContent-Transfer-Encoding: quoted-printable\n\n发票=21"
    assert parse_message(raw.encode()).text == "发票!"


def test_undisplayed_alternative_is_omitted():
    message = EmailMessage()
    message.set_content("minutes of the meeting")
    message.add_alternative(f"<p>{SPAM_TEXT}</p>", subtype="html")
    assert parse_message(bytes(message)).text == SPAM_TEXT


def test_attached_text_follows_inline_text():
    message = EmailMessage()
    message.add_attachment("minutes of the meeting " * 500, filename="notes.txt")
    message.add_attachment(SPAM_TEXT, disposition="inline")
    assert parse_message(bytes(message)).text.startswith(f"{SPAM_TEXT} minutes")


def test_attachment_is_listed_and_text_after_it_is_extracted():
    message = EmailMessage()
    message.add_attachment(bytes(3 << 20), maintype="application", subtype="pdf", filename="发票.pdf")
    message.add_attachment(SPAM_TEXT, disposition="inline")
    parsed = parse_message(bytes(message))
    assert (parsed.attachments, parsed.text) == ((("发票.pdf", "application/pdf"),), SPAM_TEXT)


def test_delivery_and_filter_headers_are_omitted():
    delivery_headers = (
        b"Return-Path: <a@b>\nDelivered-To: you\nReceived: from mx ([127.0.0.1]) by mx with ESMTP id 1\n"
        b"Received: from mx ([192.0.2.1]) by imap with LMTP id 1\nX-TUID: 1\n"
        b"Status: RO\nDate: Mon, 1 Jan 2024\n"
        b"X-Spam-Score: 9\nX-Rspamd-Queue-Id: 1\nX-Bogosity: Spam\nX-NBFilter-Verdict: spam\n"
        b"Authentication-Results: anybody; dkim=pass\n"
    )
    signatures = b"DKIM-Signature: b=%s\nARC-Seal: b=%s\n" % (b"x" * 4000, b"y" * 4000)
    assert parse_message(
        (delivery_headers + signatures + generate_ham(1)).replace(b"\n", b"\r\n")
    ) == parse_message(generate_ham(1))


def test_public_hops_are_kept_without_their_dates():
    raw = b"Received: from a.example ([192.0.2.1])\n by mx id 12; Mon, 1 Jan 2024\n" + generate_ham(1)
    assert parse_message(raw).route == "from a.example ([192.0.2.1]) by mx"


def test_untrusted_authentication_results_are_omitted():
    raw = (
        b"Authentication-Results: mx.example; spf=fail (dkim=pass; x) smtp.mailfrom=a@b.example;\n"
        b" dkim=pass header.d=c.example\nAuthentication-Results: forger.example; dmarc=pass\n"
    )
    assert parse_message(raw, ["mx.example"]).authentication == ("spf=fail b.example", "dkim=pass c.example")


def test_display_name_is_not_parsed_as_the_sender():
    assert parse_message(b'From: "boss@work.example" <Thief@evil.example>\n\n').sender == "thief@evil.example"


def test_serialized_form_has_the_released_keys():
    parsed = parse_message(b"Content-Type: text/html\n\n<p hidden>padding<p><a href=//a.example>link</a>")
    stored = json.loads(zlib.decompress(parsed.serialized))
    released_keys = "subject text hidden sender reply_to headers route links attachments authentication facts"
    assert list(stored) == [*released_keys.split(), "signing_domains"]
    assert (stored["hidden"], stored["facts"]) == ("padding", ["html"])
    assert ParsedMessage.deserialize(parsed.serialized) == parsed


FRAGMENTS = [
    *(
        b"Content-Type: %s\n" % content_type
        for content_type in (b"text/html", b"multipart/alternative; boundary=b", b"message/rfc822")
    ),
    *(
        b"Content-Type: text/html; charset=%s\n" % name
        for name in (b"utf-7", b"utf-16", b"hz-gb-2312", b"\xff")
    ),
    *(b"Content-Transfer-Encoding: %s\n" % name for name in (b"base64", b"quoted-printable")),
    *(b"\n", b"\r", b"--b\n", b"Subject: ", b"From: ", b"=?utf-7?q?+2AA-?=", b"=?x?b?A?=", b"+2AA-"),
    *(b"Reply-To: ", b"X-Mailer: ", b"@a.example", b"Content-Type: a/b; name=", b"&#xd800;", b"%ed%a0%80"),
    *(b"\xff\xfe", b"\0", b"<a href=//", b"<p style=", b">", b"&#"),
]


@pytest.fixture(scope="module")
def filter_pair(tmp_path_factory):
    with open_filter_pair(tmp_path_factory.mktemp("state")) as filters:
        yield filters


@given(raw=st.lists(st.sampled_from(FRAGMENTS) | st.binary(max_size=6), max_size=14).map(b"".join))
@example(raw=b"Reply-To: =?utf-7?Q?a+2AA-?=@a.example\n\ntext")
@example(raw=b"From: =?utf-7?Q?a+2AA-?=@a.example\n\ntext")
@example(raw=b"X-Mailer: =?utf-7?q?+2AA-?=\n\ntext")
@example(raw=b"Date: =?unicode-1-1-utf-7?b?KzNBQS0=?=\n\ntext")
@example(raw=b'Content-Type: application/pdf; name="=?utf-7?q?+2AA-?=.pdf"\n\ntext')
@example(raw=b"Content-Disposition: attachment; filename*=utf-7''+2AA-.pdf\n\ntext")
@example(raw=b"Content-Type: text/html; charset=utf-7\n\n<a href=//+2AA-.example>+2AA-.example</a>+3AA-")
@example(raw=b"Content-Type: text/html\n\n<a href=//&#xd800;%ed%a0%80.example>&#55296;</a><p hidden>&#xdfff;")
@example(raw=b"Content-Type: text/plain; charset=utf-16le\n\n\x00\xd8a\x00")
@example(raw=b"Subject: \xed\xa0\x80\nContent-Type: text/plain; charset=utf-8\n\n\xed\xa0\x80")
def test_any_message_can_be_parsed_classified_explained_stored_and_reloaded(filter_pair, raw):
    check_round_trip(*filter_pair, raw)


def test_plain_text_under_a_right_to_left_override_is_in_display_order():
    raw = "Content-Type: text/plain; charset=utf-8\n\nyour \u202esunob\u202c waits"
    assert parse_message(raw.encode()).text == "your bonus waits"
