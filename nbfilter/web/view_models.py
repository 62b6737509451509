"""The view model of one message on the review page."""

from datetime import datetime
from typing import NamedTuple

from nbfilter.classifier.example import TrainingExample
from nbfilter.filter import Filter
from nbfilter.mail.result import Label
from nbfilter.web.database import VerdictRecord
from nbfilter.web.highlight import Span, highlight_words, select_informative, split_spans

_MAX_WORD_COUNT = 10
_MAX_METADATA_COUNT = 3
_PREVIEW_LENGTH = 280
_MAX_UNSPLIT_LENGTH = 360  # a shorter remainder is not worth a click


class MessageCard(NamedTuple):
    """The values that the template card.html shows for one message."""

    record: VerdictRecord
    local_time: datetime
    subject: list[Span]
    preview: list[Span]
    remainder: list[Span]  # the text after the preview
    metadata_features: dict[str, Label]
    example: TrainingExample | None  # this user's own, with a user label or an inferred label
    effective_label: Label | None  # the user label that applies, which may be in the global layer


def build_card(record: VerdictRecord, mail_filter: Filter) -> MessageCard:
    """Return the card for `record`: its stored verdict, explained by the current model of `mail_filter`."""
    message, example = record.parsed_message, mail_filter.find_example(record.content_hash, record.user)
    effective_label = mail_filter.get_user_label(record.content_hash, record.user)
    features = mail_filter.explain_parsed(message, record.result, record.user).feature_contributions
    word_labels = select_informative(features, "word", _MAX_WORD_COUNT)
    preview, remainder = highlight_words(message.text, word_labels), list[Span]()
    if len(message.text) > _MAX_UNSPLIT_LENGTH:
        preview, remainder = split_spans(preview, _PREVIEW_LENGTH)
    local_time = datetime.fromtimestamp(record.time).astimezone()
    subject = highlight_words(message.subject, word_labels)
    metadata = select_informative(features, "trait", _MAX_METADATA_COUNT)
    return MessageCard(record, local_time, subject, preview, remainder, metadata, example, effective_label)
