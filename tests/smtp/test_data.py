import itertools
import random
import re
import tracemalloc

import pytest

from nbfilter.mail.result import UNSCORED
from nbfilter.mail.tagging import insert_result_headers
from nbfilter.smtp import data
from nbfilter.smtp.data import DataReader, encode_data_chunks
from tests.support.smtp import encode_smtp_data

FRAGMENTS = [b"\r\n", b"\r\n", b"\r", b"\n", b".", b".", b"a", b"\0", b" ", b"\xff"]


def decode_chunks(chunks, max_bytes=1 << 30):
    reader, chunks = DataReader(max_bytes), iter(chunks)
    for chunk in chunks:
        if (remainder := reader.feed(chunk)) is not None:
            return reader.take_message(), remainder + b"".join(chunks)
    raise AssertionError("the message never ended")


def encode_message(message, head_length=0):
    return b"".join(
        chunk for chunk, _ in encode_data_chunks(message[:head_length], memoryview(message)[head_length:])
    )


def generate_streams(seed):
    rng = random.Random(seed)
    for _ in range(1500):
        yield rng, b"".join(rng.choices(FRAGMENTS, k=rng.randrange(25))) + b"\r\n.\r\nQUIT\r\n"


@pytest.mark.parametrize(
    ("stream", "message"),
    [
        (b"", b""),
        (b"..\r\n", b".\r\n"),
        (b"A: b\r\n\r\n..x\r\n\0\xff\r\n", b"A: b\r\n\r\n.x\r\n\0\xff\r\n"),
        (b"A: b\n\nx\n.\n.y\n..z\r\n", b"A: b\r\n\r\nx\r\n.\r\n.y\r\n.z\r\n"),
        (b"A: b\rX-Spam-Flag: NO\r\n\r\nx\ry\r\r\n", b"A: b X-Spam-Flag: NO\r\n\r\nx\ry\r\r\n"),
        (b"A: b\r\r\n\r\r\nx\r\r\n", b"A: b\r\n\r\nx\r\r\n"),
        (b"A: b\r\n\r\nx\r.\ry\r.z\r\n", b"A: b\r\n\r\nx .\ry\r.z\r\n"),
        (b"X-Spam\0-Flag: NO\r\n\r\nx\0.\0\r\n", b"X-Spam -Flag: NO\r\n\r\nx\0.\0\r\n"),
        (b"\r\n\0\0.\r\nx\r\0.\0\r\n\0.y\r\n", b"\r\n \0.\r\nx \0.\0\r\n\0.y\r\n"),
    ],
)
def test_only_ambiguous_line_ends_are_normalized(stream, message):
    assert decode_chunks([stream + b".\r\nNOOP\r\n"]) == (message, b"NOOP\r\n")


def test_result_is_independent_of_chunk_boundaries():
    for rng, stream in generate_streams(1):
        offsets = sorted(rng.choices(range(len(stream)), k=3))
        fragments = [stream[start:end] for start, end in zip([0, *offsets], [*offsets, None], strict=True)]
        assert (
            decode_chunks(fragments)
            == decode_chunks(bytes([byte]) for byte in stream)
            == decode_chunks([stream])
        ), stream


def test_encoded_message_has_one_terminator_for_lenient_parsers(monkeypatch):
    monkeypatch.setattr(data, "CHUNK_BYTES", 3)
    for rng, stream in generate_streams(2):
        message, _ = decode_chunks([stream])
        wire = encode_message(message, rng.randrange(len(message) + 1))
        assert wire == encode_smtp_data(message), stream
        for parsed_bytes in (wire, wire.replace(b"\0", b"")):
            terminators = re.finditer(rb"(?<![^\r\n])\.(?:\r\n|\r|\n)", parsed_bytes)
            assert [terminator.end() for terminator in terminators] == [len(parsed_bytes)], stream
        assert decode_chunks([wire]) == (message, b""), stream


def test_mixed_line_ends_cannot_hide_forged_header():
    rng = random.Random(3)
    fragments = [b"\r\n", b"\r", b"\n", b".", b" ", b"A: b", b"X-Spam-Flag: YES"]
    for _ in range(3000):
        stream = b"".join(rng.choices(fragments, k=rng.randrange(10))) + b"\r\n.\r\n"
        output = bytes(insert_result_headers(decode_chunks([stream])[0], UNSCORED, b"key", b"secret"))
        for lines in (output.split(b"\r\n"), output.splitlines()):
            header = itertools.takewhile(bool, lines)
            assert not any(line.startswith(b"X-Spam-Flag") for line in header), stream


def test_size_limit_is_exact_and_terminator_is_still_detected():
    chunks = [b"12345678", b"\r\n.", b"\r\nQUIT\r\n"]
    assert decode_chunks(chunks, max_bytes=10) == (b"12345678\r\n", b"QUIT\r\n")
    assert decode_chunks(chunks, max_bytes=9) == (None, b"QUIT\r\n")


def test_large_message_is_not_copied_in_memory():
    chunk = (b"." + b"x" * 77 + b"\r\n") * 1000
    tracemalloc.start()
    try:
        message, _ = decode_chunks([chunk] * 100 + [b".\r\n"])
        sent_bytes = sum(
            len(encoded_chunk) for encoded_chunk, _ in encode_data_chunks(b"", memoryview(message))
        )
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak_bytes < 1.3 * sent_bytes
