"""The plot of a parameter sweep. Importing this module requires matplotlib."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import StrMethodFormatter

from nbfilter.documents.evaluation import HoldoutResult
from nbfilter.util.plotting import BLUE, RED, save_figure


def save_sweep_plot(
    axis_label: str, values: Sequence[float], results: Sequence[HoldoutResult], best_index: int, path: Path
) -> None:
    """Plot the accuracy of `results` against the parameter `values`, and write the plot to `path`."""
    means = np.array([result.accuracy for result in results])
    deviations = np.array([result.deviation for result in results])
    figure = Figure(figsize=(7.5, 4.6), dpi=120, layout="constrained")
    axes = figure.subplots()
    low, high = np.maximum(means - deviations, 0), np.minimum(means + deviations, 1)
    axes.fill_between(values, low, high, color=BLUE, alpha=0.15, lw=0, label="± one standard deviation")
    axes.plot(values, means, ".-", color=BLUE, label=f"mean of {len(results[0].accuracies)} holdouts")
    axes.plot(
        values[best_index],
        means[best_index],
        "o",
        color=RED,
        label=f"best: {means[best_index]:.3f} at {values[best_index]:g}",
    )
    if axis_label == "alpha" and max(values) > 0:
        axes.set_xscale("symlog", linthresh=min(filter(None, values)))  # a log axis that includes zero
        axes.set_xlim(left=min(values))
        axes.xaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
    axes.set(title=f"Accuracy against {axis_label}", xlabel=axis_label, ylabel="accuracy")
    figure.legend(loc="outside lower center", ncols=3, frameon=False)
    save_figure(figure, path)
