"""The `train` command."""

from argparse import ArgumentParser, Namespace
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

from nbfilter.classifier.analyzer import MessageAnalyzer, batch_messages
from nbfilter.classifier.count_table import Features
from nbfilter.classifier.example import LabeledMessage, TrainingExample
from nbfilter.cli import print_error
from nbfilter.cli.options import (
    PATH_HELP,
    InputReader,
    add_attached_option,
    add_labeled_mail_options,
    add_state_options,
    add_user_option,
    expand_source_path,
    find_labeled_mail,
    format_skipped,
    open_filter,
    parse_path,
    resolve_config,
)
from nbfilter.cli.status import format_example_counts
from nbfilter.config import Config
from nbfilter.errors import InputError
from nbfilter.evaluation.simulation import interleave_classes
from nbfilter.filter import Filter
from nbfilter.mail.attached_messages import extract_attached_messages
from nbfilter.mail.placeholders import is_placeholder
from nbfilter.mail.result import Label
from nbfilter.mail.sources import PLACEHOLDER_REASON, MessageFinder, MessageLocation
from nbfilter.rules import RuleSet
from nbfilter.util.formatting import escape_unprintable, format_count
from nbfilter.util.iteration import process_isolating_errors
from nbfilter.util.parallel import map_in_parallel
from nbfilter.util.progress import show_progress

type _LabeledLocation = tuple[Label, MessageLocation]
type _PreparedExample = tuple[TrainingExample, Features]
type _Outcome = _ReadMessage | str  # a string is the reason that a message was skipped

_UNREADABLE_REASON = "that could not be read"
_MAX_LISTED_FOLDERS = 50


class _ReadMessage(NamedTuple):
    name: str
    folder: str
    prepared: _PreparedExample


def add_arguments(parser: ArgumentParser) -> None:
    """Add the arguments of `train` to `parser`."""
    add_labeled_mail_options(parser)
    parser.add_argument(
        "--index", type=parse_path, metavar="FILE", help="lines of 'spam PATH' and 'ham PATH'"
    )
    sent_help = f"mail that the user sent, whose recipients and replies are never spam: {PATH_HELP}"
    parser.add_argument("--sent", action="extend", nargs="+", default=[], metavar="PATH", help=sent_help)
    add_attached_option(parser)
    add_user_option(parser)
    add_state_options(parser)


def run_command(options: Namespace) -> int:
    """Train on the labeled and the sent messages in `options`. Return 1 if any cannot be read or parsed."""
    config = resolve_config(options)
    finder = MessageFinder(config.maildir)
    sent_locations = [*finder.find_messages(expand_source_path(name), "sent") for name in options.sent]
    if options.sent and not sent_locations:
        raise InputError(f"no messages in {', '.join(options.sent)}")
    has_labeled_mail = options.spam or options.ham or options.index
    exit_status = _train_labeled(options, config) if has_labeled_mail or not options.sent else 0
    if sent_locations:
        exit_status |= _train_sent(options, sent_locations, finder)
    return exit_status


def _train_sent(options: Namespace, locations: list[MessageLocation], finder: MessageFinder) -> int:
    reader = InputReader()
    with open_filter(options) as mail_filter:
        messages = reader.read_messages(show_progress(locations, len(locations)))
        count = mail_filter.learn_sent_many((raw for _, raw in messages), options.user)
    finder.skip_counts += Counter({_UNREADABLE_REASON: len(reader.failed_locations)})
    readable_locations = (location for location in locations if location not in reader.failed_locations)
    _print_summary(Counter(("sent", location.folder) for location in readable_locations), finder)
    print(f"Learned the correspondents of {format_count(count, 'new sent message')} of {len(locations):,}.")
    return reader.exit_status


