"""Sequences of user actions that must not damage the model, for the tests and the robustness benchmark."""

import random
from collections import defaultdict
from contextlib import contextmanager
from email.parser import BytesHeaderParser
from itertools import batched
from typing import NamedTuple

import numpy as np

from nbfilter.evaluation.temporary_state import open_temporary_filter
from nbfilter.feedback.inference import SpamEvidence, can_infer_ham


class Rates(NamedTuple):
    """The fractions of spam and of ham that get the verdict spam."""

    catch_rate: float
    false_positive_rate: float


def select_examples(examples, label):
    return [example for example in examples if example.label == label]


def replace_fields(examples, **fields):
    return [example._replace(**fields) for example in examples]


def sort_by_mailing_list(examples):
    """Return `examples` grouped by their To header, largest group first, like the folders of lists."""
    groups = defaultdict(list)
    for example in examples:
        groups[str(BytesHeaderParser().parsebytes(example.raw)["To"])].append(example)
    return [*group for group in sorted(groups.values(), key=len, reverse=True)]


@contextmanager
def open_trained_filter(*batches):
    """Yield a temporary filter after one `learn_many` call for each of `batches`."""
    with open_temporary_filter() as mail_filter:
        for batch in batches:
            mail_filter.learn_many(batch)
        yield mail_filter


def train_examples(mail_filter, examples, is_bulk):
    """Train on `examples` in one call if `is_bulk`, or else in one call each."""
    for batch in [examples] if is_bulk else batched(examples, 1, strict=False):
        mail_filter.learn_many(batch)


def measure_rates(mail_filter, test_set, user=None):
    def measure_spam_fraction(label):
        messages = [example.raw for example in select_examples(test_set, label)]
        return np.mean([result.verdict == "spam" for result in mail_filter.classify_many(messages, user)])

    return Rates(measure_spam_fraction("spam"), measure_spam_fraction("ham"))


def compute_log_odds(mail_filter, test_set, user=None):
    results = mail_filter.classify_many([example.raw for example in test_set], user)
    return np.array([result.log_odds for result in results])


def measure_order_differences(history, test_set):
    """Return, for several other orders of `history`, the largest change of any log odds in `test_set`."""
    spam, ham = select_examples(history, "spam"), select_examples(history, "ham")
    shuffled = random.Random(0).sample(history, len(history))
    orders = {
        "Reversed": [history[::-1]],
        "All spam, then all ham": [spam, ham],
        "All ham, then all spam": [ham, spam],
        "Shuffled, in three calls": [shuffled[index::3] for index in range(3)],
        "30 incremental updates, then the rest": [shuffled[:30], shuffled[30:]],
    }

    def train_and_score(batches):
        with open_trained_filter(*batches) as mail_filter:
            return compute_log_odds(mail_filter, test_set)

    expected = train_and_score([history])
    return {name: np.abs(train_and_score(batches) - expected).max() for name, batches in orders.items()}


def measure_reversed_move(history, moved_ham, test_set, is_bulk):
    """Return the rates before `moved_ham`, a part of `history`, is labeled spam, meanwhile, and after."""
    with open_trained_filter(history) as mail_filter:
        rates = [measure_rates(mail_filter, test_set)]
        for label in ("spam", "ham"):
            train_examples(mail_filter, replace_fields(moved_ham, label=label), is_bulk)
            rates.append(measure_rates(mail_filter, test_set))
    return rates


def measure_later_training(history, later_examples, test_set, is_bulk):
    """Return the rates after bulk training on `history`, followed by `later_examples`."""
    with open_trained_filter(history) as mail_filter:
        train_examples(mail_filter, later_examples, is_bulk)
        return measure_rates(mail_filter, test_set)


def measure_new_user(history, second_user_examples, test_set):
    """Return the rates of the user who has `history`, and those of a user without examples."""
    with open_trained_filter(replace_fields(history, user="first")) as mail_filter:
        train_examples(mail_filter, replace_fields(second_user_examples, user="second"), is_bulk=False)
        return [measure_rates(mail_filter, test_set, user) for user in ("first", "new")]


def measure_other_users(history, mislabeled_ham, test_set, is_bulk):
    """Return the rates of other users around the time that a second user labels `mislabeled_ham` spam.

    They are those of the user with `history` before and after, and then those of a new user after.
    """
    with open_trained_filter(replace_fields(history, user="first")) as mail_filter:
        before = measure_rates(mail_filter, test_set, "first")
        train_examples(mail_filter, replace_fields(mislabeled_ham, label="spam", user="second"), is_bulk)
        return [before, *(measure_rates(mail_filter, test_set, user) for user in ("first", "new"))]


def measure_opened_spam(deliveries, test_set, opened_fraction):
    """Return the rates after a user handles `deliveries`, and leaves `opened_fraction` of spam in the Inbox.

    Mail that is left is inferred ham if the feedback policy permits. The user corrects every other error.
    """
    rng = random.Random(0)
    with open_temporary_filter() as mail_filter:
        for raw, label, *_ in deliveries:
            is_left = rng.random() < opened_fraction or label == "ham"
            result = mail_filter.classify(raw)
            if is_left and can_infer_ham(SpamEvidence(result.verdict == "spam", result=result)):
                mail_filter.learn(raw, "ham", source="inferred")
            elif result.verdict != label and not (is_left and label == "spam"):
                mail_filter.learn(raw, label)
        return measure_rates(mail_filter, test_set)
