"""Decodes the link annotations and the text of a PDF with pypdf."""

import logging
from io import BytesIO
from pathlib import Path
from typing import Any

import pypdf

from nbfilter.mail.attachments.content import DocumentContent
from nbfilter.mail.attachments.work_limit import limit_work

MAX_PAGES = 10
MAX_STEPS = 1_000_000
MAX_STREAM_BYTES = 1 << 20  # after decompression

_SOURCE_PATHS = (str(Path(pypdf.__file__).parent), __file__)
_CONFIGURATION = pypdf.Configuration(
    array_based_stream_maximum_output_length=MAX_STREAM_BYTES,
    ascii85_maximum_output_length=MAX_STREAM_BYTES,
    brotli_maximum_output_length=MAX_STREAM_BYTES,
    lzw_maximum_output_length=MAX_STREAM_BYTES,
    run_length_maximum_output_length=MAX_STREAM_BYTES,
    zlib_maximum_output_length=MAX_STREAM_BYTES,
    flate_maximum_row_length=MAX_STREAM_BYTES,
    jbig2dec_binary=None,  # otherwise a JBIG2 stream starts a subprocess
)

# The warnings of pypdf quote the document.
logging.getLogger("pypdf").propagate = False
logging.getLogger("pypdf").addHandler(logging.NullHandler())


class _CountedInput(BytesIO):
    """Implements `read` in Python, so that `limit_work` counts the bytes of overlapping streams."""

    def read(self, size: int | None = -1, /) -> bytes:
        return BytesIO.read(self, size)


def decode_pdf(data: bytes, content: DocumentContent) -> None:
    """Add the link targets, then the text, of the first MAX_PAGES pages of `data` to `content`."""
    try:
        with pypdf.apply_configuration(_CONFIGURATION), limit_work(MAX_STEPS, _SOURCE_PATHS):
            if (reader := _open_unencrypted(data)) is None:
                content.parser_flags.append("encrypted-attachment")
            else:
                _read_pages(reader, content)
    except pypdf.errors.LimitReachedError:
        content.parser_flags.append("long-attachment")


def _open_unencrypted(data: bytes) -> pypdf.PdfReader | None:
    """Return None if `data` is encrypted. Decrypting would make features depend on optional packages."""
    try:
        reader = pypdf.PdfReader(_CountedInput(data))
    except pypdf.errors.DependencyError:  # the constructor tries the empty password
        return None
    return None if reader.is_encrypted else reader


def _read_pages(reader: pypdf.PdfReader, content: DocumentContent) -> None:
    pages = list(reader.pages[:MAX_PAGES])
    for page in pages:
        annotations = _get_entry(page, "/Annots")
        for annotation in annotations if isinstance(annotations, list) else ():
            target = _get_entry(_get_entry(annotation.get_object(), "/A"), "/URI")
            if isinstance(target, (str, bytes)):
                content.link_targets.append(target if isinstance(target, str) else target.decode("latin-1"))

    def append_text(text: str, *_: object) -> None:
        content.text += text

    for page in pages:
        if content.needs_text:
            page.extract_text(visitor_text=append_text)  # the visitor keeps the text read before a limit
            content.text += " "


def _get_entry(dictionary: Any, key: str) -> Any:
    """Return the value of `key`, or None. Unlike `get`, indexing resolves an indirect reference."""
    return dictionary[key] if isinstance(dictionary, dict) and key in dictionary else None
