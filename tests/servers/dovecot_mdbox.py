"""A private Dovecot that stores mail in mdbox, and a proxy that cuts connections to it."""

import os
import re
import socket
import subprocess
from contextlib import suppress
from threading import Thread

from imapclient import IMAPClient

from nbfilter.testing.waiting import wait_until
from tests.support.imap import PASSWORD

MAIL_UID = 5000
OPTIONAL_CAPABILITIES = ("MOVE", "UIDPLUS", "IDLE", "SPECIAL-USE", "CONDSTORE")

_CONFIG = """
base_dir = {root}/run
state_dir = {root}/state
log_path = {root}/dovecot.log
protocols = imap
listen = 127.0.0.1
hostname = imap.example.test
{tls}
disable_plaintext_auth = no
auth_mechanisms = plain
auth_failure_delay = 0
mail_location = mdbox:~/mdbox
mail_fsync = never
mail_plugins = quota
mail_max_userip_connections = 100
mailbox_idle_check_interval = 1s
imap_capability = IMAP4rev1 LITERAL+ NAMESPACE ID {capabilities}
passdb {{
  driver = static
  args = password={password}
}}
userdb {{
  driver = static
  args = uid={uid} gid={uid} home={root}/home/%n
}}
namespace inbox {{
  inbox = yes
  separator = .
  mailbox {junk} {{
    {special_use}
    auto = subscribe
  }}
}}
service anvil {{
  unix_listener anvil-auth-penalty {{
    mode = 0
  }}
}}
service imap-login {{
  inet_listener imap {{
    port = {port}
  }}
  inet_listener imaps {{
    port = {tls_port}
  }}
}}
plugin {{
  quota = count:User quota
  quota_vsizes = yes
  quota_rule = *:messages={max_messages}
}}
"""


class MdboxDovecot:
    """A context manager that runs Dovecot in `root` without the capabilities in `disabled`. It needs root.

    Any user name is valid. With SPECIAL-USE, the Junk folder has a name that only its attribute identifies.
    """

    def __init__(self, root, disabled=(), max_messages=0, certificate=None):
        self.root = root
        self.junk = "Spam" if "SPECIAL-USE" in disabled else "Unwanted"
        self._clients = []
        with (
            socket.create_server(("127.0.0.1", 0)) as first,
            socket.create_server(("127.0.0.1", 0)) as second,
        ):
            self.port, self.tls_port = first.getsockname()[1], second.getsockname()[1]
        (root / "home").mkdir()
        os.chown(root / "home", MAIL_UID, MAIL_UID)
        if certificate:
            certificate.private_key_and_cert_chain_pem.write_to_path(root / "tls.pem")
        config = _CONFIG.format(
            root=root,
            uid=MAIL_UID,
            password=PASSWORD,
            port=self.port,
            tls_port=self.tls_port if certificate else 0,
            tls=f"ssl_cert = <{root}/tls.pem\nssl_key = <{root}/tls.pem" if certificate else "ssl = no",
            capabilities=" ".join(name for name in OPTIONAL_CAPABILITIES if name not in disabled),
            junk=self.junk,
            special_use="" if "SPECIAL-USE" in disabled else "special_use = \\Junk",
            max_messages=max_messages,
        )
        (root / "dovecot.conf").write_text(config)

    def __enter__(self):
        with (self.root / "dovecot.log").open("ab") as log:
            command = ["dovecot", "-F", "-c", self.root / "dovecot.conf"]
            self._process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
        wait_until(lambda: "starting up" in self.log or self._process.poll() is not None, "Dovecot to start")
        assert self._process.poll() is None, self.log
        return self

    def __exit__(self, *exception):
        for client in self._clients:
            with suppress(OSError):
                client.shutdown()
        self._process.terminate()
        self._process.wait()

    @property
    def log(self):
        return (self.root / "dovecot.log").read_text(errors="replace")

    def login(self, user):
        """Return a client that uses every extension, since a disabled one is only not advertised."""
        client = IMAPClient("127.0.0.1", self.port, ssl=False, timeout=120)
        self._clients.append(client)
        client.login(user, PASSWORD)
        client._cached_capabilities = (b"IMAP4REV1", b"MOVE", b"UIDPLUS", b"MULTIAPPEND", b"LITERAL+")
        return client


def read_folder(client, folder):
    """Return the content and the flags of each message in `folder`, by UID."""
    client.select_folder(folder, readonly=True)
    responses = client.fetch(client.search(), ["BODY.PEEK[]", "FLAGS"])
    return {
        uid: (items[b"BODY[]"], set(items[b"FLAGS"]) - {b"\\Recent"})
        for uid, items in responses.items()
        if items.get(b"BODY[]")
    }


def list_contents(client, folder):
    """Return the content of each message in `folder` that is not marked as deleted."""
    return [raw for raw, flags in read_folder(client, folder).values() if b"\\Deleted" not in flags]


class CuttingProxy:
    """A context manager that forwards connections to `server_port`, and records the client's `commands`.

    After the next command that matches `cut_pattern`, it drops the reply and closes the connection.
    After the next that matches `stall_pattern`, it forwards no more commands of that connection.
    """

    def __init__(self, server_port):
        self.commands, self.cut_pattern, self.cut_count = [], None, 0
        self.stall_pattern = None
        self._server_port = server_port
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]

    def __enter__(self):
        Thread(target=self._accept_connections, daemon=True).start()
        return self

    def __exit__(self, *exception):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept_connections(self):
        with suppress(OSError):
            while True:
                Thread(target=self._forward_commands, args=[self._listener.accept()[0]], daemon=True).start()

    def _forward_commands(self, client):
        with suppress(OSError), client, socket.create_connection(("127.0.0.1", self._server_port)) as server:
            for connection in (client, server):
                connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            Thread(target=self._forward_replies, args=[server, client], daemon=True).start()
            while data := client.recv(65536):
                self.commands.append(data)
                if self.stall_pattern and re.search(self.stall_pattern, data):
                    self.stall_pattern = None
                    while client.recv(65536):
                        pass
                    break
                if self.cut_pattern and re.search(self.cut_pattern, data):
                    self.cut_pattern = None
                    self.cut_count += 1
                    client.shutdown(socket.SHUT_RDWR)
                server.sendall(data)
            server.shutdown(socket.SHUT_RDWR)

    @staticmethod
    def _forward_replies(server, client):
        with suppress(OSError):
            while data := server.recv(65536):
                client.sendall(data)
            client.shutdown(socket.SHUT_RDWR)
