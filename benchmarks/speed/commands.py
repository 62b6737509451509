"""Benchmarks of the Python API and the commands."""

import shutil
import sys
import time
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

from benchmarks.peers.bogofilter import Bogofilter
from benchmarks.peers.rspamd import Rspamd
from benchmarks.processes import Duration, get_cpu_seconds, run_command
from benchmarks.speed import mail
from benchmarks.speed.context import BenchmarkContext, format_path_list
from benchmarks.speed.load import encode_http_request, generate_load, open_http_client
from benchmarks.speed.table import Row, compare_cost, compare_speed, measure_alternately
from nbfilter import Filter
from nbfilter.mail.sources import read_index

# These corpora have full English messages, and are compared with bogofilter only.
FULL_MESSAGE_CORPORA = ("spamassassin", "modern-spam")
_BOGOFILTER = "`bogofilter -b`"
_BOGOFILTER_TRAINING = "`bogofilter -b -s`, `-n`"


def measure_classify_microseconds(mail_filter: Filter, messages: Sequence[bytes]) -> float:
    """Return the mean CPU time of `mail_filter.classify` over `messages`."""
    start = time.process_time()
    for raw in messages:
        mail_filter.classify(raw)
    return 1e6 * (time.process_time() - start) / len(messages)


def _time_bogofilter(context: BenchmarkContext, paths: Sequence[Path]) -> Duration:
    """Return the duration per message. The exit status of bogofilter is a verdict."""
    duration = run_command(
        [*context.bogofilter.command, "-b", "-T"], format_path_list(paths), success_statuses=range(3)
    )
    return Duration(duration.wall_seconds / len(paths), duration.cpu_seconds / len(paths))


def _time_rspamd(context: BenchmarkContext, messages: Sequence[bytes]) -> Duration:
    peer, requests = context.rspamd, [encode_http_request(raw) for raw in messages]
    cpu_before = get_cpu_seconds(peer.list_process_ids())
    rate = generate_load(partial(open_http_client, peer.address), requests, 8).rate
    return Duration(1 / rate, (get_cpu_seconds(peer.list_process_ids()) - cpu_before) / len(requests))


def measure_classify(context: BenchmarkContext) -> Iterator[Row]:
    """Yield the CPU time per message of `Filter.classify` and the peers, for each corpus."""
    with Filter.open(context.state) as mail_filter:
        for corpus in [*context.corpora, *mail.generate_corpora()]:
            yield from _measure_classify_corpus(context, mail_filter, corpus)


def _measure_classify_corpus(
    context: BenchmarkContext, mail_filter: Filter, corpus: mail.Corpus
) -> Iterator[Row]:
    messages = corpus.test_messages[: context.scale_count(1000)]
    paths = mail.write_messages(context.allocate_path(), messages)
    for example in corpus.training_examples:  # Warm up lazy imports.
        mail_filter.classify(example.raw)
    measurements = [
        partial(measure_classify_microseconds, mail_filter, messages),
        lambda: 1e6 * _time_bogofilter(context, paths).cpu_seconds,
    ]
    if corpus.name not in FULL_MESSAGE_CORPORA:
        measurements.append(lambda: 1e6 * _time_rspamd(context, messages[:400]).cpu_seconds)
    value, bogofilter, *rspamd = measure_alternately(context.runs, *measurements)
    description = f"`Filter.classify`, CPU per message: {corpus.name}"
    yield compare_speed(description, value, _BOGOFILTER, bogofilter, "µs")
    for peer_value in rspamd:
        yield compare_speed(description, value, "Rspamd", peer_value, "µs")


def measure_classify_command(context: BenchmarkContext) -> Iterator[Row]:
    """Yield the elapsed time of `nbfilter classify` and the peers on many files, for each corpus."""
    for corpus in context.corpora:
        yield from _measure_classify_files(context, corpus, context.scale_count(20_000))


