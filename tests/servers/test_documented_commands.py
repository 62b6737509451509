"""Runs the shell commands and delivery agent recipes of docs/setup.md and docs/migrating.md."""

import mailbox
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from nbfilter import Filter
from nbfilter.mail.content_hash import compute_content_hash
from nbfilter.testing.daemon_process import DaemonProcess
from nbfilter.testing.sample_messages import generate_ham, generate_spam
from nbfilter.testing.waiting import wait_until
from tests.servers.dovecot import PASSWORD, Dovecot
from tests.servers.recipes import REPOSITORY, read_recipe
from tests.support.maildir import create_maildir, deliver_message, list_messages, read_messages

DAY_SECONDS = 86_400
MAIL_UID = 65534  # nobody
# Read before a test replaces HOME. Without the wheel in this cache, each installation compiles OpenCC.
PIP_CACHE_DIRECTORY = os.environ.get("PIP_CACHE_DIR") or str(Path.home() / ".cache/pip")
# The test machine has no vmail account, and may not run systemd. The one capability lets the
# substitute user read an interpreter and a checkout under root's home directory.
AS_MAIL_USER = [
    "setpriv",
    f"--reuid={MAIL_UID}",
    f"--regid={MAIL_UID}",
    "--clear-groups",
    "--inh-caps=+dac_read_search",
    "--ambient-caps=+dac_read_search",
]
SHELL_FUNCTIONS = f"""
sudo() {{ test "$1 $2" = "-u vmail"; shift 2; {" ".join(AS_MAIL_USER)} "$@"; }}
systemctl() {{ echo "systemctl $*"; }}
"""


@pytest.fixture
def bin_directory(server_root, monkeypatch):
    """A directory, first in PATH, whose `nbfilter` runs this checkout."""
    (directory := server_root / "bin").mkdir()
    (directory / "nbfilter").write_text(
        f'#!/bin/sh\nPYTHONPATH={REPOSITORY} exec {sys.executable} -m nbfilter "$@"\n'
    )
    (directory / "nbfilter").chmod(0o755)
    monkeypatch.setenv("PATH", f"{directory}:{os.environ['PATH']}")
    return directory


@pytest.fixture
def installer_environment(monkeypatch):
    monkeypatch.delenv("PYTHONPATH", raising=False)
    monkeypatch.setenv("PIP_CACHE_DIR", PIP_CACHE_DIRECTORY)
    monkeypatch.setenv("PIP_COMPILE", "0")


def run_script(script, directory):
    command = ["bash", "-e", "-o", "pipefail", "-c", SHELL_FUNCTIONS + script]
    process = subprocess.run(command, cwd=directory, capture_output=True, text=True)
    assert process.returncode == 0, process.stdout + process.stderr
    return process.stdout


def write_mbox(path, messages):
    mbox = mailbox.mbox(path)
    for raw in messages:
        mbox.add(raw)
    mbox.close()


@pytest.mark.timeout(600)
def test_installation_for_one_user(private_home, installer_environment, monkeypatch):
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}:/usr/bin:/bin")
    run_script(read_recipe("Install for one user"), REPOSITORY)
    unit = (private_home / ".config/systemd/user/nbfilter.service").read_text()
    program = re.search(r"ExecStart=(\S+)", unit)[1].replace("%h", str(private_home))
    assert "0 spam" in run_script(f"{program} status", private_home)


@pytest.mark.timeout(600)
def test_installation_for_a_mail_server(server_root, installer_environment, monkeypatch):
    for name in ("usr/local/bin", "etc/systemd/system", "home", "var/lib/nbfilter"):
        (server_root / name).mkdir(parents=True)
    os.chown(server_root / "var/lib/nbfilter", MAIL_UID, MAIL_UID)
    monkeypatch.setenv("PATH", f"{server_root}/usr/local/bin:{Path(sys.executable).parent}:/usr/bin:/bin")
    monkeypatch.setenv("HOME", str(server_root / "home"))
    script = (
        read_recipe("Install for a mail server")
        + "echo \"proxy.listen = '127.0.0.1:0'\" > /etc/nbfilter/config.toml\n"
        + read_recipe("Start the system service", {"doctor": "doctor --config /etc/nbfilter/config.toml"})
        + read_recipe("Add drop-ins, here for system users' own maildirs")
    )
    output = run_script(re.sub(r" (?=/(opt|usr|etc|var)/)", f" {server_root}", script), REPOSITORY)
    assert f"{server_root}/var/lib/nbfilter/ledger.sqlite can be written" in output
    units = {path.name for path in (server_root / "etc/systemd/system").rglob("*") if path.is_file()}
    assert units == {"nbfilter.service", "nbfilter.socket", "several-owners.conf", "home.conf"}


def test_capabilities_of_the_several_owners_drop_in_suffice(tmp_path, trained_filter):
    drop_in = (REPOSITORY / "systemd/drop-ins/several-owners.conf").read_text()
    capabilities = "".join(f",+{name.lower()}" for name in re.findall(r"CAP_(\w+)", drop_in))
    maildirs = {uid: create_maildir(tmp_path / f"users/user{uid}/Maildir") for uid in (5001, 5002)}
    for uid, maildir in maildirs.items():
        run_script(f"chown -R {uid}:{uid} .; chmod -R go= .", maildir.parent)
    options = ("--listen", "off", "--maildir", tmp_path / "users/{user}/Maildir")
    wrapper = ["setpriv", "--no-new-privs", f"--bounding-set=-all{capabilities}"]
    with DaemonProcess(tmp_path, *options, wrapper=wrapper):
        for uid, maildir in maildirs.items():
            (path := maildir / "tmp/1.test").write_bytes(generate_spam(uid))
            os.chown(path, uid, uid)
            path.chmod(0o600)
            path.rename(maildir / "new/1.test")
        wait_until(lambda: all(list_messages(path, ".Junk") for path in maildirs.values()), "filing")
    for uid, maildir in maildirs.items():
        assert trained_filter.read_signed_verdict(*read_messages(maildir, ".Junk")).verdict == "spam"
        assert {path.stat().st_uid for path in maildir.rglob("*")} == {uid}


