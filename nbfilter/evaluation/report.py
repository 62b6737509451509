"""The metrics of one simulation, as JSON and as text."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self, get_args

import numpy as np

from nbfilter.evaluation import metrics
from nbfilter.evaluation.simulation import LABELS, OPPOSITE_LABEL, ScoredMessage, SimulationResult
from nbfilter.mail.result import Label, Verdict
from nbfilter.util.arrays import FloatArray
from nbfilter.util.formatting import escape_unprintable, format_count, format_table

REFERENCE_FALSE_POSITIVE_RATE = 0.001
VERDICTS: tuple[Verdict, ...] = get_args(Verdict)
_MAX_ERRORS_SHOWN = 5


@dataclass(frozen=True)
class Report:
    """The scores, verdict counts and errors of one simulation."""

    trained_count: int
    log_odds: FloatArray
    is_spam: metrics.BoolArray
    verdict_counts: Counter[tuple[Label, Verdict]]
    calibration: list[metrics.CalibrationBin]
    misclassified: list[ScoredMessage]  # by descending absolute log odds

    @classmethod
    def from_simulation(cls, simulation: SimulationResult) -> Self:
        """Summarize the scored messages of `simulation`."""
        scored = simulation.scored_messages
        is_spam = np.array([message.label == "spam" for message in scored], dtype=bool)
        misclassified = [
            message for message in scored if message.result.verdict == OPPOSITE_LABEL[message.label]
        ]
        return cls(
            simulation.trained_count,
            np.array([message.result.log_odds for message in scored]),
            is_spam,
            Counter((message.label, message.result.verdict) for message in scored),
            metrics.compute_calibration(np.array([message.result.score for message in scored]), is_spam),
            sorted(misclassified, key=lambda message: -abs(message.result.log_odds)),
        )

    @property
    def one_minus_roca(self) -> float:
        """1-ROCA: the fraction of (spam, ham) pairs whose log odds are misordered."""
        return metrics.compute_roc_area_above(self.log_odds, self.is_spam)

    @property
    def false_negative_rate(self) -> float:
        """The fraction of spam missed at the reference false positive rate of 0.1%."""
        return metrics.compute_false_negative_rate(self.log_odds, self.is_spam, REFERENCE_FALSE_POSITIVE_RATE)

    def count_messages(self, label: Label) -> int:
        """Return the number of scored messages whose true label is `label`."""
        return sum(self.verdict_counts[label, verdict] for verdict in VERDICTS)

    def get_verdict_rate(self, label: Label, verdict: Verdict) -> float:
        """Return the fraction of the messages with true label `label` that received `verdict`."""
        return self.verdict_counts[label, verdict] / self.count_messages(label)


def serialize_report(report: Report) -> dict[str, object]:
    """Return `report` under the keys that `evaluate --json` prints."""
    return {
        "spam_filed_percent": 100 * report.get_verdict_rate("spam", "spam"),
        "ham_filed_percent": 100 * report.get_verdict_rate("ham", "spam"),
        "messages": {label: report.count_messages(label) for label in LABELS},
        "taught": report.trained_count,
        "one_minus_roca_percent": 100 * report.one_minus_roca,
        "spam_missed_percent": 100 * report.false_negative_rate,
        "at_ham_lost_percent": 100 * REFERENCE_FALSE_POSITIVE_RATE,
        "verdicts": {
            label: {verdict: report.verdict_counts[label, verdict] for verdict in VERDICTS}
            for label in LABELS
        },
        "calibration": [calibration_bin.to_json() for calibration_bin in report.calibration],
        "misclassified": [message.to_json() for message in report.misclassified],
    }


def format_report(report: Report) -> Iterator[str]:
    """Yield the text of `report`, in blocks to be separated by newlines."""
    for title, label in zip(("Spam", "Good mail"), LABELS, strict=True):
        counts = f"{report.verdict_counts[label, 'spam']:,} of {report.count_messages(label):,}"
        yield f"{title} filed in Junk: {report.get_verdict_rate(label, 'spam'):.2%} ({counts})"
    yield ""
    spam, ham = map(report.count_messages, LABELS)
    trained = format_count(report.trained_count, "message")
    yield f"Scored {spam:,} spam and {ham:,} ham, and trained on {trained}."
    yield ""
    yield f"(1-ROCA)%: {100 * report.one_minus_roca:.4f}"
    yield (
        f"Spam missed at {REFERENCE_FALSE_POSITIVE_RATE:.1%} false positives: "
        f"{report.false_negative_rate:.2%}"
    )
    yield ""
    yield format_table(
        ["", "called spam", "called ham", "unsure"],
        *(
            [label, *(_format_verdict_count(report, label, verdict) for verdict in VERDICTS)]
            for label in LABELS
        ),
    )
    yield ""
    yield format_table(CALIBRATION_HEADER, *map(format_calibration_row, report.calibration))
    for label in ("ham", "spam"):
        yield from _format_misclassified(
            [message for message in report.misclassified if message.label == label]
        )


CALIBRATION_HEADER = ("score", "messages", "mean score", "was spam")


def format_calibration_row(calibration_bin: metrics.CalibrationBin) -> list[str]:
    """Return the table cells of `calibration_bin`, in the order of CALIBRATION_HEADER."""
    return [
        f"{calibration_bin.low:.2f}-{calibration_bin.high:.2f}",
        f"{calibration_bin.message_count:,}",
        f"{calibration_bin.mean_score:.3f}",
        f"{calibration_bin.spam_fraction:.3f}",
    ]


def _format_verdict_count(report: Report, label: Label, verdict: Verdict) -> str:
    return (
        f"{report.verdict_counts[label, verdict]:,} {f'({report.get_verdict_rate(label, verdict):.2%})':>9}"
    )


def _format_misclassified(misclassified: list[ScoredMessage]) -> Iterator[str]:
    if not misclassified:
        return
    yield ""
    yield f"{misclassified[0].label.capitalize()} called {misclassified[0].result.verdict}:"
    for message in misclassified[:_MAX_ERRORS_SHOWN]:
        yield f"  {message.result.score:.4f}  {escape_unprintable(str(message.location))}"
    if len(misclassified) > _MAX_ERRORS_SHOWN:
        yield f"  and {len(misclassified) - _MAX_ERRORS_SHOWN:,} more, which --json lists"
