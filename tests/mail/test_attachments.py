"""Attachments give their text and links. A damaged, encrypted or oversized one gives a parser flag."""

import io
import logging
import sys
import tracemalloc
import zipfile
import zlib
from email.message import EmailMessage

import pypdf
import pytest

from nbfilter.mail.attachments import pdf
from nbfilter.mail.mime import may_have_attachments
from nbfilter.mail.parser import ParsedMessage, parse_message

TEXT = "Claim your prize"
HOST = "prize.example"
URL = f"https://{HOST}/claim"
BODY = "See the attachment."
PAGE_CONTENT = b"BT /F 12 Tf (%s) Tj ET\n" % TEXT.encode()


def build_stream(data, filter_name=b"FlateDecode"):
    data = zlib.compress(data)
    return b"<</Filter/%s/Length %d>>\nstream\n%s\nendstream" % (filter_name, len(data), data)


def build_pdf(page_content=PAGE_CONTENT, character_map=b"", page_count=1, filter_name=b"FlateDecode"):
    objects = [
        b"<</Type/Catalog/Pages 2 0 R>>",
        b"<</Type/Pages/Count %d/Kids[%s]>>" % (page_count, b"3 0 R " * page_count),
        b"<</Type/Page/Parent 2 0 R/Contents 4 0 R/Resources<</Font<</F 5 0 R>>>>/Annots[null 6 0 R]>>",
        build_stream(page_content, filter_name),
        b"<</Type/Font/Subtype/Type1/BaseFont/Helvetica%s>>" % (b"/ToUnicode 7 0 R" * bool(character_map)),
        b"<</Subtype/Link/A<</S/URI/URI(%s)>>>>" % URL.encode(),
        build_stream(character_map),
    ]
    data, table = b"%PDF-1.4\n", b"xref\n0 8\n0000000000 65535 f \n"
    for number, value in enumerate(objects, 1):
        table += b"%010d 00000 n \n" % len(data)
        data += b"%d 0 obj\n%s\nendobj\n" % (number, value)
    return data + table + b"trailer\n<</Size 8/Root 1 0 R>>\nstartxref\n%d\n%%%%EOF\n" % len(data)


def build_encrypted_pdf():
    writer, output = pypdf.PdfWriter(clone_from=io.BytesIO(build_pdf())), io.BytesIO()
    writer.encrypt("password", algorithm="RC4-128")
    writer.write(output)
    return output.getvalue()


def build_word(prolog="", suffix="", method=zipfile.ZIP_DEFLATED, extra_entry_count=0):
    output = io.BytesIO()
    with zipfile.ZipFile(output, "w", method) as archive:
        archive.writestr(
            "word/_rels/document.xml.rels",
            '<Relationships xmlns="http://schemas.example/r">'
            f'<Relationship Target="{URL}" TargetMode="External"/></Relationships>',
        )
        archive.writestr(
            "word/document.xml",
            f"{prolog}<w:document><w:p><w:t>Cla</w:t><w:t>im your</w:t></w:p>"
            f"<w:p><w:delText>deleted</w:delText><w:t>prize</w:t></w:p>{suffix}</w:document>",
        )
        for index in range(extra_entry_count):
            archive.writestr(str(index), "")
    return output.getvalue()


def build_calendar(suffix=""):
    return (
        "BEGIN:VCALENDAR\r\nBEGIN:VEVENT\r\nUID:1\r\nSUMMARY;LANGUAGE=en:Cla\r\n im\\nyour\r\n"
        f"LOCATION:prize\r\nURL:{URL}\r\n{suffix}END:VEVENT\r\nEND:VCALENDAR\r\n"
    ).encode()


def build_message(*attachments, body=BODY, content_type="application/octet-stream", filename="file"):
    message = EmailMessage()
    message.set_content(body)
    for data in attachments:
        message.add_attachment(data, *content_type.split("/"), filename=filename)
    return bytes(message)


FORMATS = {
    "pdf": build_pdf(),
    "word": build_word(),
    "calendar": build_calendar(),
    "html": f'<html><a href="{URL}">{TEXT}</a>'.encode(),
    "svg": f'<svg xmlns="http://www.w3.org/2000/svg"><a href="{URL}"><text>{TEXT}</text></a></svg>'.encode(),
    "message": f'Message-ID: <1@a>\nContent-Type: text/html\n\n<a href="{URL}">{TEXT}</a>'.encode(),
}


@pytest.mark.parametrize("content_type", ["application/octet-stream", "text/plain", "image/png"])
@pytest.mark.parametrize("name", FORMATS)
def test_text_and_links_are_extracted_under_any_content_type(name, content_type):
    parsed = parse_message(build_message(FORMATS[name], content_type=content_type))
    assert (parsed.text, parsed.links) == (f"{BODY} {TEXT}", ((HOST, ""),))


@pytest.mark.parametrize("name", ["pdf", "word"])
def test_only_document_links_are_extracted_after_a_long_body(name):
    parsed = parse_message(build_message(FORMATS[name], body="minutes " * 100))
    assert TEXT not in parsed.text
    assert parsed.links == ((HOST, ""),)


@pytest.mark.parametrize("name", FORMATS)
def test_links_are_extracted_after_the_text_limit(name):
    assert parse_message(build_message(FORMATS[name], body="minutes\n" * 20_000)).links == ((HOST, ""),)


def test_calendar_alternative_is_read_after_the_html():
    message = EmailMessage()
    message.set_content(f"<p>{BODY}", "html")
    message.add_alternative(build_calendar().decode(), "calendar")
    assert parse_message(bytes(message)).text == f"{BODY} {TEXT}"


