"""The command line. Each command is a module with `add_arguments(parser)` and `run_command(options)`.

`run_command` returns the exit status. A command's module is imported only when that command runs.
"""

from nbfilter.cli.main import main, print_error

__all__ = ["main", "print_error"]
