import re
import shutil
import subprocess
import sys
import sysconfig
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent


def test_the_wheel_contains_every_file_and_runs_outside_the_checkout(tmp_path):
    source, site_directory = tmp_path / "source", tmp_path / "site"
    shutil.copytree(ROOT / "nbfilter", source / "nbfilter", ignore=shutil.ignore_patterns("__pycache__"))
    expected_files = {str(path.relative_to(source)) for path in source.rglob("*") if path.is_file()}
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    build = "from hatchling.build import build_wheel; build_wheel('dist')"
    subprocess.run([sys.executable, "-c", build], cwd=source, check=True, capture_output=True)
    with zipfile.ZipFile(next(source.glob("dist/*.whl"))) as wheel:
        assert set(wheel.namelist()) >= expected_files
        wheel.extractall(site_directory)
    # Without the site module, the checkout's editable install cannot be imported.
    environment = {"PYTHONPATH": f"{site_directory}:{sysconfig.get_path('purelib')}", "HOME": str(tmp_path)}
    script = "from nbfilter import cli; print(cli.__file__); cli.main(['status'])"
    result = subprocess.run(
        [sys.executable, "-S", "-c", script], cwd=tmp_path, env=environment, capture_output=True, text=True
    )
    assert result.stdout.startswith(str(site_directory))
    assert "Training examples: 0 spam" in result.stdout


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="needs systemd-analyze")
@pytest.mark.parametrize("unit", ["nbfilter.service", "nbfilter.socket", "user/nbfilter.service"])
def test_the_units_pass_systemd_analyze(tmp_path, unit):
    for name in ("nbfilter.service", unit):
        text = re.sub(r"ExecStart=\S+", f"ExecStart={sys.executable}", (ROOT / "systemd" / name).read_text())
        (tmp_path / Path(name).name).write_text(text)
    command = ["systemd-analyze", "verify", "--recursive-errors=no", tmp_path / Path(unit).name]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="needs systemd-analyze")
@pytest.mark.parametrize(
    ("drop_in", "expected_lines"),
    [
        (
            "",
            ["Before: postfix@-.service", "User: vmail", "ProtectHome: read-only", "IPAddressDeny: 0.0.0.0"],
        ),
        ("several-owners.conf", ["User: root", "CapabilityBoundingSet: cap_chown cap_dac_override"]),
        ("home.conf", ["ProtectHome: no", "ReadWritePaths: -/var/vmail /home", "ProtectSystem: strict"]),
        ("remote-hosts.conf", ["User: vmail"]),
    ],
)
def test_systemd_applies_each_drop_in(tmp_path, drop_in, expected_lines):
    unit = (ROOT / "systemd/nbfilter.service").read_text()
    (tmp_path / "nbfilter.service").write_text(re.sub(r"ExecStart=\S+", f"ExecStart={sys.executable}", unit))
    (tmp_path / "nbfilter.service.d").mkdir()
    if drop_in:
        shutil.copy(ROOT / "systemd/drop-ins" / drop_in, tmp_path / "nbfilter.service.d")
    # At the debug level, it prints the unit's effective settings.
    command = ["env", "SYSTEMD_LOG_LEVEL=debug", "systemd-analyze", "verify"]
    result = subprocess.run([*command, tmp_path / "nbfilter.service"], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert [line for line in expected_lines if line not in result.stdout] == []
    assert ("IPAddressDeny:" in result.stdout) == (drop_in != "remote-hosts.conf")
