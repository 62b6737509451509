"""Fuzzes HTML and whole messages: parse, classify, explain, store and reload."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from benchmarks.fuzz.driver import create_parser, expand_tokens, run_fuzzer
from nbfilter.classifier.features import compute_features
from nbfilter.evaluation.temporary_state import create_temporary_directory
from nbfilter.mail.content_hash import compute_content_hash
from nbfilter.mail.parser import MAX_TEXT_LENGTH, ParsedMessage, parse_message
from nbfilter.mail.result import UNSCORED
from nbfilter.mail.tagging import insert_result_headers, read_signed_verdict
from tests.support.round_trip import check_round_trip, open_filter_pair

PAGE_TOKENS = (
    b'<div |</div>|<a href="|</a>|<font |<table |<td |<body |<img src=|<style>|</style>|<script>|<!--|-->|>'
    b'|">word|<p style="|<p style="color:|<p style="background:|<p style="font-size:|<p style="font:'
    b'|<p style="opacity:|<font color="|<font size="|<td bgcolor="|<p class=a id=b>word| hidden |;width:'
    b"|;height:|;left:|;text-indent:|;color:|;display:none|;overflow:hidden|;position:absolute|!important"
    b"|rgb(|rgba(|hsl(|var(--|calc(|url(|)|#fff|white|px|em|%|0|1e999|nan|-|.5|99999999999999999999|;|,"
    b"|<style>.a{|#b{|p .a{|}|@media |/*|\\|&#|&#x|&amp;|http://|https://[|xn--|@|%ff|<base href="
    b"|<style>|{display:none}|[a|]|:not(|:has(|:nth-child(|::|&|{|+|~|*|(min-width:|(width<|@supports "
    b"|<svg>|<text>|<![CDATA[|<template>|<select>|<details>|<frameset>|<b>|<p>|<bdo dir=rtl>|</bdo>|<img alt="
    b"|<meta http-equiv=refresh content=|location='"
    b"|\xc2\xb2|\xe4\xb8\xad|\xe2\x80\xae|&#xd800;|%ed%a0%80"
).split(b"|")
MESSAGE_TOKENS = (
    b"\n|\r\n|\n\n|\nSubject: |\nFrom: |\nReply-To: |\nReceived: from |\nAuthentication-Results: mx; "
    b"|dkim=pass |\nContent-Type: |\nContent-Type: text/html|\nContent-Type: text/plain; charset="
    b"|\nContent-Type: message/rfc822|\nContent-Type: multipart/mixed; boundary=b\n"
    b"|\nContent-Type: multipart/alternative; boundary=b\n|\n--b|\n--b--\n|; name=|; filename*=utf-8''"
    b"|\nContent-Disposition: attachment|\nContent-Transfer-Encoding: base64"
    b"|\nContent-Transfer-Encoding: quoted-printable|=?utf-8?b?|=?gb2312?q?|=?utf-7?q?|?=|utf-16|utf-7|gbk"
    b"|iso-2022-jp|hz-gb-2312|idna|unicode_escape|+2AA-|\\ud800|[192.0.2.1]|[IPv6:|<|>|@|http://|\xff"
    b"|\xed\xa0\x80|\xe4\xb8\xad|\xff\xfe|\x1b$B|From |\nX-Spam-Flag: YES|=?utf-7?q?+2AA-?=|a@a.example"
    b"|\nContent-Type: application/octet-stream\n\n|; name=a.eml|; name=a.svg|%PDF-1.4\n|1 0 obj<<|>>endobj"
    b"|\ntrailer<</Root 1 0 R>>|\nstartxref\n9\n%%EOF|PK\3\4word/document|BEGIN:VCALENDAR|\nSUMMARY:|\nURL;"
    b"|-----BEGIN PGP MESSAGE-----\n|\n-----END PGP MESSAGE-----"
).split(b"|")


def fuzz_page(check_message: Callable[[bytes], None], data: bytes) -> None:
    """Call `check_message` with an HTML message generated from `data`."""
    check_message(b"Content-Type: text/html; charset=utf-8\n\n" + expand_tokens(data, PAGE_TOKENS))


def fuzz_message(check_message: Callable[[bytes], None], data: bytes) -> None:
    """Call `check_message` with a message generated from `data`, and check that it can be tagged."""
    raw = b"To: a@example.test\n" + expand_tokens(data, MESSAGE_TOKENS)
    check_message(raw)
    assert read_signed_verdict(
        bytes(insert_result_headers(raw, UNSCORED, compute_content_hash(raw), b"secret")), b"secret"
    )


def check_parsing(raw: bytes) -> None:
    """Check that `raw` parses within the text limit and survives serialization."""
    parsed_message = parse_message(raw, ["mx"])
    assert len(parsed_message.text) <= MAX_TEXT_LENGTH
    assert ParsedMessage.deserialize(parsed_message.serialized) == parsed_message
    compute_features(parsed_message)


def main() -> None:
    """Run the fuzz target named on the command line."""
    targets = {"page": fuzz_page, "message": fuzz_message}
    parser = create_parser(__doc__, targets)
    parser.add_argument("--parse-only", action="store_true", help="skip the state, to test many more inputs")
    options = parser.parse_args()
    with create_temporary_directory() as directory, open_filter_pair(Path(directory)) as filters:
        check_message = check_parsing if options.parse_only else partial(check_round_trip, *filters)
        run_fuzzer(partial(targets[options.target], check_message), options)


if __name__ == "__main__":
    main()
