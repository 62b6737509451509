"""Normalizes case, width, accents, traditional Han characters, homoglyphs and padding inside words."""

import re
from collections.abc import Callable
from functools import cache
from itertools import dropwhile
lazy import unicodedata

lazy import opencc
lazy from confusable_homoglyphs.confusables import confusables_data

from nbfilter.text.bidi import apply_overrides
from nbfilter.text.bounded_cache import BoundedCache

HAN = "\u3400-\u9fff\U00020000-\U000323af"

_STARS_IN_WORD = re.compile(r"\*(?<=[^\W\d]\*)\**(?=[^\W\d])")

# The other patterns take milliseconds to compile and ASCII text needs none, so `re` compiles them on use.
_NOT_ASCII = r"[^\x00-\x7f]+"
_HAN_CHARACTER = f"[{HAN}]"
_PADDING = "[ *_.·•|/\\\\^~`'#+=-]"
# The lookbehind follows the first padding character, so that the search skips all other characters.
_PADDING_IN_HAN = f"{_PADDING}(?<=[{HAN}].){_PADDING}{{0,2}}(?=[{HAN}])"
_DROPPED_CATEGORIES = ("Cf", "Cs", "Me")
_ACCENTS = "[\u0300-\u036f\u0483-\u0489\u1ab0-\u1aff\u1dc0-\u1dff\u20d0-\u20ff\ufe00-\ufe2f]"
_PRESERVED_LETTERS = "йЙёЁїЇўЎ"  # distinct letters, not accented variants
_STYLED_LETTER_NAME = r"(?:LATIN LETTER SMALL CAPITAL|NEGATIVE CIRCLED LATIN CAPITAL LETTER) ([A-Z])"

# Unicode's confusables data would also convert common words, such as "гора" to "ropa".
_RUSSIAN_AND_GREEK = "[Ѐ-џΑ-ω]"
_COMMON_HOMOGLYPHS = str.maketrans(
    "авеёкмнорстухѕіїјһԁԛԝӏАВЕЁКМНОРСТУХЅІЇЈҺԚԜӀαβεικνορτυχΑΒΕΖΗΙΚΜΝΟΡΤΥΧıɡ",
    "abeekmhopctyxsiijhdqwlabeekmhopctyxsiijhqwiabeikvoptuxabezhikmnoptyxig",
)
# Phonetic letters, Greek, Coptic, Cyrillic, Armenian, Cherokee, Canadian syllabics, Tifinagh and Lisu.
# Arabic, Hebrew, Indic and East Asian text is excluded, because it joins its letters to Latin words.
_NON_LATIN = (
    "Ѐ-ԯΑ-ωıɡɑɩɯʋϜϲϳϹϺϿ\u0531-\u0556\u0561-\u0586\u13a0-\u13fd\u1401-\u166c\u2c80-\u2ce3\u2d30-\u2d67"
    "\ua4d0-\ua4f7\uab70-\uabbf"
)
# \w does not match combining marks. The lookbehind follows the first character, as in _PADDING_IN_HAN.
_SYMBOLS_AFTER_LETTER = rf"[^\0-\u058f\w](?<=[ -\u024f{_NON_LATIN}].)[^\0-\u058f\w]*"
_NON_LATIN_LETTER = f"[{_NON_LATIN}]"
_MIXED_WORD = rf"\b(?=\w{{0,30}}[a-zA-Z])\w{{0,30}}[{_NON_LATIN}]\w*"
_NON_LATIN_PHRASE = rf"[{_NON_LATIN}][{_NON_LATIN} -@]*"  # with spaces, digits and punctuation


def normalize_text(text: str) -> str:
    """Return `text` in lower case, with the variant spellings of each word mapped to one form."""
    if not text.isascii():
        # Case is kept until the end, because it decides the homoglyph: Ν resembles N, but ν resembles v.
        text = re.sub(
            _NOT_ASCII, lambda match: match[0].translate(_NORMALIZED_CHARACTERS), apply_overrides(text)
        )
        if not text.isascii():
            text = re.sub(_SYMBOLS_AFTER_LETTER, _remove_leading_marks, text)
    if "*" in text:
        text = _STARS_IN_WORD.sub("", text)
    if not text.isascii():
        if re.search(_NON_LATIN_LETTER, text):
            text = re.sub(_MIXED_WORD, lambda word: word[0].translate(_HOMOGLYPHS_TO_LATIN), text)
            if len(re.findall("[a-zA-Z]", text)) > len(re.findall(_NON_LATIN_LETTER, text)):
                text = re.sub(_NON_LATIN_PHRASE, _replace_homoglyph_phrase, text)
        if re.search(_HAN_CHARACTER, text):
            text = re.sub(_PADDING_IN_HAN, "", text)
    return text.lower()


@cache
def _load_han_simplifier() -> Callable[[str], str]:
    return opencc.OpenCC("t2s").convert


def _normalize_character(code_point: int) -> str:
    """Return the character without accents, width or traditional form, or "" if it is invisible."""
    character = chr(code_point)
    if unicodedata.category(character) in _DROPPED_CATEGORIES:
        return ""
    if character in _PRESERVED_LETTERS:
        return character
    unaccented = re.sub(_ACCENTS, "", unicodedata.normalize("NFKD", character))
    normalized = unicodedata.normalize("NFC", unaccented).replace("’", "'")[:4]
    if len(normalized) == 1 and (name := re.fullmatch(_STYLED_LETTER_NAME, unicodedata.name(normalized, ""))):
        return name[1]
    return _load_han_simplifier()(normalized) if re.match(_HAN_CHARACTER, normalized) else normalized


_NORMALIZED_CHARACTERS = BoundedCache(_normalize_character)


def _remove_leading_marks(symbols: re.Match[str]) -> str:
    return "".join(dropwhile(lambda symbol: unicodedata.category(symbol).startswith("M"), symbols[0]))


def _find_latin_homoglyph(code_point: int) -> str:
    """Return the ASCII letter that the character resembles, or else the character."""
    character = chr(code_point)
    if code_point in _COMMON_HOMOGLYPHS:
        return chr(_COMMON_HOMOGLYPHS[code_point])
    if re.match(_NON_LATIN_LETTER, character) and not re.match(_RUSSIAN_AND_GREEK, character):
        for confusable in confusables_data.get(character, ()):
            letter: str = confusable["c"].translate(_NORMALIZED_CHARACTERS)
            if re.fullmatch("[a-zA-Z]", letter):
                return "I" if letter == "l" and not character.islower() else letter  # the data merges I and l
    return character


_HOMOGLYPHS_TO_LATIN = BoundedCache(_find_latin_homoglyph)


def _replace_homoglyph_phrase(phrase: re.Match[str]) -> str:
    """Convert `phrase` to Latin only if every letter is a homoglyph, which is rare in Russian or Greek."""
    latin = phrase[0].translate(_HOMOGLYPHS_TO_LATIN)
    return latin if latin.isascii() else phrase[0]
