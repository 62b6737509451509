import json
import os
import subprocess
import sys

import pytest

from nbfilter.testing.sample_messages import generate_ham, generate_spam


def write_samples(directory, count_per_label):
    for label, generate_message in (("spam", generate_spam), ("ham", generate_ham)):
        (directory / label).mkdir()
        for seed in range(count_per_label):
            (directory / label / f"{seed}.eml").write_bytes(generate_message(seed))


@pytest.fixture
def mail_directory(tmp_path):
    write_samples(tmp_path, 12)
    return tmp_path


def run_filter(*options, raw, **streams):
    command = [sys.executable, "-m", "nbfilter", "filter", *options]
    return subprocess.run(
        command, input=raw, stderr=subprocess.PIPE, **{"stdout": subprocess.PIPE, **streams}
    )


def test_train_and_forget_are_reflected_by_classify_and_status(cli, mail_directory):
    assert "10 more spam and 10 more ham" in cli("status").out
    assert (
        "Learned 24 new messages"
        in cli("train", "--spam", mail_directory / "spam", "--ham", mail_directory / "ham").out
    )
    assert "Learned 0 new messages" in cli("train", "--spam", mail_directory / "spam").out
    (mail_directory / "new").write_bytes(generate_spam(50))
    result_json = json.loads(cli("classify", "--json", mail_directory / "new").out)
    assert (result_json["path"], result_json["verdict"]) == (str(mail_directory / "new"), "spam")
    assert result_json["score"] > 0.9
    assert result_json["log_odds"] > 2
    assert (
        "Forgot 1 message; 1 had not"
        in cli("forget", mail_directory / "spam/1.eml", mail_directory / "new").out
    )
    assert json.loads(cli("status", "--json").out)["learned"] == {"spam": 11, "ham": 12}


def test_train_reads_an_index_file(cli, mail_directory):
    (mail_directory / "index").write_text("spam spam/1.eml\nham ham/1.eml\nham ham/2.eml\n")
    assert (
        "1 spam, 2 ham"
        in cli("train", "--index", mail_directory / "index", "--state", mail_directory / "state").out
    )


def test_a_mistyped_path_stops_training_before_it_starts(cli, mail_directory):
    result = cli("train", "--spam", mail_directory / "spam", "--ham", mail_directory / "hamm")
    assert result.status == 1
    assert "hamm': No such file" in result.err
    assert json.loads(cli("status", "--json").out)["learned"] == {"spam": 0, "ham": 0}


def test_classify_skips_and_reports_an_unreadable_file(cli, mail_directory):
    (mail_directory / "ham/0.eml").write_bytes(b"\x1f\x8b damaged")
    (mail_directory / "ham/\x1b[2J").write_bytes(generate_ham(99))
    result = cli("classify", mail_directory / "ham")
    assert (result.status, len(result.out.splitlines())) == (1, 12)
    assert "0.eml" in result.err
    assert "\x1b" not in result.out


def test_filter_tags_its_input(trained_filter):
    result = run_filter("--state", trained_filter.state_directory, raw=generate_spam(1))
    assert (result.returncode, result.stderr) == (0, b"")
    assert result.stdout.startswith(b"X-NBFilter-Verdict: spam\n")
    assert result.stdout.endswith(generate_spam(1))


@pytest.mark.parametrize(
    "options", [("--state", "/dev/null/state"), ("--config", "/missing.toml"), ("--typo",)]
)
def test_filter_defers_and_echoes_the_message_on_failure(options):
    result = run_filter(*options, raw=generate_ham(1))
    assert (result.returncode, result.stdout) == (75, generate_ham(1))
    assert options[-1].encode() in result.stderr


def test_filter_defers_when_its_output_cannot_be_written():
    with open("/dev/full", "wb") as full_device:  # noqa: PTH123
        assert run_filter(raw=generate_ham(1), stdout=full_device).returncode == 75


def test_the_demo_shows_a_verdict_change(cli):
    result = cli("demo")
    assert result.status == 0
    assert result.out.rstrip().endswith("to spam.")


@pytest.mark.slow
def test_parallel_and_serial_runs_give_the_same_results(tmp_path):
    def run_command(*arguments, core_count):
        # PYTHON_CPU_COUNT selects the parallel or the serial path, whatever the machine has.
        environment = os.environ | {"PYTHON_CPU_COUNT": str(core_count)}
        command = [sys.executable, "-m", "nbfilter", *arguments, "--state", tmp_path / f"state{core_count}"]
        return subprocess.run(command, capture_output=True, env=environment)

    write_samples(tmp_path, 300)
    spam_path, ham_path = tmp_path / "spam", tmp_path / "ham"
    (ham_path / "77.eml").write_bytes(b"\x1f\x8b damaged")
    outputs = []
    for core_count in (2, 1):
        training = run_command("train", "--spam", spam_path, "--ham", ham_path, core_count=core_count)
        scoring = run_command("classify", "--json", "--user", "x", spam_path, ham_path, core_count=core_count)
        assert (training.returncode, scoring.returncode, len(scoring.stdout.splitlines())) == (1, 1, 599)
        assert b"Training examples: 300 spam, 299 ham" in training.stdout
        outputs.append(scoring.stdout)
    assert outputs[0] == outputs[1]


def test_status_counts_recent_corrections(cli, trained_filter):
    old_counts = json.loads(cli("status", "--json", "--state", trained_filter.state_directory).out)[
        "corrections"
    ]
    trained_filter.learn(generate_spam(1), "ham")
    output = cli("status", "--state", trained_filter.state_directory).out
    assert f"{old_counts['spam']} to spam, {old_counts['ham'] + 1} to ham" in output


def test_bash_completes_commands_and_options(cli):
    script = cli("completion", "bash").out
    for command_line, expected_completion in (("nbfilter doc", "doctor"), ("nbfilter run --spa", "--spamd")):
        query = f"COMP_WORDS=({command_line}); COMP_CWORD={command_line.count(' ')}"
        query += "; _shtab_nbfilter; echo $COMPREPLY"
        result = subprocess.run(["bash", "-c", f"{script}\n{query}"], capture_output=True, text=True)
        assert result.stdout.strip() == expected_completion
