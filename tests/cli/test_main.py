import subprocess
import sys

import pytest


@pytest.mark.parametrize(
    ("arguments", "unused_modules"),
    [
        (["--help"], {"numpy", "nbfilter.cli.options"}),
        (["filter"], {"msgspec", "tqdm", "multiprocessing", "nbfilter.cli.run", "nbfilter.daemon"}),
    ],
)
def test_command_does_not_import_unused_modules(arguments, unused_modules):
    script = (
        "import atexit, sys; from nbfilter.cli import main;"
        "atexit.register(lambda: print(*sys.modules, file=sys.stderr)); sys.exit(main())"
    )
    command = [sys.executable, "-c", script, *arguments]
    result = subprocess.run(command, input="Subject: a\n\nb", capture_output=True, text=True, check=True)
    imported_modules = set(result.stderr.split())
    assert "nbfilter.cli.main" in imported_modules
    assert imported_modules & unused_modules == set()


def test_filter_defers_when_a_dependency_cannot_be_imported():
    script = "import sys; sys.modules['numpy'] = None; from nbfilter.cli import main; sys.exit(main())"
    result = subprocess.run([sys.executable, "-c", script, "filter"], input=b"message", capture_output=True)
    assert (result.returncode, result.stdout) == (75, b"message")
    assert b"numpy" in result.stderr
