"""Prints the table of docs/performance.md."""

import sys
import tempfile
import time
from argparse import ArgumentParser, Namespace
from contextlib import ExitStack
from pathlib import Path

from benchmarks.speed import commands, proxy, refit, scale, watcher
from benchmarks.speed.context import BenchmarkContext
from benchmarks.speed.table import TABLE_HEADER
from nbfilter.errors import NBFilterError

BENCHMARKS = {
    "classify": commands.measure_classify,
    "files": commands.measure_classify_command,
    "train": commands.measure_train_command,
    "proxy": proxy.measure_throughput,
    "latency": proxy.measure_latency,
    "large": proxy.measure_large_message,
    "watcher": watcher.measure_delivery_burst,
    "cold": commands.measure_cold_start,
    "memory": scale.measure_memory,
    "idle": scale.measure_idle_cpu,
    "examples": scale.measure_model_growth,
    "retraining": scale.measure_training_latency,
    "refit": refit.measure_daemon_refit,
    "refit-scale": refit.measure_refit_scaling,
    "mbox": scale.measure_mbox_memory,
}


def parse_options() -> Namespace:
    """Return the command-line options."""
    parser = ArgumentParser("python -m benchmarks.speed", description="Print the speed table in Markdown.")
    add = parser.add_argument
    add("corpora", nargs="+", type=Path, metavar="CORPUS_DIR", help="a directory with a file named index")
    add(
        "--only",
        nargs="+",
        choices=BENCHMARKS,
        default=list(BENCHMARKS),
        metavar="NAME",
        help=f"of {', '.join(BENCHMARKS)}",
    )
    add("--runs", type=int, default=3, metavar="N", help="to take the median of (default: 3)")
    add("--quick", action="store_true", help="a tenth of the mail, which overstates startup time")
    script = Path(sys.executable).with_name("nbfilter")
    add("--nbfilter", type=Path, default=script, metavar="PATH", help="another install's console script")
    add("--messages", type=int, default=12_000, metavar="N", help="for the memory rows (default: 12,000)")
    add("--examples", type=int, default=50_000, metavar="N", help="for the examples row (default: 50,000)")
    add("--mbox-mb", type=int, default=500, metavar="N", help="for the mbox row (default: 500)")
    return parser.parse_args()


def main() -> None:
    """Run the selected benchmarks, and print each row when it is measured."""
    options = parse_options()
    try:
        with tempfile.TemporaryDirectory(prefix="nbfilter-speed-") as directory, ExitStack() as cleanup:
            context = BenchmarkContext(options, Path(directory), cleanup)
            print(TABLE_HEADER, flush=True)
            for name in options.only:
                start = time.monotonic()
                for row in BENCHMARKS[name](context):
                    print(row, flush=True)
                print(f"({name} took {time.monotonic() - start:.0f} s)", file=sys.stderr)
    except (NBFilterError, OSError) as error:
        sys.exit(f"speed: {error}")


if __name__ == "__main__":
    main()
