"""Options and steps that several commands share."""

import os
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from pathlib import Path
lazy import tempfile

from nbfilter.cli import print_error
from nbfilter.config import Config, MaildirSettings
from nbfilter.config.loader import load_config
from nbfilter.config.values import parse_database_url
from nbfilter.errors import ConfigError, InputError
from nbfilter.filter import Filter
from nbfilter.mail.result import Label
from nbfilter.mail.sources import MessageFinder, MessageLocation, read_index
from nbfilter.storage.model_store import is_state_missing
from nbfilter.util.formatting import escape_unprintable, format_count

PATH_HELP = "a message, a directory of messages, a maildir or an mbox; - for standard input"


class PathArgumentError(InputError, ArgumentTypeError):
    """A command-line argument is not a usable path. If argparse catches it, it adds the option's name."""


def parse_path(text: str) -> Path:
    """Convert the argument `text` to a path, expanding a leading tilde, or raise PathArgumentError."""
    if not text.strip():  # Path("") is the working directory.
        raise PathArgumentError(f"the path {text!r} is blank")
    try:
        return Path(text).expanduser()
    except RuntimeError:
        raise PathArgumentError(f"the path {text!r} starts with an unknown home directory") from None


def add_state_options(parser: ArgumentParser) -> None:
    """Add --state, --config and --ledger, which `resolve_config` reads, to `parser`."""
    parser.add_argument("--state", type=parse_path, metavar="DIR", help="the state directory")
    parser.add_argument("--config", type=parse_path, metavar="FILE", help="the configuration file")
    parser.add_argument("--ledger", metavar="URL", help="a training log that hosts share: postgresql://...")


def add_user_option(parser: ArgumentParser) -> None:
    """Add --user to `parser`."""
    parser.add_argument("--user", metavar="NAME", help="act for one user of an installation with several")


def parse_option[T](options: Namespace, name: str, parse: Callable[[str], T], default: T) -> T:
    """Return the parsed option `name`, or `default` if it is absent. Raise ConfigError if it is invalid.

    Unlike argparse's `type=`, this does not quote the value, which may contain a password.
    """
    try:
        return default if (text := getattr(options, name)) is None else parse(text)
    except ValueError as error:
        raise ConfigError(f"bad value for --{name}: {error}") from error


def resolve_config(options: Namespace) -> Config:
    """Load the configuration file, and override it with --state and --ledger."""
    config = load_config(options.config)
    database_url = parse_option(options, "ledger", parse_database_url, config.ledger)
    return replace(config, state=options.state or config.state, ledger=database_url)


def open_filter(options: Namespace) -> Filter:
    """Open the filter that `options` select, creating its state if there is none."""
    return Filter.from_config(resolve_config(options))


@contextmanager
def avoid_creating_state(config: Config) -> Iterator[Config]:
    """For read-only commands: yield `config`, with a temporary state directory if its own has no state."""
    if config.ledger or not is_state_missing(config.state):
        yield config
        return
    with tempfile.TemporaryDirectory(prefix="nbfilter-") as directory:
        yield replace(config, state=Path(directory))


def warn_if_state_empty(mail_filter: Filter, config: Config) -> None:
    """Name `config.state` on standard error if `mail_filter` has no examples, as after a typo in --state."""
    if not mail_filter.get_status().example_count:
        print_error(f"warning: the state {config.state} is empty. Check --state, or run nbfilter train")


@contextmanager
def open_filter_read_only(config: Config) -> Iterator[Filter]:
    """Open the filter for a command that does not train: create no state, and warn of an empty one."""
    with (
        avoid_creating_state(config) as effective_config,
        Filter.from_config(effective_config) as mail_filter,
    ):
        warn_if_state_empty(mail_filter, config)
        yield mail_filter


def list_messages(paths: Iterable[str], settings: MaildirSettings | None = None) -> list[MessageLocation]:
    """List the messages in `paths` eagerly, so that a mistyped path stops a command before it starts.

    What is skipped is reported on standard error. `settings` has the user's own names of folders.
    """
    finder = MessageFinder(settings)
    locations = [*finder.find_messages(expand_source_path(name)) for name in paths]
    _print_skipped(finder)
    return locations


