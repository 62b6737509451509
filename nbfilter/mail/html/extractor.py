"""Extracts the text and links of an HTML or SVG document as a mail client displays it, with scripts off."""

import re
from collections.abc import Iterator
from itertools import groupby
from typing import cast

from turbohtml import Document, DocumentFragment, Element, Node, Text, parse

from nbfilter.mail.html.declarations import parse_declarations
from nbfilter.mail.html.styles import (
    DEFAULT_DISPLAY,
    INITIAL_STYLE,
    REMOVED_STYLE,
    STYLED_ATTRIBUTE_SELECTOR,
    STYLED_TAGS,
    Style,
    compute_style,
    get_attribute_declarations,
    get_tag_declarations,
)
from nbfilter.mail.html.stylesheet import Cascade
from nbfilter.mail.links import Link
from nbfilter.text.bidi import apply_overrides
from nbfilter.text.truncation import truncate_text

MIN_VISIBLE_BYTES = 50  # in UTF-8; with less, the alt text and hidden text are classified too
MAX_FALLBACK_LENGTH = 300  # for each of the alt text and the hidden text

_BLOCK_SEPARATOR = "\n"
_DISCARDED_TAGS = frozenset({"style", "script", "title", "iframe", "noembed", "noframes"})
_URL_ATTRIBUTES = frozendict(a="href", area="href", base="href", img="src", iframe="src", form="action")
_REFRESH_URL = re.compile(r"""[\s\d.]*+[;,]?\s*+(?:url\s*+=\s*+)?["']?([^"']+)""", re.IGNORECASE)
_SCRIPT_REDIRECT = re.compile(
    r"""(?:location(?:\.href)?\s*+=|(?:location\.(?:replace|assign)|window\.open)\s*+\()\s*+["'`]([^"'`]+)"""
)
_RIGHT_TO_LEFT_LETTER = re.compile("[\u0590-\u08ff]")
_get_display = DEFAULT_DISPLAY.get


class Page:
    """The `text` to classify and the `links` of the document `markup`.

    `text` has at most `max_text_length` characters, and only the first `max_tags` tags are parsed.
    `tags_read` counts them. `is_cut` is True if a limit excluded any markup or CSS.
    """

    def __init__(self, markup: str, max_text_length: int, max_tags: int) -> None:
        self._visible_texts: list[str] = []
        self._hidden_texts: list[str] = []
        self._alt_texts: list[str] = []
        self._hidden_links: list[Link] = []
        self._link_ranges: list[tuple[str, int, int]] = []  # the URL, and a slice of _visible_texts
        self._anchor_index = 0  # in _link_ranges
        self._override_indexes: list[int] = []  # of the _visible_texts under a right-to-left override

        tag_count = markup.count("<")
        self.tags_read = min(tag_count, max(max_tags, 0))
        document, element_count, is_truncated = _parse_document(markup, tag_count, self.tags_read)
        cascade = Cascade(document, element_count, len(markup))
        self.is_cut = is_truncated or cascade.is_truncated
        self._walk_tree(document, cascade)
        self._reorder_overridden_runs()

        self.links: list[Link] = [(url, "") for url in _find_redirects(document)]
        self.links += [
            (url, _join_texts(self._visible_texts[start:end])) for url, start, end in self._link_ranges
        ]
        self.text = truncate_text(_join_texts(self._visible_texts), max_text_length)
        if len(self.text[:MIN_VISIBLE_BYTES].encode(errors="replace")) < MIN_VISIBLE_BYTES:
            alt_text = truncate_text(" ".join(self._alt_texts), MAX_FALLBACK_LENGTH)
            self.text = truncate_text(
                f"{self.text} {alt_text} {self.get_hidden_text(MAX_FALLBACK_LENGTH)}", max_text_length
            )
            self.links += self._hidden_links

    def get_hidden_text(self, max_length: int) -> str:
        """Return up to `max_length` characters of the text that a client does not display."""
        return truncate_text(" ".join(self._hidden_texts), max_length)

    def _walk_tree(self, document: Document, cascade: Cascade) -> None:
        cascaded = cascade.declarations
        for element in document.select(STYLED_ATTRIBUTE_SELECTOR):
            cascaded[element] = get_attribute_declarations(element) + cascaded.get(element, ())
        visible_texts = self._visible_texts
        append_visible = visible_texts.append
        # One flat loop is several times as fast as iterating over the children of each element.
        stack: list[tuple[Node, Style]] = []
        current: Node = document
        style = INITIAL_STYLE
        tag = ""
        anchor: Element | None = None  # the last link; an anchor that contains another has no text of its own

        for node in document.descendants:
            parent = node.parent
            while parent != current:
                if style.is_block:
                    append_visible(_BLOCK_SEPARATOR)
                if current is anchor:
                    self._end_anchor()
                current, style = stack.pop()
                tag = ""
            if type(node) is Text:
                if tag in _DISCARDED_TAGS:
                    continue
                text = node.data
                if text.isspace():
                    if style.override:
                        self._add_overridden_text(" ", style)
                    elif style is not REMOVED_STYLE:
                        append_visible(" ")
                elif style.is_hidden:
                    self._hidden_texts.append(text)
                elif style.override:
                    self._add_overridden_text(text, style)
                else:
                    append_visible(text)
            elif type(node) is Element:
                stack.append((current, style))
                current, tag = node, node.tag
                if style is not REMOVED_STYLE:
                    declarations = cascaded.get(node, ())
                    if tag in STYLED_TAGS:
                        declarations = get_tag_declarations(node, tag) + declarations
                    if inline_css := node.attr("style"):
                        declarations += parse_declarations(inline_css)
                    style = compute_style(style, _get_display(tag, "inline"), declarations)
                    if style.is_block:
                        append_visible(_BLOCK_SEPARATOR)
                if tag in _URL_ATTRIBUTES and self._add_link(node, tag, style):
                    anchor = node
            elif type(node) is DocumentFragment:  # the content of a template
                stack.append((current, style))
                current = node
        if current is anchor or any(node is anchor for node, _ in stack):
            self._end_anchor()

    def _add_overridden_text(self, text: str, style: Style) -> None:
        self._override_indexes.append(len(self._visible_texts))
        is_reversed = style.override == "rtl" and not _RIGHT_TO_LEFT_LETTER.search(text)
        self._visible_texts.append(text[::-1] if is_reversed else text)

    def _end_anchor(self) -> None:
        url, start, _ = self._link_ranges[self._anchor_index]
        self._link_ranges[self._anchor_index] = url, start, len(self._visible_texts)

    def _add_link(self, element: Element, tag: str, style: Style) -> bool:
        """Record the URL and alt text of `element`, and return whether it is a displayed anchor."""
        if tag == "img" and (alt_text := element.attr("alt")):
            (self._hidden_texts if style is REMOVED_STYLE else self._alt_texts).append(alt_text)
        url = element.attr(_URL_ATTRIBUTES[tag]) or element.attr("xlink:href")
        if not url:
            return False
        if style is REMOVED_STYLE:
            self._hidden_links.append((url.strip(), ""))
            return False
        if tag == "a":
            self._anchor_index = len(self._link_ranges)
        self._link_ranges.append((url.strip(), len(self._visible_texts), 0))
        return tag == "a"

    def _reorder_overridden_runs(self) -> None:
        """Reverse the order of each run of text nodes that is under a right-to-left override."""
        for _, run in groupby(enumerate(self._override_indexes), lambda pair: pair[1] - pair[0]):
            indexes = [index for _, index in run]
            texts = self._visible_texts[indexes[0] : indexes[-1] + 1]
            if not any(map(_RIGHT_TO_LEFT_LETTER.search, texts)):
                self._visible_texts[indexes[0] : indexes[-1] + 1] = reversed(texts)


