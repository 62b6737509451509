import bz2
import gzip
import lzma
import os

import cramjam
import pytest

from nbfilter.errors import InputError
from nbfilter.mail import message_file
from nbfilter.testing.sample_messages import generate_ham


@pytest.mark.parametrize("compress", [gzip.compress, bz2.compress, lzma.compress, cramjam.zstd.compress])
def test_compressed_file_is_decompressed_up_to_the_size_limit(tmp_path, monkeypatch, compress):
    monkeypatch.setattr(message_file, "MAX_MESSAGE_BYTES", 10_000)
    (tmp_path / "small").write_bytes(compress(generate_ham(1)))
    (tmp_path / "bomb").write_bytes(compress(b"a" * 100_000))
    assert message_file.read_message(tmp_path / "small") == generate_ham(1)
    with pytest.raises(InputError, match="cannot be decompressed"):
        message_file.read_message(tmp_path / "bomb")


def test_symbolic_link_and_fifo_are_rejected(tmp_path):
    (tmp_path / "secret").write_bytes(generate_ham(1))
    (tmp_path / "link").symlink_to("secret")
    os.mkfifo(tmp_path / "fifo")
    with pytest.raises(OSError, match="symbolic"):
        message_file.read_message(tmp_path / "link")
    with pytest.raises(InputError, match="not a regular file"):
        message_file.read_message(tmp_path / "fifo")
