"""The `explain` command."""

from argparse import Namespace
from collections.abc import Iterator

from nbfilter.classifier.explanation import Explanation, FeatureContribution
from nbfilter.cli.classify import add_arguments, format_result_json
from nbfilter.cli.options import InputReader, list_messages, open_filter_read_only, resolve_config
from nbfilter.util.formatting import escape_unprintable

__all__ = ["add_arguments", "run_command"]

_MAX_FEATURES_BY_KIND = frozendict(word=8, header=3, trait=4)  # For each label.
_MIN_WEIGHT = 0.005
_BAR_WIDTH = 20


def run_command(options: Namespace) -> int:
    """Explain the verdict on each message in `options.paths`. Return 1 if any is unreadable."""
    locations = list_messages(options.paths)
    reader = InputReader()
    with open_filter_read_only(resolve_config(options)) as mail_filter:
        for location, raw in reader.read_messages(locations):
            explanation = mail_filter.explain(raw, options.user)
            if options.json:
                features_json = {
                    label: [
                        {"kind": item.kind, "text": item.text, "weight": item.weight} for item in features
                    ]
                    for label, features in _select_top_features(explanation)
                }
                groups = explanation.group_contributions
                print(format_result_json(location, explanation.result, shares=groups, clues=features_json))
            else:
                print("\n".join(map(escape_unprintable, [str(location), *_format_lines(explanation), ""])))
    return reader.exit_status


def _select_top_features(explanation: Explanation) -> Iterator[tuple[str, list[FeatureContribution]]]:
    """Yield each label with the features of each kind that contribute most to it."""
    for label, sign in (("spam", 1), ("ham", -1)):
        features = [
            item for item in explanation.feature_contributions[::sign] if sign * item.weight > _MIN_WEIGHT
        ]
        top_features = [
            *[item for item in features if item.kind == kind][:max_count]
            for kind, max_count in _MAX_FEATURES_BY_KIND.items()
        ]
        yield label, top_features


def _format_lines(explanation: Explanation) -> Iterator[str]:
    result = explanation.result
    yield f"{result.verdict}, score {result.score:.4f}" + (f": {result.reason}" if result.reason else "")
    if result.category:
        yield f"Category: {result.category}"
    if result.rules:
        yield f"Rules: {', '.join(result.rules)}"
    yield from ("", "Log odds, for spam above zero:")
    scale = max(1.0, *map(abs, explanation.group_contributions.values()))
    for group_name, log_odds in explanation.group_contributions.items():
        bar = ("+" if log_odds > 0 else "-") * round(_BAR_WIDTH * abs(log_odds) / scale)
        yield f"  {log_odds:+7.2f}  {group_name:11} {bar}".rstrip()
    yield f"  {result.log_odds:+7.2f}  in all"
    for label, features in _select_top_features(explanation):
        if features:
            yield from ("", f"Most like {label}:")
            yield from (f"  {item.weight:+7.2f}  {item.kind:7} {item.text}" for item in features)
