"""Applies the style sheets of a document to its elements, within a work limit.

turbohtml matches the selectors. Its own cascade is not used, because that skips `@media` blocks.
"""

import operator
import re
from collections.abc import Iterator

from turbohtml import Document, Element

from nbfilter.mail.html.declarations import (
    COMMENT,
    STRING,
    BoundedCache,
    Declarations,
    parse_declarations,
    parse_length,
)

MAX_CSS_LENGTH = 500_000
MAX_SELECTORS = 4000
MAX_SELECTOR_LENGTH = 1000
MAX_COMPARISONS = 5_000_000

_MAX_COPIED_LENGTH = 1 << 20  # attribute text that turbohtml copies, beyond the length of the markup
_DEEP_ELEMENT = ">".join("*" * 64)
_DEPTH_FACTOR = 8  # turbohtml nests elements up to 512 deep, and a selector may visit every ancestor

# Media queries are evaluated for this screen.
_SCREEN_SIZE = frozendict(width=1024, height=768)
_SCREEN_FEATURES = frozendict(
    {
        "orientation": "landscape",
        "prefers-color-scheme": "light",
        "prefers-reduced-motion": "no-preference",
        "prefers-contrast": "no-preference",
        "forced-colors": "none",
        "hover": "hover",
        "pointer": "fine",
        "scripting": "none",
    }
)
_COMPARATORS = frozendict(
    {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge, "=": operator.eq}
)

_STRING_OR_COMMENT = re.compile(rf"({STRING})|{COMMENT}", re.DOTALL)
_SEGMENT = re.compile(rf"""((?:[^{{}}"'\\]++|\\.?|{STRING})*+)([{{}}]|\Z)""", re.DOTALL)
_SELECTOR_DELIMITER = re.compile(rf"[(),;]|\\.|{STRING}")
_NESTING_CHARACTER = re.compile(r"""[("'\\]""")
_SIMPLE_SELECTOR = re.compile(r"\[[^\]]*\]?|[#.:]?(?:[\w-]|\\.)+|\*")
_ZERO_SPECIFICITY = re.compile(
    r":where\([^()]*\)|:(?:is|not|has)\(|(?<=-child)\([^()]*\)|(?<=-type)\([^()]*\)"
)
_PSEUDO_ELEMENT = re.compile(r":(?::[\w-]+|before|after|first-l[a-z]+|-webkit-[\w-]+)\s*$", re.IGNORECASE)
_LINK_PSEUDO_CLASS = re.compile(r":(?:any-)?link\b", re.IGNORECASE)
_SCOPE_PSEUDO_CLASS = re.compile(r":scope\b", re.IGNORECASE)
_ESCAPE = re.compile(r"\\(?:([0-9a-fA-F]{1,6})\s?|(.))", re.DOTALL)
_INNERMOST_CONDITION = re.compile(r"\(([^()]*)\)")
_COMPARATOR = re.compile(r"([<>]=?|=)")


class Cascade:
    """The `declarations` that the style sheets of `document` give each element.

    `element_count` and `markup_length` determine how many selectors fit within MAX_COMPARISONS.
    `is_truncated` is True if a limit excluded any rule.
    """

    def __init__(self, document: Document, element_count: int, markup_length: int) -> None:
        self.declarations: dict[Element, Declarations] = {}
        self.is_truncated = False
        self._document = document
        if not (rules := self._collect_rules()):
            return
        self._remaining_comparisons = MAX_COMPARISONS
        # The comparisons charged for testing one simple selector on every element. Measuring the tree
        # is worth its cost only if the upper bound could exhaust the limit.
        self._scan_cost = _DEPTH_FACTOR * element_count + (2 * markup_length + _MAX_COPIED_LENGTH) // 100
        if self._scan_cost * sum(len(selector) for rule in rules for selector in rule[0]) > MAX_COMPARISONS:
            depth_factor = _DEPTH_FACTOR if document.select_one(_DEEP_ELEMENT) else 1
            self._scan_cost = depth_factor * element_count + sum(map(len, document.serialize_iter())) // 100
        matches = [match for rule in rules for match in self._match_rule(*rule)]
        for _, elements, declarations in sorted(matches, key=operator.itemgetter(0)):
            for element in elements:
                previous = self.declarations.get(element)
                merged = tuple(dict(previous + declarations).items()) if previous else declarations
                self.declarations[element] = merged

    def _collect_rules(self) -> list[tuple[list[str], Declarations]]:
        """Return the selectors and declarations of each relevant rule that is within the limits."""
        rules: list[tuple[list[str], Declarations]] = []
        css_length = selector_length = selector_count = 0
        for element in self._document.iter_elements("style"):
            media, css = element.attr("media") or "all", element.text
            css_length += len(media)
            if css_length < MAX_CSS_LENGTH and _matches_screen(media):
                for selector_list, declarations in _parse_rules(css[: MAX_CSS_LENGTH - css_length]):
                    selectors = _split_top_level(selector_list, ",")
                    selector_count += len(selectors)
                    selector_length += len(selector_list)  # nested rules repeat their parent's selectors
                    if selector_count > MAX_SELECTORS or selector_length > MAX_CSS_LENGTH:
                        self.is_truncated = True
                        return rules
                    rules.append((selectors, declarations))
                css_length += len(css)
        self.is_truncated = css_length >= MAX_CSS_LENGTH
        return rules

    def _match_rule(
        self, selectors: list[str], declarations: Declarations
    ) -> list[tuple[int, list[Element], Declarations]]:
        """Return the specificity, matching elements and `declarations` for each of `selectors`."""
        matches = []
        for selector in selectors:
            if "\\" in selector:
                selector = _ESCAPE.sub(_decode_letter_escape, selector)
            if ":" in selector:
                if _PSEUDO_ELEMENT.search(selector[-100:]):
                    continue
                # turbohtml never matches :link, and takes quadratic time for :scope inside :has().
                selector = _SCOPE_PSEUDO_CLASS.sub(":root", _LINK_PSEUDO_CLASS.sub(":is([href])", selector))
            cost = self._scan_cost * max(1, len(_SIMPLE_SELECTOR.findall(selector)))
            if cost > self._remaining_comparisons or len(selector) > MAX_SELECTOR_LENGTH:
                self.is_truncated = True
                continue
            self._remaining_comparisons -= cost
            try:
                elements = self._document.select(selector)
            except ValueError, RecursionError:
                return []  # one invalid selector invalidates the rule
            if elements:
                self._remaining_comparisons -= 20 * len(elements)
                matches.append((_compute_specificity(selector), elements, declarations))
        return matches


