"""Simulation of a user's feedback: which messages are scored, and which are trained on and when.

A plan is made without reading any message, and can run against any Classifier.
"""

import random
import typing
from collections import deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from nbfilter.classifier.example import LabelSource
from nbfilter.errors import ConfigError, InputError
from nbfilter.feedback.inference import SpamEvidence, can_infer_ham
from nbfilter.mail.result import Label, Result, Verdict
from nbfilter.mail.sources import MessageLocation
from nbfilter.util.iteration import interleave

Feedback = Literal["everything", "daemon", "mistakes"]
type LabeledLocations = Sequence[tuple[Label, MessageLocation]]

LABELS: tuple[Label, Label] = ("spam", "ham")
OPPOSITE_LABEL: frozendict[Label, Label] = frozendict({"spam": "ham", "ham": "spam"})


class Classifier(typing.Protocol):
    """The part of a mail filter that a simulation uses."""

    def classify(self, raw: bytes) -> Result:
        """Return the verdict and score of the message `raw`."""

    def learn(self, raw: bytes, label: Label, *, source: LabelSource) -> object:
        """Train on the message `raw` with `label`."""


@dataclass(frozen=True)
class SimulationOptions:
    """The feedback protocol. Construction raises ConfigError for an invalid value or combination."""

    feedback: Feedback = "everything"
    delay: int = 0  # messages scored before a training example is applied
    noise: float = 0.0  # the fraction of training labels that are flipped
    holdout: float | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        if self.delay < 0:
            raise ConfigError(f"--delay must be 0 or more, not {self.delay}")
        if not 0 <= self.noise <= 1:
            raise ConfigError(f"--noise must be a fraction from 0 to 1, such as 0.03, not {self.noise:g}")
        if self.holdout is None:
            return
        if not 0 < self.holdout < 1:
            raise ConfigError(
                f"--holdout must be a fraction between 0 and 1, such as 0.2, not {self.holdout:g}"
            )
        if self.delay or self.feedback != "everything":
            raise ConfigError("--holdout trains in bulk, so it cannot be combined with --feedback or --delay")

    def to_json(self) -> dict[str, object]:
        """Return the `protocol` object of `evaluate --json`."""
        return {
            "feedback": self.feedback,
            "delay": self.delay,
            "noise": self.noise,
            "holdout": self.holdout,
            "seed": self.seed,
        }


class SimulationStep(NamedTuple):
    """One message of a plan, with its true label."""

    location: MessageLocation
    label: Label
    training_label: Label | None  # the label that the user acts on; None if the message is not trained on
    is_scored: bool = True


class ScoredMessage(NamedTuple):
    """A message's true label and its classification."""

    location: MessageLocation
    label: Label
    result: Result

    def to_json(self) -> dict[str, object]:
        """Return an entry of the `misclassified` list of `evaluate --json`."""
        return {
            "path": str(self.location),
            "label": self.label,
            "verdict": self.result.verdict,
            "score": self.result.score,
            "log_odds": self.result.log_odds,
        }


class SimulationResult(NamedTuple):
    """The scored messages in order, and the number of training examples."""

    scored_messages: list[ScoredMessage]
    trained_count: int


def plan_simulation(messages: LabeledLocations, protocol: SimulationOptions) -> list[SimulationStep]:
    """Return the steps for `messages` under `protocol`. Raise InputError if a class is missing."""
    require_both_classes(messages, "to evaluate", "give both spam and ham")
    rng = random.Random(protocol.seed)
    if protocol.holdout is None:
        steps = [SimulationStep(location, label, label) for label, location in messages]
    else:
        shuffled = rng.sample(messages, len(messages))
        test_count = round(protocol.holdout * len(messages))
        require_both_classes(shuffled[:test_count], "held out", "raise --holdout, or give more messages")
        require_both_classes(
            shuffled[test_count:], "left to train on", "lower --holdout, or give more messages"
        )
        steps = plan_holdout(shuffled[test_count:], shuffled[:test_count])
    training_indices = [index for index, step in enumerate(steps) if step.training_label]
    for index in rng.sample(training_indices, round(protocol.noise * len(training_indices))):
        steps[index] = steps[index]._replace(training_label=OPPOSITE_LABEL[steps[index].label])
    return steps


def plan_holdout(training: LabeledLocations, held_out: LabeledLocations) -> list[SimulationStep]:
    """Return steps that train on `training`, with the classes interleaved, and then only score `held_out`."""
    return [
        *(
            SimulationStep(location, label, label, is_scored=False)
            for label, location in interleave_classes(training)
        ),
        *(SimulationStep(location, label, None) for label, location in held_out),
    ]


def interleave_classes(messages: LabeledLocations) -> LabeledLocations:
    """Spread the spam and the ham in `messages` evenly, keeping the order within each label."""
    return interleave(*([item for item in messages if item[0] == label] for label in LABELS))


def require_both_classes(messages: LabeledLocations, purpose: str, advice: str) -> None:
    """Raise InputError, worded with `purpose` and `advice`, unless `messages` has spam and ham."""
    present = {label for label, _ in messages}
    if missing := [label for label in LABELS if label not in present]:
        raise InputError(f"there is no {' and no '.join(missing)} {purpose}: {advice}")


def _get_label_source(feedback: Feedback, training_label: Label, verdict: Verdict) -> LabelSource | None:
    """Return the source of the training example that follows `verdict`, or None if there is none."""
    if feedback == "everything":
        return "person"
    if feedback == "daemon" and training_label == "ham" and can_infer_ham(SpamEvidence(verdict == "spam")):
        return "inferred"  # it stays in the Inbox, and is read and kept
    return None if verdict == training_label else "person"


def run_simulation(
    classifier: Classifier, steps: Iterable[tuple[SimulationStep, bytes]], protocol: SimulationOptions
) -> SimulationResult:
    """Score and train `classifier` on `steps`, each paired with its raw message, under `protocol`."""
    scored_messages, trained_count = [], 0
    pending_examples: deque[tuple[int, bytes, Label, LabelSource]] = deque()
    for index, (step, raw) in enumerate(steps):
        verdict: Verdict = "unsure"
        if step.is_scored:
            result = classifier.classify(raw)
            scored_messages.append(ScoredMessage(step.location, step.label, result))
            verdict = result.verdict
        if step.training_label and (
            source := _get_label_source(protocol.feedback, step.training_label, verdict)
        ):
            pending_examples.append((index + protocol.delay, raw, step.training_label, source))
        if pending_examples and pending_examples[0][0] <= index:
            _, pending_raw, label, source = pending_examples.popleft()
            # After a delay, the model may have changed its verdict.
            is_rescored = source == "inferred" and protocol.delay > 0
            if is_rescored and not can_infer_ham(SpamEvidence(result=classifier.classify(pending_raw))):
                continue
            classifier.learn(pending_raw, label, source=source)
            trained_count += 1
    return SimulationResult(scored_messages, trained_count)
