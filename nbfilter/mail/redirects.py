"""Finds the destinations that a redirector link embeds in its URL, without network access."""

import binascii
import re
lazy from urllib.parse import unquote

MAX_URL_LENGTH = 4000
MAX_DESTINATIONS = 5  # per URL
MAX_DECODING_DEPTH = 4

_DESTINATION = re.compile(
    r"(?:https?:[/\\]+|=//|=(?=www\.)"
    # AMP viewers and caches omit the scheme.
    r"|/amp/s/|/amp/(?=[\w.-]+\.\w+/)|\.ampproject\.org/[cvi]/(?:s/)?)"
    r"([^/\\?#&;,|*\s\"'<>]+)",
    re.IGNORECASE,
)
_BASE64_VALUE = re.compile(r"(?:aHR0c|eyJ)[A-Za-z0-9+/_-]{9,}")  # encodes "http..." or a JSON object
_URL_SAFE_TO_STANDARD = str.maketrans("-_", "+/")
_PROOFPOINT_V2_VALUE = re.compile(r"(?<=/v2/url\?u=)[^&]+")
_PROOFPOINT_TO_PERCENT = str.maketrans("-_", "%/")
_GOOGLE_TRANSLATE_LABEL = re.compile(r"(?<![\w-])([\w-]+)\.translate\.goog\b")


def find_destinations(url: str) -> list[str]:
    """Return the distinct authorities of the URLs embedded in `url`, which starts at its own authority.

    Each round decodes one layer of every encoding. The decoded text never exceeds MAX_URL_LENGTH.
    """
    text = url[:MAX_URL_LENGTH]
    for _ in range(MAX_DECODING_DEPTH):
        if (decoded := _decode_layer(text)[:MAX_URL_LENGTH]) == text:
            break
        text = decoded
    # Most links embed nothing, and these tests are much faster than the pattern.
    if not (":" in text or "//" in text or "=www." in text or "amp" in text):
        return []
    authorities = [match for match in _DESTINATION.findall(text) if "." in match]
    return list(dict.fromkeys(authorities))[:MAX_DESTINATIONS]


def _decode_layer(text: str) -> str:
    if "/v2/url?u=http" in text:
        text = _PROOFPOINT_V2_VALUE.sub(_decode_proofpoint_value, text)
    if ".translate.goog" in text:
        text = _GOOGLE_TRANSLATE_LABEL.sub(_decode_translate_label, text)
    if "%" in text:
        text = unquote(text)
    if "aHR0c" in text or "eyJ" in text:
        text = _BASE64_VALUE.sub(_decode_base64_value, text)
    return text


def _decode_proofpoint_value(match: re.Match[str]) -> str:
    # The leading space keeps the next round from decoding the value again.
    return f" {match[0].translate(_PROOFPOINT_TO_PERCENT)}"


def _decode_translate_label(match: re.Match[str]) -> str:
    """Google Translate writes the host a-b.example as the label a--b-example."""
    return "https://" + match[1].replace("-", ".").replace("..", "-")


def _decode_base64_value(match: re.Match[str]) -> str:
    value = match[0].translate(_URL_SAFE_TO_STANDARD)
    # "/" is both a base64 digit and a path separator, so `value` may end in unrelated path segments.
    data = binascii.a2b_base64(value + "A" * (-len(value) % 4))
    return re.split(rb"[^ -~]", data, maxsplit=1)[0].decode() + " "
