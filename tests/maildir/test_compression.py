import random

import cramjam
import pytest

from nbfilter.errors import InputError
from nbfilter.mail.message_file import decompress_message
from nbfilter.testing.sample_messages import generate_spam

RAW = generate_spam(1) + random.Random(1).randbytes(20_000).hex().encode()


def compress_dovecot_lz4(raw):
    block = bytes(cramjam.lz4.compress_block(raw, store_size=False))
    return b"Dovecot-LZ4\r\x2a\x9b\xc5" + (65_536).to_bytes(4) + len(block).to_bytes(4) + block


COMPRESSORS = {name: getattr(cramjam, name).compress for name in ("gzip", "zstd", "bzip2", "xz")}


@pytest.mark.parametrize("codec", [*COMPRESSORS, "lz4"])
def test_truncated_compressed_file_raises_input_error(codec):
    compressed = bytes(COMPRESSORS.get(codec, compress_dovecot_lz4)(RAW))
    assert decompress_message(compressed, "whole") == RAW
    for length in (*range(15, 40), *range(40, len(compressed), 997), len(compressed) - 1):
        with pytest.raises(InputError):
            decompress_message(compressed[:length], f"cut at {length}")
