"""The sections of docs/accuracy.md. Each function yields blocks of Markdown."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import product
from pathlib import Path
from statistics import mean

from benchmarks import splits
from benchmarks.comparison import DEFAULT_OPTIONS, MAILBOX_SEEDS, NBFILTER_TITLE, Comparison
from benchmarks.runs import run_after_training
from nbfilter.evaluation.report import (
    CALIBRATION_HEADER,
    REFERENCE_FALSE_POSITIVE_RATE,
    VERDICTS,
    Report,
    format_calibration_row,
)
from nbfilter.evaluation.simulation import (
    LABELS,
    LabeledLocations,
    SimulationOptions,
    SimulationResult,
    plan_holdout,
    require_both_classes,
)
from nbfilter.mail.result import Label, Verdict
from nbfilter.mail.sources import read_index

FEEDBACK_OPTIONS = {
    "`--feedback everything`": DEFAULT_OPTIONS,
    "`--feedback daemon`": SimulationOptions(feedback="daemon"),
    "`--feedback mistakes`": SimulationOptions(feedback="mistakes"),
}
EARLY_SEEDS = range(5)

_VERDICT_HEADING = ("Ham called spam", "Spam called ham", "Unsure")
_FILED_HEADING = ("Spam filed", "Ham filed")


def format_filed(comparison: Comparison) -> Iterator[str]:
    """Yield the percentages of spam and of ham that each filter files, and that nbfilter leaves unsure."""

    def format_row(title: str, verdict: Verdict) -> list[str]:
        return [
            " / ".join(_format_mean_rates(comparison.list_reports(name, title, skips_warm_up=True), verdict))
            for name in comparison.orders
        ]

    warm_up_sizes = ", ".join(
        f"{max(order.count_warm_up_messages() for order in orders):,} of {name}"
        for name, orders in comparison.orders.items()
    )
    yield "## Spam and ham filed"
    yield (
        "Spam filed / ham filed, each message scored and then trained on. "
        f"For every filter, the first messages are not counted: {warm_up_sizes}."
    )
    yield _format_filter_table(
        comparison.orders, {title: format_row(title, "spam") for title in comparison.filter_titles}
    )
    yield "Spam / ham that is unsure, and stays in the Inbox:"
    yield _format_filter_table(comparison.orders, {NBFILTER_TITLE: format_row(NBFILTER_TITLE, "unsure")})


def format_ranking(comparison: Comparison) -> Iterator[str]:
    """Yield each filter's (1-ROCA)%, and its false negative rate at a fixed false positive rate."""

    def format_metric(format_cell: Callable[[Sequence[Report]], str]) -> str:
        rows = {
            title: [format_cell(comparison.list_reports(name, title)) for name in comparison.orders]
            for title in comparison.filter_titles
        }
        return _format_filter_table(comparison.orders, rows)

    yield "## Ranking"
    yield "(1-ROCA)%, each message scored and then trained on:"
    yield format_metric(lambda reports: _format_roca(*reports))
    yield f"False negative rate at a false positive rate of {REFERENCE_FALSE_POSITIVE_RATE:.1%}:"
    yield format_metric(lambda reports: f"{mean(report.false_negative_rate for report in reports):.1%}")


def format_mailbox(comparison: Comparison) -> Iterator[str]:
    """Yield nbfilter's results for each random order of the mailbox, and their mean."""
    yield "## A modern mailbox"
    if not comparison.mailbox:
        yield "Not measured: this needs --mailbox."
        return
    name = comparison.mailbox.name
    overall = comparison.list_reports(name, NBFILTER_TITLE)
    after_warm_up = comparison.list_reports(name, NBFILTER_TITLE, skips_warm_up=True)
    rows = [
        [str(seed), _format_roca(overall_report), *_format_filed_counts(report)]
        for seed, overall_report, report in zip(MAILBOX_SEEDS, overall, after_warm_up, strict=True)
    ]
    warm_up_size = max(order.count_warm_up_messages() for order in comparison.orders[name])
    yield f"{name} in random orders: (1-ROCA)% overall, and mail filed after the first {warm_up_size}."
    yield format_table(
        ["Seed", "(1-ROCA)%", *_FILED_HEADING],
        *rows,
        ["Mean", _format_roca(*overall), *_format_mean_rates(after_warm_up, "spam")],
    )