def _train_labeled(options: Namespace, config: Config) -> int:
    finder = MessageFinder(config.maildir)
    messages = interleave_classes(find_labeled_mail(options, finder))
    rule_set = RuleSet.from_config(config)
    analyzer = MessageAnalyzer(rule_set, config.filter.trusted_servers)
    prepare_chunk = partial(_prepare_chunk, analyzer, options.user, options.attached)
    read_counts: Counter[tuple[str, str]] = Counter()
    skip_counts: Counter[str] = Counter()
    with (
        map_in_parallel(prepare_chunk, messages, reserved_cores=1) as outcomes,
        Filter.from_config(config, rule_set) as mail_filter,
    ):
        examples = _select_examples(show_progress(outcomes, len(messages)), read_counts, skip_counts)
        trained_count = mail_filter.learn_prepared(examples)
        finder.skip_counts += skip_counts
        _print_summary(read_counts, finder)
        total_count = read_counts.total() + skip_counts.total()
        print(f"Learned {format_count(trained_count, 'new message')} of {total_count:,}.")
        print(format_example_counts(mail_filter.get_status()))
    return int(_UNREADABLE_REASON in skip_counts or not read_counts)


def _select_examples(
    outcomes: Iterable[_Outcome], read_counts: Counter[tuple[str, str]], skip_counts: Counter[str]
) -> Iterator[_PreparedExample]:
    """Yield the examples in `outcomes`, and update the counts. A message with both labels ends as ham."""
    names: dict[str, dict[bytes, str]] = {"spam": {}, "ham": {}}  # by label and content hash
    for outcome in outcomes:
        if isinstance(outcome, str):
            skip_counts[outcome] += 1
            continue
        example = outcome.prepared[0]
        read_counts[example.label, outcome.folder] += 1
        names[example.label][example.content_hash] = outcome.name
        spam_name, ham_name = names["spam"].get(example.content_hash), names["ham"].get(example.content_hash)
        if spam_name and ham_name:
            print_error(
                f"warning: spam {spam_name!r} and ham {ham_name!r} are the same message; it is learned as ham"
            )
        if example.label == "ham" or not ham_name:
            yield outcome.prepared


def _print_summary(read_counts: Counter[tuple[str, str]], finder: MessageFinder) -> None:
    """Print `read_counts`, which are by label and folder, and what `finder` skipped."""
    counts = sorted(read_counts.items())
    for (label, folder), count in counts[:_MAX_LISTED_FOLDERS]:
        print(f"Read {format_count(count, f'{label} message')} from {escape_unprintable(folder)}")
    if other_counts := [count for _, count in counts[_MAX_LISTED_FOLDERS:]]:
        path_count = format_count(len(other_counts), "other path")
        print(f"Read {format_count(sum(other_counts), 'message')} from {path_count}")
    for line in format_skipped(finder):
        print(line)


def _prepare_chunk(
    analyzer: MessageAnalyzer, user: str | None, attached_only: bool, chunk: Sequence[_LabeledLocation]
) -> list[_Outcome]:
    """Return the outcome of each message in `chunk`, or with `attached_only` of each attached message."""
    reader = InputReader()
    skip_reasons: list[str] = []

    def read_chunk() -> Iterator[tuple[MessageLocation, LabeledMessage]]:
        for label, location in chunk:
            for _, raw in reader.read_messages([location]):
                contents = list(extract_attached_messages(raw)) if attached_only else [raw]
                if not contents:
                    skip_reasons.append("with no attached message")
                for content in contents:
                    if not content or content.isspace():
                        skip_reasons.append("with no content")
                    elif is_placeholder(content):
                        skip_reasons.append(PLACEHOLDER_REASON)
                    else:
                        yield location, LabeledMessage(content, label, user)

    def prepare_batch(batch: Sequence[tuple[MessageLocation, LabeledMessage]]) -> Iterator[_Outcome]:
        examples = analyzer.prepare_examples(message for _, message in batch)
        for (location, _), prepared in zip(batch, examples, strict=True):
            yield _ReadMessage(str(location), location.folder, prepared)

    batches = batch_messages(read_chunk(), lambda item: len(item[1].raw))
    outcomes = [*process_isolating_errors(prepare_batch, batch, _report_parse_error) for batch in batches]
    return [*outcomes, *skip_reasons, *[_UNREADABLE_REASON] * len(reader.failed_locations)]


def _report_parse_error(item: tuple[MessageLocation, LabeledMessage], error: Exception) -> list[_Outcome]:
    print_error(f"cannot parse {str(item[0])!r}: {type(error).__name__}")  # Its text may quote the message.
    return [_UNREADABLE_REASON]
