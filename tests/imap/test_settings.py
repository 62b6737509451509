"""The settings and options of IMAP accounts."""

from argparse import ArgumentParser

import pytest

from nbfilter.cli import run
from nbfilter.config import ImapAccount
from nbfilter.config.imap_url import ImapUrl
from nbfilter.errors import ConfigError
from nbfilter.imap.credentials import read_secret

URL = "imaps://ann@imap.example.test"
SECTION = f'[[imap]]\nurl = "{URL}"\npassword_file = "password"\n'


def resolve_config(directory, text, *arguments):
    (directory / "config.toml").write_text(text)
    run.add_arguments(parser := ArgumentParser())
    return run.resolve_daemon_config(
        parser.parse_args(["--config", str(directory / "config.toml"), *arguments])
    )


@pytest.mark.parametrize(
    ("text", "expected_name", "expected_port", "is_loopback"),
    [
        (URL, "ann@imap.example.test", 993, False),
        ("imap://Ann@example.test@[::1]:1143", "ann@example.test", 1143, True),
        ("imap://a%2Fb@localhost.example.test", "a/b@localhost.example.test", 143, False),
    ],
)
def test_url_is_parsed(text, expected_name, expected_port, is_loopback):
    url = ImapUrl.parse(text)
    assert (url.account_name, url.port, url.is_loopback) == (expected_name, expected_port, is_loopback)
    assert str(url) == text


@pytest.mark.parametrize(
    ("text", "arguments", "has_proxy"),
    [
        (SECTION, (), False),
        ("", ("--imap", URL, "--imap-password-file", "password"), False),
        (SECTION, ("--listen", "127.0.0.1:10025"), True),
        (SECTION + '[proxy]\nlisten = "127.0.0.1:10025"', (), True),
    ],
)
def test_accounts_start_no_proxy_or_maildir_unless_requested(tmp_path, text, arguments, has_proxy):
    config = resolve_config(tmp_path, text, *arguments)
    assert [str(account.url) for account in config.imap] == [URL]
    assert bool(config.proxy.listen) == bool(config.maildir.path) == has_proxy


@pytest.mark.parametrize(
    ("text", "arguments", "expected_error"),
    [
        (SECTION.replace("ann@", "ann:hunter2@"), (), "remove the password"),
        ("", ("--imap", "imaps://ann:hunter2/x@example.test"), "write imaps://"),
        ("", ("--imap", URL), "together"),
        (SECTION + 'password_command = "true"', (), "exactly one"),
        (SECTION + 'password = "hunter2"', (), "password_file"),
        ('[[imap]]\npassword_file = "password"', (), "set url"),
        (SECTION.replace("[[imap]]", "[imap]"), (), r"Write \[\[imap"),
        (SECTION * 2, (), "same account"),
    ],
)
def test_bad_settings_are_refused_without_quoting_a_password(tmp_path, text, arguments, expected_error):
    with pytest.raises(ConfigError, match=expected_error) as raised:
        resolve_config(tmp_path, text, *arguments)
    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize(
    ("command", "expected_error"), [("echo hunter2; exit 3", "status 3"), ("true", "empty")]
)
def test_a_failing_password_command_is_reported(command, expected_error):
    with pytest.raises(ConfigError, match=expected_error) as raised:
        read_secret(ImapAccount(ImapUrl.parse(URL), password_command=command))
    assert "hunter2" not in str(raised.value)
