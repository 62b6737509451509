"""Detects the placeholder that mbsync stores instead of a message larger than its `MaxSize`.

A placeholder has the original's header and a fixed notice as its body. mbsync propagates its
removal to the original, so moving it deletes the only full copy.
"""

import re

from nbfilter.mail.headers import find_header_span

_SUBJECT = re.compile(rb"^subject: ?\[placeholder\] ", re.IGNORECASE | re.MULTILINE)
# isync 1.4 names the sync mode ReNew. isync 1.5 names it Upgrade, and may add the last sentence.
_BODY = re.compile(
    rb"\r?\nHaving a size of [\d.,]{1,12}[KM]iB, this message is over the MaxSize limit\.\r?\n"
    rb"Flag it and sync again \(Sync mode \w{1,12}\) to fetch its real contents\.\s*"
    rb"(?:The original message is flagged as important\.\s*)?"
)


def is_placeholder(raw: bytes) -> bool:
    """Return whether `raw` is an mbsync placeholder.

    The whole body must match, so that a sender cannot exempt other content by quoting the notice.
    """
    start, end = find_header_span(raw)
    return bool(_BODY.fullmatch(raw, end) and _SUBJECT.search(raw[start:end]))
