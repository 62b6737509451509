"""A private Postfix on loopback, configured with the recipes in the docs. It has no outside delivery."""

import random
import re
import shutil
import socket
import subprocess

from nbfilter.config.addresses import SocketAddress
from nbfilter.testing.waiting import wait_until
from tests.servers.recipes import read_recipe

QUEUES = (
    "incoming",
    "active",
    "deferred",
    "bounce",
    "defer",
    "trace",
    "flush",
    "hold",
    "corrupt",
    "maildrop",
)

BASE_MAIN_CF = """\
compatibility_level = 3.6
queue_directory = {root}/queue
data_directory = {root}/data
maillog_file = {root}/postfix.log
maillog_file_prefixes = {root}
myhostname = mx.example.test
mydestination =
inet_interfaces = 127.0.0.1
inet_protocols = ipv4
mynetworks = 127.0.0.0/8
alias_maps =
alias_database =
smtp_dns_support_level = disabled
smtpd_peername_lookup = no
default_transport = error:no outside delivery in tests
virtual_mailbox_domains = example.test
in_flow_delay = 0
"""

BASE_MASTER_CF = """\
pickup unix n - n 60 1 pickup
cleanup unix n - n - 0 cleanup
qmgr unix n - n 300 1 qmgr
rewrite unix - - n - - trivial-rewrite
bounce unix - - n - 0 bounce
defer unix - - n - 0 bounce
trace unix - - n - 0 bounce
flush unix n - n 1000? 0 flush
proxymap unix - - n - - proxymap
error unix - - n - - error
retry unix - - n - - error
lmtp unix - - n - - lmtp
anvil unix - - n - 1 anvil
tlsmgr unix - - n 1000? 1 tlsmgr
scache unix - - n - 1 scache
postlog unix-dgram n - n - 1 postlogd
"""


def find_free_address():
    """Return an unused address below the ephemeral port range, so that no outgoing connection takes it."""
    while True:
        with socket.socket() as probe:
            try:
                probe.bind(("127.0.0.1", random.SystemRandom().randrange(11000, 32000)))
            except OSError:
                continue
            return SocketAddress(*probe.getsockname())


class Postfix:
    """A context manager that runs Postfix in the directory `root`.

    It accepts mail at `smtp_address`, passes it to `filter_address`, and accepts the filtered mail at
    `reinjection_address`. `deployment` is "after the queue", "before the queue", "milter" or "lmtp". All but
    the last deliver by LMTP to `delivery_address`. `main_cf` adds lines to main.cf, and `reinjection_options`
    adds options to the reinjection port. `milters` holds the addresses of milters that run before the filter.
    """

    def __init__(
        self,
        root,
        deployment,
        delivery_address=None,
        main_cf="",
        reinjection_options="",
        filter_port=None,
        milters=(),
    ):
        self._root, self._config_directory = root, root / "etc"
        self.smtp_address, self.filter_address, self.reinjection_address = (
            find_free_address(),
            find_free_address(),
            find_free_address(),
        )
        if filter_port:
            self.filter_address = SocketAddress("127.0.0.1", filter_port)
        if deployment == "lmtp":
            main_cf = read_recipe("main.cf: deliver through the filter") + main_cf
            master_cf = "smtp inet n - n - - smtpd\n"
        else:
            main_cf = (
                f"virtual_transport = lmtp:inet:[{delivery_address.host}]:{delivery_address.port}\n{main_cf}"
            )
            master_cf = read_recipe(f"master.cf: {deployment}")
            master_cf += f"  {reinjection_options}\n"
        milter_list = "".join(f"inet:{address}," for address in milters)
        main_cf = f"smtpd_milters = {milter_list}\n{main_cf}"
        master_cf = master_cf.replace("smtpd_milters=", f"smtpd_milters={milter_list}")
        main_cf = read_recipe("main.cf: leave long lines alone") + main_cf
        self._config_directory.mkdir(parents=True)
        (self._config_directory / "main.cf").write_text(
            BASE_MAIN_CF.format(root=root) + self._substitute_ports(main_cf) + "\n"
        )
        (self._config_directory / "master.cf").write_text(self._substitute_ports(master_cf) + BASE_MASTER_CF)

    def _substitute_ports(self, lines):
        ports = {
            "10025": self.filter_address.port,
            "10027": self.filter_address.port,
            "10026": self.reinjection_address.port,
        }
        lines = re.sub("|".join(ports), lambda match: str(ports[match[0]]), lines)
        return lines.replace("smtp inet", f"{self.smtp_address} inet")

    def __enter__(self):
        # `postfix start` would create these, but spends seconds on checks.
        for directory in ("data", *(f"queue/{name}" for name in (*QUEUES, "private", "public"))):
            (self._root / directory).mkdir(parents=True)
            shutil.chown(self._root / directory, "postfix")
        (self._root / "queue/pid").mkdir()
        (self._root / "postfix.log").touch()
        daemon_directory = self._run_command("postconf", "-h", "daemon_directory").strip()
        with (self._root / "postfix.log").open("ab") as log:
            self._master = subprocess.Popen(
                [f"{daemon_directory}/master", "-c", self._config_directory, "-d"],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        try:
            wait_until(
                lambda: "daemon started" in self.log or self._master.poll() is not None, "Postfix to start"
            )
            assert self._master.poll() is None, self.log
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *exception):
        self._master.terminate()
        self._master.wait()
        print(self.log)  # pytest shows it when a test fails

    def _run_command(self, program, *arguments):
        return subprocess.check_output(
            [f"/usr/sbin/{program}", "-c", self._config_directory, *arguments], text=True
        )

    @property
    def log(self):
        return (self._root / "postfix.log").read_text(errors="replace")

    def _list_queue_files(self, *queues):
        directories = (self._root / "queue" / queue for queue in queues)
        return [path for directory in directories for path in directory.rglob("*") if path.is_file()]

    def wait_until_deferred(self):
        wait_until(lambda: self._list_queue_files("deferred"), "a message in the deferred queue")

    def wait_until_empty(self):
        """Wait until every message that the log shows entering the queue has been removed from it."""

        def is_empty():
            log = self.log
            queued_ids = set(re.findall(r"(\w+): message-id=", log))
            removed_ids = set(re.findall(r"(\w+): removed", log))
            return (
                queued_ids
                and queued_ids <= removed_ids
                and not self._list_queue_files("incoming", "active", "deferred")
            )

        wait_until(is_empty, "the Postfix queue to be empty")

    def flush_queue(self):
        self._run_command("postqueue", "-f")
