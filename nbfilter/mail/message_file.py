"""Reads and decompresses a message file in a directory that other users can write to."""

import os
import stat
from collections.abc import Iterator
from pathlib import Path
lazy import mmap

lazy import cramjam

from nbfilter.errors import InputError
from nbfilter.util.panics import convert_panics

MAX_MESSAGE_BYTES = 256 << 20
_CODECS = {
    b"\x1f\x8b": "gzip",
    b"\x28\xb5\x2f\xfd": "zstd",
    b"\xfd7zXZ\x00": "xz",
    **{b"BZh%d1AY&SY" % level: "bzip2" for level in range(1, 10)},
}
_DOVECOT_LZ4 = b"Dovecot-LZ4"
_MAGIC_NUMBERS = (*_CODECS, _DOVECOT_LZ4)
_DOVECOT_ENCRYPTED = b"CRYPTED\x03\x07"


def read_message(path: str | Path, dir_fd: int | None = None) -> bytes:
    """Return the decompressed message at `path`, which is relative to `dir_fd` if that is given.

    A symbolic link raises OSError, and a FIFO cannot block. Raise InputError if the file is not regular,
    exceeds MAX_MESSAGE_BYTES or cannot be decompressed.
    """
    descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=dir_fd)
    try:
        status = os.fstat(descriptor)
        if not stat.S_ISREG(status.st_mode):
            raise InputError(f"{str(path)!r} is not a regular file")
        if status.st_size > MAX_MESSAGE_BYTES:
            raise InputError(f"{str(path)!r} is larger than the limit of {MAX_MESSAGE_BYTES >> 20} MB")
        with open(descriptor, "rb", buffering=0, closefd=False) as file:
            return decompress_message(file.readall(), path)
    finally:
        os.close(descriptor)


def is_compressed(data: bytes) -> bool:
    """Return whether `data` starts with the magic number of a supported compression format."""
    return data.startswith(_MAGIC_NUMBERS)


def decompress_message(data: bytes, path: str | Path) -> bytes:
    """Return `data`, decompressed if it is in one of Dovecot's formats, which no file name reveals.

    Raise InputError, naming `path`, if `data` is encrypted or corrupt, or exceeds MAX_MESSAGE_BYTES.
    """
    if data.startswith(_DOVECOT_ENCRYPTED):  # prepending headers would corrupt it
        raise InputError(f"{str(path)!r} is encrypted by Dovecot's mail_crypt")
    if not is_compressed(data):
        return data
    # Untouched pages of a mapping cost nothing, and its end stops a decompression bomb.
    with mmap.mmap(-1, MAX_MESSAGE_BYTES) as output:
        try:
            with convert_panics(cramjam.DecompressionError):
                if data.startswith(_DOVECOT_LZ4):
                    for compressed_block in _split_lz4_blocks(data):
                        block = bytearray(min(int.from_bytes(data[15:19]), 1 << 20))
                        size = cramjam.lz4.decompress_block_into(compressed_block, block, len(block))
                        output.write(block[:size])
                    return output[: output.tell()]
                codec = next(name for magic, name in _CODECS.items() if data.startswith(magic))
                return output[: getattr(cramjam, codec).decompress_into(data, output)]
        except (cramjam.DecompressionError, ValueError) as error:
            raise InputError(
                f"{str(path)!r} cannot be decompressed: it is corrupt or exceeds {MAX_MESSAGE_BYTES >> 20} MB"
            ) from error


def _split_lz4_blocks(data: bytes) -> Iterator[bytes]:
    """Yield the length-prefixed blocks after the 19-byte header, which ends with the maximum block size."""
    start = 19
    while True:
        end = start + 4 + int.from_bytes(data[start : start + 4])
        if end > len(data):
            raise ValueError("the file is truncated")
        yield data[start + 4 : end]
        if end == len(data):
            return
        start = end
