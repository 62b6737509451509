"""A private Rspamd milter on loopback. It loads only modules that need no network."""

import select
import socket
import subprocess
from contextlib import contextmanager

from nbfilter.testing.waiting import wait_until
from tests.servers.postfix import find_free_address
from tests.servers.recipes import read_recipe

FLAGGED_CLIENT, REJECTED_CLIENT = "192.0.2.6", "192.0.2.15"

# Local maps of client addresses take the role of DNS block lists.
_CONFIG = """
options {{
  pidfile = "{root}/rspamd.pid";
  tempdir = "{root}";
  filters = "dkim";
  url_tld = "{root}/suffixes.dat";
  disable_hyperscan = true;
  disable_monitoring = true;
  dns {{ nameserver = ["127.0.0.1:{dns_port}"]; }}
}}
lua = "{root}/rules.lua";
logging {{ type = "console"; level = "info"; }}
worker "rspamd_proxy" {{
  bind_socket = "{address}";
  milter = yes;
  count = 1;
  upstream "local" {{ default = yes; self_scan = yes; }}
}}
.include "$CONFDIR/actions.conf"
.include "$CONFDIR/statistic.conf"
.include "$CONFDIR/modules.d/milter_headers.conf"
multimap {{
  FLAGGED {{ type = "ip"; map = ["{flagged_client}"]; score = 7; }}
  REJECTED {{ type = "ip"; map = ["{rejected_client}"]; score = 20; }}
}}
dkim_signing {{ path = "{root}/dkim.key"; selector = "test"; use_esld = false; }}
modules {{
  path = "$PLUGINSDIR/milter_headers.lua";
  path = "$PLUGINSDIR/multimap.lua";
  path = "$PLUGINSDIR/dkim_signing.lua";
}}
"""


@contextmanager
def run_rspamd(root, private_key):
    """Run Rspamd in `root` with the recipe's files, and yield its address. `private_key` signs local mail.

    Its name server is a socket that answers nothing, and that must have received nothing by the end.
    """
    address, log_path = find_free_address(), root / "rspamd.log"
    for name in ("override.d/statistic.conf", "local.d/milter_headers.conf"):
        (root / name).parent.mkdir(parents=True)
        (root / name).write_text(read_recipe(f"/etc/rspamd/{name}"))
    (root / "suffixes.dat").write_text("org\ntest\n")  # The full list takes many seconds to compile.
    (root / "rules.lua").write_text('require "global_functions" ()\n')
    (root / "dkim.key").write_bytes(private_key)
    with socket.socket(type=socket.SOCK_DGRAM) as name_server, log_path.open("wb") as log:
        name_server.bind(("127.0.0.1", 0))
        config = _CONFIG.format(
            root=root,
            address=address,
            dns_port=name_server.getsockname()[1],
            flagged_client=FLAGGED_CLIENT,
            rejected_client=REJECTED_CLIENT,
        )
        (root / "rspamd.conf").write_text(config)
        variables = [f"--var={name}={root}" for name in ("LOCAL_CONFDIR", "DBDIR", "RUNDIR", "LOGDIR")]
        command = ["rspamd", "--no-fork", "-u", "_rspamd", "-g", "_rspamd", "-c", root / "rspamd.conf"]
        subprocess.run(["chown", "-R", "_rspamd:", root], check=True)
        process = subprocess.Popen([*command, *variables], stdin=subprocess.DEVNULL, stdout=log, stderr=log)
        try:
            wait_until(
                lambda: process.poll() is not None or "starting rspamd_proxy" in log_path.read_text(),
                "Rspamd to start",
            )
            assert process.poll() is None
            yield address
        finally:
            process.terminate()
            process.wait()
            print(log_path.read_text())  # pytest shows it when a test fails
        assert not select.select([name_server], [], [], 0)[0], "Rspamd sent a DNS query"
