"""The base class of the peers."""

import math
import re
import shutil
import subprocess
import tempfile
from abc import ABC, abstractmethod
from contextlib import ExitStack
from pathlib import Path
from typing import Any, ClassVar, Self

from nbfilter.classifier.example import LabelSource
from nbfilter.errors import NBFilterError
from nbfilter.evaluation.temporary_state import create_temporary_directory
from nbfilter.mail.result import Label, Result

_MAX_LOG_ODDS = 1000.0  # The smallest positive float has log odds of -745.
_STOP_TIMEOUT_SECONDS = 10


class PeerError(NBFilterError):
    """A peer is not installed, or has failed."""


class Peer(ABC):
    """Another filter, as a context manager that owns a temporary directory and child processes.

    The directory is in memory where possible, unless `on_disk` is true.
    """

    name: ClassVar[str]
    programs: ClassVar[tuple[str, ...]]  # The first one reports the version.
    spam_threshold: ClassVar[float]  # The lowest probability that the peer treats as spam.

    def __init__(self, on_disk: bool = False) -> None:
        self._create_directory = tempfile.TemporaryDirectory if on_disk else create_temporary_directory

    @classmethod
    def get_title(cls) -> str:
        """Return the name and version. Raise PeerError if one of `programs` is not installed."""
        if missing := [program for program in cls.programs if not shutil.which(program)]:
            raise PeerError(f"{cls.name} cannot run: install {' and '.join(missing)}")
        banner = subprocess.check_output([cls.programs[0], "--version"], text=True)
        return " ".join([cls.name, *re.findall(r"\d+(?:\.\d+)+", banner)[:1]])

    def __enter__(self) -> Self:
        with ExitStack() as self.cleanup:
            self.directory = Path(self.cleanup.enter_context(self._create_directory()))
            self.start()
            self.cleanup = self.cleanup.pop_all()
        return self

    def __exit__(self, *exception: object) -> None:
        self.cleanup.close()

    def start_process(self, *command: str | Path, **options: Any) -> subprocess.Popen[bytes]:
        """Start `command` with the Popen `options`. The process is stopped when the context exits."""
        process = self.cleanup.enter_context(subprocess.Popen(command, cwd=self.directory, **options))
        self.cleanup.callback(stop_process, process)
        return process

    def classify(self, raw: bytes) -> Result:
        """Score `raw`."""
        return self.create_result(self.get_spam_probability(raw))

    @classmethod
    def create_result(cls, score: float) -> Result:
        """Return the result for the probability `score`: spam from `spam_threshold`, and otherwise ham."""
        if 0 < score < 1:
            log_odds = math.log(score) - math.log1p(-score)
        else:
            log_odds = math.copysign(_MAX_LOG_ODDS, score - 0.5)
        return Result("spam" if score >= cls.spam_threshold else "ham", score, log_odds)

    @abstractmethod
    def start(self) -> None:
        """Start the filter, and return when it accepts messages."""

    @abstractmethod
    def get_spam_probability(self, raw: bytes) -> float:
        """Return the probability that `raw` is spam, or 0.5 if the filter gives no score."""

    @abstractmethod
    def learn(self, raw: bytes, label: Label, *, source: LabelSource = "person") -> None:
        """Train on `raw` with `label`. Every peer ignores `source`."""


def stop_process(process: subprocess.Popen[bytes]) -> None:
    """Terminate `process`, and kill it if it is still running after _STOP_TIMEOUT_SECONDS."""
    process.terminate()
    try:
        process.wait(_STOP_TIMEOUT_SECONDS)
    except subprocess.TimeoutExpired:
        process.kill()
