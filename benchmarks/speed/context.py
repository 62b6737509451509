"""The messages and trained filters that the speed benchmarks share."""

import itertools
import os
import random
import shutil
from argparse import Namespace
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cached_property
from pathlib import Path

from benchmarks.peers.bogofilter import Bogofilter
from benchmarks.peers.rspamd import Rspamd
from benchmarks.peers.servers import StockSpamAssassin, run_smtp_sink
from benchmarks.processes import Duration, run_command
from benchmarks.speed import mail
from benchmarks.speed.load import Address
from nbfilter.testing.daemon_process import DaemonProcess

CORE_COUNT = len(os.sched_getaffinity(0))
_EXAMPLES_PER_CORPUS = 500


def format_path_list(paths: Sequence[Path]) -> bytes:
    """Return `paths` one per line, as input for `bogofilter -b`."""
    return "".join(f"{path}\n" for path in paths).encode()


class BenchmarkContext:
    """The corpora, and each filter trained on the same examples. A filter is set up on first use."""

    def __init__(self, options: Namespace, directory: Path, cleanup: ExitStack) -> None:
        self.options, self.runs, self._directory, self._cleanup = options, options.runs, directory, cleanup
        self._path_indices = itertools.count()
        self.corpora = [
            mail.Corpus.read(path, self.scale_count(_EXAMPLES_PER_CORPUS)) for path in options.corpora
        ]
        self.training_examples = [example for corpus in self.corpora for example in corpus.training_examples]
        self.training_paths = {
            label: mail.write_messages(
                directory / label,
                (example.raw for example in self.training_examples if example.label == label),
            )
            for label in ("spam", "ham")
        }

    def scale_count(self, count: int) -> int:
        """Return `count`, or a tenth of it with --quick."""
        return max(1, count // 10) if self.options.quick else count

    def allocate_path(self) -> Path:
        """Return an unused path in the temporary directory."""
        return self._directory / f"path{next(self._path_indices)}"

    def sample_messages(self, count: int) -> list[bytes]:
        """Return `count` shuffled test messages, in equal parts from all corpora."""
        count_per_corpus = -(-count // len(self.corpora))
        messages = [
            raw
            for corpus in self.corpora
            for raw in mail.cycle_messages(corpus.test_messages, count_per_corpus)
        ]
        return random.Random(0).sample(messages, count)

    def build_command(self, command: str, state: Path, *arguments: str | Path) -> list[str | Path]:
        """Return the command line of the nbfilter subcommand `command`, with default settings."""
        return [self.options.nbfilter, command, "--state", state, "--config", os.devnull, *arguments]

    def train_nbfilter(self, state: Path) -> Duration:
        """Train the state directory `state` on the shared examples, and return the duration."""
        return run_command(
            self.build_command(
                "train", state, "--spam", self._directory / "spam", "--ham", self._directory / "ham"
            )
        )

    @staticmethod
    def train_bogofilter(peer: Bogofilter, training_paths: dict[str, list[Path]]) -> float:
        """Train `peer` on `training_paths`, which are keyed by label. Return the elapsed seconds."""
        flags = {"spam": "-s", "ham": "-n"}
        return sum(
            run_command(
                [*peer.command, "-b", flags[label]], format_path_list(training_paths[label])
            ).wall_seconds
            for label in flags
        )

    def train_rspamd(self, peer: Rspamd) -> float:
        """Train `peer` on the shared examples, and return the elapsed seconds."""
        rspamc = ["rspamc", "--connect", "{}:{}".format(*peer.controller), "--timeout", "60"]
        # Its status is 1 if it declines a message, as it does one whose words it has already learned.
        return sum(
            run_command(
                [*rspamc, f"learn_{label}", self._directory / label], success_statuses=(0, 1)
            ).wall_seconds
            for label in self.training_paths
        )

    @cached_property
    def state(self) -> Path:
        """The state directory of a trained nbfilter."""
        self.train_nbfilter(state := self.allocate_path())
        return state

    @cached_property
    def bogofilter(self) -> Bogofilter:
        """A trained bogofilter."""
        self.train_bogofilter(peer := self._cleanup.enter_context(Bogofilter()), self.training_paths)
        return peer

    @cached_property
    def rspamd(self) -> Rspamd:
        """A trained, running Rspamd with one scanner per core."""
        self.train_rspamd(peer := self._cleanup.enter_context(Rspamd(scanner_count=CORE_COUNT)))
        return peer

    @cached_property
    def spamassassin(self) -> StockSpamAssassin:
        """A trained SpamAssassin with its stock rules."""
        return StockSpamAssassin(self.allocate_path(), self._directory / "spam", self._directory / "ham")

    @cached_property
    def sink(self) -> Address:
        """The address of a running smtp-sink."""
        return self._cleanup.enter_context(run_smtp_sink())

    @contextmanager
    def run_daemon(self, *options: object, config: str = "") -> Iterator[DaemonProcess]:
        """Run the daemon with `options` and `config` on a copy of the trained state."""
        directory = self.allocate_path()
        shutil.copytree(self.state, directory / "state")
        with DaemonProcess(directory, *options, config=config) as daemon:
            yield daemon

    @contextmanager
    def run_proxy(
        self, config: str = "", sink: Address | None = None
    ) -> Iterator[tuple[DaemonProcess, Address]]:
        """Run the daemon as a proxy for `sink` (default: smtp-sink). Yield it and its address."""
        with self.run_daemon("--relay", "smtp://{}:{}".format(*sink or self.sink), config=config) as daemon:
            yield daemon, (daemon.address.host, daemon.address.port)
