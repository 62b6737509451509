"""Parses the CSS declarations that affect whether text is visible."""

import re
from collections.abc import Callable
from typing import Any
lazy from colorsys import hls_to_rgb

lazy import webcolors

# Property names and parsed values, in cascade order. The name of an !important declaration ends in "!".
type Declarations = tuple[tuple[str, Any], ...]

# A color is 0xRRGGBB or one of these.
TRANSPARENT = -1
UNKNOWN = -2

# The value of each of these properties is True if it moves or clips the content out of view.
OFFSETS = ("left", "top", "right", "bottom")
DIMENSIONS = ("height", "max-height", "width", "max-width")
INDENTS = ("text-indent", "margin-left", "margin-top")

STRING = r""""(?:[^"\\\n]++|\\.)*+"?|'(?:[^'\\\n]++|\\.)*+'?"""
COMMENT = r"/\*.*?(?:\*/|\Z)"

_OPAQUE_TOKEN = re.compile(rf"{COMMENT}|{STRING}", re.DOTALL)
_LENGTH = re.compile(r"([-+]?(?:\d+\.?\d*|\.\d+))([a-z%]*)")
_FONT_SIZE = re.compile(r"(?<!\S)(?:0|[\d.]+[a-z%]+)(?![^\s/])")
_HEX_COLOR = re.compile(r"#([0-9a-f]{3,4}|[0-9a-f]{6}|[0-9a-f]{8})\b|^([0-9a-f]{6})$")
_COLOR_FUNCTION = re.compile(r"(rgb|hsl)a?\(([^)]*)")
_ESCAPE = re.compile(r"\\0{0,4}([2-7][0-9a-f]) ?|\\")
_EMPTY_REGION = re.compile(
    r"rect\((?:[01](?:px)?[ ,]*){4}\)|scale[xy]?\(0[,)]|inset\((?:50|100)%\)|circle\(0"
)
_PIXELS_PER_UNIT = frozendict(
    {"em": 16, "rem": 16, "%": 0.16, "pt": 1.33, "pc": 16, "in": 96, "cm": 38, "mm": 3.8, "vw": 10, "vh": 8}
)
_KEYWORDS = frozendict(
    {
        "display": re.compile(
            r"none|contents|initial|list-item|flow-root|inline|table-[a-z-]+"
            r"|(?:inline-)?(?:block|flex|grid|table)"
        ),
        "visibility": re.compile("visible|initial|hidden|collapse"),
        "position": re.compile("static|relative|absolute|fixed|sticky"),
        "float": re.compile("none|left|right"),
        "direction": re.compile("ltr|rtl"),
        "unicode-bidi": re.compile("normal|embed|isolate|plaintext|(?:bidi|isolate)-override"),
    }
)
_MIN_OPACITY = 0.05


class BoundedCache[T](dict[str, T]):
    """Caches up to 4,000 results of `parse`, for sources of at most `max_length` characters."""

    def __init__(self, parse: Callable[[str], T], max_length: int) -> None:
        self._parse = parse
        self._max_length = max_length

    def __missing__(self, source: str) -> T:
        result = self._parse(source)
        if len(source) <= self._max_length:
            if len(self) >= 4000:
                self.clear()
            self[source] = result
        return result


def _parse_block(source: str) -> Declarations:
    """Return the relevant declarations in `source`, a style attribute or the body of a rule."""
    if "'" in source or '"' in source or "/*" in source:
        source = _OPAQUE_TOKEN.sub("", source)
    return tuple(dict(filter(None, map(_get_declaration, source.split(";")))).items())


def _parse_declaration(source: str) -> tuple[str, Any] | None:
    source = source.lower()
    if "\\" in source:
        source = _ESCAPE.sub(lambda code: chr(int(code[1], 16)) if code[1] else "", source)
    name, _, value = source.partition(":")
    value, important, _ = value.partition("!")
    parsed = _parse_property(name.strip(), value.strip()[:100])
    return (parsed[0] + "!", parsed[1]) if parsed and important else parsed


