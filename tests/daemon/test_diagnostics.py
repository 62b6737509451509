import json
import os
import shutil
import subprocess
import sys

import pytest

from nbfilter.testing.daemon_process import DaemonProcess
from tests.support.maildir import create_maildir
from tests.support.smtp import SmtpSink


def run_doctor(cli, *options):
    result = cli("doctor", "--json", *options)
    checks = [json.loads(line) for line in result.out.splitlines()]
    assert all(bool(check["fix"]) == (check["level"] != "ok") for check in checks)
    assert result.status == any(check["level"] == "problem" for check in checks)
    return "\n".join(f"{check['level']}: {check['text']} => {check['fix']}" for check in checks)


@pytest.mark.parametrize("lmtp", [False, True])
def test_doctor_reports_only_ok_for_a_valid_setup(cli, tmp_path, trained_filter, lmtp):
    maildir = create_maildir(tmp_path / "Maildir", ".&V4NXPpCuTvY-", ".Deleted Items")
    with (
        SmtpSink(lmtp) as sink,
        DaemonProcess(tmp_path, "--maildir", maildir, "--relay", sink.relay) as daemon,
    ):
        report = run_doctor(cli, "--state", daemon.state)
    assert {line.partition(":")[0] for line in report.splitlines()} == {"ok"}
    for expected_text in (
        "Junk folders: 垃圾邮件",
        "Trash folders: Deleted Items",
        "inotify",
        f"{sink.relay} answers",
    ):
        assert expected_text in report
    assert not sink.messages


def test_doctor_gives_a_fix_for_each_warning_and_problem(cli, tmp_path):
    maildir = create_maildir(tmp_path / "Maildir", ".垃圾箱")
    with SmtpSink(is_lmtp=True) as sink:
        options = ("--listen", sink.address, "--relay", f"smtp://{sink.address}", "--maildir", maildir)
        report = run_doctor(cli, *options)
    for expected_text in (
        "mail would loop => Set proxy.relay",
        f"problem: cannot listen on {sink.address}",
        f"write lmtp://{sink.address}",
        "垃圾箱 could be Junk or Trash",
        "No Junk folder",
        "nbfilter train --spam PATH --ham PATH",
    ):
        assert expected_text in report
    report = run_doctor(cli, "--listen", "off", "--relay", sink.relay, "--maildir", tmp_path / "typo")
    assert "Connection refused" in report
    assert "problem: No maildir" in report
    (tmp_path / "bad.toml").write_text("[proxy]\nlisen = 1")
    assert "=> Did you mean 'listen'" in run_doctor(cli, "--config", tmp_path / "bad.toml")


@pytest.mark.skipif(os.geteuid() == 0 and not shutil.which("setpriv"), reason="root may write anywhere")
def test_doctor_reports_an_unwritable_directory(tmp_path):
    maildir = create_maildir(tmp_path / "Maildir", ".Junk")
    (maildir / ".Junk/new").chmod(0o500)
    wrapper = ["setpriv", "--bounding-set=-dac_override"] if os.geteuid() == 0 else []
    command = [*wrapper, sys.executable, "-m", "nbfilter", "doctor", "--listen", "off", "--maildir", maildir]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 1
    assert f"Cannot write in {maildir}/.Junk/new" in result.stdout


@pytest.mark.parametrize("name", ["St. John", "a; b"])
def test_doctor_keeps_punctuation_in_paths(cli, tmp_path, name):
    (tmp_path / name).touch()
    state_directory = tmp_path / name / "state"
    report = run_doctor(cli, "--listen", "off", "--state", state_directory)
    assert f"cannot use {state_directory} for the state: Not a directory => Choose another" in report
