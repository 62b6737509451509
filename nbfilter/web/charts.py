"""Layout of stacked bar charts. Coordinates are percentages, so a chart scales while its text does not."""

from collections import Counter
from collections.abc import Iterable, Sequence
from datetime import date
from typing import NamedTuple

from nbfilter.storage.training_log import Correction
from nbfilter.web.database import SCORE_BIN_COUNT, MessageCount, get_chart_days, get_day_ordinal

VERDICTS = ("unsure", "spam", "ham")
_BAR_FRACTION = 0.76  # of the column width
_MIN_BAR_HEIGHT = 2.0  # so that one message among thousands is visible


class Bar(NamedTuple):
    """One segment of a stacked column. Its position and size are percentages of the plot area."""

    series: str
    title: str
    x: float
    y: float
    width: float
    height: float


class Chart(NamedTuple):
    """A stacked bar chart, ready for the template chart.html."""

    title: str
    axis_label: str
    tick_labels: tuple[str, str, str]  # left, center and right
    series_totals: dict[str, int]
    max_column_total: int
    bars: list[Bar]
    table_rows: dict[str, list[int]]  # for each column label, the value of each series


def build_charts(counts: Iterable[MessageCount], corrections: Iterable[Correction]) -> list[Chart]:
    """Return three charts: `counts` by day, `corrections` by day, and `counts` by score."""
    days = {day: f"{date.fromordinal(day):%-d %b}" for day in get_chart_days()}
    day_labels = list(days.values())
    day_ticks = (day_labels[0], day_labels[len(days) // 2], "Today")
    width = 1 / SCORE_BIN_COUNT
    bins = {index: f"{index * width:.2f} to {(index + 1) * width:.2f}" for index in range(SCORE_BIN_COUNT)}
    counts_by_day: Counter[tuple[int, str]] = Counter()
    counts_by_score: Counter[tuple[int, str]] = Counter()
    for count in counts:
        counts_by_day[count.day, count.verdict] += count.message_count
        counts_by_score[count.score_bin, count.verdict] += count.message_count
    corrections_by_day = Counter((get_day_ordinal(item.timestamp), item.label) for item in corrections)
    return [
        _build_chart("Messages a day", "Day", day_ticks, days, VERDICTS, counts_by_day),
        _build_chart("Corrections a day", "Day", day_ticks, days, ("spam", "ham"), corrections_by_day),
        _build_chart("Scores", "Score", ("0, ham", "0.5", "spam, 1"), bins, VERDICTS, counts_by_score),
    ]


def _build_chart(
    title: str,
    axis_label: str,
    tick_labels: tuple[str, str, str],
    columns: dict[int, str],
    series_names: Sequence[str],
    values: Counter[tuple[int, str]],
) -> Chart:
    """Lay out `values`, which are keyed by column and series. `columns` maps each column to its label."""
    rows = {label: [values[column, series] for series in series_names] for column, label in columns.items()}
    max_total, step, bars = max(map(sum, rows.values())), 100 / len(rows), []
    for index, (label, row) in enumerate(rows.items()):
        x, y = step * (index + (1 - _BAR_FRACTION) / 2), 100.0
        for series, value in zip(series_names, row, strict=True):
            if value:
                height = max(100 * value / max_total, _MIN_BAR_HEIGHT)
                y -= height
                bars.append(Bar(series, f"{label}: {value:,} {series}", x, y, step * _BAR_FRACTION, height))
    totals = {series: sum(values[column, series] for column in columns) for series in series_names}
    table_rows = {label: row for label, row in rows.items() if any(row)}
    return Chart(title, axis_label, tick_labels, totals, max_total, bars, table_rows)
