"""The `restore` command."""

from argparse import ArgumentParser, Namespace

from nbfilter.cli.options import add_state_options, open_filter, parse_path
from nbfilter.storage.model_store import PRE_RESTORE_FILENAME
from nbfilter.util.formatting import format_count


def add_arguments(parser: ArgumentParser) -> None:
    """Add the arguments of `restore` to `parser`."""
    parser.add_argument("file", type=parse_path, metavar="FILE", help="a file that `backup` wrote")
    add_state_options(parser)


def run_command(options: Namespace) -> int:
    """Replace all training examples with those in `options.file`."""
    with open_filter(options) as mail_filter:
        replaced_count = mail_filter.get_status().example_count
        print(f"Restored {format_count(mail_filter.restore_backup(options.file), 'training example')}.")
    if replaced_count:
        print(
            f"The {replaced_count:,} from before are in {mail_filter.state_directory / PRE_RESTORE_FILENAME}."
        )
    return 0
