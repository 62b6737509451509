"""The bogofilter peer."""

import subprocess

from benchmarks.peers.peer import Peer, PeerError
from nbfilter.classifier.example import LabelSource
from nbfilter.mail.result import Label

_ERROR_STATUS = 3  # Lower statuses are verdicts.


class Bogofilter(Peer):
    """bogofilter with its built-in defaults. It has no minimum message or token count to lower."""

    name = "bogofilter"
    programs = ("bogofilter", "bogoutil")
    spam_threshold = 0.99  # Its default spam_cutoff.

    def start(self) -> None:
        self.command = ["bogofilter", "--no-config-file", "-d", str(self.directory)]
        # It will not score without a word list, so load an empty one.
        subprocess.run(["bogoutil", "-C", "-l", self.directory / "wordlist.db"], input=b"", check=True)

    def get_spam_probability(self, raw: bytes) -> float:
        return float(self._run_command("-TT", raw))

    def learn(self, raw: bytes, label: Label, *, source: LabelSource = "person") -> None:
        self._run_command("-s" if label == "spam" else "-n", raw)

    def _run_command(self, option: str, raw: bytes) -> bytes:
        completed = subprocess.run([*self.command, option], input=raw, capture_output=True)
        if completed.returncode not in range(_ERROR_STATUS):
            raise PeerError(f"bogofilter {option} failed: {completed.stderr.decode(errors='replace')}")
        return completed.stdout
