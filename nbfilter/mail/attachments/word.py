"""Decodes the hyperlinks and the text of a Word document in Office Open XML format."""

import re
from io import BytesIO
from xml.parsers import expat
from zipfile import ZIP_DEFLATED, ZIP_STORED, ZipFile, ZipInfo

from nbfilter.mail.attachments.content import DocumentContent, LimitExceeded

MAX_ZIP_ENTRIES = 1000
MAX_XML_BYTES = 1 << 19  # of each of the two entries, after decompression

_DOCUMENT_NAME = re.compile(r"word/(document\d*\.xml)")
_SEPARATOR_ELEMENTS = ("p", "br", "cr", "tab")
_HYPERLINK_FIELD = re.compile(r'HYPERLINK\s+"([^"]+)"')


def decode_word(data: bytes, content: DocumentContent) -> None:
    """Add the external link targets and the text of the main document in `data` to `content`."""
    if data.count(b"PK\1\2") > MAX_ZIP_ENTRIES:  # ZipFile loads the whole central directory
        raise LimitExceeded
    with ZipFile(BytesIO(data)) as archive:
        if not (match := next(filter(None, map(_DOCUMENT_NAME.fullmatch, archive.namelist())), None)):
            return
        handler = _XmlHandler()
        try:
            for name in (f"word/_rels/{match[1]}.rels", match[0]):
                if name in archive.namelist():
                    _parse_entry(archive, archive.getinfo(name), handler)
        finally:
            content.link_targets += handler.link_targets + _HYPERLINK_FIELD.findall("".join(handler.fields))
            if content.needs_text:
                content.text += "".join(handler.texts)


class _XmlHandler:
    """Collects text runs, field codes and external relationships from expat events."""

    def __init__(self) -> None:
        self.texts: list[str] = []
        self.fields: list[str] = []
        self.link_targets: list[str] = []
        self._element_name = ""

    def start_element(self, name: str, attributes: dict[str, str]) -> None:
        self._element_name = name.rpartition(":")[2]
        if self._element_name in _SEPARATOR_ELEMENTS:
            self.texts.append(" ")
        elif self._element_name == "fldSimple":
            self.fields += attributes.values()
        elif attributes.get("TargetMode") == "External":
            self.link_targets.append(attributes.get("Target", ""))

    def end_element(self, name: str) -> None:
        self._element_name = ""

    def add_characters(self, text: str) -> None:
        if self._element_name == "t":
            self.texts.append(text)
        elif self._element_name == "instrText":
            self.fields.append(text)


def _parse_entry(archive: ZipFile, entry: ZipInfo, handler: _XmlHandler) -> None:
    # Word supports no other method, and ZipFile bounds the output of only these two.
    if entry.compress_type not in (ZIP_STORED, ZIP_DEFLATED):
        raise ValueError(f"unsupported compression method {entry.compress_type}")
    with archive.open(entry) as file:
        xml = file.read(MAX_XML_BYTES + 1)
    parser = expat.ParserCreate()
    parser.StartDoctypeDeclHandler = _reject_doctype
    parser.StartElementHandler = handler.start_element
    parser.EndElementHandler = handler.end_element
    parser.CharacterDataHandler = handler.add_characters
    parser.Parse(xml)
    if len(xml) > MAX_XML_BYTES:
        raise LimitExceeded


def _reject_doctype(*_: object) -> None:
    raise ValueError("a DTD can declare entities, and Office Open XML forbids it")
