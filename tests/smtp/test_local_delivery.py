import errno

import pytest

from tests.smtp.fakes import ALICE, BOB, CAROL, MESSAGE, add_fake_tag

DISK_FULL = OSError(errno.ENOSPC, "No space left on device")


@pytest.fixture
def proxy(start_proxy):
    return start_proxy()


def test_single_recipient_gets_user_verdict(proxy, client):
    assert client.send_message(MESSAGE, "", ['@hop:"alice"@example.test']) == [250]
    assert proxy.mailboxes.delivered == [(ALICE, "", add_fake_tag(MESSAGE))]


def test_multiple_recipients_get_global_verdict_once_per_mailbox(proxy, client):
    assert client.send_message(MESSAGE, "s@t", [ALICE, BOB, "alice+x@example.test"]) == [250]
    assert proxy.mailboxes.delivered == [(name, "s@t", add_fake_tag(MESSAGE, None)) for name in (ALICE, BOB)]


def test_unknown_recipient_is_rejected(client):
    lines = ["MAIL FROM:<>", "RCPT TO:<nobody@example.test>", "DATA"]
    assert [client.send_command(line).code for line in lines] == [250, 550, 503]


def test_partial_failure_defers_without_duplicates_on_retry(proxy, client, caplog):
    proxy.mailboxes.failures[BOB] = DISK_FULL
    for _ in range(3):
        assert client.send_message(MESSAGE, recipients=[ALICE, BOB, CAROL]) == [451]
    assert "No space left" in caplog.text
    proxy.mailboxes.failures.clear()
    for _ in range(2):  # The second is a new message with identical content.
        assert client.send_message(MESSAGE, recipients=[ALICE, BOB, CAROL]) == [250]
    assert [address for address, *_ in proxy.mailboxes.delivered] == [ALICE, CAROL, BOB, ALICE, BOB, CAROL]


def test_lmtp_replies_per_recipient(proxy, connect):
    proxy.mailboxes.failures[BOB] = DISK_FULL
    assert connect(proxy, "LHLO").send_message(MESSAGE, "", [ALICE, BOB, CAROL, BOB]) == [250, 451, 250, 451]
    assert [data for *_, data in proxy.mailboxes.delivered] == [
        add_fake_tag(MESSAGE, user, "lmtp") for user in ("alice", "carol")
    ]


def test_unexpected_delivery_error_defers_all_recipients(proxy, connect):
    proxy.mailboxes.failures[ALICE] = RuntimeError("injected failure")
    client = connect(proxy, "LHLO")
    assert client.send_message(MESSAGE, recipients=[ALICE, BOB]) == [451, 451]
    assert client.send_message(MESSAGE, recipients=[BOB]) == [250]


def test_unexpected_rcpt_error_closes_with_421(proxy, client):
    def raise_error(address):
        raise RuntimeError("injected failure")

    proxy.mailboxes.has_mailbox = raise_error
    client.send_command("MAIL FROM:<>")
    assert client.send_command(f"RCPT TO:<{ALICE}>").code == 421
    assert client.is_closed()
