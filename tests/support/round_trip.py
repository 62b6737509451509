"""Checks every stage that a message passes through. Shared by the property tests and the fuzzers."""

import copy
import json
from contextlib import contextmanager

from nbfilter import Filter
from nbfilter.config import FilterSettings
from nbfilter.mail.content_hash import compute_content_hash
from nbfilter.mail.parser import MAX_TEXT_LENGTH, parse_message
from tests.support.samples import train_on_samples

TRUSTED_SERVERS = ("mx",)
# A header rule decodes the whole header block, including the headers that the parsed message omits.
RULES = '[[rule]]\nname = "PRIZE"\nheader = "^subject:.*prize"\n'


@contextmanager
def open_filter_pair(state_directory):
    """Yield two trained filters on one state. The second reads the first's training log entries."""
    rules_path = state_directory / "rules.toml"
    rules_path.write_text(RULES)
    settings = FilterSettings(trusted_servers=TRUSTED_SERVERS, rules=rules_path)
    with Filter.open(state_directory, settings) as writer:
        train_on_samples(writer)
        with Filter.open(state_directory, settings) as follower:
            yield writer, follower


def check_round_trip(writer, follower, raw):
    """Parse, classify, explain, tag, store and reload `raw`, and then untrain it."""
    parsed_message, content_hash = parse_message(raw, TRUSTED_SERVERS), compute_content_hash(raw)
    assert len(parsed_message.text) <= MAX_TEXT_LENGTH
    json.dumps(parsed_message, ensure_ascii=False).encode()  # raises on a surrogate in any field

    result = writer.classify(raw)
    assert 0 <= result.score <= 1
    assert writer.explain(raw).result == result
    assert writer.classify_and_tag(raw, None, "test").result == result

    assert writer.learn(raw, "spam")
    try:
        # Training appends a flag for each matched feature rule.
        rule_flags = [f"rule {name}" for name in result.rules if name != "GTUBE"]
        expected = copy.replace(parsed_message, parser_flags=(*parsed_message.parser_flags, *rule_flags))
        assert follower.find_example(content_hash).parsed_message == expected
        assert follower.get_user_label(content_hash) == "spam"
        assert follower.classify(raw) == writer.classify(raw)
    finally:
        writer.forget(raw)