def test_calendar_fold_inside_a_character_is_joined():
    calendar = b"BEGIN:VCALENDAR\nSUMMARY:\xe5\x8f\n \x91\xe7\xa5\xa8\n"
    assert parse_message(build_message(calendar)).text == f"{BODY} 发票"


def test_word_hyperlink_field_is_a_link():
    field = '<w:instrText>HYPERLINK "http://fie</w:instrText><w:instrText>ld.example"</w:instrText>'
    assert ("field.example", "") in parse_message(build_message(build_word(suffix=field))).links


def test_base64_attachment_keeps_bytes_that_equal_the_encoded_word_mask():
    document = build_word(suffix="<w:t>=\x7f</w:t>", method=zipfile.ZIP_STORED)
    parsed = parse_message(build_message(document, body="?\n" * 10 + "<?>\n" * 5000, filename="a.docx"))
    assert "damaged-attachment" not in parsed.parser_flags


def build_nested_message(level_count):
    return build_message(build_nested_message(level_count - 1), filename="a.eml") if level_count else b"\nx"


INVALID_ATTACHMENTS = {
    "truncated PDF": ("damaged-attachment", lambda: build_pdf()[:200]),
    "encrypted PDF": ("encrypted-attachment", build_encrypted_pdf),
    "PDF compression bomb": ("long-attachment", lambda: build_pdf(b" " * 30_000_000)),
    "PDF over the size limit": ("long-attachment", lambda: build_pdf() + b" " * (8 << 20)),
    "truncated Word": ("damaged-attachment", lambda: build_word()[:-30]),
    "Word compression bomb": ("long-attachment", lambda: build_word(suffix=" " * 30_000_000)),
    "Word with bzip2": ("damaged-attachment", lambda: build_word(method=zipfile.ZIP_BZIP2)),
    "Word with entities": ("damaged-attachment", lambda: build_word('<!DOCTYPE a [<!ENTITY b "c">]>')),
    "Word with many entries": ("long-attachment", lambda: build_word(extra_entry_count=1000)),
    "calendar with many properties": ("long-attachment", lambda: build_calendar("COMMENT:a\n" * 2000)),
    "calendar with an invalid line": ("damaged-attachment", lambda: build_calendar("COMMENT;:a\n")),
    "nested messages": ("many-documents", lambda: build_nested_message(8)),
}


@pytest.mark.parametrize("name", INVALID_ATTACHMENTS)
def test_invalid_attachment_sets_a_flag_in_bounded_memory(name):
    flag, build_attachment = INVALID_ATTACHMENTS[name]
    raw = build_message(build_attachment())
    parse_message(build_message(*FORMATS.values()))  # imports the decoders
    tracemalloc.start()
    try:
        parsed = parse_message(raw)
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert flag in parsed.parser_flags
    assert parsed.text.startswith(BODY)
    assert peak_bytes < 4 * len(raw) + 10_000_000


def test_pdf_work_limit_is_deterministic_and_keeps_earlier_content(monkeypatch):
    raw = build_message(build_pdf(PAGE_CONTENT * 10, page_count=10))
    monkeypatch.setattr(pdf, "MAX_STEPS", 20_000)
    parsed = parse_message(raw)
    assert "long-attachment" in parsed.parser_flags
    assert TEXT in parsed.text
    assert parsed.links == ((HOST, ""),)
    assert parse_message(raw) == parsed
    assert sys.getprofile() is None


def test_pdf_surrogate_is_replaced():
    parsed = parse_message(build_message(build_pdf(character_map=b"1 beginbfchar\n<43> <D800>\nendbfchar")))
    assert parsed.text == f"{BODY} ?laim your prize"
    assert ParsedMessage.deserialize(parsed.serialized) == parsed


def test_pdf_warnings_do_not_reach_the_root_logger(monkeypatch):
    records = []
    handler = logging.Handler()
    handler.emit = records.append
    monkeypatch.setattr(logging.root, "handlers", [handler])
    assert TEXT in parse_message(build_message(build_pdf().replace(b"xref\n0", b"SECRET\n0"))).text
    assert records == []


CIPHERTEXT = ("hQEM" * 16 + "\n") * 3 + "QQ==\n=Qx7a"


def build_armor(content):
    return f"-----BEGIN PGP MESSAGE-----\nVersion: GnuPG v2\n\n{content}\n-----END PGP MESSAGE-----\n"


@pytest.mark.parametrize("content_type", ["text/plain", "text/html"])
@pytest.mark.parametrize("suffix", ["", TEXT])
def test_pgp_ciphertext_is_one_flag(content_type, suffix):
    parsed = parse_message(f"Content-Type: {content_type}\n\n{build_armor(CIPHERTEXT)}{suffix}".encode())
    assert parsed.text == suffix
    assert "pgp-message" in parsed.parser_flags


def test_pgp_armor_does_not_conceal_words():
    assert TEXT in parse_message(f"\n{build_armor(f'{TEXT}\n{CIPHERTEXT}')}".encode()).text


@pytest.mark.parametrize(
    ("header", "expected"),
    [
        (b"Subject: name", False),
        (b"Content-Type: text/html;\r\n charset=utf-8\r", False),
        (b"Content-Type: multipart/alternative; boundary=b", False),
        (b"Content-Disposition: inline", False),
        (b"content-type : application/pdf", True),
        (b"Content-Type: inline", True),
        (b"Content-Type: text/html\rx", True),
        (b"Content-Type: text/plainer", True),
        (b"Content-Type: text/plain;\n NAME=a", True),
        (b"Content-Type: text/plain;" + b"\n a=b;" * 500 + b"\n name=a", True),
        (b"Content-Type: multipart/digest; boundary=b", True),
        (b"Content-Disposition: inline; filename=a", True),
    ],
)
def test_may_have_attachments(header, expected):
    assert may_have_attachments(header + b"\n\ntext") is expected
