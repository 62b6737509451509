"""The `rules check` command."""

from argparse import ArgumentParser, Namespace

from nbfilter.cli.options import PATH_HELP, InputReader, add_state_options, list_messages, resolve_config
from nbfilter.mail.parser import parse_message
from nbfilter.rules import RuleSet
from nbfilter.util.formatting import escape_unprintable, format_count


def add_arguments(parser: ArgumentParser) -> None:
    """Add the subcommand `check` and its arguments to `parser`."""
    subparsers = parser.add_subparsers(metavar="check", required=True)
    check_parser = subparsers.add_parser("check", help="validate the rules, and test them on any messages")
    check_parser.add_argument("paths", nargs="*", metavar="MESSAGE", help=PATH_HELP)
    add_state_options(check_parser)


def run_command(options: Namespace) -> int:
    """Load the rules, and print those that match each of `options.paths`. Return 1 if any is unreadable."""
    config = resolve_config(options)
    rule_set = RuleSet.from_config(config)
    print(
        f"{format_count(len(rule_set.rules), 'rule')} in force, from {', '.join(map(str, rule_set.files))}."
    )
    for rule in rule_set.rules:
        if rule.requires_authentication and not config.filter.trusted_servers:
            print(f"{rule.name} can never hit until filter.trusted_servers names your server.")
    reader = InputReader()
    for location, raw in reader.read_messages(list_messages(options.paths)):
        parsed_message = parse_message(raw, config.filter.trusted_servers)
        matched_rules = rule_set.match(raw, parsed_message)
        print(f"{escape_unprintable(str(location))}: {format_count(len(matched_rules), 'hit')}")
        for rule in rule_set.match_conditions(raw, parsed_message):
            outcome = rule.action if rule in matched_rules else "no hit: the sender is not proven"
            print(f"  {rule.name}: {outcome}")
    return reader.exit_status
