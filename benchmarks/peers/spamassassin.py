"""SpamAssassin's Bayes plugin alone, in one Perl process."""

import os
from pathlib import Path
from subprocess import PIPE

from benchmarks.peers.peer import Peer, PeerError
from nbfilter.classifier.example import LabelSource
from nbfilter.mail.result import Label


class SpamAssassin(Peer):
    """A client of spamassassin.pl, which scores and trains over a pipe."""

    name = "SpamAssassin"
    programs = ("spamassassin", "perl")
    spam_threshold = 0.99  # The BAYES_99 rule.

    def start(self) -> None:
        # Equally strong tokens are picked in hash order, which Perl would otherwise shuffle for each run.
        environment = os.environ | {"HOME": str(self.directory), "PERL_HASH_SEED": "0"}
        script = Path(__file__).with_suffix(".pl")
        self.process = self.start_process(
            "perl", script, self.directory, stdin=PIPE, stdout=PIPE, env=environment
        )
        self._read_response()

    def get_spam_probability(self, raw: bytes) -> float:
        return float(self._send_request("score", raw))

    def learn(self, raw: bytes, label: Label, *, source: LabelSource = "person") -> None:
        self._send_request(label, raw)

    def _send_request(self, request: str, raw: bytes) -> bytes:
        assert self.process.stdin
        self.process.stdin.write(f"{request} {len(raw)}\n".encode() + raw)
        self.process.stdin.flush()
        return self._read_response()

    def _read_response(self) -> bytes:
        assert self.process.stdout
        if not (line := self.process.stdout.readline()):
            raise PeerError("SpamAssassin stopped; its error is above")
        return line
