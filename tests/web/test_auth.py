from functools import partial
from urllib.parse import urlsplit

import pytest

from nbfilter.mail.content_hash import compute_content_hash
from nbfilter.testing.sample_messages import compose_message, generate_ham

ZERO_COUNTS = {"spam": 0, "ham": 0}


def test_login_sets_strict_cookie_under_per_user_path(log_in):
    session = log_in()
    assert session.login_response.status_code == 303
    assert session.token not in session.path + session.get_page().text
    assert session.path != log_in("office").path
    cookie = session.login_response.headers["Set-Cookie"].split("; ")
    assert {"HttpOnly", "SameSite=Strict", f"Path={session.path}"} <= set(cookie)


def test_token_is_required_and_responses_are_not_cached(app, log_in):
    session = log_in()
    denied_responses = [app.test_client().get(path) for path in ("/", "/?token=", "/?token=错", session.path)]
    assert [response.status_code for response in denied_responses] == [403] * 4
    for response in (*denied_responses, session.login_response, session.get_page()):
        assert response.headers["Cache-Control"] == "no-store"
        assert response.headers["Content-Security-Policy"].startswith("default-src 'none';")


def test_token_gives_access_to_one_user_only(empty_filter, record_messages, log_in):
    messages = {
        user: compose_message("club@example.org", f"For-{user}-only", "", 1)
        for user in ("", "office", "team")
    }
    for user, raw in messages.items():
        record_messages(raw, user=user)
    for user in messages:
        page = log_in(user).get_page().text
        assert [owner for owner in messages if f"For-{owner}-only" in page] == [user]
        assert "Messages a day: 1 unsure" in page
    assert (
        log_in("office").submit_form("spam", key=compute_content_hash(messages[""]).hex()).status_code == 404
    )
    assert log_in().submit_form("spam", key=compute_content_hash(messages["team"]).hex()).status_code == 404
    assert empty_filter.get_status().label_counts == ZERO_COUNTS


def test_only_loopback_hosts_are_accepted_on_any_port(app):
    def get_status_code(host):
        return app.test_client().head("/static/icon.svg", headers={"Host": host}, buffered=True).status_code

    assert {
        get_status_code(host) for host in ("localhost:9000", "127.0.0.1:1", "[::1]:8025", "localhost")
    } == {200}
    other_hosts = ("mail.example", "localhost.example", "127.0.0.1.example", "a@localhost", "192.0.2.1")
    assert {get_status_code(host) for host in other_hosts} == {400}


def test_forged_or_invalid_form_is_rejected(empty_filter, record_messages, log_in):
    record_messages(generate_ham(1))
    record_messages(generate_ham(1), user="office")
    session = log_in()
    for origin in ("http://localhost:9000", "http://mail.example", "null"):
        assert session.submit_form("spam", origin).status_code == 403
    for form_token in ("", "错", log_in("office").get_form_fields()["form_token"]):
        assert session.submit_form("spam", form_token=form_token).status_code == 403
    assert session.submit_form("junk").status_code == 400
    assert session.submit_form("spam", key="not hex").status_code == 404
    assert empty_filter.get_status().label_counts == ZERO_COUNTS


@pytest.fixture
def run_web_link(cli, config, tmp_path):
    (tmp_path / "web.toml").write_text('[web]\nlisten = "127.0.0.1:8025"')
    return partial(cli, "web-link", "--state", config.state, "--config", tmp_path / "web.toml")


def test_link_is_stable_until_revoked(run_web_link, log_in):
    link, office, session = run_web_link("--user", "Office").out, log_in("office"), log_in()
    assert link == f"http://127.0.0.1:8025/?token={office.token}\n"
    assert run_web_link("--user", "office", "--revoke").status == 0
    assert office.get_page().status_code == office.client.get(f"/?{urlsplit(link).query}").status_code == 403
    assert session.get_page().status_code == 200
    assert "no link to revoke" in run_web_link("--user", "office", "--revoke").err
    assert run_web_link("--user", "office").out not in ("", link)


def test_blank_user_name_does_not_print_global_link(run_web_link):
    result = run_web_link("--user", " ")
    assert (result.status, result.out) == (1, "")


def test_web_link_explains_how_to_enable_the_page(cli, config):
    assert "nbfilter run --web" in cli("web-link", "--state", config.state).err
