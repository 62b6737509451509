"""The `completion` command."""

from argparse import ArgumentParser, Namespace, _SubParsersAction

import shtab

from nbfilter.cli.main import COMMANDS, build_parser

_COMPLETERS = dict.fromkeys(("FILE", "PATH", "DATA", "INDEX", "MESSAGE"), shtab.FILE) | {
    "DIR": shtab.DIRECTORY
}


def add_arguments(parser: ArgumentParser) -> None:
    """Add the arguments of `completion` to `parser`."""
    parser.add_argument("shell", choices=shtab.SUPPORTED_SHELLS)
    parser.epilog = 'For bash, add this to ~/.bashrc: eval "$(nbfilter completion bash)"'


def _add_path_completers(parser: ArgumentParser) -> None:
    for action in parser._actions:
        if isinstance(action, _SubParsersAction):
            for subparser in action.choices.values():
                _add_path_completers(subparser)
        elif action.metavar in _COMPLETERS:
            action.complete = _COMPLETERS[str(action.metavar)]  # type: ignore[attr-defined]


def run_command(options: Namespace) -> int:
    """Print the completion script for `options.shell`."""
    _add_path_completers(parser := build_parser(COMMANDS))
    print(shtab.complete(parser, options.shell))
    return 0
