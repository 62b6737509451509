"""Describes how well the parts of a message agree on who sent it. See docs/algorithm.md."""

import re
from collections.abc import Iterable

from nbfilter.mail.domains import get_registered_domain
from nbfilter.mail.parser import ParsedMessage

_DISPLAY_NAME = re.compile(r"^from:(.*)<", re.MULTILINE)
_MESSAGE_ID_HOST = re.compile(r"^message-id:.*?@([\w.-]+)", re.MULTILINE)
_NAME_WORD = re.compile(r"[a-z]{4,}")
_SEPARATORS = bytes(range(32, 48))
_CHARACTER_KINDS = str.maketrans("abcdefghijklmnopqrstuvwxyz0123456789", "a" * 26 + "9" * 10)
_REPEATED_KIND = re.compile(r"(?<=a)a+|(?<=9)9+")


def list_consistency_features(message: ParsedMessage) -> list[str]:
    """Return one string for each property of the sender. Their text is hashed.

    The list is empty without a sender, and for a stored message whose signatures were not recorded.
    """
    if not message.sender or message.signing_domains is None:
        return []
    local_part, _, host = message.sender.rpartition("@")
    domain = get_registered_domain(host)
    label = domain.partition(".")[0]
    brand, headers = label.replace("-", ""), message.headers.lower()
    name = "".join(_DISPLAY_NAME.findall(headers)[:1]).strip()
    is_named = _contains_name(name, brand) or any(word in brand for word in _NAME_WORD.findall(name))
    link_domains = {get_registered_domain(link_host) for link_host, _ in message.links}
    return [
        f"signed by {_describe_hosts(message.signing_domains, domain)}",
        f"{len(message.signing_domains)} signatures",
        f"Message-ID at {_describe_hosts(_MESSAGE_ID_HOST.findall(headers), domain)}",
        f"Reply-To at {_describe_hosts([message.reply_to.rpartition('@')[2]], domain)}",
        f"links lead to {_describe_hosts(link_domains, domain)}",
        f"under {_round_up(len(link_domains))} link domains",
        f"display name {('matches' if is_named else 'differs') if name else 'is absent'}",
        f"text {'names' if _contains_name(message.normalized_text, brand) else 'omits'} the sender's domain",
        f"local part like {_get_shape(local_part)[:6]}",
        f"local part under {len(local_part) // 5 * 5 + 5} characters",
        f"domain like {_get_shape(label)[:4]}",
        f"{host.count('.') - domain.count('.')} subdomain levels",
        f"List-Unsubscribe {'present' if 'list-unsubscribe:' in headers else 'absent'}",
        f"hidden text under {20 * _round_up(len(message.hidden_text) // 20)} characters",
        f"text under {100 * _round_up(len(message.text) // 100)} characters",
        *(result.partition(" ")[0] for result in message.authentication[:3]),
    ]


def _describe_hosts(hosts: Iterable[str], sender_domain: str) -> str:
    domains = set(map(get_registered_domain, filter(None, hosts)))
    if sender_domain not in domains:
        return "another domain" if domains else "no domain"
    return "the sender's domain" if len(domains) == 1 else "the sender's and another domain"


def _contains_name(text: str, name: str) -> bool:
    """Return whether `text` contains `name`, ignoring spaces and most punctuation."""
    return name.encode() in text.encode().translate(None, _SEPARATORS)


def _get_shape(text: str) -> str:
    """Return `text` with "a" for each run of letters and "9" for each run of digits."""
    return _REPEATED_KIND.sub("", text.translate(_CHARACTER_KINDS))


def _round_up(count: int) -> int:
    """Return the least power of two above `count`."""
    return 1 << count.bit_length()
