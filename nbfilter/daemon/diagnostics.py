"""Checks for conditions that would keep the daemon from working. They modify no mail and send none."""

import os
import shutil
import smtplib
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Literal, NamedTuple, Self

from nbfilter.config import Config, ImapAccount
from nbfilter.daemon.listeners import bind_socket, get_listen_addresses, validate_listeners
from nbfilter.daemon.lock_file import read_daemon_status
from nbfilter.errors import NBFilterError
from nbfilter.filter import Filter
from nbfilter.imap.state_files import read_account_statuses
from nbfilter.maildir.inspection import (
    MaildirSummary,
    find_interrupted_rewrites,
    find_limitations,
    summarize_maildirs,
)
from nbfilter.maildir.path_template import PathTemplate
from nbfilter.rules import RuleSet
from nbfilter.smtp import validate_proxy_settings
from nbfilter.smtp.recipient_probe import probe_recipient
from nbfilter.smtp.tls import create_relay_context
from nbfilter.util.formatting import format_count
lazy from nbfilter.imap.inspection import summarize_account

_TIMEOUT_SECONDS = 5
_MIN_FREE_BYTES = 200 << 20
_WATCHES_PER_FOLDER = 3
_WATCH_LIMIT_PATH = Path("/proc/sys/fs/inotify/max_user_watches")


class CheckResult(NamedTuple):
    """The outcome of one check. `fix` is empty if, and only if, `level` is "ok"."""

    level: Literal["ok", "warning", "problem"]
    text: str
    fix: str = ""

    @classmethod
    def from_error(cls, error: NBFilterError) -> Self:
        """Convert `error` to a problem whose fix is the error's hint."""
        return cls("problem", error.message, error.hint or "Fix that, and run nbfilter doctor again")


def run_checks(config: Config) -> Iterator[CheckResult]:
    """Yield the results of all checks of `config`. A check that raises NBFilterError yields a problem."""
    for check in (
        _check_settings,
        _check_listeners,
        _check_next_hop,
        _check_maildirs,
        _check_accounts,
        _check_state,
    ):
        try:
            yield from check(config)
        except NBFilterError as error:
            yield CheckResult.from_error(error)


def _check_settings(config: Config) -> Iterator[CheckResult]:
    validate_proxy_settings(config.proxy)
    validate_listeners(config)
    rules = RuleSet.from_config(config).rules
    yield CheckResult("ok", f"The settings and {format_count(len(rules), 'rule')} are valid")
    names = ", ".join(rule.name for rule in rules if rule.requires_authentication)
    if names and not config.filter.trusted_servers:
        fix = "Put your server's name from its Authentication-Results headers in filter.trusted_servers"
        yield CheckResult("warning", f"{names} can never hit", fix)
    elif names and config.milter.listen:
        yield CheckResult(
            "ok", f"Through the milter, {names} can hit only with the main.cf lines in docs/setup.md"
        )


def _check_listeners(config: Config) -> Iterator[CheckResult]:
    if daemon := read_daemon_status(config.state):
        yield CheckResult("ok", f"The daemon is {daemon}")
        return
    yield CheckResult("warning", "The daemon is not running", "Run nbfilter run, or systemctl start nbfilter")
    for listener, address in get_listen_addresses(config).items():
        try:
            bind_socket(address).close()
            if address.socket_path:
                Path(address.socket_path).unlink()
            yield CheckResult("ok", f"{address} is free for the {listener.name}")
        except NBFilterError as error:
            yield CheckResult.from_error(error)


def _check_next_hop(config: Config) -> Iterator[CheckResult]:
    if not (relay := config.proxy.relay):
        return
    address = relay.address
    client_class = smtplib.LMTP if relay.is_lmtp or address.socket_path else smtplib.SMTP
    host = address.socket_path or address.host
    try:
        with client_class(host, address.port, "localhost", timeout=_TIMEOUT_SECONDS) as client:
            client.ehlo_msg, other_scheme = ("LHLO", "smtp") if relay.is_lmtp else ("EHLO", "lmtp")
            if (code := client.ehlo()[0]) != 250:
                fix = f"If it speaks the other protocol, write {other_scheme}://{address}"
                yield CheckResult(
                    "problem", f"The next hop {relay} answers {client.ehlo_msg} with {code}", fix
                )
                return
            if tls_context := create_relay_context(config.proxy):
                client.starttls(context=tls_context)
            if rejection := probe_recipient(client):
                fix = "Make it accept mail from this host, as the reinjection port in docs/setup.md does"
                text = f"The next hop {relay} {rejection.description}"
                yield CheckResult("problem" if rejection.bounces_all_mail else "warning", text, fix)
                return
    except OSError as error:
        fix = "Start that server, or correct proxy.relay. Until then mail is deferred"
        yield CheckResult("problem", f"The next hop {relay} cannot be used: {error.strerror or error}", fix)
    else:
        yield CheckResult("ok", f"The next hop {relay} answers")


