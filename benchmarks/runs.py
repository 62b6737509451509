"""Simulations of nbfilter with its default settings, each from an empty state."""

from collections.abc import Iterator, Sequence

from nbfilter.classifier.example import LabeledMessage
from nbfilter.evaluation.simulation import (
    LabeledLocations,
    SimulationOptions,
    SimulationResult,
    SimulationStep,
    run_simulation,
)
from nbfilter.evaluation.temporary_state import open_temporary_filter
from nbfilter.util.progress import show_progress


def read_step_messages(
    steps: Sequence[SimulationStep], description: str
) -> Iterator[tuple[SimulationStep, bytes]]:
    """Yield each of `steps` with its raw message, under a progress bar labeled `description`."""
    return ((step, step.location.read()) for step in show_progress(steps, len(steps), description))


def run_online(steps: Sequence[SimulationStep], options: SimulationOptions) -> SimulationResult:
    """Simulate `steps` under `options`, one message at a time."""
    with open_temporary_filter() as mail_filter:
        return run_simulation(mail_filter, read_step_messages(steps, "nbfilter"), options)


def run_after_training(
    training_set: LabeledLocations, test_set: LabeledLocations, *, is_online: bool = False
) -> SimulationResult:
    """Train on `training_set` as `nbfilter train` does, then score `test_set`.

    If `is_online`, each test message is trained on after it is scored.
    """
    steps = [SimulationStep(location, label, label if is_online else None) for label, location in test_set]
    with open_temporary_filter() as mail_filter:
        examples = (LabeledMessage(location.read(), label) for label, location in training_set)
        trained_count = mail_filter.learn_many(show_progress(examples, len(training_set)))
        simulation = run_simulation(mail_filter, read_step_messages(steps, "nbfilter"), SimulationOptions())
    return simulation._replace(trained_count=trained_count + simulation.trained_count)
