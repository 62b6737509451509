"""OpenDKIM and OpenDMARC with default verification settings, in a network namespace with only loopback."""

import base64
import os
import socket
import struct
import subprocess
import threading
from contextlib import contextmanager
from pathlib import Path
from socketserver import BaseRequestHandler, UDPServer

from nbfilter.testing.waiting import wait_until
from tests.servers.postfix import find_free_address


@contextmanager
def isolate_network():
    """Move this thread, and the threads and processes that it starts, into a new network namespace."""
    with Path("/proc/thread-self/ns/net").open() as original:
        os.unshare(os.CLONE_NEWNET)
        try:
            subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
            yield
        finally:
            os.setns(original, os.CLONE_NEWNET)


def generate_key():
    """Return an RSA private key in PEM and its DKIM TXT record."""
    private_key = subprocess.check_output(["openssl", "genrsa", "-traditional", "1024"])
    command = ["openssl", "rsa", "-pubout", "-outform", "DER"]
    public_key = subprocess.check_output(command, input=private_key, stderr=subprocess.DEVNULL)
    return private_key, "v=DKIM1; p=" + base64.b64encode(public_key).decode()


@contextmanager
def serve_dns(txt_records):
    """Serve `txt_records` on 127.0.0.1:53, and NXDOMAIN for other names. Requires `isolate_network`."""

    class Handler(BaseRequestHandler):
        def handle(self):
            query, connection = self.request
            labels, offset = [], 12
            while length := query[offset]:
                labels.append(query[offset + 1 : offset + 1 + length].decode().lower())
                offset += 1 + length
            text = txt_records.get(".".join(labels), "").encode()
            response = query[:2] + struct.pack(">5H", 0x8580 if text else 0x8583, 1, bool(text), 0, 0)
            response += query[12 : offset + 5]
            if text:
                response += struct.pack(">3HIHB", 0xC00C, 16, 1, 60, len(text) + 1, len(text)) + text
            connection.sendto(response, self.client_address)

    with UDPServer(("127.0.0.1", 53), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield
        finally:
            server.shutdown()


@contextmanager
def run_verifier(program, directory, txt_records):
    """Run `program`, "opendkim" or "opendmarc", and yield its address. OpenDMARC queries `serve_dns`."""
    address = find_free_address()
    settings = f"Socket inet:{address.port}@{address.host}\n"
    if program == "opendkim":
        (directory / "keys").write_text("".join(f"{name} {text}\n" for name, text in txt_records.items()))
        settings += f"TestDNSData file:{directory}/keys\n"
    else:
        settings += "PublicSuffixList /usr/share/publicsuffix/public_suffix_list.dat\n"
    config = directory / f"{program}.conf"
    config.write_text(settings)
    (directory / "resolv.conf").write_text("nameserver 127.0.0.1\n")
    script = 'mount --bind "$0" /etc/resolv.conf && exec "$@"'
    command = [f"/usr/sbin/{program}", "-f", "-x" if program == "opendkim" else "-c", config]
    process = subprocess.Popen(
        ["unshare", "--mount", "sh", "-c", script, directory / "resolv.conf", *command]
    )

    def is_listening():
        assert process.poll() is None, f"{program} exited with status {process.returncode}"
        with socket.socket() as probe:
            return probe.connect_ex((address.host, address.port)) == 0

    try:
        wait_until(is_listening, f"{program} to listen")
        yield address
    finally:
        process.kill()  # libmilter takes up to five seconds to handle SIGTERM
        process.wait()
