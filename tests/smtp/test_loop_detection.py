from nbfilter.config.addresses import RelayAddress, SocketAddress
from nbfilter.mail.result import UNSCORED
from nbfilter.mail.tagging import insert_result_headers
from nbfilter.smtp.loop_detection import add_pass_header, count_passes, get_time_ms
from nbfilter.testing.daemon_process import DaemonProcess
from nbfilter.testing.waiting import wait_until
from tests.smtp.fakes import MESSAGE


def simulate_relay(raw, started_ms=0):
    return bytes(
        add_pass_header(
            insert_result_headers(raw, UNSCORED, b"key", b"secret"), count_passes(raw, started_ms)
        )
    )


def test_pass_header_is_added_from_second_pass():
    after_one_pass = simulate_relay(MESSAGE)
    after_three_passes = simulate_relay(simulate_relay(after_one_pass))
    assert b"X-NBFilter-Passes" not in after_one_pass
    assert after_three_passes.count(b"X-NBFilter-Passes") == 1
    assert [count_passes(raw, 0) for raw in (MESSAGE, after_one_pass, after_three_passes)] == [0, 1, 3]


def test_restart_resets_pass_count():
    assert count_passes(simulate_relay(simulate_relay(simulate_relay(MESSAGE))), get_time_ms() + 1) == 1


def test_headers_quoted_in_body_are_not_counted():
    assert count_passes(MESSAGE + simulate_relay(simulate_relay(MESSAGE)), 0) == 0


def test_relay_to_own_listener_is_detected(start_proxy, connect, tmp_path, caplog):
    listen_address = SocketAddress(socket_path=str(tmp_path / "in"))
    assert (
        connect(
            start_proxy(listen=listen_address, relay=RelayAddress(False, listen_address))
        ).hello_reply.code
        == 421
    )
    assert caplog.text.count("it loops") == 1


def test_all_workers_use_same_helo_name(sink, connect, tmp_path):
    # Each worker admits one client, so two admitted clients are on different workers.
    config = "[proxy]\nworkers = 2\nmax_connections = 1"
    with DaemonProcess(tmp_path, "--relay", sink.relay, config=config) as daemon:
        for _ in range(2):
            wait_until(lambda: connect(daemon).hello_reply, "a worker with a free connection slot")
    greetings = [command for command in sink.commands if command.startswith("EHLO nbfilter-")]
    assert len(greetings) == 2
    assert greetings[0] == greetings[1]
