"""The contract with the private attributes of aiosmtpd and asyncio. Run this after upgrading either."""

import asyncio
import inspect
import re
import socket
import ssl
from pathlib import Path

import pytest
import trustme
from aiosmtpd.smtp import SMTP

import nbfilter
from nbfilter.smtp import aiosmtpd_adapter

PRIVATE_METHODS = ("_handle_client", "_reset_timeout")
PRIVATE_ATTRIBUTES = (
    "_handler_coroutine",
    "_original_transport",
    "_reader",
    "_timeout_duration",
    "_timeout_handle",
    "_tls_protocol",
    "_writer",
)


def run_with_connection(check_contract, **options):
    """Await `check_contract(server, reader, writer)` after an unmodified aiosmtpd has sent its banner."""

    async def run_check():
        loop = asyncio.get_running_loop()
        server_socket, client_socket = socket.socketpair()
        server = SMTP(object(), hostname="localhost", loop=loop, **options)
        transport, _ = await loop.connect_accepted_socket(lambda: server, server_socket)
        reader, writer = await asyncio.open_connection(sock=client_socket)
        try:
            assert (await reader.readline()).startswith(b"220 ")
            await check_contract(server, reader, writer)
        finally:
            writer.transport.abort()
            transport.abort()
            await asyncio.wait([server._handler_coroutine])

    asyncio.run(run_check())


def test_connection_attributes_have_expected_types():
    async def check_contract(server, reader, writer):
        assert isinstance(server._reader, asyncio.StreamReader)
        assert isinstance(server._writer, asyncio.StreamWriter)
        assert server._timeout_duration == 123
        assert server._handler_coroutine.get_coro().__name__ == "_handle_client"

    run_with_connection(check_contract, timeout=123)


def test_each_command_calls_reset_timeout_and_disconnect_cancels_timeout_handle():
    async def check_contract(server, reader, writer):
        calls, timeout_handle = [], server._timeout_handle
        server._reset_timeout = lambda *arguments: calls.append(arguments)
        writer.write(b"NOOP\r\n")
        await reader.readline()
        assert calls == [()]
        assert not timeout_handle.cancelled()
        server.transport.abort()
        await asyncio.wait([server._handler_coroutine])
        assert timeout_handle.cancelled()

    run_with_connection(check_contract)


def test_starttls_sets_tls_protocol_and_original_transport():
    certificate_authority = trustme.CA()
    server_context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    certificate_authority.issue_cert("localhost").configure_cert(server_context)
    client_context = ssl.create_default_context(cadata=certificate_authority.cert_pem.bytes().decode())

    async def check_contract(server, reader, writer):
        assert server._tls_protocol is None
        assert server._original_transport is None
        plain_transport = server.transport
        writer.write(b"STARTTLS\r\n")
        await reader.readline()
        await writer.start_tls(client_context, server_hostname="localhost")
        writer.write(b"NOOP\r\n")
        await reader.readline()
        assert server._tls_protocol is not None
        assert server._original_transport is plain_transport

    run_with_connection(check_contract, tls_context=server_context)


def test_stream_reader_buffer_holds_unread_input_and_accepts_pushback():
    async def check_contract():
        reader = asyncio.StreamReader()
        reader.feed_data(b"first\nthird\n")
        await reader.readline()
        assert reader._buffer == bytearray(b"third\n")
        reader._buffer[:0] = b"second\n"
        assert [await reader.readline() for _ in range(2)] == [b"second\n", b"third\n"]

    asyncio.run(check_contract())


@pytest.mark.parametrize("name", PRIVATE_METHODS)
def test_override_has_same_parameters_as_aiosmtpd(name):
    override = vars(aiosmtpd_adapter.AiosmtpdAdapter)[name]
    assert list(inspect.signature(override).parameters) == list(
        inspect.signature(vars(SMTP)[name]).parameters
    )


def test_only_adapter_uses_private_names_and_all_are_listed():
    def find_private_names(source):
        return set(re.findall(r"(?:self\.|def )(_[a-z]\w*)", source))

    # Only subclasses can reach these names, or overwrite one by accident.
    aiosmtpd_names = find_private_names(inspect.getsource(SMTP))
    package_directory = Path(nbfilter.__file__).parent
    sources = {path.name: path.read_text() for path in (package_directory / "smtp").glob("*.py")}
    used_names = find_private_names(sources["aiosmtpd_adapter.py"]) & aiosmtpd_names
    assert used_names == {*PRIVATE_METHODS, *PRIVATE_ATTRIBUTES}
    assert not find_private_names(sources["session.py"]) & aiosmtpd_names
    assert [name for name, source in sources.items() if re.search(r"(?<!self)\._buffer\b", source)] == [
        "aiosmtpd_adapter.py"
    ]
    import_pattern = re.compile(r"\b(?:from|import) aiosmtpd\b")
    importers = [
        path.name for path in package_directory.rglob("*.py") if import_pattern.search(path.read_text())
    ]
    assert importers == ["aiosmtpd_adapter.py"]
