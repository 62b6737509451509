"""Verdicts and categories. A false positive is the worst error, so insufficient evidence means unsure."""

import math
from collections import Counter
from collections.abc import Collection

from nbfilter.classifier.analyzer import AnalyzedMessage
from nbfilter.classifier.builtin_ham import compute_builtin_score
from nbfilter.classifier.calibration import compute_probability
from nbfilter.classifier.correspondents import check_correspondence
from nbfilter.classifier.count_table import Features
from nbfilter.classifier.example import NO_CATEGORY
from nbfilter.classifier.features import PRIOR_WEIGHTS, compute_features
from nbfilter.classifier.model import MIN_EXAMPLES, Model, get_category_layer
from nbfilter.config import FilterSettings
from nbfilter.mail.parser import ParsedMessage
from nbfilter.mail.result import Label, Result
from nbfilter.text.sampling import list_later_excerpts
from nbfilter.text.scripts import CHINESE, LATIN, detect_script

MIN_TEXT_BYTES = 16
# A short text can resemble spam by chance, so a spam verdict needs twice the odds.
SHORT_TEXT_BYTES = 300
SHORT_TEXT_MARGIN = 0.7
# Few ham examples say little about the highest scores of ham. This is divided by the root of their number.
SCARCE_HAM_MARGIN = 6.0
# Users are expected to get ham in these. In another script, enough spam examples make up for scarce ham.
_SUPPORTED_SCRIPTS = (LATIN, CHINESE)
MIN_SPAM_PER_HAM_IN_SCRIPT = 20
NEAR_DUPLICATE_SCORE = 15.0  # in the built-in ham layer; a shared language alone does not reach it
FORCED_LOG_ODDS = 12.0
MIN_CATEGORY_EXAMPLES = 3  # in the category, and as many outside it
MIN_CATEGORY_LOG_ODDS = 3.5


def count_missing_examples(label_counts: Counter[str]) -> dict[str, int]:
    """Return how many more examples each label needs to reach MIN_EXAMPLES, omitting those that have."""
    return {label: count for label in ("spam", "ham") if (count := MIN_EXAMPLES - label_counts[label]) > 0}


def classify_message(
    model: Model,
    raw: bytes,
    message: AnalyzedMessage,
    user: str,
    settings: FilterSettings,
    categories: Collection[str] | None,
) -> Result:
    """Return the result for `user` of `raw`, analyzed as `message`. `categories` limits those predicted."""
    result = _decide_verdict(model, raw, message, user, settings)
    if model.get_category_counts(user) and result.verdict != "spam" and result.log_odds <= 0:
        result = result._replace(category=_predict_category(model, message.features, user, categories))
    if message.matched_rules:
        result = result._replace(rules=tuple(rule.name for rule in message.matched_rules))
    return result


def _decide_verdict(
    model: Model, raw: bytes, message: AnalyzedMessage, user: str, settings: FilterSettings
) -> Result:
    log_odds = model.compute_log_odds(message.features, user)
    if message.matched_rules:
        log_odds += sum(rule.shift for rule in message.matched_rules)
    if label := model.get_user_label(message.content_hash, user):
        return _force_verdict(label, log_odds, "a user labeled this message")
    for verdict in ("ham", "spam"):
        for rule in message.matched_rules:
            if rule.verdict and rule.verdict == verdict:
                return _force_verdict(rule.verdict, log_odds, f"the rule {rule.name} sets the verdict")
    if reason := check_correspondence(model, raw, message.parsed_message, user):
        return _force_verdict("ham", log_odds, reason)
    score = compute_probability(log_odds)
    if reason := _check_insufficient_evidence(model, message):
        return Result("unsure", score, log_odds, reason)
    if score < settings.ham_below:
        reason = _check_ham_verdict(model, message.parsed_message, user)
        return Result("unsure" if reason else "ham", score, log_odds, reason)
    if score <= settings.spam_above:
        return Result("unsure", score, log_odds)
    reason = _check_spam_verdict(model, message, log_odds, settings.spam_above)
    return Result("unsure" if reason else "spam", score, log_odds, reason)


