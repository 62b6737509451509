"""The corpora and filters under test, with a cache of the simulations that several tables use."""

import random
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple, Self

from benchmarks.peers.cache import run_peer
from benchmarks.peers.peer import Peer
from benchmarks.runs import run_online
from nbfilter.classifier.verdict import count_missing_examples
from nbfilter.errors import InputError
from nbfilter.evaluation.report import Report
from nbfilter.evaluation.simulation import (
    LabeledLocations,
    SimulationOptions,
    SimulationResult,
    SimulationStep,
    plan_simulation,
    require_both_classes,
)
from nbfilter.mail.parser import parse_message
from nbfilter.mail.sources import read_index
from nbfilter.text.scripts import detect_script

NBFILTER_TITLE = "nbfilter"
DEFAULT_OPTIONS = SimulationOptions()
MAILBOX_SEEDS = range(5)
_MIN_WARM_UP_SIZE = 100
_SCRIPT_SAMPLE_SIZE = 100


class Corpus(NamedTuple):
    """A named list of labeled messages, in index order."""

    name: str
    labeled_locations: LabeledLocations

    @classmethod
    def read(cls, directory: Path) -> Self:
        """Read the file `index` in `directory`. Raise InputError unless it lists both classes."""
        labeled_locations = read_index(directory / "index")
        require_both_classes(labeled_locations, f"in {directory}", "name only corpora that have both")
        return cls(directory.resolve().name, tuple(labeled_locations))

    def shuffle_messages(self, seed: int) -> Self:
        """Return a copy in the random order given by `seed`."""
        shuffled = random.Random(seed).sample(self.labeled_locations, len(self.labeled_locations))
        return self._replace(labeled_locations=tuple(shuffled))

    def count_warm_up_messages(self) -> int:
        """Return _MIN_WARM_UP_SIZE (at most half the corpus), or more until both classes allow verdicts."""
        label_counts: Counter[str] = Counter()
        for label, _ in self.labeled_locations:
            if not count_missing_examples(label_counts):
                break
            label_counts[label] += 1
        return max(label_counts.total(), min(_MIN_WARM_UP_SIZE, len(self.labeled_locations) // 2))

    def detect_main_script(self) -> str:
        """Return the most common writing system in a sample of the messages."""
        sample = self.labeled_locations[:: max(1, len(self.labeled_locations) // _SCRIPT_SAMPLE_SIZE)]
        scripts = [detect_script(parse_message(location.read()).normalized_text) for _, location in sample]
        return max(scripts, key=scripts.count)


class Comparison:
    """The corpora and filters under test. No simulation runs twice.

    `orders` has, by corpus name, the orders in which to run it: index order, or random ones for `mailbox`.
    """

    def __init__(
        self,
        corpora: Sequence[Corpus],
        peers: Sequence[type[Peer]],
        cache_directory: Path | None,
        mailbox: Corpus | None = None,
    ) -> None:
        self.corpora, self.mailbox = corpora, mailbox
        self.orders = {corpus.name: [corpus] for corpus in corpora}
        if mailbox:
            self.orders[mailbox.name] = [mailbox.shuffle_messages(seed) for seed in MAILBOX_SEEDS]
        if len(self.orders) < len(corpora) + bool(mailbox):
            raise InputError("each CORPUS_DIR and --mailbox must have a different directory name")
        self._peers = {peer.get_title(): peer for peer in peers}
        self.filter_titles = [NBFILTER_TITLE, *self._peers]
        self._cache_directory = cache_directory
        self._simulations: dict[tuple[str, Corpus, SimulationOptions], SimulationResult] = {}

    def run_filter(
        self, title: str, steps: Sequence[SimulationStep], options: SimulationOptions = DEFAULT_OPTIONS
    ) -> SimulationResult:
        """Simulate `steps` with the filter named `title`. Only nbfilter uses `options`."""
        if title == NBFILTER_TITLE:
            return run_online(steps, options)
        return run_peer(self._peers[title], steps, self._cache_directory)

    def get_report(
        self,
        corpus: Corpus,
        options: SimulationOptions = DEFAULT_OPTIONS,
        *,
        title: str = NBFILTER_TITLE,
        skips_warm_up: bool = False,
    ) -> Report:
        """Return the report of the filter named `title` for an online run of `corpus` under `options`."""
        if (key := (title, corpus, options)) not in self._simulations:
            steps = plan_simulation(corpus.labeled_locations, options)
            self._simulations[key] = self.run_filter(title, steps, options)
        simulation = self._simulations[key]
        skip_count = corpus.count_warm_up_messages() if skips_warm_up else 0
        return Report.from_simulation(
            simulation._replace(scored_messages=simulation.scored_messages[skip_count:])
        )

    def list_reports(self, corpus_name: str, title: str, *, skips_warm_up: bool = False) -> list[Report]:
        """Return the result of `get_report` for each order of the corpus named `corpus_name`."""
        orders = self.orders[corpus_name]
        return [self.get_report(order, title=title, skips_warm_up=skips_warm_up) for order in orders]
