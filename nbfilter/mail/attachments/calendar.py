"""Decodes the text and links of an iCalendar file with icalendar's content line parser."""

import re

from icalendar.parser import Contentlines

from nbfilter.mail.attachments.content import DocumentContent, LimitExceeded
from nbfilter.text.charsets import decode_text

MAX_CALENDAR_BYTES = 1 << 18
MAX_PROPERTIES = 200  # of the kinds in _PROPERTY

_PROPERTY = re.compile(r"(?:(SUMMARY|DESCRIPTION|LOCATION|COMMENT)|URL|ATTACH|CONFERENCE)[;:]", re.IGNORECASE)
_LINE_FOLD = re.compile(rb"\r?\n[ \t]")


def decode_calendar(data: bytes, charset: str, content: DocumentContent) -> None:
    """Add the unfolded and unescaped text and link properties of `data` to `content`.

    Components are not built, so time zones and recurrence rules are never evaluated.
    """
    # Unfolding precedes decoding, because a fold can split a multibyte character.
    text = decode_text(_LINE_FOLD.sub(b"", data[:MAX_CALENDAR_BYTES]), charset or "utf-8")
    lines = Contentlines.from_ical(text)  # type: ignore[no-untyped-call]
    properties = [(line, match) for line in lines if (match := _PROPERTY.match(line))]
    for line, match in properties[:MAX_PROPERTIES]:
        try:
            value = line.parts()[2]
        except ValueError:
            content.parser_flags.append("damaged-attachment")
            continue
        if match[1]:
            content.text += f"{value} "
        else:
            content.link_targets.append(value)
    if len(data) > MAX_CALENDAR_BYTES or len(properties) > MAX_PROPERTIES:
        raise LimitExceeded
