"""Prints the tables of docs/accuracy.md.

python -m benchmarks.accuracy [CORPUS_DIR...] [--mailbox DIR] [--unfamiliar HISTORY_DIR SPAM_DIR HAM_DIR]
    [--peers] [--cache DIR] [--only SECTION...]
"""

import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from benchmarks import tables
from benchmarks.comparison import MAILBOX_SEEDS, Comparison, Corpus
from benchmarks.daemon_run import run_through_daemon
from benchmarks.peers import PEERS
from benchmarks.runs import run_after_training
from benchmarks.splits import DayOneSizes
from nbfilter.errors import NBFilterError

type Section = Callable[[Comparison, Namespace], Iterator[str]]

SECTIONS: dict[str, Section] = {
    "filed": lambda comparison, _: tables.format_filed(comparison),
    "ranking": lambda comparison, _: tables.format_ranking(comparison),
    "mailbox": lambda comparison, _: tables.format_mailbox(comparison),
    "unfamiliar": lambda _, options: tables.format_unfamiliar_ham(options.unfamiliar),
    "day-one": lambda comparison, options: tables.format_day_one(
        comparison, _get_day_one_sizes(options), "Day one", partial(run_after_training, is_online=True)
    ),
    "daemon": lambda comparison, options: tables.format_day_one(
        comparison, _get_day_one_sizes(options), "Day one through the daemon", run_through_daemon
    ),
    "calibration": lambda comparison, _: tables.format_calibration(comparison),
    "protocols": lambda comparison, _: tables.format_feedback(comparison),
    "early": lambda comparison, _: tables.format_early_ranking(comparison),
    "languages": lambda comparison, _: tables.format_mixed_languages(comparison),
}


def _get_day_one_sizes(options: Namespace) -> list[DayOneSizes]:
    return [DayOneSizes(options.history_size, size, options.test_size) for size in options.junk_sizes]


def _create_parser() -> ArgumentParser:
    parser = ArgumentParser("python -m benchmarks.accuracy", description="Print accuracy tables in Markdown.")
    add = parser.add_argument
    add("corpora", nargs="*", type=Path, metavar="CORPUS_DIR", help="a directory with a file named index")
    add("--mailbox", type=Path, metavar="DIR", help=f"a small corpus, run in {len(MAILBOX_SEEDS)} orders")
    add(
        "--unfamiliar",
        nargs=3,
        type=Path,
        metavar=("HISTORY_DIR", "SPAM_DIR", "HAM_DIR"),
        help="the corpora of the section of that name",
    )
    add("--peers", action="store_true", help="also run bogofilter, Rspamd and SpamAssassin")
    add("--cache", type=Path, metavar="DIR", help="cache the peers' scores")
    add("--only", nargs="+", choices=SECTIONS, default=list(SECTIONS), help="print only these sections")
    add = parser.add_argument_group("day one").add_argument
    add("--history-size", type=int, default=3500, metavar="N", help="messages before the first start")
    add("--junk-sizes", type=int, nargs="+", default=[376, 60, 0], metavar="N", help="spam in Junk")
    add("--test-size", type=int, default=1000, metavar="N", help="messages after the first start")
    return parser


def main() -> None:
    """Print the sections selected on the command line."""
    parser = _create_parser()
    options = parser.parse_args()
    if not (options.corpora or options.mailbox or options.unfamiliar):
        parser.error("give CORPUS_DIR, --mailbox or --unfamiliar")
    if min(options.history_size, options.test_size, *options.junk_sizes) < 0:
        parser.error("--history-size, --junk-sizes and --test-size must be 0 or more")
    try:
        comparison = Comparison(
            [Corpus.read(directory) for directory in options.corpora],
            PEERS if options.peers else (),
            options.cache,
            options.mailbox and Corpus.read(options.mailbox),
        )
        for name in options.only:
            for block in SECTIONS[name](comparison, options):
                print(block, end="\n\n", flush=True)
    except NBFilterError as error:
        sys.exit(f"accuracy: {error}")


if __name__ == "__main__":
    main()
