"""Extracts the host of a link as a browser would, and the host that its anchor text displays."""

import re
from collections.abc import Iterable
lazy from unicodedata import normalize
lazy from urllib.parse import unquote

from nbfilter.mail.domains import LABEL_CHARACTERS, encode_host
from nbfilter.mail.redirects import find_destinations
from nbfilter.text.truncation import truncate_text

type Link = tuple[str, str]  # the target and the anchor text

MAX_DECODED_LINKS = 300  # distinct URLs per message that are searched for destinations

_AFTER_SCHEME = re.compile(r"://[^\s<>\"')\]]+")
_AFTER_WWW = re.compile(r"www\.(?<![\w./@=-]www\.)[\w.-]+")
_AUTHORITY = re.compile(
    r"(?:(?:https?|ftp):[/\\]*|(?:(?!cid:)[a-z]*:)?[/\\]{2,})([^/?#\\]+)"
    # With no scheme, "logo.png" is a file and "shop.example/offer" a host.
    r"|(www\.[^/?#\\]+|[\w-]{1,63}\.[\w.-]{1,200}(?=/))",
    re.IGNORECASE,
)
_HOST = re.compile(rf"\[[0-9a-f:.]+\]|[.{LABEL_CHARACTERS}]+", re.IGNORECASE)
_CJK_AFTER_HOST = r"(?<=[a-z]{2})[\u2e80-\ud7ff][^.]*$"  # as in "www.example.com地址"
_FIRST_CJK_CHARACTER = "\u2e80"
_HOST_AS_TEXT = re.compile(r"(?:[a-z]+://)?((?:(?:[^\W_]|-)+\.)+(?:xn--[a-z0-9-]+|[a-z]{2,}))(?:[/:?#]|$)")


def find_text_links(text: str, anchors: list[Link]) -> list[Link]:
    """Return the URLs in `text`, except those that are only the anchor text of one of `anchors`."""
    targets = _AFTER_SCHEME.findall(text) + _AFTER_WWW.findall(text)
    anchor_text = " ".join([label for _, label in anchors])[: 2 * len(text)] if targets and anchors else ""
    return [(target, "") for target in targets if target not in anchor_text]


def extract_hosts(links: Iterable[Link], max_count: int) -> tuple[Link, ...]:
    """Return up to `max_count` distinct pairs of target host and displayed host (or "") for `links`.

    The destinations of redirector links come last, so that they cannot displace a target host.
    """
    host_pairs: dict[Link, None] = {}
    hosts_by_authority: dict[str, str] = {}  # most links of a message share a few hosts
    destination_pairs: dict[Link, None] = {}
    decoded_targets: set[str] = set()
    for target, text in links:
        if "\n" in target or "\t" in target:
            target = "".join(target.split())
        if not (match := _AUTHORITY.match(target)):
            continue
        authority = match[1] or match[2]
        if authority not in hosts_by_authority:
            hosts_by_authority[authority] = _parse_host(authority)
        if host := hosts_by_authority[authority]:
            displayed_host = _parse_displayed_host(text) if "." in text else ""
            host_pairs[host, displayed_host] = None
            if len(host_pairs) == max_count:
                break
            if target not in decoded_targets and len(decoded_targets) < MAX_DECODED_LINKS:
                decoded_targets.add(target)
                for destination in find_destinations(target[match.end() - len(authority) :]):
                    if len(destination_pairs) < max_count and (host := _parse_host(destination)):
                        destination_pairs[host, displayed_host] = None
    return tuple(host_pairs | destination_pairs)[:max_count]


def _parse_displayed_host(text: str) -> str:
    match = _HOST_AS_TEXT.match(truncate_text(text, 200).lower())
    # CJK text has no spaces, so its characters before a host are usually not part of the host.
    return encode_host(match[1]) if match and max(match[1]) < _FIRST_CJK_CHARACTER else ""


def _parse_host(authority: str) -> str:
    host = authority.rpartition("@")[2][:2000]
    if "%" in host:
        host = unquote(host)
    if not host.isascii():
        # Composed first, because truncate_text removes combining accents.
        host = truncate_text(normalize("NFKC", host), 300).replace("。", ".")
    host = match[0].rstrip(".-")[-100:] if (match := _HOST.match(host)) else ""
    return encode_host(host if host.isascii() else re.sub(_CJK_AFTER_HOST, "", host))
