"""Smoke tests of the benchmarks, and tests of the fuzz driver."""

import pkgutil
import re
import subprocess
import sys
from pathlib import Path
from unittest.mock import Mock

import pytest

from benchmarks import comparison, tables
from nbfilter.testing.sample_messages import generate_ham, generate_spam

REPOSITORY_ROOT = Path(__file__).parent.parent


def run_python(*arguments):
    return subprocess.run([sys.executable, *arguments], cwd=REPOSITORY_ROOT, capture_output=True, text=True)


def test_every_benchmark_module_imports():
    modules = pkgutil.walk_packages([str(REPOSITORY_ROOT / "benchmarks")], "benchmarks.")
    module_names = [module.name for module in modules]
    assert {"benchmarks.speed.proxy", "benchmarks.fuzz.smtp"} <= set(module_names)
    process = run_python("-c", f"import {', '.join(module_names)}")
    assert process.returncode == 0, process.stderr


def write_corpus(directory, count_per_class):
    directory.mkdir()
    index_lines = []
    for index in range(count_per_class):
        for label, generate_message in (("spam", generate_spam), ("ham", generate_ham)):
            (directory / f"{label}{index}").write_bytes(generate_message(index))
            index_lines.append(f"{label} {label}{index}\n")
    (directory / "index").write_text("".join(index_lines))
    return directory


@pytest.fixture
def corpus_directory(tmp_path):
    return write_corpus(tmp_path / "corpus", 15)


@pytest.mark.slow
def test_robustness_benchmark_prints_its_tables(corpus_directory):
    sections = ("order", "new-user", "other-users", "opened")
    process = run_python("-m", "benchmarks.robustness", corpus_directory, "--only", *sections)
    assert process.returncode == 0, process.stderr
    assert process.stdout.count("## ") == len(sections)


@pytest.mark.slow
def test_accuracy_benchmark_prints_its_tables(corpus_directory):
    sections = ("filed", "ranking", "unfamiliar", "calibration", "protocols")
    inputs = (corpus_directory, "--unfamiliar", *[corpus_directory] * 3)
    process = run_python("-m", "benchmarks.accuracy", *inputs, "--only", *sections)
    assert process.returncode == 0, process.stderr
    assert process.stdout.count("## ") == len(sections)
    assert "Not measured" not in process.stdout


@pytest.mark.slow
def test_mailbox_sections_share_one_simulation_for_each_order(tmp_path, monkeypatch):
    run_online = Mock(wraps=comparison.run_online)
    monkeypatch.setattr(comparison, "run_online", run_online)
    runs = comparison.Comparison([], (), None, comparison.Corpus.read(write_corpus(tmp_path / "mailbox", 16)))
    for format_section in (tables.format_filed, tables.format_ranking, tables.format_mailbox):
        assert "mailbox" in "".join(format_section(runs))
    assert len({tuple(call.args[0]) for call in run_online.call_args_list}) == run_online.call_count == 5


@pytest.mark.parametrize("section", ["day-one", "daemon"])
@pytest.mark.slow
def test_day_one_with_empty_junk_files_spam_only_after_ten_corrections(tmp_path, section):
    corpus_directory = write_corpus(tmp_path / "corpus", 25)
    sizes = ("--history-size", "24", "--junk-sizes", "0", "--test-size", "26")
    process = run_python("-m", "benchmarks.accuracy", corpus_directory, *sizes, "--only", section)
    assert process.returncode == 0, process.stderr
    assert re.search(r"\| 12 \| 0 \| \S+ \([1-3] of 13\) \| 0.00% \(0 of 13\) \|", process.stdout)


@pytest.mark.parametrize(
    "command", ["html page", "html message", "names", "smtp data", "smtp arguments", "smtp replies"]
)
@pytest.mark.slow
def test_fuzzer_runs_and_records_coverage(command):
    process = run_python("-m", *f"benchmarks.fuzz.{command} --runs 20".split())
    assert process.returncode == 0, process.stderr
    assert process.stdout.startswith("20 inputs passed")
    assert "; 0 branches" not in process.stdout


def test_fuzz_driver_reports_the_same_failing_input_for_the_same_seed():
    program = (
        "from benchmarks.fuzz.driver import create_parser, run_fuzzer\n"
        "run_fuzzer(bytes.decode, create_parser(None).parse_args())"
    )
    first, second = (run_python("-c", program, "--seed", "7", "--runs", "1000") for _ in range(2))
    assert first.returncode == 1
    assert "UnicodeDecodeError" in first.stderr
    assert "of seed 7: b" in first.stderr
    assert second.stderr == first.stderr
