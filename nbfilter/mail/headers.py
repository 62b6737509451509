"""Locates and edits the header block of a message, and lists the headers that are not content."""

import re

MAX_HEADER_BYTES = 1 << 20  # the prefix of the header block that parsing and rules read

_BLANK_LINE = re.compile(rb"\n\r?\n")
BYTE_ORDER_MARK = b"\xef\xbb\xbf"  # added by editors; not part of the message
_MBOX_SEPARATOR = re.compile(rb"From (?![ \t]*:).*\n")

# What follows a header's name: the colon, the value and its continuation lines.
# The regex engine saves state for each repetition of a group, so long runs match in atomic batches.
HEADER_VALUE = rb"[ \t]*:.*(?>(?:\n[ \t].*){1,1000})*"

# Patterns for header names, in lower case.
RESULT_HEADERS = rb"x-nbfilter-[!-9;-~]*|x-spam-(?:status|flag)"
FILTER_HEADERS = (
    rb"(?>x-(?:nbfilter|[a-z-]{0,40}spam|bogosity|virus|amavis|crm114|razor|pyzor|dcc|forefront|barracuda"
    rb"|proofpoint|[a-z-]{0,40}mailscanner|cmae|junk|gm-phishy|antivirus|scanned|ms-exchange-organization)"
    rb"|spamdiagnostic)[!-9;-~]{0,200}"
)
# Headers that delivery or a mailbox adds, changes or removes.
DELIVERY_HEADERS = (
    rb"received|received-spf|return-path|delivered-to|envelope-to|delivery-date|authentication-results"
    rb"|status|content-length|lines|bcc|resent-bcc"
    rb"|x-(?:original-to|envelope-(?:to|from)|tuid|status|keywords|uidl?|imap(?:base)?|sieve[a-z-]*"
    rb"|mozilla-[a-z0-9]+|account-key|offlineimap|getmail-[a-z-]+|gmail-labels|gm-thrid|evolution[a-z-]*)"
)


# Some parsers treat a bare CR as a line end, and would find a header here.
CR_BEFORE_RESULT_HEADER = re.compile(rb"\r(?=[xX](?i:-nbfilter-|-spam-(?:status|flag)))")


def get_header_block(raw: bytes, start: int, end: int) -> bytes:
    """Return `raw[start:end]` with a leading LF, and a space for each bare CR before a result header."""
    block = b"\n" + raw[start:end]
    return CR_BEFORE_RESULT_HEADER.sub(b" ", block) if b"\r" in block else block


def remove_matches(pattern: re.Pattern[bytes], block: bytes) -> bytes:
    """Return `block` without the matches of `pattern`.

    `pattern.sub` would allocate over 100 bytes for each match, and there may be millions.
    """
    kept, offset = bytearray(), 0
    for match in pattern.finditer(block):
        kept += block[offset : match.start()]
        offset = match.end()
    return b"".join((kept, memoryview(block)[offset:])) if offset else block


def find_header_span(raw: bytes) -> tuple[int, int]:
    """Return the offsets of the first header in `raw` and of the blank line after the last.

    A byte order mark and an mbox "From " line are skipped. With no blank line, the end is `len(raw)`.
    """
    start = len(BYTE_ORDER_MARK) * raw.startswith(BYTE_ORDER_MARK)
    if separator := _MBOX_SEPARATOR.match(raw, start):
        start = separator.end()
    if raw.startswith((b"\n", b"\r\n"), start):
        return start, start
    blank_line = _BLANK_LINE.search(raw, start)
    return start, blank_line.start() + 1 if blank_line else len(raw)