# The same declarations recur within a document and across messages.
_get_declaration = BoundedCache(_parse_declaration, 100).__getitem__
parse_declarations = BoundedCache(_parse_block, 600).__getitem__


def parse_length(value: str) -> float:
    """Return the CSS length `value` in pixels, or 16 if it is not a number."""
    match = _LENGTH.match(value)
    return float(match[1]) * _PIXELS_PER_UNIT.get(match[2], 1) if match else 16


def _parse_property(name: str, value: str) -> tuple[str, Any] | None:
    """Return the property name and parsed value, or None if the declaration is irrelevant or invalid."""
    if not value:
        return None
    if name in _KEYWORDS:
        return (name, value) if _KEYWORDS[name].fullmatch(value) else None
    if name == "color" and value in ("inherit", "unset", "currentcolor"):
        return name, None
    if name in ("color", "background", "background-color", "background-image"):
        color = parse_color(value)
        return None if color is None else ("background-color" if name == "background" else name, color)
    if name == "font":
        match = _FONT_SIZE.search(value)
        return ("font-size", _parse_font_size(match[0])) if match else None
    if name == "font-size":
        return name, _parse_font_size(value)
    if name == "opacity":
        return name, _parse_fraction(value) < _MIN_OPACITY
    if name in ("overflow", "overflow-x", "overflow-y"):
        return "overflow", value != "visible"
    if name in DIMENSIONS:
        return name, 0 <= parse_length(value) <= 1 and (value == "0%" or not value.endswith("%"))
    if name in OFFSETS or name in INDENTS:
        return name, not -500 <= parse_length(value) <= 5000
    if name in ("clip", "clip-path", "transform"):
        return name, bool(_EMPTY_REGION.match(value))
    return None


def _parse_font_size(value: str) -> tuple[float, float]:
    """Return `value` as a number of pixels and a multiple of the parent's font size."""
    pixels = parse_length(value)
    if pixels < 0 or value in ("inherit", "unset"):
        return 0, 1
    return (0, pixels / 16) if value.endswith(("em", "%")) and not value.endswith("rem") else (pixels, 0)


def _parse_fraction(value: str, scale: int = 1) -> float:
    number = _LENGTH.match(value)
    return min(max(float(number[1]) / (100 if number[2] == "%" else scale), 0), 1) if number else 1


def parse_color(value: str) -> int | None:
    """Return the color in the non-blank, lowercase CSS `value`, or None if it is invalid."""
    if "url(" in value or "gradient(" in value or "var(" in value:
        return UNKNOWN
    if match := _HEX_COLOR.search(value):
        digits = match[1] or match[2]
        if len(digits) < 6:
            digits = "".join(digit * 2 for digit in digits)
        return TRANSPARENT if int(digits[6:] or "ff", 16) < 255 * _MIN_OPACITY else int(digits[:6], 16)
    if match := _COLOR_FUNCTION.search(value):
        return _parse_color_function(match[1], match[2].replace(",", " ").replace("/", " ").split())
    name = value.split()[0]
    if name in ("transparent", "none"):
        return TRANSPARENT
    try:
        return int(webcolors.name_to_hex(name)[1:], 16)
    except ValueError:
        return UNKNOWN if "(" in value or name in ("initial", "windowtext") else None


def _parse_color_function(function: str, numbers: list[str]) -> int | None:
    if len(numbers) < 3:
        return None
    opacity = _parse_fraction(numbers[3]) if len(numbers) > 3 else 1
    if opacity < 0.9:
        return TRANSPARENT if opacity < _MIN_OPACITY else UNKNOWN
    if function == "hsl":
        red, green, blue = hls_to_rgb(
            _parse_fraction(numbers[0], 360), _parse_fraction(numbers[2]), _parse_fraction(numbers[1])
        )
    else:
        red, green, blue = (_parse_fraction(number, 255) for number in numbers[:3])
    return round(red * 255) << 16 | round(green * 255) << 8 | round(blue * 255)
