"""Content-Type parameters are applied as a mail client applies them."""

import pytest

from nbfilter.mail.parser import parse_message


def parse_text(parameters, body):
    return parse_message(f"Content-Type: text/plain; {parameters}\r\n\r\n".encode() + body).text


@pytest.mark.parametrize(
    ("parameters", "codec", "text"),
    [
        ("charset=x-gbk", "gb18030", "餐飲業 € 𠮷"),
        ("charset=GB_2312-80", "gb18030", "餐飲業 € 𠮷"),
        ("charset=ISO-2022-JP", "iso2022_jp_ext", "本日 ｾｰﾙ"),
        # A charset that the detector never chooses.
        ("charset=iso-8859-7 (Greek)", "iso-8859-7", "καλημέρα"),
        ("charset=iso-8859-7(Greek)", "iso-8859-7", "καλημέρα"),
        ('charset=(Greek) "iso-8859-7"', "iso-8859-7", "καλημέρα"),
    ],
)
def test_labeled_text_is_decoded(parameters, codec, text):
    assert parse_text(parameters, text.encode(codec)) == text


@pytest.mark.parametrize(
    ("parameters", "body", "expected_words"),
    [
        ("format=flowed; delsp=yes", "代开发 \r\n票 in \r\nvoice  \r\ndue", ["代开发票", "invoice", "due"]),
        ('DelSp="Yes"; Format="Flowed"', "> in \r\n> voice\r\n-- \r\nAnn", [">", "invoice", "--", "Ann"]),
        ("format=flowed", "in \r\nvoice", ["in", "voice"]),
        ("delsp=yes", "in \r\nvoice", ["in", "voice"]),
    ],
)
def test_delsp_joins_the_words_of_flowed_text(parameters, body, expected_words):
    assert parse_text(f"charset=utf-8; {parameters}", body.encode()).split() == expected_words
