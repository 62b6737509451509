"""The result of a refit, apart from the increments of the examples."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from nbfilter.classifier.calibration import Calibration
from nbfilter.classifier.example import Increments


class Fit(NamedTuple):
    """Which examples the last refit covered, and its calibration. The default is that of an empty log."""

    sequence_number: int = 0  # the examples up to here were refitted; later ones have incremental updates
    class_counts: Sequence[int] = (0, 0, 0)  # the examples of each `ExampleClass` at that point
    calibration: Calibration | None = None  # None if there were too few
    builtin_increments: Sequence[
        Increments
    ] = ()  # of each built-in message; empty until that layer is trained
    builtin_threshold: float = 0.0

    def to_json(self) -> dict[str, Any]:
        """Return the form that is stored in the training log and in snapshots."""
        data: dict[str, Any] = {"through": self.sequence_number, "counts": list(self.class_counts)}
        data["builtin"] = [list(self.builtin_increments), self.builtin_threshold]
        if self.calibration:
            weights, intercept, spam_prior, noise_rates = self.calibration
            data["calibration"] = [weights.tolist(), intercept, spam_prior, noise_rates]
        return data

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> Self:
        """Return the fit that `to_json` encoded as `data`."""
        calibration = None
        if "calibration" in data:
            weights, intercept, spam_prior, (ham_noise_rate, spam_noise_rate) = data["calibration"]
            calibration = Calibration(
                np.array(weights), intercept, spam_prior, (ham_noise_rate, spam_noise_rate)
            )
        return cls(data["through"], data["counts"], calibration, *data["builtin"])
