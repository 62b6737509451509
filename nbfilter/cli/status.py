"""The `status` command."""

import json
import time
from argparse import ArgumentParser, Namespace
from collections import Counter
from dataclasses import replace
from pathlib import Path

from nbfilter.classifier.example import normalize_username
from nbfilter.cli.options import add_state_options, open_filter_read_only, resolve_config
from nbfilter.daemon.lock_file import read_daemon_status
from nbfilter.errors import StateError
from nbfilter.filter import Filter, FilterStatus
from nbfilter.storage.model_store import TRAINING_LOG_FILENAME
from nbfilter.util.formatting import escape_unprintable
lazy from nbfilter.imap.state_files import AccountStatus, read_account_statuses
lazy from nbfilter.maildir.inspection import find_interrupted_rewrites
lazy from nbfilter.maildir.path_template import PathTemplate
lazy from nbfilter.watcher.held_messages import HeldMessage, list_held_messages

_CORRECTION_DAYS = 7
_MAX_HELD_LINES = 10


def format_example_counts(status: FilterStatus) -> str:
    """Return a line with the example counts in `status`, and with how many more are needed, if any."""
    text = "Training examples: {spam:,} spam, {ham:,} ham.".format_map(status.label_counts)
    if status.missing_counts:
        missing = " and ".join(f"{count} more {label}" for label, count in status.missing_counts.items())
        text += f" Every verdict is unsure until it has {missing}: move mail to Junk, or run nbfilter train."
    return text


def add_arguments(parser: ArgumentParser) -> None:
    """Add the arguments of `status` to `parser`."""
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    parser.add_argument(
        "--user", metavar="NAME", help="show this user's corrections, categories and held mail"
    )
    add_state_options(parser)


def _count_corrections(mail_filter: Filter, user: str | None) -> dict[str, int] | None:
    try:
        counts = Counter(item.label for item in mail_filter.list_corrections(_CORRECTION_DAYS, user))
    except StateError:
        return None
    return {"days": _CORRECTION_DAYS, "spam": counts["spam"], "ham": counts["ham"]}


def _find_held_messages(state: Path, maildir: Path | None, user: str | None) -> list[HeldMessage] | None:
    try:
        messages = list_held_messages(state)
    except StateError:
        return None
    if not messages or user is None or maildir is None:
        return messages
    users = {entry.path: entry.user for entry in PathTemplate(maildir).discover_maildirs()}
    return [
        held for held in messages if normalize_username(users.get(held.maildir)) == normalize_username(user)
    ]


def _format_held_messages(messages: list[HeldMessage]) -> list[str]:
    lines = [f"Held: {len(messages):,} moved to Junk in a burst. Move them back, or they train as spam:"]
    for held in messages[:_MAX_HELD_LINES]:
        lines.append(f"  at {time.strftime('%H:%M', time.localtime(held.trains_at))}  {held.path}")
    if len(messages) > _MAX_HELD_LINES:
        lines.append(f"  and {len(messages) - _MAX_HELD_LINES:,} more, which --json lists")
    return lines


def run_command(options: Namespace) -> int:
    """Print the status of the daemon, the training log and the maildirs."""
    config = resolve_config(options)
    daemon = read_daemon_status(config.state)
    maildir = Path(daemon.maildir) if daemon and daemon.maildir else config.maildir.path
    rewrite_paths = [str(path) for path in find_interrupted_rewrites(replace(config.maildir, path=maildir))]
    with open_filter_read_only(config) as mail_filter:
        status, corrections = (
            mail_filter.get_status(options.user),
            _count_corrections(mail_filter, options.user),
        )
    held_messages = _find_held_messages(config.state, maildir, options.user)
    is_temporary = mail_filter.state_directory != config.state
    log_location = str(config.state / TRAINING_LOG_FILENAME) if is_temporary else status.log_location
    accounts = read_account_statuses(config.state) if daemon else []
    accounts = accounts or [AccountStatus(str(account.url), None, "stopped") for account in config.imap]
    report = {
        "state": str(config.state),
        "ledger": log_location,
        "daemon": daemon and daemon.to_json(),
        "learned": status.label_counts,
        "missing": status.missing_counts,
        "corrections": corrections,
        "categories": status.category_counts,
        "imap": [account._asdict() for account in accounts],
        "leftovers": rewrite_paths,
        "held": None if held_messages is None else [held.to_json() for held in held_messages],
    }
    lines = [
        f"Daemon: {daemon or 'not running'}.",
        f"Training log: {log_location}",
        format_example_counts(status),
    ]
    lines += [f"IMAP account {account}." for account in accounts]
    if corrections:
        lines.append(
            "Corrected in the last {days} days: {spam:,} to spam, {ham:,} to ham.".format(**corrections)
        )
    if categories := sorted(status.category_counts.items()):
        lines.append(f"Categories: {', '.join(f'{name} {count:,}' for name, count in categories)}.")
    if held_messages:
        lines += _format_held_messages(held_messages)
    lines += [f"Interrupted rewrite, which nbfilter run recovers: {path}" for path in rewrite_paths]
    print(json.dumps(report) if options.json else "\n".join(map(escape_unprintable, lines)))
    return 0
