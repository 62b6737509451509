"""The processing steps that need no model, and can therefore run in any process."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

from nbfilter.classifier.count_table import Features
from nbfilter.classifier.example import (
    CATEGORY_TASK,
    NO_CATEGORY,
    SPAM_TASK,
    CategorizedMessage,
    LabeledMessage,
    TrainingExample,
    create_example,
)
from nbfilter.classifier.features import compute_features_batch
from nbfilter.mail.attached_messages import unwrap_spam_report
from nbfilter.mail.content_hash import compute_content_hash
from nbfilter.mail.parser import ParsedMessage, parse_message
from nbfilter.rules import Rule, RuleSet
from nbfilter.util.iteration import batch_by_size

_MAX_BATCH_MESSAGES = 64
_MAX_BATCH_BYTES = 1 << 20


class AnalyzedMessage(NamedTuple):
    """All that classification and training need from one message."""

    content_hash: bytes
    parsed_message: ParsedMessage
    matched_rules: list[Rule]
    features: Features


class MessageAnalyzer(NamedTuple):
    """Parses messages, matches `rules` and computes features."""

    rules: RuleSet
    trusted_servers: Collection[str]

    def analyze(self, raw: bytes) -> AnalyzedMessage:
        """Return the analysis of the message `raw`."""
        return self.analyze_many([raw])[0]

    def analyze_many(self, messages: Sequence[bytes]) -> list[AnalyzedMessage]:
        """Return the analysis of each of `messages`."""
        # Running each step on the whole batch keeps its code in the CPU cache.
        parsed_messages = [parse_message(raw, self.trusted_servers) for raw in messages]
        matched_rules = list(map(self.rules.match, messages, parsed_messages, strict=True))
        parsed_messages = list(map(_add_rule_flags, parsed_messages, matched_rules, strict=True))
        hashes = list(map(compute_content_hash, messages))
        features = compute_features_batch(parsed_messages)
        return list(map(AnalyzedMessage, hashes, parsed_messages, matched_rules, features, strict=True))

    def prepare_examples(
        self, messages: Iterable[LabeledMessage | CategorizedMessage]
    ) -> Iterator[tuple[TrainingExample, Features]]:
        """Yield each message's example and features. Raise ValueError for an invalid label or source.

        The example of a SpamAssassin report has the original's content, and the report's content hash, by
        which a later move or `forget` of the same file finds it.
        """
        for batch in batch_messages(messages, lambda message: len(message.raw)):
            originals = [unwrap_spam_report(message.raw) for message in batch]
            analyzed_messages = [
                analyzed
                if original is message.raw
                else analyzed._replace(content_hash=compute_content_hash(message.raw))
                for message, original, analyzed in zip(
                    batch, originals, self.analyze_many(originals), strict=True
                )
            ]
            for analyzed in analyzed_messages:
                # Fill this cache here: analysis runs in parallel, but the log has a single writer.
                _ = analyzed.parsed_message.serialized
            yield from map(_prepare_example, batch, analyzed_messages, strict=True)


def batch_messages[T](items: Iterable[T], get_size: Callable[[T], int]) -> Iterator[list[T]]:
    """Yield `items` in batches for `analyze_many`. A large message ends its batch, which bounds memory."""
    return batch_by_size(items, get_size, _MAX_BATCH_BYTES, _MAX_BATCH_MESSAGES)


def _add_rule_flags(parsed_message: ParsedMessage, matched_rules: list[Rule]) -> ParsedMessage:
    if not matched_rules:
        return parsed_message
    rule_flags = (f"rule {rule.name}" for rule in matched_rules if rule.is_feature)
    return parsed_message._replace(parser_flags=(*parsed_message.parser_flags, *rule_flags))


def _prepare_example(
    message: LabeledMessage | CategorizedMessage, analyzed: AnalyzedMessage
) -> tuple[TrainingExample, Features]:
    if isinstance(message, CategorizedMessage):
        task, label = CATEGORY_TASK, message.category or NO_CATEGORY
    else:
        task, label = SPAM_TASK, message.label
    return create_example(
        analyzed.content_hash, analyzed.parsed_message, task, label, message.user, message.source
    ), analyzed.features
