"""Trains on the start of a corpus, sends the rest through the daemon, and checks the delivered messages."""

import re
import smtplib
import sys
import tempfile
import time
from argparse import ArgumentParser
from collections import Counter
from pathlib import Path

from benchmarks.speed.mail import strip_envelope
from nbfilter.classifier.example import LabeledMessage
from nbfilter.filter import Filter
from nbfilter.mail.sources import read_index
from nbfilter.testing.daemon_process import DaemonProcess

ADDED_HEADERS = re.compile(
    rb"\AReturn-Path: <(\d+)@test\.example>\n"
    rb"(?:X-(?:NBFilter-\w+|Spam-Status|Spam-Flag): .*\n)+"
)


def normalize_message(raw: bytes) -> bytes:
    """Return `raw` without what delivery may change: line endings and other filters' result headers."""
    headers, _, body = raw.replace(b"\r", b"").partition(b"\n\n")
    headers = re.sub(rb"(?im)^(?:x-spam-status|x-spam-flag):.*\n(?:[ \t].*\n)*", b"", headers + b"\n")
    return headers + body.rstrip(b"\n")


def main() -> None:
    """Print the delivery counts. Exit with status 1 if a message is lost, duplicated or changed."""
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("index_path", type=Path, metavar="INDEX")
    parser.add_argument("training_size", type=int, nargs="?", default=4000, help="default: 4000 messages")
    options = parser.parse_args()
    corpus = [(label, strip_envelope(location.read())) for label, location in read_index(options.index_path)]
    sent = corpus[options.training_size :]
    with tempfile.TemporaryDirectory() as directory:
        root = Path(directory)
        with Filter.open(root / "state") as mail_filter:
            mail_filter.learn_many(
                LabeledMessage(raw, label) for label, raw in corpus[: options.training_size]
            )
        with (
            DaemonProcess(root, "--maildir", root / "Maildir") as daemon,
            smtplib.SMTP(daemon.address.host, daemon.address.port, "localhost") as smtp,
        ):
            start = time.perf_counter()
            for index, (_, raw) in enumerate(sent):
                smtp.sendmail(f"{index}@test.example", "you@test.example", re.sub(rb"\r?\n", b"\r\n", raw))
            seconds = time.perf_counter() - start
        delivery_counts, verdict_counts, changed_count = Counter(), Counter(), 0
        for path in root.glob("Maildir/**/new/*"):
            delivered = path.read_bytes()
            match = ADDED_HEADERS.match(delivered)
            label, raw = sent[int(match[1])]
            delivery_counts[match[1]] += 1
            verdict_counts[label, re.search(rb"Verdict: (\w+)", match[0])[1].decode()] += 1
            changed_count += normalize_message(delivered[match.end() :]) != normalize_message(raw)
    delivered_once_count = sum(count == 1 for count in delivery_counts.values())
    print(
        f"{len(sent)} sent, {delivered_once_count} arrived once, {changed_count} changed, "
        f"{len(sent) / seconds:.0f} a second"
    )
    for (label, verdict), count in sorted(verdict_counts.items()):
        print(f"{label} called {verdict}: {count}")
    sys.exit(delivered_once_count != len(sent) or changed_count > 0)


if __name__ == "__main__":
    main()