def format_unfamiliar_ham(directories: Sequence[Path] | None) -> Iterator[str]:
    """Yield the mail filed when no ham example resembles the test ham. `directories`: history, spam, ham."""
    yield "## Unfamiliar ham"
    if not directories:
        yield "Not measured: this needs --unfamiliar."
        return
    history, spam, ham = (read_index(directory / "index") for directory in directories)
    split = splits.split_unfamiliar(
        history, splits.select_label("spam", spam), splits.select_label("ham", ham)
    )
    require_both_classes(split.test_set, "to score", "check SPAM_DIR and HAM_DIR of --unfamiliar")
    history_name, spam_name, ham_name = (directory.resolve().name for directory in directories)
    yield (
        f"Trained on {history_name} and one in {splits.UNFAMILIAR_SPAM_STEP} of {spam_name}. "
        f"The rest of {spam_name}, and {ham_name}, are scored without training."
    )
    yield format_table(
        _FILED_HEADING, _format_filed_counts(Report.from_simulation(run_after_training(*split)))
    )


def format_day_one(
    comparison: Comparison,
    all_sizes: Sequence[splits.DayOneSizes],
    title: str,
    run_split: Callable[[LabeledLocations, LabeledLocations], SimulationResult],
) -> Iterator[str]:
    """Yield the mail that `run_split` files after a first start, for each corpus that is long enough."""
    rows = []
    for corpus, sizes in product(comparison.corpora, all_sizes):
        split = splits.split_day_one(corpus.labeled_locations, sizes)
        if len(split.test_set) == sizes.test_size:
            require_both_classes(split.test_set, f"to score in {corpus.name}", "raise --test-size")
            counts = (f"{len(splits.select_label(label, split.training_set)):,}" for label in ("ham", "spam"))
            rows.append(
                [corpus.name, *counts, *_format_filed_counts(Report.from_simulation(run_split(*split)))]
            )
    history_size, _, test_size = all_sizes[0]
    yield f"## {title}"
    if not rows:
        yield f"Not measured: this needs a corpus of at least {history_size + test_size:,} messages."
        return
    yield (
        f"The Inbox has all the ham of the first {history_size:,} messages, and Junk their latest spam. "
        f"The next {test_size:,} then arrive."
    )
    yield format_table(["Corpus", "Ham in the Inbox", "Spam in Junk", *_FILED_HEADING], *rows)


def format_calibration(comparison: Comparison) -> Iterator[str]:
    """Yield the mean score and the spam fraction of each score range."""
    yield "## Calibration"
    yield format_table(
        ["Corpus", *map(str.capitalize, CALIBRATION_HEADER)],
        *(
            [corpus.name, *format_calibration_row(band)]
            for corpus in comparison.corpora
            for band in comparison.get_report(corpus).calibration
        ),
    )


def format_feedback(comparison: Comparison) -> Iterator[str]:
    """Yield nbfilter's results with partial feedback."""
    rows = []
    for corpus, (title, options) in product(comparison.corpora, FEEDBACK_OPTIONS.items()):
        report, baseline = (
            comparison.get_report(corpus, options),
            comparison.get_report(corpus).one_minus_roca,
        )
        ratio = f"{report.one_minus_roca / baseline:.2f}" if baseline else "-"
        trained_fraction = f"{report.trained_count / len(corpus.labeled_locations):.0%}"
        rows.append(
            [
                corpus.name,
                title,
                trained_fraction,
                _format_roca(report),
                ratio,
                *_format_verdict_rates(report),
            ]
        )
    yield "## Partial feedback"
    yield format_table(["Corpus", "Options", "Trained on", "(1-ROCA)%", "Ratio", *_VERDICT_HEADING], *rows)