def format_skipped(finder: MessageFinder) -> list[str]:
    """Return one line for each folder that `finder` skipped, and for each reason that it skipped messages."""
    return [
        *(
            f"Skipped {escape_unprintable(path)}: {reason}."
            for path, reason in finder.skipped_folders.items()
        ),
        *(
            f"Skipped {format_count(count, 'message')} {reason}."
            for reason, count in finder.skip_counts.items()
        ),
    ]


def _print_skipped(finder: MessageFinder) -> None:
    for line in format_skipped(finder):
        print_error(line)


def expand_source_path(name: str) -> str | Path:
    """Validate `name`, and keep its spelling for the output unless it is - or starts with a tilde."""
    expanded_path = parse_path(name)
    return "/dev/stdin" if name == "-" else expanded_path if name.startswith("~") else name


class InputReader:
    """Reads messages, and reports and skips those that are unreadable."""

    def __init__(self) -> None:
        self.failed_locations: set[MessageLocation] = set()

    @property
    def exit_status(self) -> int:
        """1 if any message was unreadable, else 0."""
        return int(bool(self.failed_locations))

    def read_messages(self, locations: Iterable[MessageLocation]) -> Iterator[tuple[MessageLocation, bytes]]:
        """Yield each readable one of `locations` with its content."""
        for location in locations:
            try:
                yield location, location.read()
            except InputError as error:
                print_error(error)
                self.failed_locations.add(location)


def add_labeled_mail_options(parser: ArgumentParser) -> None:
    """Add --spam and --ham to `parser`."""
    for option in ("--spam", "--ham"):
        parser.add_argument(option, action="extend", nargs="+", default=[], metavar="PATH", help=PATH_HELP)


def add_attached_option(parser: ArgumentParser) -> None:
    """Add --attached to `parser`."""
    parser.add_argument(
        "--attached", action="store_true", help="use only the messages that are attached to those in PATH"
    )


def list_labeled_mail(options: Namespace) -> list[tuple[Label, MessageLocation]]:
    """Call `find_labeled_mail`, and report what it skips on standard error."""
    finder = MessageFinder(resolve_config(options).maildir)
    messages = find_labeled_mail(options, finder)
    _print_skipped(finder)
    return messages


def find_labeled_mail(options: Namespace, finder: MessageFinder) -> list[tuple[Label, MessageLocation]]:
    """List the messages of `options.index`, --spam and --ham. Raise InputError if there are none.

    A message under several paths gets the label of the most specific. Raise InputError if they are equal.
    """
    resolve_directory = cache(os.path.realpath)
    arguments: list[tuple[Label, str]] = [
        *(("spam", name) for name in options.spam),
        *(("ham", name) for name in options.ham),
    ]
    # The depth of the path that selected each message, its label and its location.
    selected: dict[tuple[str, str, int], tuple[int, Label, MessageLocation]] = {}
    real_paths = set()
    for label, name in arguments:
        path = expand_source_path(name)
        real_path = Path(path).resolve()
        real_paths.add(real_path)
        depth = len(real_path.parts)
        for location in finder.find_messages(path, label):
            directory, filename = os.path.split(location.path)
            key = (resolve_directory(directory), filename, location.message_number)
            previous_depth, previous_label, _ = selected.get(key, (-1, label, location))
            if depth == previous_depth and label != previous_label:
                raise InputError(f"{name!r} is given to both --spam and --ham")
            if depth > previous_depth:
                selected[key] = (depth, label, location)
    for folder in [folder for folder in finder.skipped_folders if Path(folder).resolve() in real_paths]:
        del finder.skipped_folders[folder]
    messages = read_index(options.index) if options.index else []
    messages += [(label, location) for _, label, location in selected.values()]
    if not messages:
        _print_skipped(finder)
        paths = ", ".join(str(path) for path in (*options.spam, *options.ham, options.index) if path)
        raise InputError(f"no messages in {paths}" if paths else "give --spam PATH, --ham PATH or an index")
    return messages
