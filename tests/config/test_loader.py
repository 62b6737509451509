import dataclasses
import tomllib
from pathlib import Path

import pytest

from nbfilter import Filter
from nbfilter.config import Config, ImapAccount
from nbfilter.config.loader import load_config
from nbfilter.errors import ConfigError

EXAMPLE_PATH = Path(__file__).parents[2] / "config.example.toml"


def get_key_tree(table):
    return {key: get_key_tree(value) if isinstance(value, dict) else None for key, value in table.items()}


def test_the_example_has_every_setting_with_its_default():
    assert load_config(EXAMPLE_PATH) == Config()
    settings = {
        name: dict.fromkeys(vars(value)) if dataclasses.is_dataclass(value) else None
        for name, value in vars(Config()).items()
        if name not in ("config_directory", "imap")
    }
    assert get_key_tree(tomllib.loads(EXAMPLE_PATH.read_text())) == settings
    assert all(f"# {name} = " in EXAMPLE_PATH.read_text() for name in ImapAccount.__dataclass_fields__)


@pytest.mark.parametrize(
    ("text", "expected_parts"),
    [
        ("[proxy]\nlisen = 'x'", ["proxy.lisen", "Did you mean 'listen'"]),
        ("relay = 'x'", ["'relay', under [proxy]"]),
        ("[proxy]\nrelay = 'localhost:25'", ["proxy.relay", "smtp://HOST:PORT"]),
        ("[proxy]\nlisten = '127.0.0.1:99999'", ["proxy.listen", "HOST:PORT"]),
        ("[proxy]\nallow = ['everyone']", ["proxy.allow", "192.0.2.0/24"]),
        ("[maildir]\ntag = 'no'", ["maildir.tag", "true or false"]),
        ("[maildir]\njunk_folders = 'Spam'", ["maildir.junk_folders", "list"]),
        ("[filter]\nspam_above = 90", ["filter.spam_above", "0.5 to 1"]),
        ("[filter]\nspam_above = nan", ["filter.spam_above", "0.5 to 1"]),
        ("[proxy]\nworkers = true", ["proxy.workers", "whole number"]),
        ("[proxy]\nworkers = 1.5", ["proxy.workers", "whole number"]),
        ("[maildir]\ncategories = [1]", ["maildir.categories", "list"]),
        ("config_directory = '/'", ["no setting 'config_directory'"]),
        ("[milter]\nxyz = 1", ["milter.xyz", "use one of: listen"]),
        ("maildir = '~/Mail'", ["[maildir]"]),
        ("\nstate = /var/lib", ["line 2", "quotes"]),
    ],
)
def test_an_error_names_the_file_the_key_and_the_fix(tmp_path, text, expected_parts):
    (tmp_path / "my.toml").write_text(text)
    with pytest.raises(ConfigError) as error:
        load_config(tmp_path / "my.toml")
    for part in ["my.toml", *expected_parts]:
        assert part in str(error.value)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "gbk"])
def test_file_is_decoded_from_common_encodings_with_crlf(tmp_path, encoding):
    (tmp_path / "c").write_bytes(
        "state = 'here'\r\n[maildir]\r\njunk_folders = ['垃圾箱']\r\n".encode(encoding)
    )
    config = load_config(tmp_path / "c")
    assert (config.state, config.maildir.junk_folders) == (tmp_path / "here", ("垃圾箱",))


def test_default_state_is_the_systemd_or_xdg_directory(private_home, monkeypatch):
    assert load_config().state == private_home / ".local/state/nbfilter"
    monkeypatch.setenv("XDG_STATE_HOME", "/xdg")
    assert load_config().state == Path("/xdg/nbfilter")
    monkeypatch.setenv("STATE_DIRECTORY", "/var/lib/nbfilter")
    assert load_config().state == Path("/var/lib/nbfilter")


@pytest.mark.parametrize("key", ["state", "ledger", "maildir.path", "filter.rules", "proxy.relay"])
def test_a_blank_string_selects_the_default(tmp_path, key):
    (tmp_path / "config.toml").write_text(f'{key} = " "')
    assert load_config(tmp_path / "config.toml") == Config()


@pytest.mark.parametrize(
    ("line", "expected_message"),
    [
        ('maildir.junk_folders = [" "]', "maildir.junk_folders: remove the blank item"),
        ('filter.trusted_servers = ["mx", ""]', "filter.trusted_servers: remove the blank item"),
        (r'state = "a\u0000"', "state: remove the NUL"),
    ],
)
def test_blank_list_items_and_nul_characters_are_rejected(tmp_path, line, expected_message):
    (tmp_path / "config.toml").write_text(line)
    with pytest.raises(ConfigError, match=expected_message):
        load_config(tmp_path / "config.toml")


@pytest.mark.parametrize("state_dir", ["", " "])
def test_filter_open_rejects_a_blank_state_directory(tmp_path, monkeypatch, state_dir):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ConfigError, match="state_dir must not be blank"):
        Filter.open(state_dir)
