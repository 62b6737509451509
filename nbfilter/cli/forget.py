"""The `forget` command."""

from argparse import ArgumentParser, Namespace

from nbfilter.classifier.example import normalize_username
from nbfilter.cli.options import (
    PATH_HELP,
    InputReader,
    add_attached_option,
    add_state_options,
    add_user_option,
    list_messages,
    open_filter,
    resolve_config,
)
from nbfilter.errors import InputError
from nbfilter.mail.attached_messages import extract_attached_messages
from nbfilter.util.formatting import escape_unprintable, format_count
from nbfilter.util.progress import show_progress
lazy from nbfilter.imap.state_files import erase_user_indexes
lazy from nbfilter.watcher.erasure import erase_user_maildirs
lazy from nbfilter.web.recorder import erase_user_records


def add_arguments(parser: ArgumentParser) -> None:
    """Add the arguments of `forget` to `parser`."""
    parser.add_argument("paths", nargs="*", metavar="PATH", help=PATH_HELP)
    parser.epilog = "With --user and no PATH, all of that user's training examples and excerpts are erased."
    add_attached_option(parser)
    add_user_option(parser)
    add_state_options(parser)


def run_command(options: Namespace) -> int:
    """Untrain `options.paths`, or else erase `options.user`. Return 1 if a message is unreadable."""
    if not options.paths:
        return _erase_user(options)
    locations = list_messages(options.paths, resolve_config(options).maildir)
    reader = InputReader()
    with open_filter(options) as mail_filter:
        messages = reader.read_messages(show_progress(locations, len(locations), "Forgetting"))
        contents = (*(extract_attached_messages(raw) if options.attached else [raw]) for _, raw in messages)
        results = [mail_filter.forget(raw, options.user) for raw in contents]
    forgotten_count, unknown_count = results.count(True), results.count(False)
    suffix = f"; {unknown_count:,} had not been learned" if unknown_count else ""
    print(f"Forgot {format_count(forgotten_count, 'message')}{suffix}.")
    return reader.exit_status


def _erase_user(options: Namespace) -> int:
    if not options.user:
        raise InputError("give the PATH of the messages to forget, or --user NAME to erase all of a user's")
    with open_filter(options) as mail_filter:
        erase_user_indexes(mail_filter.state_directory, options.user)  # first, to stop the account's training
        erased_count = mail_filter.forget_user(options.user)
        erase_user_records(mail_filter.state_directory, normalize_username(options.user))
        existing_paths = erase_user_maildirs(mail_filter.state_directory, normalize_username(options.user))
    print(f"Erased {format_count(erased_count, 'training example')} of {escape_unprintable(options.user)}.")
    for path in existing_paths:
        print(
            f"{escape_unprintable(str(path))} still exists, so it stays indexed. Delete it, and repeat this."
        )
    return 0
