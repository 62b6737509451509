from unittest.mock import Mock

import pytest

from nbfilter.classifier import analyzer
from nbfilter.testing.sample_messages import generate_ham


@pytest.mark.parametrize("is_relayed", [True, False])
def test_message_for_100_users_is_parsed_once(
    start_proxy, connect, sink, trained_filter, monkeypatch, is_relayed
):
    trained_filter.learn(generate_ham(1), "spam", user="user7")
    monkeypatch.setattr(analyzer, "parse_message", parse_message := Mock(wraps=analyzer.parse_message))
    proxy = start_proxy(tagger=trained_filter, relay=sink.relay if is_relayed else None)
    recipients = [f"user{index}@example.test" for index in range(100)]
    assert connect(proxy, "LHLO").send_message(generate_ham(1), recipients=recipients) == [250] * 100
    assert parse_message.call_count == 1
    copies = [message.data for message in sink.messages] or [raw for *_, raw in proxy.mailboxes.delivered]
    signed_verdicts = list(map(trained_filter.read_signed_verdict, copies))
    assert [index for index, signed in enumerate(signed_verdicts) if signed.verdict == "spam"] == [7]
    assert len({signed.nonce for signed in signed_verdicts}) == 100