def format_early_ranking(comparison: Comparison) -> Iterator[str]:
    """Yield each filter's (1-ROCA)% after a few training examples."""
    rows: dict[str, list[str]] = {}
    for title, corpus in product(comparison.filter_titles, comparison.corpora):
        plans = (plan_holdout(*splits.split_early(corpus.labeled_locations, seed)) for seed in EARLY_SEEDS)
        areas = [
            100 * Report.from_simulation(comparison.run_filter(title, steps)).one_minus_roca
            for steps in plans
        ]
        rows.setdefault(title, []).append(f"{mean(areas):.2f} ({min(areas):.1f}-{max(areas):.1f})")
    yield f"## After {splits.EARLY_EXAMPLES_PER_CLASS} messages of each class"
    yield (
        f"(1-ROCA)% on {splits.EARLY_TEST_SIZE} other messages: "
        f"the mean and range of {len(EARLY_SEEDS)} random draws, the same for every filter."
    )
    yield _format_filter_table([corpus.name for corpus in comparison.corpora], rows)


def format_mixed_languages(comparison: Comparison) -> Iterator[str]:
    """Yield the verdicts on Chinese ham when all Chinese training examples are spam."""
    chinese = [corpus for corpus in comparison.corpora if corpus.detect_main_script() == "Chinese"]
    english = [corpus for corpus in comparison.corpora if corpus not in chinese]
    rows = []
    for english_corpus, chinese_corpus in product(english, chinese):
        report = Report.from_simulation(
            run_after_training(
                *splits.split_by_language(english_corpus.labeled_locations, chinese_corpus.labeled_locations)
            )
        )
        rows.append(
            [
                english_corpus.name,
                chinese_corpus.name,
                *(f"{report.get_verdict_rate('ham', verdict):.2%}" for verdict in VERDICTS),
            ]
        )
    yield "## Mixed languages"
    if not rows:
        yield "Not measured: this needs an English corpus and a Chinese one."
        return
    yield "Verdicts on Chinese ham, after training on English mail of both classes and Chinese spam only:"
    yield format_table(["English", "Chinese", "Called spam", "Called ham", "Unsure"], *rows)


def _format_roca(*reports: Report) -> str:
    return f"{100 * mean(report.one_minus_roca for report in reports):#.3g}"


def _format_rate(label: Label, rate: float) -> str:
    return f"{rate:.1%}" if label == "spam" else f"{rate:.2%}"


def _format_mean_rates(reports: Sequence[Report], verdict: Verdict) -> list[str]:
    return [
        _format_rate(label, mean(report.get_verdict_rate(label, verdict) for report in reports))
        for label in LABELS
    ]


def _format_filed_counts(report: Report) -> list[str]:
    return [
        f"{_format_rate(label, report.get_verdict_rate(label, 'spam'))} "
        f"({report.verdict_counts[label, 'spam']:,} of {report.count_messages(label):,})"
        for label in LABELS
    ]


def _format_verdict_rates(report: Report) -> list[str]:
    unsure_count = report.verdict_counts["spam", "unsure"] + report.verdict_counts["ham", "unsure"]
    rates = (
        report.get_verdict_rate("ham", "spam"),
        report.get_verdict_rate("spam", "ham"),
        unsure_count / len(report.is_spam),
    )
    return [f"{rate:.2%}" for rate in rates]


def _format_filter_table(corpus_names: Iterable[str], rows: dict[str, list[str]]) -> str:
    heading = ["Filter", *corpus_names]
    return format_table(heading, *([title, *cells] for title, cells in rows.items()))


def format_table(heading: Sequence[str], *rows: Sequence[str]) -> str:
    """Return a Markdown table of `rows` under `heading`."""
    return "\n".join(f"| {' | '.join(row)} |" for row in (heading, ["---"] * len(heading), *rows))
