"""The plot of an evaluation. Importing this module requires matplotlib."""

import math
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter, StrMethodFormatter

from nbfilter.config import FilterSettings
from nbfilter.evaluation import metrics
from nbfilter.evaluation.report import REFERENCE_FALSE_POSITIVE_RATE, Report
from nbfilter.util.plotting import BLUE, GRAY, RED, save_figure

_PLAIN_NUMBERS = "{x:g}"


def save_report_plot(report: Report, settings: FilterSettings, path: Path) -> None:
    """Write the ROC, learning curve and score histogram of `report` to `path`.

    `settings` supplies the thresholds. Raise InputError if `path` cannot be written.
    """
    figure = Figure(figsize=(14, 4.6), dpi=120, layout="constrained")
    figure.suptitle(
        f"{report.count_messages('spam'):,} spam and {report.count_messages('ham'):,} ham: "
        f"(1-ROCA)% = {100 * report.one_minus_roca:.4f}",
        fontweight="bold",
    )
    roc, learning, histogram = figure.subplots(1, 3)
    _draw_roc(roc, report)
    _draw_learning_curve(learning, report)
    _draw_histogram(histogram, report, settings)
    for axes in figure.axes:
        axes.yaxis.set_major_formatter(StrMethodFormatter(_PLAIN_NUMBERS))
        axes.yaxis.set_minor_formatter(NullFormatter())
    save_figure(figure, path)


def _draw_roc(axes: Axes, report: Report) -> None:
    # A log axis has no zero, so half a message represents it, at the axis limit.
    left = min(50 / report.count_messages("ham"), 50 * REFERENCE_FALSE_POSITIVE_RATE)
    bottom = 50 / report.count_messages("spam")
    false_positive_rates, false_negative_rates = metrics.compute_roc_curve(report.log_odds, report.is_spam)
    axes.plot(
        np.maximum(100 * false_positive_rates, left),
        np.maximum(100 * false_negative_rates, bottom),
        color=BLUE,
        clip_on=False,
    )
    axes.plot(
        100 * REFERENCE_FALSE_POSITIVE_RATE,
        max(100 * report.false_negative_rate, bottom),
        "o",
        color=RED,
        clip_on=False,
        label=f"{report.false_negative_rate:.2%} at {REFERENCE_FALSE_POSITIVE_RATE:.1%} false positives",
    )
    axes.set(
        title="ROC",
        xlabel="false positive rate (%)",
        ylabel="false negative rate (%)",
        xscale="log",
        yscale="log",
    )
    axes.set(xlim=(left, 100), ylim=(bottom, 100))
    axes.xaxis.set_major_formatter(StrMethodFormatter(_PLAIN_NUMBERS))
    axes.legend(loc="upper right")


def _draw_learning_curve(axes: Axes, report: Report) -> None:
    message_counts, areas = metrics.compute_learning_curve(report.log_odds, report.is_spam)
    if any(areas):
        axes.set_yscale("log", nonpositive="mask")
        if max(areas) < 10 * min(filter(None, areas)):  # under a decade, the axis might have no label
            axes.set_yscale("linear")
    axes.plot(message_counts, 100 * np.array(areas), color=BLUE)
    axes.set(title="Learning curve", xlabel="messages scored", ylabel="(1-ROCA)% so far", xlim=(0, None))


def _draw_histogram(axes: Axes, report: Report, settings: FilterSettings) -> None:
    bins = np.histogram_bin_edges(report.log_odds, 60).tolist()
    for label, mask, color in (("ham", ~report.is_spam, BLUE), ("spam", report.is_spam, RED)):
        axes.hist(report.log_odds[mask], bins, color=color, alpha=0.65, label=label, log=True)
    thresholds = [math.log(p / (1 - p)) for p in (settings.ham_below, settings.spam_above) if 0 < p < 1]
    if thresholds:
        transform = axes.get_xaxis_transform()
        axes.vlines(thresholds, 0, 0.88, GRAY, "dashed", label="thresholds", transform=transform, lw=1)
    axes.set(title="Scores", xlabel="log odds of spam", ylabel="messages", ylim=(0.7, 3 * axes.get_ylim()[1]))
    axes.legend(loc="upper center", ncols=3, frameon=False)
