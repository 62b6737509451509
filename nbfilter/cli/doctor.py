"""The `doctor` command."""

import json
from argparse import ArgumentParser, Namespace
from pathlib import Path

from nbfilter.cli import run
from nbfilter.cli.options import resolve_config
from nbfilter.daemon.diagnostics import CheckResult, run_checks
from nbfilter.daemon.lock_file import read_daemon_status
from nbfilter.errors import ConfigError
from nbfilter.imap.state_files import read_account_statuses
from nbfilter.util.formatting import escape_unprintable


def add_arguments(parser: ArgumentParser) -> None:
    """Add the arguments of `doctor` to `parser`."""
    run.add_arguments(parser)
    parser.add_argument("--json", action="store_true", help="print one JSON object per result")
    parser.epilog = "It takes the options of run. Run it as the daemon's user. It exits with 1 on a problem."


def run_command(options: Namespace) -> int:
    """Print the result of each diagnostic check. Return 1 if any is a problem."""
    try:
        config = resolve_config(options)
        if daemon := read_daemon_status(config.state):
            for account in [] if options.imap or config.imap else read_account_statuses(config.state):
                if account.password_file:  # the daemon was started with --imap
                    options.imap, options.imap_password_file = account.url, Path(account.password_file)
            options.maildir = options.maildir or (Path(daemon.maildir) if daemon.maildir else None)
            options.relay = options.relay or daemon.relay or None
        results = list(run_checks(run.resolve_daemon_config(options)))
    except ConfigError as error:
        results = [CheckResult.from_error(error)]
    for result in results:
        if options.json:
            print(json.dumps({"level": result.level, "text": result.text, "fix": result.fix}))
        else:
            print(f"{result.level:8}{escape_unprintable(result.text)}")
            if result.fix:
                print(f"{'':8}Fix: {escape_unprintable(result.fix)}")
    return any(result.level == "problem" for result in results)
