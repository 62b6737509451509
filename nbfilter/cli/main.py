"""The entry point: selects a command, parses its options, and converts errors to exit statuses."""

import os
import sys
from argparse import ArgumentParser
from collections.abc import Callable, Collection, Mapping, Sequence
from types import ModuleType

from nbfilter import __version__
from nbfilter.errors import NBFilterError
from nbfilter.util.formatting import escape_unprintable
from nbfilter.util.process_tuning import limit_blas_threads, reduce_garbage_collection
lazy from nbfilter.cli import (
    backup,
    classify,
    completion,
    demo,
    doctor,
    evaluate,
    explain,
    filter,
    forget,
    restore,
    rules,
    run,
    status,
    train,
    web_link,
)
lazy from nbfilter.cli.text import commands as text

# Each command's module and summary. The lambdas keep the imports lazy.
COMMANDS: Mapping[str, tuple[Callable[[], ModuleType], str]] = {
    "run": (lambda: run, "start the proxy, the maildir watcher and the retraining worker"),
    "demo": (lambda: demo, "demonstrate the filter in a temporary directory"),
    "train": (lambda: train, "train on labeled messages"),
    "classify": (lambda: classify, "print the verdict and score of messages"),
    "filter": (lambda: filter, "tag the message on standard input, for procmail, maildrop and getmail"),
    "explain": (lambda: explain, "show why a message gets its verdict"),
    "forget": (lambda: forget, "undo the training on messages"),
    "status": (lambda: status, "show the daemon's status, the training examples and recent corrections"),
    "doctor": (lambda: doctor, "check the setup, and suggest fixes"),
    "evaluate": (lambda: evaluate, "measure accuracy on labeled messages, in a temporary state"),
    "rules": (lambda: rules, "validate the rules, and test them on messages"),
    "backup": (lambda: backup, "copy the training examples to a file, also while the daemon runs"),
    "restore": (lambda: restore, "replace the training examples with those of a backup"),
    "web-link": (lambda: web_link, "print the secret link to a user's review page"),
    "text": (lambda: text, "classify plain text into any number of classes"),
    "completion": (lambda: completion, "print a completion script for a shell"),
}


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command in `arguments` (default: those of the process), and return its exit status."""
    limit_blas_threads()
    if arguments is None:  # Not embedded in another program.
        arguments = sys.argv[1:]
        reduce_garbage_collection()
    if arguments and arguments[0] == "filter":
        return filter.defer_on_failure(lambda: _dispatch_command(arguments))
    try:
        exit_status = _dispatch_command(arguments)
        sys.stdout.flush()
    except NBFilterError as error:
        print_error(error)
        return 1
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    return exit_status


def print_error(error: object) -> None:
    """Print `error` on standard error, with control characters escaped."""
    print(f"nbfilter: {escape_unprintable(str(error))}", file=sys.stderr)


def build_parser(command_names: Collection[str]) -> ArgumentParser:
    """Return a parser for `command_names`. If it is empty, list every command, but import none."""
    parser = ArgumentParser("nbfilter", description="A mail filter that learns from what you move to Junk.")
    parser.add_argument("--version", action="version", version=f"nbfilter {__version__}")
    subparsers = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name in command_names or COMMANDS:
        load_module, summary = COMMANDS[name]
        subparser = subparsers.add_parser(name, help=summary, description=f"{summary.capitalize()}.")
        if command_names:
            load_module().add_arguments(subparser)
            subparser.set_defaults(action=load_module().run_command)
    return parser


def _dispatch_command(arguments: Sequence[str]) -> int:
    parser = build_parser(COMMANDS.keys() & arguments[:1])
    options, unknown_arguments = parser.parse_known_args(arguments or ["--help"])
    if unknown_arguments:
        # Not argparse's own message: after a mistyped --ledger, it would quote the password.
        parser.error(
            f"unrecognized arguments: {' '.join(text.partition('://')[0] for text in unknown_arguments)}"
        )
    return int(options.action(options))
