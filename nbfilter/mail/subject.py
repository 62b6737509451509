"""Removes the marks that an upstream spam filter adds to a subject, since they reveal its verdict."""

import re

_VERDICT = (
    r"(?:(?:possible|probable|probably|potential|suspected|likely|maybe)[ _-]?)?"
    r"(?:spam|junk|bulk|phishing|(?:疑似)?垃圾[邮郵]件)"
    r"(?:[ _-](?:e?mail|message|low|medium|high|suspected))?\??"
    r"(?:[ :=]{0,2}(?:score[ :=]{0,2})?\(?\d[\d./]{0,10}\)?)?"
)
_MARK = rf"(?:[\[{{(<【]|[*+#=-]{{2,9}}|\*) ?\*{{0,9}}{_VERDICT}\*{{0,9}} ?(?:[\]}})>】]|[*+#=-]{{2,9}}|\*):?"
# Marks precede the subject, but reply prefixes and list tags may precede the marks.
_PREFIX = re.compile(rf" *(?:({_MARK}|(?-i:SPAM):)|\w{{2,4}}[:：]|\[[^\]]{{1,40}}\]) *", re.IGNORECASE)


def remove_spam_marks(subject: str) -> str:
    """Return `subject` without marks such as "***SPAM***" and "[SPAM]" among its prefixes."""
    offset = len(subject) - len(subject.lstrip(" "))
    while match := _PREFIX.match(subject, offset):
        if match[1]:
            subject = subject[:offset] + subject[match.end() :]
        else:
            offset = match.end()
    return subject