def _join_texts(texts: list[str]) -> str:
    """Concatenate `texts`, applying each U+202E override up to the end of its block."""
    joined = "".join(texts)
    if "\u202e" not in joined:
        return joined
    # A line break in a text node is only white space, so it does not end an override.
    return apply_overrides(
        "".join(text if text == _BLOCK_SEPARATOR else text.replace("\n", " ") for text in texts)
    )


def _parse_document(markup: str, tag_count: int, max_tags: int) -> tuple[Document, int, bool]:
    """Parse at most `max_tags` of the `tag_count` tags in `markup`.

    Return the document, its number of elements, and whether `markup` was truncated.

    HTML parsing copies unclosed formatting elements into each later paragraph. If that creates far more
    than `max_tags` elements, a shorter prefix is parsed instead.
    """
    max_elements = 2 * max_tags + 5000
    while True:
        if max_tags < tag_count:
            markup = markup[: -len(markup.split("<", max_tags + 1)[-1]) - 1]
        document = parse(markup, positions=False, allow_declarative_shadow_roots=False)
        element_count = int(cast(float, document.xpath("count(//*)")))
        if element_count <= max_elements:
            return document, element_count, max_tags < tag_count
        max_tags //= 4


def _find_redirects(document: Document) -> Iterator[str]:
    """Yield the literal URLs to which `document` navigates by meta refresh, a script or a submit button."""
    for element in document.select(
        "meta[http-equiv=refresh i],script,[onload],[onclick],[onerror],[formaction]"
    ):
        if element.tag == "meta" and (match := _REFRESH_URL.match(element.attr("content") or "")):
            yield match[1].strip()
        if url := element.attr("formaction"):
            yield url.strip()
        scripts = [element.attr(name) or "" for name in ("onload", "onclick", "onerror")]
        if element.tag == "script":
            scripts += [child.data for child in element if isinstance(child, Text)]
        for url in _SCRIPT_REDIRECT.findall(" ".join(scripts)):
            yield url.replace("\\/", "/").strip()
