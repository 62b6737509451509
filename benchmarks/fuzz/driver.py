"""A seeded mutation fuzzer with branch coverage feedback from `sys.monitoring`."""

import faulthandler
import random
import sys
import time
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from types import CodeType

import nbfilter

_SEED_INPUT_SIZES = (0, 4, 16, 64, 256)
_MAX_INPUT_BYTES = 4096
_INPUT_TIMEOUT_SECONDS = 30


def expand_tokens(data: bytes, tokens: Sequence[bytes]) -> bytes:
    """Replace each non-ASCII byte of `data` with one of `tokens`.

    Coverage gives no feedback from inside a regular expression, so mutation alone would not find them.
    """
    return b"".join(bytes([code]) if code < 128 else tokens[code % len(tokens)] for code in data)


def create_parser(description: str | None, targets: Iterable[str] = ()) -> ArgumentParser:
    """Return a parser for the options of `run_fuzzer`, and for a choice among `targets` if there are any."""
    parser = ArgumentParser(description=description)
    if targets:
        parser.add_argument("target", choices=list(targets))
    parser.add_argument("--seconds", type=float, default=60, help="time limit (default: 60)")
    parser.add_argument("--runs", type=int, default=sys.maxsize, help="maximum number of inputs")
    parser.add_argument("--seed", type=int, default=0, help="random seed (default: 0)")
    return parser


def run_fuzzer(check_input: Callable[[bytes], None], options: Namespace) -> None:
    """Call `check_input` with mutated inputs until `options.seconds` or `options.runs` is reached.

    An input that covers a new branch of nbfilter joins the corpus. An exception propagates, with the input
    in a note. An input that exceeds _INPUT_TIMEOUT_SECONDS ends the process with a traceback.
    """
    rng, run_count = random.Random(options.seed), 0
    corpus = [rng.randbytes(size) for size in _SEED_INPUT_SIZES]
    deadline = time.monotonic() + options.seconds
    with _record_branches() as branches:
        while run_count < options.runs and time.monotonic() < deadline:
            data, branch_count = _mutate_input(corpus, rng), len(branches)
            run_count += 1
            faulthandler.dump_traceback_later(_INPUT_TIMEOUT_SECONDS, exit=True, file=sys.__stderr__)
            try:
                check_input(data)
            except Exception as error:
                error.add_note(f"input {run_count} of seed {options.seed}: {data!r}")
                raise
            finally:
                faulthandler.cancel_dump_traceback_later()
            if len(branches) > branch_count:
                corpus.append(data)
    print(f"{run_count:,} inputs passed; {len(branches):,} branches covered; corpus size {len(corpus):,}")


def _mutate_input(corpus: Sequence[bytes], rng: random.Random) -> bytes:
    """Replace a few slices of a corpus entry with random bytes, a repeated byte or part of another entry."""
    data = bytearray(rng.choice(corpus))
    for _ in range(rng.randint(1, 4)):
        other, offset = rng.choice(corpus), rng.randint(0, len(data))
        replacements = (
            rng.randbytes(rng.randint(0, 8)),
            rng.randbytes(1) * rng.randint(1, 16),
            other[rng.randint(0, len(other)) :][: rng.randint(1, 64)],
        )
        data[offset : offset + rng.choice((0, 0, 1, 8))] = rng.choice(replacements)
    return bytes(data[:_MAX_INPUT_BYTES])


@contextmanager
def _record_branches() -> Iterator[set[tuple[CodeType, int, int]]]:
    """Yield a set that collects the branches taken in nbfilter while the context is active."""
    monitoring, package_directory = sys.monitoring, str(Path(nbfilter.__file__).parent)
    tool_id, events = monitoring.COVERAGE_ID, monitoring.events
    branches: set[tuple[CodeType, int, int]] = set()

    def record_branch(code: CodeType, source_offset: int, target_offset: int) -> object:
        if code.co_filename.startswith(package_directory):
            branches.add((code, source_offset, target_offset))
        return monitoring.DISABLE  # Each branch is reported once, so covered code runs at full speed.

    monitoring.use_tool_id(tool_id, "fuzzer")
    try:
        for event in (events.BRANCH_LEFT, events.BRANCH_RIGHT):
            monitoring.register_callback(tool_id, event, record_branch)
        monitoring.set_events(tool_id, events.BRANCH_LEFT | events.BRANCH_RIGHT)
        yield branches
    finally:
        monitoring.free_tool_id(tool_id)
