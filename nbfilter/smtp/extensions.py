"""Selects the ESMTP extensions to offer and the parameters to relay, given those of the next hop."""

from collections.abc import Mapping

from nbfilter.smtp.arguments import get_parameter_name
from nbfilter.smtp.replies import UNKNOWN_PARAMETER, Reply, SmtpError

type Extensions = Mapping[str, str]  # Maps an EHLO keyword to its arguments.

_MAX_SIZE_DIGITS = 20  # RFC 1870
_OFFERED_IF_SUPPORTED = ("8BITMIME", "SMTPUTF8", "DSN", "ENHANCEDSTATUSCODES", "XFORWARD")

# Delivery does not require these, so they are dropped for a next hop that lacks the extension.
# Postfix's before-queue mode sends them even if the extension is not offered.
_EXTENSION_BY_OPTIONAL_PARAMETER = frozendict(
    SIZE="SIZE",
    BODY="8BITMIME",
    SMTPUTF8="SMTPUTF8",
    AUTH="AUTH",
    RET="DSN",
    ENVID="DSN",
    NOTIFY="DSN",
    ORCPT="DSN",
)


def parse_extensions(hello_reply: Reply) -> Extensions:
    """Return the extensions in `hello_reply`, a reply to EHLO or LHLO."""
    keywords = (line.upper().partition(" ") for line in hello_reply.lines[1:])
    return {keyword: arguments.strip() for keyword, _, arguments in keywords}


def select_extensions(supported: Extensions, max_bytes: int) -> list[str]:
    """Return the extension lines of the proxy's EHLO reply. PIPELINING and SIZE are always included."""
    next_hop_limit = supported.get("SIZE", "")
    if next_hop_limit.isdecimal() and len(next_hop_limit) <= _MAX_SIZE_DIGITS and int(next_hop_limit):
        max_bytes = min(max_bytes, int(next_hop_limit))
    lines = (f"{name} {supported[name]}".rstrip() for name in _OFFERED_IF_SUPPORTED if name in supported)
    return ["PIPELINING", f"SIZE {max_bytes}", *lines]


def filter_parameters(parameters: list[str], supported: Extensions) -> list[str]:
    """Return the supported `parameters`. Raise SmtpError for one that cannot be dropped, like REQUIRETLS."""
    forwarded_parameters = []
    for parameter in parameters:
        name = get_parameter_name(parameter)
        if _EXTENSION_BY_OPTIONAL_PARAMETER.get(name, name) in supported:
            forwarded_parameters.append(parameter)
        elif name not in _EXTENSION_BY_OPTIONAL_PARAMETER:
            raise SmtpError(UNKNOWN_PARAMETER)
    return forwarded_parameters


def format_xforward_commands(xforward: list[list[str]], supported: Extensions) -> list[str]:
    """Return a command for each attribute list in `xforward`, omitting unsupported attributes."""
    names = supported.get("XFORWARD", "").split()
    arguments = (" ".join(item for item in items if get_parameter_name(item) in names) for items in xforward)
    return [f"XFORWARD {argument}" for argument in arguments if argument]
