"""Extracts the text, links and attachments from the MIME parts of a message."""

import re

from fast_mail_parser import DecodeError, ParseError, PyLazyMimePart

from nbfilter.mail.attachments.formats import (
    MAX_DOCUMENT_BYTES,
    decode_document,
    detect_format,
    is_raster_image,
)
from nbfilter.mail.headers import find_header_span
from nbfilter.mail.links import Link
from nbfilter.mail.mime import MimeTree
from nbfilter.text.bidi import apply_overrides
from nbfilter.text.charsets import decode_text
from nbfilter.text.truncation import truncate_text
lazy from nbfilter.mail.html.extractor import Page

MAX_DOCUMENTS = 4  # PDF, Word, calendar and .eml attachments, at all levels
MAX_PARTS = 1000
MAX_SCANNED_LENGTH = 30_000  # characters of visible text, from which the caller samples
MAX_TAGS = 30_000  # total over all parts
MAX_TEXT_BYTES = 4 << 20  # total over all parts
SHORT_BODY_LENGTH = 500  # below this, the text of PDF and Word attachments is read

_MARKUP = re.compile(r"<(?:html|body|div|table|p|br|font|a href)[\s>=/]", re.IGNORECASE)
_MARKUP_TYPES = ("text/html", "text/x-amp-html", "text/enriched", "text/richtext")
_NOT_A_HEADER = re.compile(rb"^(?![!-9;-~]+[ \t]*:|[ \t])", re.MULTILINE)
_MIME_LINE = re.compile(rb"^(?:--\S+\r?$|content-[a-z-]+:.*)", re.IGNORECASE | re.MULTILINE)

# Only base64 lines match, so that the armor lines cannot conceal words. HTML text has no line breaks.
_PGP_MESSAGE = re.compile(
    r"-----BEGIN PGP MESSAGE-----"
    r"(?:\s++(?:Version|Comment|Charset):(?: (?![A-Za-z0-9+/]{40}|-----)\S{1,80}+){1,12}+){0,3}+"
    r"(?:\s++[A-Za-z0-9+/]{40,80}+(?=\s))++(?:\s++[A-Za-z0-9+/=]{1,80}+){0,2}+\s++-----END PGP MESSAGE-----"
)


