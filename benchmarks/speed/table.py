"""Repeated measurements, and the rows of the result table."""

import statistics
from collections.abc import Callable
from typing import NamedTuple

TABLE_HEADER = "| Measurement | nbfilter | Baseline | Baseline value | Comparison |\n|---|---|---|---|---|"


def measure_alternately(run_count: int, *measurements: Callable[[], float]) -> list[float]:
    """Return the median of each of `measurements`. They alternate, so background load affects all alike."""
    return compute_medians([[measure() for measure in measurements] for _ in range(run_count)])


def compute_medians(rounds: list[list[float]]) -> list[float]:
    """Return the median of each column of `rounds`."""
    return [statistics.median(column) for column in zip(*rounds, strict=True)]


def format_value(value: float, unit: str) -> str:
    """Format `value` with at least three significant digits, followed by `unit`."""
    return f"{value:,.0f} {unit}" if abs(value) >= 99.95 else f"{value:#.3g} {unit}"


class Row(NamedTuple):
    """The cells of one table row. `str()` formats it as Markdown."""

    description: str
    value: str
    baseline: str = ""
    baseline_value: str = ""
    comparison: str = ""

    def __str__(self) -> str:
        return f"| {' | '.join(self)} |"


def compare_speed(description: str, value: float, baseline: str, baseline_value: float, unit: str) -> Row:
    """Return a row with nbfilter's speedup over `baseline`. The values are rates if `unit` is "/s"."""
    speedup = value / baseline_value if unit == "/s" else baseline_value / value
    row = compare_cost(description, value, baseline, baseline_value, unit)
    return row._replace(comparison=f"{speedup:.2f}x as fast")


def compare_cost(description: str, value: float, baseline: str, baseline_value: float, unit: str) -> Row:
    """Return a row with `value` as a multiple of `baseline_value`."""
    ratio = f"{value / baseline_value:.2f}x as much"
    return Row(description, format_value(value, unit), baseline, format_value(baseline_value, unit), ratio)