def _decode_letter_escape(match: re.Match[str]) -> str:
    """Return the ASCII letter that the CSS escape `match` encodes, or else the escape unchanged."""
    character = chr(min(int(match[1], 16), 128)) if match[1] else match[2]
    return character if character.isascii() and character.isalpha() else match[0]


def _parse_rules(css: str) -> Iterator[tuple[str, Declarations]]:
    """Yield the selector list and the relevant declarations of each rule in `css` that applies on screen."""
    if "/*" in css:
        css = _STRING_OR_COMMENT.sub(r"\1", css)
    # The selector list of each open block: "" outside a style rule, and None if the block does not apply.
    stack: list[str | None] = [""]
    for source, brace in _SEGMENT.findall(css.replace("<!--", "").replace("-->", "")):
        parent = stack[-1]
        prelude = ""
        if brace == "{":
            prelude = _split_top_level(source, ";")[-1] if ";" in source else source
            source = source.removesuffix(prelude)
        if parent and (declarations := parse_declarations(source)):
            yield parent, declarations
        if brace == "{":
            stack.append(None if parent is None else _resolve_prelude(prelude.strip(), parent))
        elif len(stack) > 1:
            stack.pop()


def _resolve_prelude(prelude: str, parent: str) -> str | None:
    """Return the selector list of a block nested in `parent`, or None if the block does not apply."""
    if prelude.startswith("@"):
        prelude = prelude.lower()
        if prelude.startswith("@media"):
            return parent if _matches_screen(prelude[6:]) else None
        if prelude.startswith("@supports"):
            return None if prelude[9:].lstrip().startswith("not") or "-moz-" in prelude else parent
        return parent if prelude.startswith("@layer") else None
    if not parent:
        return prelude or None
    nested = prelude if "&" in prelude else f"& :is({prelude})" if "," in prelude else f"& {prelude}"
    if len(nested) + nested.count("&") * len(parent) > MAX_SELECTOR_LENGTH:
        return None
    return nested.replace("&", f":is({parent})")


def _split_top_level(source: str, separator: str) -> list[str]:
    """Split `source` at each `separator` that is outside parentheses and strings."""
    if not _NESTING_CHARACTER.search(source):
        return source.split(separator)
    parts = []
    depth = start = 0
    for match in _SELECTOR_DELIMITER.finditer(source):
        depth += (match[0] == "(") - (match[0] == ")")
        if match[0] == separator and not depth:
            parts.append(source[start : match.start()])
            start = match.end()
    return [*parts, source[start:]]


def _compute_specificity(selector: str) -> int:
    """Return the specificity of `selector`. The arguments of :is() and :not() are summed."""
    weights = {"#": 1_000_000, ".": 1000, "[": 1000, ":": 1000, "*": 0}
    return sum(
        weights.get(part[0], 1) for part in _SIMPLE_SELECTOR.findall(_ZERO_SPECIFICITY.sub(" ", selector))
    )


def _evaluate_media_query(query: str) -> bool:
    """Return whether the media query list `query` matches the reference screen."""
    query = query.lower()
    for _ in range(8):  # each pass reduces one level of parentheses to a media type
        if "(" in query:
            query = _INNERMOST_CONDITION.sub(
                lambda match: " all " if _evaluate_condition(match[1].strip()) else " none ", query
            )
    return any(map(_evaluate_media_types, query.split(",")))


_matches_screen = BoundedCache(_evaluate_media_query, 200).__getitem__


def _evaluate_media_types(expression: str) -> bool:
    words = expression.split()
    operands = [word in ("all", "screen") for word in words if word not in ("only", "not", "and", "or")]
    return (any(operands) if "or" in words else all(operands)) != (words[:1] == ["not"])


def _evaluate_condition(condition: str) -> bool:
    """Return whether `condition`, the content of one pair of parentheses in a media query, is true."""
    name, colon, value = (part.strip() for part in condition.partition(":"))
    name = name.removeprefix("any-").replace("device-", "")
    if name in _SCREEN_FEATURES:
        return value == _SCREEN_FEATURES[name] if colon else not _SCREEN_FEATURES[name].startswith("no")
    if colon:
        comparator = ">=" if "min-" in name else "<=" if "max-" in name else "="
        terms = [name.rpartition("min-")[2].rpartition("max-")[2], comparator, value]
    else:
        terms = [term.strip() for term in _COMPARATOR.split(name)]
    features = {**_SCREEN_SIZE, "pixel-ratio": 1, "color": 8, "aspect-ratio": 4 / 3}
    features["resolution"] = 96 if "dpi" in condition else 1
    if len(terms) == 1:
        return name in features or _evaluate_media_types(name)
    values = [features.get(term) or parse_length(term[:100]) for term in terms[::2]]
    return not features.keys().isdisjoint(terms) and all(
        _COMPARATORS[comparator](left, right)
        for left, comparator, right in zip(values, terms[1::2], values[1:], strict=False)
    )