def _measure_classify_files(context: BenchmarkContext, corpus: mail.Corpus, count: int) -> Iterator[Row]:
    directory = context.allocate_path()
    paths = mail.write_messages(directory, mail.cycle_messages(corpus.test_messages, count))
    measurements = [
        lambda: run_command(context.build_command("classify", context.state, directory)).wall_seconds,
        lambda: count * _time_bogofilter(context, paths[: min(len(corpus.test_messages), 2000)]).wall_seconds,
    ]
    if corpus.name not in FULL_MESSAGE_CORPORA:
        measurements.append(
            lambda: (
                count * _time_rspamd(context, corpus.test_messages[: context.scale_count(500)]).wall_seconds
            )
        )
    value, bogofilter, *rspamd = measure_alternately(context.runs, *measurements)
    shutil.rmtree(directory)
    description = f"`nbfilter classify`, {count:,} files: {corpus.name}"
    yield compare_speed(description, value, _BOGOFILTER, bogofilter, "s")
    for peer_value in rspamd:
        yield compare_speed(description, value, "Rspamd", peer_value, "s")


def _train_bogofilter(training_paths: dict[str, list[Path]]) -> float:
    with Bogofilter(on_disk=True) as peer:
        return BenchmarkContext.train_bogofilter(peer, training_paths)


def measure_train_command(context: BenchmarkContext) -> Iterator[Row]:
    """Yield the elapsed time to train nbfilter and the peers from an empty state."""
    train_bogofilter = partial(_train_bogofilter, context.training_paths)

    def train_rspamd() -> float:
        with Rspamd() as peer:
            return context.train_rspamd(peer)

    value, bogofilter_seconds, rspamd_seconds = measure_alternately(
        context.runs,
        lambda: context.train_nbfilter(context.allocate_path()).wall_seconds,
        train_bogofilter,
        train_rspamd,
    )
    description = f"`nbfilter train`, {len(context.training_examples):,} messages of all corpora"
    yield compare_speed(description, value, _BOGOFILTER_TRAINING, bogofilter_seconds, "s")
    yield compare_speed(description, value, "`rspamc learn_*`", rspamd_seconds, "s")
    yield _measure_full_training(context)


def _measure_full_training(context: BenchmarkContext) -> Row:
    labeled_locations = [
        line for directory in context.options.corpora for line in read_index(directory.resolve() / "index")
    ]
    labeled_locations = labeled_locations[:: 10 if context.options.quick else 1]
    (index_path := context.allocate_path()).write_text(
        "".join(f"{label} {location}\n" for label, location in labeled_locations)
    )
    training_paths = {
        path_label: [Path(location.path) for label, location in labeled_locations if label == path_label]
        for path_label in context.training_paths
    }
    value, peer_value = measure_alternately(
        context.runs,
        lambda: (
            run_command(
                context.build_command("train", context.allocate_path(), "--index", index_path)
            ).wall_seconds
        ),
        partial(_train_bogofilter, training_paths),
    )
    return compare_speed(
        f"`nbfilter train`, all {len(labeled_locations):,} messages",
        value,
        _BOGOFILTER_TRAINING,
        peer_value,
        "s",
    )


def measure_cold_start(context: BenchmarkContext) -> Iterator[Row]:
    """Yield the elapsed time of `nbfilter filter` on one message, startup included."""
    raw = next((raw for raw in context.corpora[0].test_messages if raw.isascii()), mail.generate_message(-1))
    sibling_python = Path(context.options.nbfilter).with_name("python")
    python = sibling_python if sibling_python.exists() else sys.executable
    commands = (
        context.build_command("filter", context.state),
        context.spamassassin.command,
        [python, "-c", "import numpy"],
    )
    measurements = [
        lambda command=command: 1000 * run_command(command, raw).wall_seconds for command in commands
    ]
    value, spamassassin, numpy = measure_alternately(context.runs + 2, *measurements)
    description = "`nbfilter filter`, one message, cold"
    yield compare_speed(description, value, "`spamassassin -L`", spamassassin, "ms")
    yield compare_cost(description, value, '`python -c "import numpy"`', numpy, "ms")
