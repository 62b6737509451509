"""Fuzzes the SMTP parsers: message data, command arguments and replies."""

import re
from contextlib import suppress

from benchmarks.fuzz.driver import create_parser, expand_tokens, run_fuzzer
from nbfilter.smtp.arguments import parse_attributes, parse_recipient, parse_sender
from nbfilter.smtp.data import DATA_TERMINATOR, DataReader, encode_data_chunks
from nbfilter.smtp.extensions import filter_parameters, parse_extensions, select_extensions
from nbfilter.smtp.replies import Reply, ReplyReader, SmtpError

LENIENT_TERMINATOR = re.compile(rb"(?<![^\r\n])\.(?:\r\n|\r|\n)")
DATA_TOKENS = (b"\r\n", b"\r", b"\n", b".", b"\0", b" ", b"\r\n.", b"\r\n\r\n")
ARGUMENT_TOKENS = (b"<", b">", b'"', b"\\", b"@", b" ", b" SIZE=", b"9" * 500, "²٣".encode(), b":")
REPLY_TOKENS = (b"250-", b"250 ", b"\r\n", b"\r\n250-SIZE ", b"\r\n250 SIZE ", b"9" * 900, b"\r", b"XFORWARD")


def read_data(stream: bytes, chunk_size: int) -> tuple[bytes | None, bytes]:
    """Feed `stream` to a DataReader in chunks. Return the message and the bytes after its terminator."""
    reader = DataReader(1 << 30)
    for start in range(0, len(stream), chunk_size):
        if (remainder := reader.feed(stream[start : start + chunk_size])) is not None:
            return reader.take_message(), remainder + stream[start + chunk_size :]
    raise AssertionError("the stream has no DATA terminator")


def fuzz_data(data: bytes) -> None:
    """Check that chunking does not affect the message, and that its encoding has only one terminator."""
    stream = expand_tokens(data[1:], DATA_TOKENS) + DATA_TERMINATOR
    message, remainder = read_data(stream, len(stream))
    assert message is not None
    assert read_data(stream, data[0] % 16 + 1 if data else 1) == (message, remainder)
    encoded = b"".join(chunk for chunk, _ in encode_data_chunks(b"", memoryview(message)))
    for received in (encoded, encoded.replace(b"\0", b"")):
        assert [match.end() for match in LENIENT_TERMINATOR.finditer(received)] == [len(received)]
    assert read_data(encoded, len(encoded)) == (message, b"")


def fuzz_arguments(data: bytes) -> None:
    """Check that parsed arguments contain no NUL, CR or LF, and survive a round trip."""
    text = expand_tokens(data, ARGUMENT_TOKENS)[:4096].decode(errors="surrogateescape")
    for parse, prefix in ((parse_sender, "FROM:"), (parse_recipient, "TO:")):
        with suppress(SmtpError):
            envelope_address = parse(prefix + text)
            line = " ".join([prefix + envelope_address.path, *envelope_address.parameters])
            assert not re.search(r"[\0\r\n]", line + envelope_address.address)
            assert parse(line) == envelope_address
            assert envelope_address.declared_size >= 0
            filter_parameters(envelope_address.parameters, {"SIZE": ""})
    with suppress(SmtpError):
        assert not re.search(r"[\0\r\n]", "".join(parse_attributes(text)))


def fuzz_replies(data: bytes) -> None:
    """Check that a reply survives a round trip, and that a filtered EHLO reply is still one reply."""
    try:
        replies = ReplyReader().feed(b"250-" + expand_tokens(data, REPLY_TOKENS) + b"\r\n250 end\r\n")
    except ValueError:
        return
    for reply in replies:
        assert ReplyReader().feed(reply.wire_bytes) == [reply]
        ehlo_reply = Reply.from_text(250, *select_extensions(parse_extensions(reply), 1000))
        assert len(ReplyReader().feed(ehlo_reply.wire_bytes)) == 1


def main() -> None:
    """Run the fuzz target named on the command line."""
    targets = {"data": fuzz_data, "arguments": fuzz_arguments, "replies": fuzz_replies}
    options = create_parser(__doc__, targets).parse_args()
    run_fuzzer(targets[options.target], options)


if __name__ == "__main__":
    main()
