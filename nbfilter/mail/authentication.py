"""Selects the Authentication-Results (RFC 8601) that a sender cannot forge, and checks their alignment.

An authserv-id proves nothing: OpenDKIM removes only forged headers with DKIM results, and OpenDMARC removes
none. Position does, because a sender's headers are all below the Received header of the inbound SMTP hop.
"""

import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from nbfilter.mail.domains import get_registered_domain

MAX_RESULTS = 10
MAX_TRACE_HEADERS = 40
MAX_PARSED_BYTES = 1 << 14
# OpenDKIM truncates its header at 4,096 bytes, possibly inside a domain. Unfolding makes it shorter.
_TRUNCATION_THRESHOLD = 3500

# Gmail writes one header for each inbound message, below the inbound Received header.
_GMAIL_AUTHSERV_ID = "mx.google.com"
_GMAIL_HOP = re.compile(r"from \S+ +by mx\.google\.com ")
# Microsoft omits the authserv-id, except in its ARC headers, which have this one.
_MICROSOFT_AUTHSERV_ID = "mx.microsoft.com"
# A hop from an address of Exchange Online's own network to any of its hosts but an inbound one.
_MICROSOFT_INTERNAL_HOP = re.compile(
    r"from \S+ +\((?:2603:10[9a-d]6:|2a01:111:|10\.)[\da-f.:]+\) +by "
    r" *[\w.-]+\.(?:outlook|office365)\.com(?<!\.mail\.protection\.outlook\.com) "
)
_DOMAIN_PROPERTIES = {
    "dkim": ("header.d", "header.i"),
    "spf": ("smtp.mailfrom",),
    "dmarc": ("header.from",),
}
_DEFAULT_PROPERTIES = ("header.d", "header.i", "header.from", "smtp.mailfrom")

_LEXEME = re.compile(r'\\.?|[()";]|[^\\()";]+')
_METHOD_RESULT = re.compile(r"\s*([a-z-]{1,30})(?:\s*/\s*\d+)?\s*=\s*([a-z]{1,30})\b")
_PROPERTY = re.compile(r"(?<!\S)([a-z]+\.[a-z]+)\s*=\s*(\S+)")
_DOMAIN = re.compile(r"[\w.-]{1,253}")
_QUOTED_SEPARATOR = re.compile(r"[\s();=]")
# The client as Postfix and Sendmail record it. The first word is the HELO name, which the client chooses.
_CLIENT = re.compile(r"from \S+ +\((?!(?:helo|ehlo) )(?:([\w.-]+) )?\[(?:ipv6:)?([\da-f.:]+)\]\)")
_DELIVERY_HOP = re.compile(r"by |from \S+ +(?:\[\S+\] +)?by \S+ +with (?:lmtps?a?|imap|pop3)\b")
# SMTP with authentication (RFC 3848), webmail, or Exchange's client protocol.
_SUBMISSION_HOP = re.compile(r"from \S+ +(?:\[\S+\] +)?by \S+ +with (?:(?:e|utf8)smtps?a|https?|mapi)\b")
_ECHOED_SIGNATURE_TAG = re.compile(rb"(?:^|;) *+[dis] *+=([^;]*)")
_SAFE_TAG_VALUE = re.compile(rb"(?:[\w.@+/-]|=3D){0,320}")


class _Result(NamedTuple):
    method: str
    outcome: str
    domain: str
    header_index: int


def parse_authentication_results(
    trace_headers: Sequence[bytes],
    signature_headers: Sequence[bytes],
    trusted_servers: Collection[str],
    has_unique_sender: bool,
) -> tuple[str, ...]:
    """Return the results of `trusted_servers`, such as "dkim=pass example.org", with DMARC results first.

    `trace_headers` holds the unfolded Received and Authentication-Results headers in message order, and
    `signature_headers` the DKIM-Signature headers. Passes are omitted unless `has_unique_sender`, because
    a verifier and a mail client may choose different From addresses.
    """
    first_index_by_method: dict[str, int] = {}
    results = [
        result
        for index, clauses in enumerate(_select_trusted_headers(trace_headers, trusted_servers))
        for clause in clauses
        if (result := _parse_result(clause, index))
        and first_index_by_method.setdefault(result.method, index) == index  # the latest check of each method
    ]
    if results and not (has_unique_sender and all(map(_is_safe_signature, signature_headers))):
        results = [result for result in results if result.outcome != "pass"]
    results = [result for result in results if not _is_unsupported_dmarc_pass(result, results)]
    results.sort(key=lambda result: result.method != "dmarc")  # MAX_RESULTS must not drop a dmarc=fail
    return tuple(f"{method}={outcome} {domain}".rstrip() for method, outcome, domain, _ in results)[
        :MAX_RESULTS
    ]


def is_authenticated(sender: str, results: Sequence[str]) -> bool:
    """Return whether `results` has no dmarc=fail, and a pass that is aligned with the address `sender`."""
    sender_domain = sender.rpartition("@")[2]
    parsed = [result.partition(" ") for result in results]
    return not has_dmarc_failure(results) and any(
        status in ("dmarc=pass", "dkim=pass", "spf=pass") and _is_aligned(sender_domain, domain)
        for status, _, domain in parsed
    )


def has_dmarc_failure(results: Sequence[str]) -> bool:
    """Return whether the output of `parse_authentication_results` has a dmarc=fail."""
    return any(result.partition(" ")[0] == "dmarc=fail" for result in results)


