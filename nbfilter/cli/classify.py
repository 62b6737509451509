"""The `classify` command."""

import json
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from functools import cache

from nbfilter.cli.options import (
    PATH_HELP,
    InputReader,
    add_state_options,
    add_user_option,
    avoid_creating_state,
    list_messages,
    resolve_config,
    warn_if_state_empty,
)
from nbfilter.filter import Filter
from nbfilter.mail.result import Result
from nbfilter.mail.sources import MessageLocation
from nbfilter.util.formatting import escape_unprintable
from nbfilter.util.parallel import map_in_parallel


def add_arguments(parser: ArgumentParser) -> None:
    """Add the arguments of `classify`, which `explain` shares, to `parser`."""
    parser.add_argument("paths", nargs="+", metavar="PATH", help=PATH_HELP)
    parser.add_argument("--json", action="store_true", help="print one JSON object per message")
    add_user_option(parser)
    add_state_options(parser)


def format_result_json(location: MessageLocation, result: Result, **extra_keys: object) -> str:
    """Return the JSON object for the `result` of the message at `location`, followed by `extra_keys`."""
    return json.dumps(
        {
            "path": str(location),
            "verdict": result.verdict,
            "score": result.score,
            "log_odds": result.log_odds,
            "reason": result.reason,
            "category": result.category,
            "rules": result.rules,
        }
        | extra_keys
    )


def _format_result_text(location: MessageLocation, result: Result) -> str:
    return f"{result.verdict:6} {result.score:.4f} {escape_unprintable(str(location))}"


def run_command(options: Namespace) -> int:
    """Print one line for each message in `options.paths`. Return 1 if any is unreadable."""
    format_result = format_result_json if options.json else _format_result_text
    config = resolve_config(options)
    locations = list_messages(options.paths, config.maildir)
    get_process_filter = cache(lambda: Filter.from_config(effective_config))  # First called after the fork.

    def classify_chunk(chunk: Sequence[MessageLocation]) -> list[tuple[str, int]]:
        reader = InputReader()
        results = get_process_filter().classify_many(
            (raw for _, raw in reader.read_messages(chunk)), options.user
        )
        readable_locations = [location for location in chunk if location not in reader.failed_locations]
        lines = map(format_result, readable_locations, results, strict=True)
        return [("".join(f"{line}\n" for line in lines), reader.exit_status)]

    exit_status = 0
    with (
        avoid_creating_state(config) as effective_config,
        map_in_parallel(classify_chunk, locations) as chunk_results,
        get_process_filter() as mail_filter,
    ):
        warn_if_state_empty(mail_filter, config)
        for output, chunk_status in chunk_results:
            sys.stdout.write(output)
            exit_status |= chunk_status
    return exit_status
