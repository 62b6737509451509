"""Detects the format of an attachment from its content, and runs the decoder for that format."""

import re
from typing import Literal

from nbfilter.mail.attachments.content import DocumentContent, LimitExceeded
lazy from nbfilter.mail.attachments.calendar import decode_calendar
lazy from nbfilter.mail.attachments.pdf import decode_pdf
lazy from nbfilter.mail.attachments.word import decode_word

type DocumentFormat = Literal["pdf", "word", "calendar"]
type AttachmentFormat = DocumentFormat | Literal["markup", "message"]

MAX_DOCUMENT_BYTES = 8 << 20

_SIGNATURE_BYTES = 1024  # PDF viewers accept a header at any offset below this
_CALENDAR = re.compile(rb"\s*BEGIN:VCALENDAR", re.IGNORECASE)
_MARKUP = re.compile(rb"\s*(?=<).*?<(?:!doctype html|html|head|body|svg|script|meta|form)[\s>]", re.I | re.S)
_MARKUP_SUFFIXES = (".htm", ".html", ".shtm", ".shtml", ".xht", ".xhtml", ".svg")
_MARKUP_TYPES = ("text/html", "application/xhtml+xml", "image/svg+xml")
_MESSAGE = re.compile(rb"(?:received|return-path|delivered-to|mime-version|message-id):", re.IGNORECASE)
_RASTER_SUFFIXES = (".gif", ".jpeg", ".jpg", ".png", ".webp")
_RASTER_TYPES = ("image/gif", "image/jpeg", "image/png", "image/webp")


def is_raster_image(filename: str, content_type: str) -> bool:
    """Return whether `content_type` and `filename`, if any, both make a client open the part as an image."""
    return content_type in _RASTER_TYPES and (not filename or filename.lower().endswith(_RASTER_SUFFIXES))


def detect_format(data: bytes, filename: str, content_type: str) -> AttachmentFormat | None:
    """Return the format of `data`, or None if unsupported. A signature overrides the name and the type."""
    prefix = data[:_SIGNATURE_BYTES].removeprefix(b"\xef\xbb\xbf")
    filename = filename.lower()
    if prefix.startswith(b"%PDF-"):
        return "pdf"
    if prefix.startswith(b"PK\3\4"):
        return "word" if b"word/document" in data else None
    if _CALENDAR.match(prefix):
        return "calendar"
    if filename.endswith(_MARKUP_SUFFIXES) or content_type in _MARKUP_TYPES:
        return "markup"
    if filename.endswith(".eml") or _MESSAGE.match(prefix):
        return "message"
    if b"%PDF-" in prefix:
        return "pdf"
    return "markup" if _MARKUP.match(prefix) else None


def decode_document(
    document_format: DocumentFormat, data: bytes, charset: str, max_text_length: int
) -> DocumentContent:
    """Return the content of `data`. An error sets a parser flag and keeps the content decoded before it."""
    content = DocumentContent(max_text_length)
    try:
        if len(data) > MAX_DOCUMENT_BYTES:
            raise LimitExceeded
        match document_format:
            case "pdf":
                decode_pdf(data, content)
            case "word":
                decode_word(data, content)
            case "calendar":
                decode_calendar(data, charset, content)
    except LimitExceeded:
        content.parser_flags.append("long-attachment")
    except ImportError:
        raise  # a broken installation, not a damaged attachment
    except Exception:  # The libraries raise arbitrary types, with messages that can quote the attachment.
        content.parser_flags.append("damaged-attachment")
    # PDF character maps can produce lone surrogates, which hashing and storage reject.
    content.text = content.text.encode(errors="replace").decode()
    content.link_targets = [target.encode(errors="replace").decode() for target in content.link_targets]
    return content