def is_inbound(received_values: Sequence[bytes], default: bool) -> bool:
    """Return whether the top external hop of `received_values` is no submission, or `default` if none is.

    A sender can forge only the Received headers below that hop.
    """
    for raw_value in received_values[:MAX_TRACE_HEADERS]:
        value = raw_value[:MAX_PARSED_BYTES].decode("ascii", "replace").strip().lower()
        if _SUBMISSION_HOP.match(next(_split_clauses(value))):
            return False
        if value.startswith("from ") and not _is_internal_hop(value, ()):
            return True
    return default


def _is_aligned(first_domain: str, second_domain: str) -> bool:
    """Return whether both have the same organizational domain: the relaxed alignment of RFC 7489."""
    return bool(first_domain) and _get_organizational_domain(first_domain) == _get_organizational_domain(
        second_domain
    )


def _get_organizational_domain(domain: str) -> str:
    with suppress(UnicodeError):
        domain = domain.encode().decode("idna")  # the public suffix list is loaded without Punycode
    return get_registered_domain(domain)


def _select_trusted_headers(headers: Sequence[bytes], trusted_servers: Collection[str]) -> list[list[str]]:
    """Return the result clauses of each header that one of `trusted_servers` added."""
    selected: list[list[str]] = []
    pending: list[list[str]] | None = None  # None above the first Received header
    is_below_boundary = is_gmail_boundary = False
    for header in headers[:MAX_TRACE_HEADERS]:
        name, _, raw_value = header[:MAX_PARSED_BYTES].partition(b":")
        value = raw_value.decode("ascii", "replace").strip().lower()
        if name.rstrip().lower() == b"received":
            if is_below_boundary:
                break
            # Headers below the last Received header came with the message, even from an internal client.
            selected += pending or []
            pending = []
            is_below_boundary = not _is_internal_hop(value, trusted_servers)
            is_gmail_boundary = bool(_GMAIL_HOP.match(next(_split_clauses(value))))
            continue
        identifier, *clauses = _split_clauses(value)
        if _METHOD_RESULT.match(identifier):
            identifier, clauses = _MICROSOFT_AUTHSERV_ID, [identifier, *clauses]
        # The version and the queue ID are not part of the authserv-id.
        authserv_id = "".join(identifier.split()[:1]).partition("/")[0]
        if len(header) > _TRUNCATION_THRESHOLD and clauses and "=pass" in clauses[-1]:
            clauses.pop()
        if authserv_id not in trusted_servers:
            continue
        if not is_below_boundary:
            (selected if pending is None else pending).append(clauses)
        elif is_gmail_boundary and authserv_id == _GMAIL_AUTHSERV_ID:
            return [*selected, clauses]
    return selected


def _is_internal_hop(received: str, trusted_servers: Collection[str]) -> bool:
    """Return whether `received` records a local handoff, a trusted relay, or delivery to a mailbox."""
    client = _CLIENT.match(received)
    if client and (client[2] in ("127.0.0.1", "::1") or client[1] in trusted_servers):
        return True
    if _MICROSOFT_AUTHSERV_ID in trusted_servers and _MICROSOFT_INTERNAL_HOP.match(received):
        return True
    return bool(_DELIVERY_HOP.match(next(_split_clauses(received))))


def _split_clauses(value: str) -> Iterator[str]:
    """Split `value` at semicolons, remove nested comments, and turn each quoted string into one token."""
    parts: list[str] = []
    comment_depth, is_quoted = 0, False
    for lexeme in _LEXEME.findall(value):
        if lexeme == '"' and not comment_depth:
            is_quoted = not is_quoted
        elif is_quoted:
            parts.append(_QUOTED_SEPARATOR.sub("?", lexeme))
        elif lexeme == "(":
            comment_depth += 1
        elif comment_depth:
            comment_depth -= lexeme == ")"
        elif lexeme == ";":
            yield "".join(parts)
            parts = []
        else:
            parts.append(lexeme)
    yield "".join(parts)


def _parse_result(clause: str, header_index: int) -> _Result | None:
    if not (match := _METHOD_RESULT.match(clause)):
        return None
    properties = dict(reversed(_PROPERTY.findall(clause)))  # the first occurrence wins
    names = _DOMAIN_PROPERTIES.get(match[1], _DEFAULT_PROPERTIES)
    domain = next((properties[name] for name in names if name in properties), "").rpartition("@")[2]
    return _Result(match[1], match[2], domain if _DOMAIN.fullmatch(domain) else "", header_index)


def _is_safe_signature(header: bytes) -> bool:
    """OpenDKIM copies d=, s= and the decoded i= into its header unquoted, so they can inject results."""
    values = _ECHOED_SIGNATURE_TAG.findall(header.partition(b":")[2])
    return all(_SAFE_TAG_VALUE.fullmatch(value.strip()) for value in values)


def _is_unsupported_dmarc_pass(result: _Result, results: list[_Result]) -> bool:
    """OpenDMARC derives dmarc=pass from forged Authentication-Results and Received-SPF headers too.

    So `result` needs a DKIM or SPF pass in its own header, or a trusted one for an aligned domain.
    """
    return (result.method, result.outcome) == ("dmarc", "pass") and not any(
        other.header_index == result.header_index or _is_aligned(other.domain, result.domain)
        for other in results
        if other.method in ("dkim", "spf") and other.outcome == "pass"
    )
