"""Computes the part of an element's style that determines whether its text is visible."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from turbohtml import Element

from nbfilter.mail.html.declarations import (
    DIMENSIONS,
    INDENTS,
    OFFSETS,
    TRANSPARENT,
    UNKNOWN,
    BoundedCache,
    Declarations,
    parse_color,
)

_MIN_FONT_SIZE = 3  # pixels
_MIN_CONTRAST = 24  # summed over red, green and blue
_LINK_COLOR = 0x0000EE

_BLOCK_TAGS = (
    "address article aside blockquote body button caption center dd details dialog div dl dt fieldset "
    "figcaption figure footer form h1 h2 h3 h4 h5 h6 header hr html legend li main marquee menu nav ol "
    "option p pre section summary svg text textarea ul"
)
DEFAULT_DISPLAY = frozendict(
    dict.fromkeys(_BLOCK_TAGS.split(), "block"),
    **dict.fromkeys(("td", "th"), "table-cell"),
    **dict.fromkeys(("tr", "tbody", "thead", "tfoot"), "table-row"),
    table="table",
    br="line-break",
)
_TAG_DECLARATIONS: frozendict[str, Declarations] = frozendict(
    dict.fromkeys(
        ("template", "audio", "video", "select", "datalist", "desc", "metadata", "rp"),
        (("display!", "none"),),
    ),
    **dict.fromkeys(("summary", "foreignObject"), (("renders-text", True),)),
    svg=(("renders-text", False),),
    text=(("renders-text", True), ("color", UNKNOWN)),  # SVG text is painted with `fill`
    bdo=(("unicode-bidi", "bidi-override"),),
)
STYLED_TAGS = frozenset({*_TAG_DECLARATIONS, "a", "font", "body", "dialog", "textarea", "details"})
STYLED_ATTRIBUTE_SELECTOR = "[hidden],[bgcolor],[background],[dir]"
# Declarations can hide a subtree only if one of these properties is true.
_HIDING_PROPERTIES = (*OFFSETS, *INDENTS, "opacity", "overflow", "clip", "clip-path", "transform")


@dataclass(frozen=True, slots=True, eq=False)
class Style:
    """The computed style of an element. `is_hidden` applies to its own text nodes."""

    is_hidden: bool = False
    is_block: bool = False
    override: str = ""  # "rtl" under a right-to-left override, or "ltr" under an override nested in one
    direction: str = "ltr"
    visibility: str = "visible"
    renders_text: bool = True
    font_size: float = 16
    color: int = 0x000000
    background_color: int = 0xFFFFFF


INITIAL_STYLE = Style()
REMOVED_STYLE = Style(is_hidden=True)  # no descendant can override it
_intern_style = lru_cache(maxsize=4096)(Style)  # styles hash by identity


def get_tag_declarations(element: Element, tag: str) -> Declarations:
    """Return the default declarations of `element`, whose `tag` is in STYLED_TAGS."""
    match tag:
        case "a":
            return () if element.attr("href") is None else (("color", _LINK_COLOR),)
        case "font" | "body":
            color = element.attr("color" if tag == "font" else "text")
            size: Declarations = (("font-size", (16, 0)),) if element.attr("size") else ()
            return (*size, ("color", _get_legacy_color(color))) if color else size
        case "dialog":
            return () if "open" in element.attrs else (("display", "none"),)
        case "details":
            return () if "open" in element.attrs else (("renders-text", False),)
        case "textarea":  # at its default size it shows only a few words
            return (("renders-text", "rows" in element.attrs or "style" in element.attrs),)
    return _TAG_DECLARATIONS[tag]


def get_attribute_declarations(element: Element) -> Declarations:
    """Return the declarations equivalent to the attributes of `element` in STYLED_ATTRIBUTE_SELECTOR."""
    declarations: Declarations = ()
    if element.attr("hidden") is not None:
        declarations += (("display", "none"),)
    if color := element.attr("bgcolor"):
        declarations += (("background-color", _get_legacy_color(color)),)
    if element.attr("background"):
        declarations += (("background-image", UNKNOWN),)
    if (direction := element.attr("dir")) and direction.lower() in ("ltr", "rtl"):
        declarations += (("direction", direction.lower()),)
    return declarations


def _parse_legacy_color(value: str) -> int:
    """Return the color of the attribute `value`. Browsers derive a color even from an invalid value."""
    color = parse_color(value.strip()[:100].lower() or "none")
    return UNKNOWN if color is None else color


_get_legacy_color = BoundedCache(_parse_legacy_color, 30).__getitem__


@lru_cache(maxsize=4096)
def compute_style(parent: Style, default_display: str, cascaded: Declarations) -> Style:
    """Return the style of an element with the `cascaded` declarations, inside the style `parent`."""
    declarations = dict(cascaded)
    if "!" in "".join(declarations):
        declarations |= {name[:-1]: value for name, value in cascaded if name[-1] == "!"}
    get = declarations.get
    display = get("display", default_display)
    if display == "none":
        return REMOVED_STYLE
    if get("position") in ("absolute", "fixed") or get("float", "none") != "none":
        display = "block"
    is_inline = display in ("inline", "contents", "initial")
    if any(map(get, _HIDING_PROPERTIES)) and _is_out_of_view(declarations, display, is_inline):
        return REMOVED_STYLE

    override, font_size = parent.override, parent.font_size
    color, background_color = parent.color, parent.background_color
    direction = get("direction", parent.direction)
    visibility = get("visibility", parent.visibility)
    renders_text = get("renders-text", parent.renders_text)
    if get("unicode-bidi") in ("bidi-override", "isolate-override"):
        override = direction if override or direction == "rtl" else ""
    elif not is_inline:
        override = ""
    if size := get("font-size"):
        font_size = size[0] + size[1] * font_size
    if get("color") is not None:
        color = declarations["color"]
    if get("background-image") == UNKNOWN:
        background_color = UNKNOWN
    elif get("background-color", TRANSPARENT) != TRANSPARENT:
        background_color = declarations["background-color"]
    is_hidden = (
        not renders_text
        or visibility in ("hidden", "collapse")
        or font_size < _MIN_FONT_SIZE
        or _has_low_contrast(color, background_color)
    )
    # An inline-block span continues a word, but an inline-block div is a column.
    is_block = default_display == "line-break" or not (
        is_inline or (display.startswith("inline") and default_display == "inline")
    )
    return _intern_style(
        is_hidden, is_block, override, direction, visibility, renders_text, font_size, color, background_color
    )


def _is_out_of_view(declarations: dict[str, Any], display: str, is_inline: bool) -> bool:
    """Return whether `declarations` hide a whole subtree. Most apply only to some `display` types."""
    get = declarations.get
    position = get("position", "static")
    if get("opacity") or get("clip-path"):
        return True
    if position in ("relative", "absolute", "fixed") and any(map(get, OFFSETS)):
        return True
    if position in ("absolute", "fixed") and get("clip"):
        return True
    if not display.startswith("table-") and (get("margin-left") or (get("margin-top") and not is_inline)):
        return True
    if is_inline:
        return False
    is_clipped = "table" not in display and get("overflow") and any(map(get, DIMENSIONS))
    return bool(is_clipped or get("transform") or get("text-indent"))


def _has_low_contrast(color: int, background_color: int) -> bool:
    if color < 0 or background_color < 0:
        return color == TRANSPARENT
    contrast = (
        abs((color >> 16) - (background_color >> 16))
        + abs((color >> 8 & 255) - (background_color >> 8 & 255))
        + abs((color & 255) - (background_color & 255))
    )
    return contrast < _MIN_CONTRAST