class MessageBody:
    """The body content of the message `raw`, with its visible and hidden text limited in length.

    `texts` can exceed `max_text_length`, up to MAX_SCANNED_LENGTH, so that the caller can sample it.
    `attachments` holds (file name, content type) pairs. `parser_flags` names the defects found and the
    limits reached. Those strings are stored and hashed as features, so they must not change.
    """

    def __init__(self, raw: bytes, max_text_length: int, max_hidden_length: int) -> None:
        self._max_text_length = max_text_length
        self._max_lengths = max(max_text_length, MAX_SCANNED_LENGTH), max_hidden_length
        self._reset()
        try:
            try:
                self._read_tree(MimeTree(raw))
            except DecodeError:
                self._reset()
                self.parser_flags.append("damaged-encoding")
                self._read_tree(MimeTree(raw, bypass_decoder=True))
        except ParseError:
            self.parser_flags.append("unparsed")
        if not (self.texts or self.attachments or {"html", "pgp-message"}.intersection(self.parser_flags)):
            self._read_raw_body(raw)
        if sum(map(len, self.texts)) >= max_text_length:
            self.parser_flags.append("more-text")

    def _reset(self) -> None:
        self.texts: list[str] = []
        self.hidden_texts: list[str] = []
        self.links: list[Link] = []
        self.attachments: list[tuple[str, str]] = []
        self.parser_flags: list[str] = []
        self._remaining_text_length, self._remaining_hidden_length = self._max_lengths
        self._remaining_bytes = MAX_TEXT_BYTES
        self._remaining_tags = MAX_TAGS
        self._remaining_documents = MAX_DOCUMENTS

    def _read_tree(self, tree: MimeTree) -> None:
        # Attached parts are read last, so that they cannot displace the message's own text.
        if attached_parts := self._read_inline_parts(tree):
            body_length = sum(map(len, self.texts))
            if not (is_short := body_length < SHORT_BODY_LENGTH):
                unused_length = max(self._max_text_length - body_length - len(self.texts), 0)
                self._remaining_text_length = min(self._remaining_text_length, unused_length)
            for part in attached_parts:
                self._read_attachment(tree, part, needs_document_text=is_short)

    def _read_inline_parts(self, tree: MimeTree) -> list[PyLazyMimePart]:
        """Read the text parts that a client displays, and return the attached parts."""
        if tree.is_truncated:
            self.parser_flags.append("long-message")
        stack = [tree.root]
        attached_parts: list[PyLazyMimePart] = []
        unused_alternatives: list[PyLazyMimePart] = []
        for _ in range(MAX_PARTS):
            if not stack:
                if not unused_alternatives or self.texts or self.links:
                    break
                stack.append(unused_alternatives.pop())
            part = stack.pop()
            content_type = part.content_type
            if children := part.children:
                if content_type == "multipart/alternative" and any(map(_is_rich, children)):
                    # Mail clients display the last rich alternative. The others can conceal padding.
                    *others, displayed = sorted(children, key=_is_rich)
                    stack.append(displayed)
                    for other in others:  # a client displays an invitation together with the text
                        is_invitation = other.content_type == "text/calendar"
                        (stack if is_invitation else unused_alternatives).append(other)
                else:
                    stack += reversed(children)
            elif content_type in ("text/plain", "text/html") and not part.filename:
                if self._remaining_text_length > 0 or content_type == "text/html":
                    self._add_bytes(*tree.decode_content(part), is_html=content_type == "text/html")
            elif not content_type.startswith("multipart/"):
                self.attachments.append((tree.get_filename(part), content_type))
                attached_parts.append(part)
        else:
            self.parser_flags.append("many-parts")
        return attached_parts

    def _read_attachment(self, tree: MimeTree, part: PyLazyMimePart, needs_document_text: bool) -> None:
        filename, content_type = tree.get_filename(part), part.content_type
        if is_raster_image(filename, content_type):
            return
        data, charset = tree.decode_content(part)
        attachment_format = detect_format(data, filename, content_type)
        if attachment_format is None:
            is_text = content_type.startswith(("text", "message/")) or "/" not in content_type
            if content_type == "text/plain" or (is_text and not self.texts):
                self._add_bytes(data, charset, content_type in _MARKUP_TYPES)
        elif attachment_format == "markup":
            self._add_bytes(data, charset, is_html=True)
        elif not self._remaining_documents:
            self.parser_flags.append("many-documents")
        else:
            self._remaining_documents -= 1
            if attachment_format == "message":
                self._read_attached_message(data)
            else:
                needs_text = needs_document_text or attachment_format == "calendar"
                max_length = min(self._remaining_text_length, self._max_text_length) if needs_text else 0
                content = decode_document(attachment_format, data, charset, max_length)
                self.links += [(target, "") for target in content.link_targets]
                self.parser_flags += content.parser_flags
                self._add_text(content.text, is_html=False)

    def _read_attached_message(self, raw: bytes) -> None:
        if len(raw) > MAX_DOCUMENT_BYTES:
            self.parser_flags.append("long-attachment")
        try:
            self._read_tree(MimeTree(raw[:MAX_DOCUMENT_BYTES], bypass_decoder=True))
        except ParseError, DecodeError:
            self.parser_flags.append("damaged-attachment")

    def _add_bytes(self, data: bytes, charset: str, is_html: bool) -> None:
        # Markup is read even when there is enough text, because it has links.
        if (is_html or self._remaining_text_length > 0) and data and not data.isspace():
            self._add_text(decode_text(self._consume_byte_budget(data), charset), is_html)

    def _read_raw_body(self, raw: bytes) -> None:
        match = _NOT_A_HEADER.search(raw, find_header_span(raw)[0], MAX_TEXT_BYTES)
        if match and (data := self._consume_byte_budget(raw[match.start() : 2 * MAX_TEXT_BYTES + 1])).strip():
            self.parser_flags.append("raw-body")
            text = decode_text(_MIME_LINE.sub(b"", data))
            self._add_text(text, bool(_MARKUP.search(text)))

    def _consume_byte_budget(self, data: bytes) -> bytes:
        if len(data) > self._remaining_bytes:
            self.parser_flags.append("long-text")
            data = data[: self._remaining_bytes]
        self._remaining_bytes -= len(data)
        return data

    def _add_text(self, text: str, is_html: bool) -> None:
        if is_html:
            page = Page(text, self._remaining_text_length, self._remaining_tags)
            self._remaining_tags -= page.tags_read
            self.parser_flags += ("html", "long-markup") if page.is_cut else ("html",)
            self.links += page.links
            if hidden := page.get_hidden_text(self._remaining_hidden_length):
                self.hidden_texts.append(hidden)
                self._remaining_hidden_length -= len(hidden)
            text = self._remove_ciphertext(page.text).strip()
        else:
            text = truncate_text(apply_overrides(self._remove_ciphertext(text)), self._remaining_text_length)
        if text:
            self.texts.append(text)
            self._remaining_text_length -= len(text)

    def _remove_ciphertext(self, text: str) -> str:
        text, block_count = _PGP_MESSAGE.subn("", text)
        if block_count:
            self.parser_flags.append("pgp-message")
        return text


def _is_rich(alternative: PyLazyMimePart) -> bool:
    return alternative.content_type == "text/html" or bool(alternative.children)
