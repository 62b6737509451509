"""A private Dovecot on loopback ports. It must be started by root."""

import os
import re
import socket
import subprocess
from contextlib import ExitStack, suppress

from imapclient import IMAPClient

from nbfilter.config.addresses import SocketAddress
from nbfilter.testing.waiting import wait_until
from tests.servers.recipes import read_recipe
from tests.support.smtp import SmtpClient

MAIL_UID = 5000  # also the group ID; no account is needed
PASSWORD = "test"

# The userdb extra fields of each user.
USERS = {
    "alice": "",
    "bob": "",
    "carol": "",
    "fs": "userdb_mail=maildir:~/Maildir:LAYOUT=fs",
    "fs2": "userdb_mail=maildir:~/Maildir:LAYOUT=fs",
    "utf8": "userdb_mail=maildir:~/Maildir:UTF-8",
    **{codec: f"userdb_zlib_save={codec}" for codec in ("gz", "bz2", "zstd", "lz4")},
}

# The settings whose syntax is the same in Dovecot 2.3 and 2.4.
COMMON_CONFIG = """\
namespace inbox {{
  inbox = yes
  mailbox Junk {{
    special_use = \\Junk
    auto = subscribe
  }}
  mailbox Trash {{
    special_use = \\Trash
    auto = subscribe
  }}
}}
service imap-login {{
  inet_listener imap {{
    port = {imap}
  }}
  inet_listener imaps {{
    port = 0
  }}
}}
service lmtp {{
  inet_listener lmtp {{
    port = {lmtp}
  }}
}}
"""
_CONFIG = """
base_dir = {root}/run
state_dir = {root}/state
log_path = {root}/dovecot.log
protocols = imap lmtp
listen = 127.0.0.1
ssl = no
disable_plaintext_auth = no
hostname = mx.example.test
postmaster_address = postmaster@example.test
auth_username_format = %Ln
mail_location = maildir:~/Maildir
mail_plugins = zlib
mail_fsync = never
mail_max_userip_connections = 100
passdb {{
  driver = static
  args = password={password}
}}
userdb {{
  driver = passwd-file
  args = {root}/users
  default_fields = uid={uid} gid={uid} home={root}/home/%n
}}
"""


class Dovecot:
    """A context manager that runs Dovecot in `root`, an empty, world-traversable directory.

    With `sieve`, delivery files mail that is flagged as spam into Junk. With `spamd_port`, moves are
    reported to that port. Both use the recipes in the docs.
    """

    version = "2.3"
    config_template = _CONFIG + COMMON_CONFIG

    def __init__(self, root, sieve=True, spamd_port=None):
        self.root = self._configured_root = root
        self._command_prefix = []
        self._spamd_port = spamd_port
        self.maildir_pattern = str(root / "home/{user}/Maildir")
        self._sieve = sieve
        self._clients = []

    def __enter__(self):
        self.imap_address, self.lmtp_address = _find_free_addresses(2)
        self._write_config()
        with (self.root / "dovecot.log").open("ab") as log:
            command = [*self._command_prefix, "dovecot", "-F", "-c", self._configured_root / "dovecot.conf"]
            self._process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
        try:
            wait_until(self._has_started, "Dovecot to start")
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *exception):
        for client in self._clients:
            with suppress(OSError):
                client.shutdown()
        self._process.terminate()
        self._process.wait()

    def get_maildir(self, user):
        return self.root / "home" / user / "Maildir"

    @property
    def log(self):
        return (self.root / "dovecot.log").read_text(errors="replace")

    def login(self, user):
        client = IMAPClient(self.imap_address.host, self.imap_address.port, ssl=False, timeout=30)
        self._clients.append(client)
        client.login(user, PASSWORD)
        return client

    def deliver_message(self, user, raw):
        with SmtpClient(self.lmtp_address, "LHLO") as client:
            assert client.send_message(raw, recipients=[f"{user}@example.test"]) == [250]

    def _write_config(self):
        for name in ("home", "sieve"):
            (self.root / name).mkdir()
            os.chown(self.root / name, MAIL_UID, MAIL_UID)
        config = self.config_template.format(
            root=self._configured_root,
            uid=MAIL_UID,
            password=PASSWORD,
            imap=self.imap_address.port,
            lmtp=self.lmtp_address.port,
        )
        files = {"sieve/junk.sieve": read_recipe("/etc/dovecot/sieve/junk.sieve")}
        paths = {"/etc/dovecot": self._configured_root}
        if self._sieve:
            config += read_recipe(f"dovecot.conf, {self.version}: file spam", paths)
        if self._spamd_port:
            config += read_recipe(f"dovecot.conf, {self.version}: learn from moves", paths)
            files |= {f"sieve/{name}": read_recipe(name) for name in ("spam.sieve", "ham.sieve")}
            files["sieve/train"] = "#!/bin/sh\n" + read_recipe(
                "train, an executable file that starts with #!/bin/sh", {"7830": self._spamd_port}
            )
        users = "".join(f"{user}:::::::{settings}\n" for user, settings in USERS.items())
        for name, text in {"dovecot.conf": config, "users": users, **files}.items():
            (self.root / name).write_text(text)
            (self.root / name).chmod(0o755)

    def _has_started(self):
        assert self._process.poll() is None, self.log
        return "starting up" in self.log


def fetch_messages(client, folder):
    """Select `folder`, check the reported sizes, and return its messages by UID, with LF line endings."""
    client.select_folder(folder)
    responses = client.fetch(client.search(), ["BODY.PEEK[]", "RFC822.SIZE"])
    assert all(len(response[b"BODY[]"]) == response[b"RFC822.SIZE"] for response in responses.values())
    return {uid: response[b"BODY[]"].replace(b"\r\n", b"\n") for uid, response in responses.items()}


def append_message(client, folder, raw, flags=(), date=None):
    """Select `folder`, append `raw` to it, and return the new message's UID."""
    client.select_folder(folder)
    reply = client.append(folder, raw, flags, date)
    return int(re.search(rb"APPENDUID \d+ (\d+)", reply)[1])


def _find_free_addresses(count):
    with ExitStack() as stack:
        listeners = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [SocketAddress(*listener.getsockname()) for listener in listeners]