def _check_ham_verdict(model: Model, message: ParsedMessage, user: str) -> str:
    """Return the reason why `message` is unsure although its score is that of ham, or ""."""
    for excerpt in list_later_excerpts(message.text):
        if model.compute_log_odds(compute_features(message._replace(text=excerpt)), user) > 0:
            return "a part of this long text scores as spam"
    return ""


def _check_spam_verdict(model: Model, message: AnalyzedMessage, log_odds: float, threshold: float) -> str:
    """Return the reason why `message` is unsure although its score exceeds `threshold`, or ""."""
    is_short = len(message.parsed_message.text[:SHORT_TEXT_BYTES].encode()) < SHORT_TEXT_BYTES
    if is_short and compute_probability(log_odds - SHORT_TEXT_MARGIN) <= threshold:
        return "a short text needs a higher score"
    margin = max(
        SHORT_TEXT_MARGIN * is_short, SCARCE_HAM_MARGIN / math.sqrt(model.statistics.by_label["ham"])
    )
    if compute_probability(log_odds - model.calibration.spam_prior - margin) <= threshold:
        return "spam needs a higher score until there are more ham examples"
    if (
        model.fit.builtin_increments
        and compute_builtin_score(model.table, message.features) < model.fit.builtin_threshold
    ):
        return "it resembles the built-in ham more than the spam examples"
    return ""


def _force_verdict(label: Label, log_odds: float, reason: str) -> Result:
    log_odds = max(log_odds, FORCED_LOG_ODDS) if label == "spam" else min(log_odds, -FORCED_LOG_ODDS)
    return Result(label, compute_probability(log_odds), log_odds, reason)


def _check_insufficient_evidence(model: Model, analyzed: AnalyzedMessage) -> str:
    """Return the reason why the message must be unsure whatever its score, or ""."""
    message, statistics = analyzed.parsed_message, model.statistics
    if count_missing_examples(statistics.by_label):
        return f"fewer than {MIN_EXAMPLES} training examples of a class"
    prefix = message.subject + message.text[:MIN_TEXT_BYTES]
    if len(prefix.encode()) < MIN_TEXT_BYTES and not (message.links or message.attachments):
        return "too little text to classify"
    # With only English ham and Chinese spam, any Chinese text would score as spam.
    script = detect_script(message.normalized_text)
    ham_count, spam_count = (statistics.by_script_and_label[script, label] for label in ("ham", "spam"))
    if (
        ham_count >= MIN_EXAMPLES
        or (script not in _SUPPORTED_SCRIPTS and spam_count >= MIN_SPAM_PER_HAM_IN_SCRIPT * (ham_count + 1))
        or compute_builtin_score(model.table, analyzed.features) > NEAR_DUPLICATE_SCORE
    ):
        return ""
    return f"fewer than {MIN_EXAMPLES} ham training examples in {script} script"


def _predict_category(
    model: Model, features: Features, user: str, categories: Collection[str] | None
) -> str | None:
    """Return the category whose log odds exceed MIN_CATEGORY_LOG_ODDS, if no other's are positive."""
    example_counts = model.get_category_counts(user)
    candidates = []
    for category, count in example_counts.items():
        is_enabled = category != NO_CATEGORY and (categories is None or category in categories)
        if is_enabled and min(count, sum(example_counts.values()) - count) >= MIN_CATEGORY_EXAMPLES:
            scores = model.table.compute_scores(features, get_category_layer(user, category))
            if (log_odds := float(scores.dot(PRIOR_WEIGHTS))) > 0:
                candidates.append((log_odds, category))
    return candidates[0][1] if len(candidates) == 1 and candidates[0][0] > MIN_CATEGORY_LOG_ODDS else None
