"""The `text evaluate` and `text sweep` subcommands."""

import dataclasses
import json
from argparse import ArgumentParser, Namespace
from typing import Any

from nbfilter.cli.options import parse_path
from nbfilter.cli.text.options import add_data_argument, read_dataset, resolve_settings
from nbfilter.documents import evaluation
from nbfilter.documents.datasets import Document
from nbfilter.documents.evaluation import HoldoutOptions, HoldoutResult
from nbfilter.documents.settings import TextSettings
from nbfilter.errors import ConfigError, require_extra
from nbfilter.util.formatting import format_count, format_table

_MAX_ERRORS_SHOWN = 30
_SWEEP_VALUES: dict[str, list[float]] = {
    "drop-top": list(range(0, 1001, 20)),
    "alpha": [0, 0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 0.5, 1, 2, 3, 10],
}


def add_evaluate_arguments(parser: ArgumentParser) -> None:
    """Add the arguments of `text evaluate` to `parser`."""
    add_data_argument(parser)
    add = parser.add_argument
    add("--holdout", type=float, default=HoldoutOptions.size, metavar="N", help="count or fraction (0.2)")
    add("--repeats", type=int, default=HoldoutOptions.repeats, metavar="N", help="random holdouts (20)")
    add("--seed", type=int, default=HoldoutOptions.seed, metavar="N", help="for the holdouts (0)")
    add("--json", action="store_true", help="print one JSON object")


def _evaluate_candidates(
    options: Namespace, candidates: list[TextSettings]
) -> tuple[list[Document], list[HoldoutResult]]:
    for settings in candidates:
        settings.validate_values()
    documents = list(read_dataset(options))
    holdout = HoldoutOptions(options.holdout, options.repeats, options.seed)
    results = evaluation.evaluate_holdout(documents, candidates, holdout)
    if not options.json:
        size = f"{holdout.get_test_count(len(documents)):,} of {format_count(len(documents), 'document')}"
        print(f"{format_count(holdout.repeats, 'holdout')} of {size}, seed {holdout.seed}")
    return documents, results


def run_evaluate(options: Namespace) -> int:
    """Print the accuracy, confusion matrix and errors of repeated holdout. Return the exit status."""
    documents, [result] = _evaluate_candidates(options, [resolve_settings(options)])
    labels = sorted({document.label for document in documents})
    confusion = {label: {other: result.confusion[label, other] for other in labels} for label in labels}
    misclassified = [
        {
            "path": documents[index].path,
            "label": documents[index].label,
            "predicted": predicted,
            "times": error_count,
            "tested": result.test_counts[index],
        }
        for (index, predicted), error_count in result.misclassified.most_common()
    ]
    if options.json:
        print(
            json.dumps({**_accuracy_to_json(result), "confusion": confusion, "misclassified": misclassified})
        )
        return 0
    print(f"Accuracy {result.accuracy:.4f} (standard deviation {result.deviation:.4f})", end=", ")
    print(f"error {1 - result.accuracy:.2%}\n")
    rows = [[label, *map(str, row.values())] for label, row in confusion.items()]
    print(format_table(["label \\ predicted", *labels], *rows))
    if misclassified:
        print("\nMisclassified:")
        rows = [[str(cell) for cell in error.values()] for error in misclassified[:_MAX_ERRORS_SHOWN]]
        print(format_table(list(misclassified[0]), *rows, text_column_count=3))
    if len(misclassified) > _MAX_ERRORS_SHOWN:
        print(f"and {len(misclassified) - _MAX_ERRORS_SHOWN:,} more: --json lists all")
    return 0


def _accuracy_to_json(result: HoldoutResult) -> dict[str, float]:
    return {"accuracy": result.accuracy, "deviation": result.deviation}


def add_sweep_arguments(parser: ArgumentParser) -> None:
    """Add the arguments of `text sweep` to `parser`."""
    add_evaluate_arguments(parser)
    add = parser.add_argument
    add("--over", choices=list(_SWEEP_VALUES), default="drop-top", help="the setting to vary (drop-top)")
    add("--values", metavar="A,B,...", help="the values to try (0 to 1,000 words, or alpha from 0 to 10)")
    add("--plot", type=parse_path, metavar="FILE", help="draw the curve, as .png, .svg or .pdf")


def run_sweep(options: Namespace) -> int:
    """Print the holdout accuracy for each value of one setting. Return the exit status."""
    if options.plot:
        with require_extra("plot"):
            from nbfilter.documents.plot import save_sweep_plot
            from nbfilter.util.plotting import check_plot_path
        check_plot_path(options.plot)
    name, values = options.over.replace("-", "_"), _parse_sweep_values(options)
    if getattr(options, name) is not None:
        raise ConfigError(f"--{options.over} is what this sweep varies: use --values, or another --over")
    settings = resolve_settings(options)
    changes: list[dict[str, Any]] = [{name: value} for value in values]
    _, results = _evaluate_candidates(
        options, [dataclasses.replace(settings, **change) for change in changes]
    )
    best_index = max(range(len(values)), key=lambda index: round(results[index].accuracy, 12))
    points = [
        {"value": value, **_accuracy_to_json(result)} for value, result in zip(values, results, strict=True)
    ]
    if options.json:
        print(json.dumps({"over": options.over, "best": points[best_index], "points": points}))
    else:
        rows = [
            [f"{value:g}", f"{result.accuracy:.4f}", f"{result.deviation:.4f}"]
            for value, result in zip(values, results, strict=True)
        ]
        print(format_table([options.over, "accuracy", "deviation"], *rows, text_column_count=0))
        print(f"Best: --{options.over} {values[best_index]:g}, accuracy {results[best_index].accuracy:.4f}")
    if options.plot:
        axis_label = "alpha" if name == "alpha" else "most frequent words dropped"
        save_sweep_plot(axis_label, values, results, best_index, options.plot)
    return 0


def _parse_sweep_values(options: Namespace) -> list[float]:
    if options.values is None:
        return _SWEEP_VALUES[options.over]
    try:
        return sorted(
            {(float if options.over == "alpha" else int)(text) for text in options.values.split(",")}
        )
    except ValueError:
        raise ConfigError(f"--values must be numbers such as 0,10,50, not {options.values!r}") from None
