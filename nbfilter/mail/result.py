"""The types of labels, verdicts and classification results."""

from typing import Literal, NamedTuple

Label = Literal["spam", "ham"]
Verdict = Literal["spam", "ham", "unsure"]


class Result(NamedTuple):
    """The classification of one message."""

    verdict: Verdict
    score: float  # the probability of spam
    log_odds: float
    reason: str = ""  # why the verdict does not follow from the score, or empty
    category: str | None = None
    rules: tuple[str, ...] = ()  # the names of the matched rules


UNSCORED = Result("unsure", 0.5, 0.0, reason="scoring failed")
