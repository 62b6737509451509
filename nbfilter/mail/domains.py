"""The canonical spelling of a host name, and its registered domain by the public suffix list."""

from contextlib import suppress
from functools import cache, lru_cache

lazy import idna
lazy from publicsuffixlist import PublicSuffixList

# For a regex character class. \w omits the vowel signs of South and Southeast Asian scripts, and emoji.
LABEL_CHARACTERS = "\\w\u0900-\u0963\u0966-\u109f\u1780-\u17d3\u2600-\u27bf\U0001f300-\U0001faff-"

_PUNYCODE_PREFIX = "xn--"
_MAX_LABEL_LENGTH = 63


def encode_host(host: str) -> str:
    """Return `host` in lower case, with its Unicode labels in punycode, as a browser maps it (UTS 46).

    A label that is too long for DNS, or has a disallowed character, is only converted to lower case.
    """
    return host.lower() if host.isascii() else _encode_unicode_host(host)


@lru_cache(maxsize=1024)
def _encode_unicode_host(host: str) -> str:
    return ".".join(map(_encode_label, host.replace("。", ".").split(".")))


def _encode_label(label: str) -> str:
    try:
        label = idna.uts46_remap(label, std3_rules=False)
    except idna.IDNAError:
        return label.lower()
    if "." in label:  # mapped from a full-width period
        return _encode_unicode_host(label)
    if label.isascii() or len(label) > _MAX_LABEL_LENGTH:
        return label
    return _PUNYCODE_PREFIX + label.encode("punycode").decode()


def decode_host(host: str) -> str:
    """Return `host` with its valid punycode labels in Unicode."""
    return ".".join(map(_decode_label, host.split("."))) if _PUNYCODE_PREFIX in host else host


def _decode_label(label: str) -> str:
    if label.startswith(_PUNYCODE_PREFIX):
        with suppress(UnicodeError):
            decoded = label.removeprefix(_PUNYCODE_PREFIX).encode().decode("punycode")
            if _encode_label(decoded) == label:  # "xn--bank-" decodes to "bank", which is another label
                return decoded
    return label


@cache
def _load_suffix_list(has_punycode: bool) -> PublicSuffixList:
    return PublicSuffixList(accept_encoded_idn=has_punycode)  # encoding every rule triples the load time


@lru_cache(maxsize=8192)
def get_registered_domain(host: str) -> str:
    """Return example.co.uk for www.example.co.uk, or `host` itself if it has no registered domain."""
    return _load_suffix_list(f".{_PUNYCODE_PREFIX}" in host).privatesuffix(host) or host
