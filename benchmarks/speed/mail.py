"""Messages for the speed benchmarks: split corpora and generated mail."""

import base64
import itertools
import random
import re
import string
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple, Self

from nbfilter.classifier.example import LabeledMessage
from nbfilter.mail.content_hash import compute_content_hash
from nbfilter.mail.sources import read_index

SMALL_CORPUS_NAME, LARGE_CORPUS_NAME = "generated 0.5 KB", "generated 1 MB"

_MAX_TEST_MESSAGES = 4000
_word_rng = random.Random(0)
_WORDS = ["".join(_word_rng.choices(string.ascii_lowercase, k=2 + index % 9)) for index in range(50_000)]
_ZIPF_CUMULATIVE_WEIGHTS = list(itertools.accumulate(1 / rank for rank in range(1, len(_WORDS) + 1)))


class Corpus(NamedTuple):
    """Training examples, and test messages to time. They are disjoint, so every test message is scored."""

    name: str
    training_examples: list[LabeledMessage]
    test_messages: list[bytes]

    @classmethod
    def read(cls, directory: Path, training_size: int) -> Self:
        """Sample the index in `directory`, with at most `training_size` training examples."""
        labeled_locations = read_index(directory / "index")
        random.Random(0).shuffle(labeled_locations)
        sample = labeled_locations[: training_size + _MAX_TEST_MESSAGES]
        examples = [LabeledMessage(strip_envelope(location.read()), label) for label, location in sample]
        training_examples = examples[: min(training_size, len(examples) // 2)]
        training_hashes = {compute_content_hash(example.raw) for example in training_examples}
        test_messages = [
            example.raw
            for example in examples[len(training_examples) :]
            if compute_content_hash(example.raw) not in training_hashes
        ]
        return cls(directory.resolve().name, training_examples, test_messages)


def strip_envelope(raw: bytes) -> bytes:
    """Return `raw` without its mbox "From " line."""
    return re.sub(rb"\AFrom .*\n", b"", raw)


def generate_message(index: int, line_count: int = 5, attached_bytes: int = 0) -> bytes:
    """Return a message seeded by `index`, with Zipf-distributed words and an optional attachment."""
    rng = random.Random(index)
    subject, *text = (
        " ".join(rng.choices(_WORDS, cum_weights=_ZIPF_CUMULATIVE_WEIGHTS, k=11))
        for _ in range(line_count + 1)
    )
    headers = (
        f"From: {rng.choice(_WORDS)}@{rng.choice(_WORDS)}.example\nTo: you@test.example\n"
        f"Subject: {subject}\nMessage-ID: <{index}@test.example>\nMIME-Version: 1.0\n"
    )
    body = "Content-Type: text/plain\n\n" + "\n".join(text) + "\n"
    if not attached_bytes:
        return (headers + body).encode()
    prefix = (
        f'{headers}Content-Type: multipart/mixed; boundary="=_b"\n\n--=_b\n{body}--=_b\n'
        "Content-Type: application/pdf; name=a.pdf\nContent-Transfer-Encoding: base64\n\n"
    )
    return prefix.encode() + base64.encodebytes(rng.randbytes(attached_bytes * 57 // 77)) + b"--=_b--\n"


def generate_corpora() -> list[Corpus]:
    """Return a corpus of small messages and one of large messages, without training examples."""
    return [
        Corpus(SMALL_CORPUS_NAME, [], [generate_message(-index) for index in range(1, 2001)]),
        Corpus(LARGE_CORPUS_NAME, [], [generate_message(-index, 200, 1_000_000) for index in range(1, 21)]),
    ]


def generate_examples(indices: Iterable[int]) -> Iterator[LabeledMessage]:
    """Return one generated training example for each of `indices`. Odd indices are spam."""
    return (LabeledMessage(generate_message(index), "spam" if index % 2 else "ham") for index in indices)


def cycle_messages(messages: Sequence[bytes], count: int) -> list[bytes]:
    """Return `count` messages, repeating `messages` as necessary."""
    return list(itertools.islice(itertools.cycle(messages), count))


def write_messages(directory: Path, messages: Iterable[bytes]) -> list[Path]:
    """Write `messages` to the new `directory` and return the paths. Duplicates are hard links."""
    directory.mkdir(parents=True)
    paths: list[Path] = []
    written: dict[bytes, Path] = {}
    for index, raw in enumerate(messages):
        paths.append(path := directory / f"{index:06}.eml")
        if (first_path := written.setdefault(raw, path)) is path:
            path.write_bytes(raw)
        else:
            path.hardlink_to(first_path)
    return paths