def _check_maildirs(config: Config) -> Iterator[CheckResult]:
    if not (path := config.maildir.path):
        if not config.imap:
            yield CheckResult(
                "warning", "No maildir is watched, so moves train nothing here", "Set maildir.path"
            )
        return
    maildirs = [maildir for maildir in summarize_maildirs(config.maildir) if maildir.folders]
    if not maildirs:
        text = f"No maildir can be read at {path}"
        if PathTemplate(path).is_single and not config.proxy.relay and not os.access(path, os.F_OK):
            yield CheckResult("warning", text, "The first delivery creates it")
        else:
            yield CheckResult("problem", text, "Correct maildir.path, or run as the mail's owner")
        return
    synced_count = sum(maildir.is_synchronized for maildir in maildirs)
    suffix = f", {synced_count} synced" if synced_count else ""
    yield CheckResult("ok", f"{format_count(len(maildirs), 'maildir')} at {path}{suffix}")
    if unwritable_paths := list(filter(None, map(_find_unwritable_directory, maildirs))):
        text = (
            f"Cannot write in {unwritable_paths[0]} ({format_count(len(unwritable_paths), 'maildir')} in all)"
        )
        fix = "Run nbfilter as the mail's owner, and list the mail root in ReadWritePaths= of the unit"
        yield CheckResult("problem", text, fix)
    yield from _check_folder_roles(maildirs)
    for limitation in find_limitations(config.maildir, bool(config.proxy.listen and not config.proxy.relay)):
        yield CheckResult("warning", *limitation)
    if rewrite_count := len(find_interrupted_rewrites(config.maildir)):
        yield CheckResult("warning", format_count(rewrite_count, "interrupted rewrite"), "Start the daemon")
    watch_count = _WATCHES_PER_FOLDER * sum(
        len(names) for maildir in maildirs for names in maildir.folders.values()
    )
    watch_limit = int(_WATCH_LIMIT_PATH.read_text())
    text = f"The folders use {watch_count:,} of {watch_limit:,} inotify watches"
    if 2 * watch_count > watch_limit:  # The IMAP server uses some too.
        yield CheckResult("warning", text, f"sysctl fs.inotify.max_user_watches={4 * watch_count}")
    else:
        yield CheckResult("ok", text)


def _find_unwritable_directory(maildir: MaildirSummary) -> Path | None:
    cur_paths = [*maildir.path.glob("cur"), *maildir.path.glob("*/cur")]
    paths = [maildir.path, *cur_paths, *(path.with_name("new") for path in cur_paths)]
    return next((path for path in paths if not os.access(path, os.R_OK | os.W_OK | os.X_OK)), None)


def _check_folder_roles(maildirs: list[MaildirSummary]) -> Iterator[CheckResult]:
    def format_folder_names(role: str) -> str:
        counts = Counter(name for maildir in maildirs for name in maildir.folders.get(role, ()))
        return ", ".join(name for name, _ in counts.most_common(5))

    for role, effect in (("junk", "The first spam creates Junk"), ("trash", "Deleted mail may count as ham")):
        if names := format_folder_names(role):
            yield CheckResult("ok", f"{role.title()} folders: {names}")
        else:
            fix = f"If yours has an unusual name, add it to maildir.{role}_folders. {effect}"
            yield CheckResult("warning", f"No {role.title()} folder was found", fix)
    if names := format_folder_names("ambiguous"):
        fix = "Add it to maildir.junk_folders or maildir.trash_folders"
        yield CheckResult("warning", f"{names} could be Junk or Trash, so it is not used for training", fix)


def _check_accounts(config: Config) -> Iterator[CheckResult]:
    for account in config.imap:
        try:
            yield from _check_account(account, config)
        except NBFilterError as error:
            yield CheckResult.from_error(error)._replace(text=f"{account.url}: {error.message}")
    for status in read_account_statuses(config.state) if read_daemon_status(config.state) else []:
        if status.error:
            yield CheckResult(
                "problem", f"In the daemon, {status}", "Fix that. The daemon reconnects by itself"
            )


def _check_account(account: ImapAccount, config: Config) -> Iterator[CheckResult]:
    summary, url = summarize_account(account, config.maildir), account.url
    yield CheckResult("ok", f"{url} accepts the login, and {'has IDLE' if summary.has_idle else 'is polled'}")
    if (path := account.password_file) and path.stat().st_mode & 0o004:
        yield CheckResult("warning", f"Other users can read {path}", f"chmod 600 {path}")
    if summary.junk_folder:
        yield CheckResult("ok", f"{url} has the Junk folder {summary.junk_folder}")
    else:
        fix = "If yours has an unusual name, add it to maildir.junk_folders. The first spam creates Junk"
        yield CheckResult("warning", f"{url} has no Junk folder", fix)
    if not summary.can_remove_original:
        text = f"{url} has neither MOVE nor UIDPLUS, so filed mail also stays in the Inbox, marked as deleted"
        yield CheckResult("warning", text, "Let your mail client expunge the Inbox")


def _check_state(config: Config) -> Iterator[CheckResult]:
    with Filter.from_config(config, RuleSet()) as mail_filter:
        damaged_count = mail_filter.count_damaged_examples()
        mail_filter.check_writable()
        status = mail_filter.get_status()
    yield CheckResult("ok", f"The training log {status.log_location} can be written")
    if damaged_count:
        text = f"{status.log_location} has {format_count(damaged_count, 'damaged training example')}"
        fix = (
            "Restore an earlier backup. Or keep the intact examples: nbfilter backup FILE, then restore FILE"
        )
        yield CheckResult("problem", text, fix)
    if config.state.stat().st_mode & 0o077:
        yield CheckResult("warning", f"Other users can access {config.state}", f"chmod 700 {config.state}")
    if (free_bytes := shutil.disk_usage(config.state).free) < _MIN_FREE_BYTES:
        yield CheckResult(
            "problem", f"Only {free_bytes >> 20} MB are free in {config.state}", "Free disk space"
        )
    text = "It has {spam:,} spam and {ham:,} ham training examples".format_map(status.label_counts)
    if status.missing_counts:
        options = " ".join(f"--{label} PATH" for label in status.missing_counts)
        fix = f"nbfilter train {options}, or sort some mail"
        yield CheckResult("warning", f"{text}, so every verdict is unsure until there are ten of each", fix)
    else:
        yield CheckResult("ok", text)
