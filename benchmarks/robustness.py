"""Prints how the model withstands training order, mistaken moves, class imbalance and wrong labels.

python -m benchmarks.robustness CORPUS_DIR... [--only SECTION...]
"""

import random
import sys
from argparse import ArgumentParser
from collections.abc import Iterator
from itertools import product
from pathlib import Path
from statistics import mean
from typing import NamedTuple, Self

from benchmarks.comparison import Comparison, Corpus
from benchmarks.tables import format_table
from nbfilter.classifier.example import LabeledMessage
from nbfilter.errors import NBFilterError
from nbfilter.evaluation.simulation import SimulationOptions
from nbfilter.mail.content_hash import compute_content_hash
from tests.support import scenarios
from tests.support.scenarios import Rates, select_examples

MAX_HISTORY_SIZE = 2000
MAX_TEST_SIZE = 2000
NOISE_SEEDS = range(5)

_CALL_TITLES = {True: "One", False: "One each"}  # keyed by is_bulk


class Dataset(NamedTuple):
    """A corpus, and three disjoint random samples of its distinct messages."""

    corpus: Corpus
    test_set: list[LabeledMessage]
    history: list[LabeledMessage]
    unused: list[LabeledMessage]

    @classmethod
    def read(cls, directory: Path) -> Self:
        """Read and split the corpus in `directory`. Raise InputError unless it has both classes."""
        corpus = Corpus.read(directory)
        examples = (LabeledMessage(location.read(), label) for label, location in corpus.labeled_locations)
        distinct = list({compute_content_hash(example.raw): example for example in examples}.values())
        random.Random(0).shuffle(distinct)
        test_end = min(MAX_TEST_SIZE, len(distinct) // 3)
        history_end = test_end + min(MAX_HISTORY_SIZE, len(distinct) // 3)
        return cls(corpus, distinct[:test_end], distinct[test_end:history_end], distinct[history_end:])


def _format_rates(*all_rates: Rates) -> list[str]:
    return [f"{rates.catch_rate:.1%} / {rates.false_positive_rate:.2%}" for rates in all_rates]


def _format_ratio(value: float, baseline: float) -> str:
    return f"{value / baseline:.2f}" if baseline else "-"


def measure_order(dataset: Dataset) -> Iterator[list[str]]:
    """Yield how much each training order changes the log odds."""
    for order, difference in scenarios.measure_order_differences(dataset.history, dataset.test_set).items():
        yield [order, f"{difference:.4f}"]


def measure_moves(dataset: Dataset) -> Iterator[list[str]]:
    """Yield the rates around a mistaken move of ham to Junk and its reversal."""
    ham = select_examples(dataset.history, "ham")
    for selection, moved_ham in (
        ("Random", ham[:200]),
        ("Random", ham[:500]),
        ("Largest lists", scenarios.sort_by_mailing_list(ham)[:500]),
    ):
        for is_bulk, calls in _CALL_TITLES.items():
            rates = scenarios.measure_reversed_move(dataset.history, moved_ham, dataset.test_set, is_bulk)
            yield [f"{len(moved_ham)} of {len(ham):,}", selection, calls, *_format_rates(*rates)]


def measure_imbalance(dataset: Dataset) -> Iterator[list[str]]:
    """Yield the rates after many examples of one class follow a few of the other, or follow the history."""
    ham, spam = (select_examples(dataset.history + dataset.unused, label) for label in ("ham", "spam"))
    cases = [
        *((few[:count], many[:1000]) for few, many in ((ham, spam), (spam, ham)) for count in (20, 50)),
        (dataset.history, select_examples(dataset.unused, "spam")[:300]),
    ]
    for (first, later), (is_bulk, calls) in product(cases, _CALL_TITLES.items()):
        rates = scenarios.measure_later_training(first, later, dataset.test_set, is_bulk)
        counts = (
            f"{len(select_examples(part, 'ham')):,} / {len(select_examples(part, 'spam')):,}"
            for part in (first, later)
        )
        yield [*counts, calls, *_format_rates(rates)]


def measure_new_user(dataset: Dataset) -> Iterator[list[str]]:
    """Yield the rates of a new user and of the user with the history."""
    for examples in (dataset.unused[:count] for count in (0, 5, 40)):
        first, new = scenarios.measure_new_user(dataset.history, examples, dataset.test_set)
        yield [
            str(len(examples)),
            *_format_rates(first, new),
            _format_ratio(new.catch_rate, first.catch_rate),
        ]


def measure_other_users(dataset: Dataset) -> Iterator[list[str]]:
    """Yield the rates of other users after one user has labeled much ham as spam."""
    ham = select_examples(dataset.unused, "ham")[:500]
    for is_bulk, calls in _CALL_TITLES.items():
        rates = scenarios.measure_other_users(dataset.history, ham, dataset.test_set, is_bulk)
        yield [str(len(ham)), calls, *_format_rates(*rates)]


def measure_opened_spam(dataset: Dataset) -> Iterator[list[str]]:
    """Yield the rates when no spam, and when 30% of spam, is opened and left in the Inbox."""
    clean, noisy = (
        scenarios.measure_opened_spam(dataset.history, dataset.test_set, fraction) for fraction in (0, 0.3)
    )
    yield [*_format_rates(clean, noisy), _format_ratio(noisy.catch_rate, clean.catch_rate)]


def measure_label_noise(dataset: Dataset) -> Iterator[list[str]]:
    """Yield the online (1-ROCA)% of the whole corpus with correct labels, and with 3% wrong ones."""
    comparison = Comparison([dataset.corpus], (), None)
    clean, *noisy = (
        100 * comparison.get_report(dataset.corpus, options).one_minus_roca
        for options in (
            SimulationOptions(),
            *(SimulationOptions(noise=0.03, seed=seed) for seed in NOISE_SEEDS),
        )
    )
    noisy_summary = f"{mean(noisy):#.3g} ({min(noisy):#.3g}-{max(noisy):#.3g})"
    yield [f"{clean:#.3g}", noisy_summary, _format_ratio(mean(noisy), clean)]


# The title, the function that yields the rows, and the column headings of each section.
SECTIONS = {
    "order": ("Training order", measure_order, ["Order", "Largest change of log odds"]),
    "moves": (
        "Ham moved to Junk and back",
        measure_moves,
        ["Ham moved", "Selection", "Calls", "Before", "While in Junk", "After"],
    ),
    "imbalance": (
        "Class imbalance",
        measure_imbalance,
        ["First ham / spam", "Later ham / spam", "Calls", "Rates"],
    ),
    "new-user": (
        "A new user",
        measure_new_user,
        ["Examples of a second user", "User with history", "New user", "Catch rate ratio"],
    ),
    "other-users": (
        "A second user labels ham as spam",
        measure_other_users,
        ["Messages", "Calls", "First user before", "First user after", "New user after"],
    ),
    "opened": ("Spam opened and left", measure_opened_spam, ["None left", "30% left", "Catch rate ratio"]),
    "noise": (
        "(1-ROCA)% with wrong labels",
        measure_label_noise,
        ["None wrong", f"3% wrong: mean and range of {len(NOISE_SEEDS)} seeds", "Ratio"],
    ),
}


def main() -> None:
    """Print the sections selected on the command line."""
    parser = ArgumentParser("python -m benchmarks.robustness", description="Print tables in Markdown.")
    add = parser.add_argument
    add("corpora", nargs="+", type=Path, metavar="CORPUS_DIR", help="a directory with a file named index")
    add("--only", nargs="+", choices=SECTIONS, default=list(SECTIONS), help="print only these sections")
    options = parser.parse_args()
    try:
        datasets = [Dataset.read(directory) for directory in options.corpora]
        print("Each pair of percentages is spam called spam / ham called spam, on held-out messages.\n")
        for name in options.only:
            title, measure, heading = SECTIONS[name]
            rows = ([dataset.corpus.name, *row] for dataset in datasets for row in measure(dataset))
            print(f"## {title}\n\n{format_table(['Corpus', *heading], *rows)}\n", flush=True)
    except NBFilterError as error:
        sys.exit(f"robustness: {error}")


if __name__ == "__main__":
    main()