def test_migration_commands_train_and_correct_the_daemon(server_root, bin_directory):
    (state := server_root / "state").mkdir(0o700)
    os.chown(state, MAIL_UID, MAIL_UID)
    write_mbox(server_root / "junk.mbox", map(generate_spam, range(15)))
    write_mbox(server_root / "kept.mbox", map(generate_ham, range(15)))
    (server_root / "message.eml").write_bytes(generate_ham(99))
    output = run_script(read_recipe("Train the system service", {"/var/lib/nbfilter": state}), server_root)
    assert "15 spam" in output
    assert {path.stat().st_uid for path in state.iterdir()} == {MAIL_UID}

    config = read_recipe("config.toml: train through spamd", {"7830": 0})
    with DaemonProcess(server_root, "--listen", "off", config=config, wrapper=AS_MAIL_USER) as daemon:
        substitutions = {"7830": daemon.addresses["spamd"].port, "/var/lib/nbfilter": state}
        output = run_script(read_recipe("Correct one message", substitutions), server_root)
    assert output == "Message successfully un/learned\nForgot 1 message.\n"
    with Filter.open(state) as mail_filter:
        assert mail_filter.get_user_label(compute_content_hash(generate_ham(99))) is None
        assert mail_filter.classify(generate_spam(99)).verdict == "spam"


def test_trial_lists_only_disagreements_and_changes_no_mail(tmp_path, bin_directory):
    maildir = create_maildir(tmp_path / "Maildir", ".Junk")
    for index, age_days in enumerate([7.5] * 15 + [6.5] * 2):
        deliver_message(maildir, generate_spam(index), ".Junk", age=age_days * DAY_SECONDS)
        deliver_message(maildir, generate_ham(index), flags="S", age=age_days * DAY_SECONDS)
    false_positive = deliver_message(maildir, generate_ham(50), ".Junk").relative_to(maildir)
    false_negative = deliver_message(maildir, generate_spam(50)).relative_to(maildir)
    original_files = {path: path.read_bytes() for path in maildir.rglob("*") if path.is_file()}
    script = read_recipe("Side-by-side trial", {"/var/vmail/example.org/alice": tmp_path})
    report = run_script(script, tmp_path).partition("In Junk, but not spam to nbfilter:\n")[2]
    assert re.sub(r" +\d\.\d{4}", "", report).splitlines() == [
        f"ham {false_positive}",
        "In the Inbox, but spam to nbfilter:",
        f"spam {false_negative}",
    ]
    assert {path: path.read_bytes() for path in maildir.rglob("*") if path.is_file()} == original_files


@pytest.fixture
def user_maildir(server_root, private_home, trained_state_template, monkeypatch):
    """The maildir of a user whose default state is trained. Other accounts can reach its parent, HOME."""
    home = shutil.copytree(private_home, server_root / "home")
    monkeypatch.setenv("HOME", str(home))
    shutil.copytree(trained_state_template, home / ".local/state/nbfilter")
    return create_maildir(home / "Maildir", ".Junk")


@pytest.mark.parametrize(("command", "name"), [("procmail -m", ".procmailrc"), ("maildrop", ".mailfilter")])
def test_delivery_agent_files_spam(user_maildir, bin_directory, command, name):
    home = user_maildir.parent
    # Both programs take HOME from the account, and set their own PATH.
    settings = f'HOME="{home}"\nPATH="{bin_directory}:/usr/bin:/bin"\n'
    (home / name).write_text(settings + read_recipe(name))
    (home / name).chmod(0o600)
    for raw in (generate_spam(1), b"X-Spam-Flag: YES\n" + generate_ham(1)):
        subprocess.run([*command.split(), home / name], input=raw, check=True)
    [spam], [ham] = read_messages(user_maildir, ".Junk"), read_messages(user_maildir)
    assert b"X-NBFilter-Verdict: spam" in spam
    assert b"X-NBFilter-Verdict: ham" in ham


def test_getmail_delivers_tagged_mail(server_root, user_maildir, bin_directory):
    home = user_maildir.parent
    (server_root / "dovecot").mkdir()
    with Dovecot(server_root / "dovecot") as dovecot:
        dovecot.deliver_message("alice", generate_spam(1))
        (home / "getmailrc").write_text(
            "[retriever]\ntype = SimpleIMAPRetriever\nserver = 127.0.0.1\n"
            f"port = {dovecot.imap_address.port}\nusername = alice\npassword = {PASSWORD}\n"
            f"[destination]\ntype = Maildir\npath = {user_maildir}/\n"
            + read_recipe("getmailrc", {"/usr/local/bin": bin_directory})
        )
        run_script(f"chown -R {MAIL_UID} .; sudo -u vmail getmail --getmaildir .", home)
    [raw] = read_messages(user_maildir)
    assert b"X-Spam-Flag: YES" in raw
