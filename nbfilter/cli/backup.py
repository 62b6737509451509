"""The `backup` command."""

from argparse import ArgumentParser, Namespace

from nbfilter.cli.options import add_state_options, open_filter_read_only, parse_path, resolve_config
from nbfilter.errors import InputError
from nbfilter.util.formatting import format_count


def add_arguments(parser: ArgumentParser) -> None:
    """Add the arguments of `backup` to `parser`."""
    parser.add_argument("file", type=parse_path, metavar="FILE", help="it contains excerpts of private mail")
    add_state_options(parser)


def run_command(options: Namespace) -> int:
    """Write all training examples to `options.file`."""
    config = resolve_config(options)
    with open_filter_read_only(config) as mail_filter:
        # A mistyped --state would otherwise replace a good backup with an empty one.
        if mail_filter.get_status().is_new and options.file.exists():
            raise InputError(f"{config.state} has no training examples, so {options.file} is left as it is")
        example_count = mail_filter.create_backup(options.file)
    print(f"Saved {format_count(example_count, 'training example')} to {options.file}.")
    return 0
