"""Pure functions that decide whether mail that the user kept may be inferred to be ham."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from nbfilter.mail.result import Result

_JUNK_KEYWORDS = frozenset({"junk", "$junk"})
_NOT_JUNK_KEYWORDS = frozenset({"nonjunk", "notjunk", "$notjunk"})


@dataclass(frozen=True, slots=True)
class SpamEvidence:
    """The indications that a message is spam although the user kept it."""

    is_tagged_spam: bool = False
    keywords: Collection[str] = ()  # IMAP keywords
    result: Result | None = None  # of the current model; None if the message was not scored


def can_infer_ham(evidence: SpamEvidence) -> bool:
    """Return False for a spam tag, a spam verdict, or a Junk keyword that no NotJunk keyword contradicts."""
    keywords = {keyword.lower() for keyword in evidence.keywords}
    has_junk_keyword = bool(keywords & _JUNK_KEYWORDS) and not keywords & _NOT_JUNK_KEYWORDS
    has_spam_verdict = evidence.result is not None and evidence.result.verdict == "spam"
    return not (evidence.is_tagged_spam or has_junk_keyword or has_spam_verdict)


def is_spam_folder(folder_evidence: Sequence[SpamEvidence]) -> bool:
    """Return whether over half of a folder's messages are probably spam, given the evidence for each."""
    return 2 * sum(map(_is_probably_spam, folder_evidence)) > len(folder_evidence)


def _is_probably_spam(evidence: SpamEvidence) -> bool:
    result = evidence.result
    # A result has a reason if its score is unreliable, as with too few training examples.
    return not can_infer_ham(evidence) or (result is not None and result.score > 0.5 and not result.reason)
