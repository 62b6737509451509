import json
import sys
from pathlib import Path

import pytest

from nbfilter.mail import sources
from nbfilter.testing.sample_messages import generate_ham, generate_spam

MISLABELED_PATH = "ham/zz\x1b[2J"


@pytest.fixture
def corpus(tmp_path, monkeypatch):
    """Write 30 messages of each class, then one spam labeled as ham, and an index of them."""
    monkeypatch.chdir(tmp_path)
    messages = {
        f"{generate.__name__.removeprefix('generate_')}/{index:02}": generate(index)
        for index in range(30)
        for generate in (generate_spam, generate_ham)
    }
    messages[MISLABELED_PATH] = generate_spam(0)
    for name, raw in messages.items():
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_bytes(raw)
    Path("index").write_text("".join(f"{Path(name).parent} {name}\n" for name in messages))


pytestmark = pytest.mark.usefixtures("corpus")


def test_json_has_the_metrics_and_the_real_state_is_not_created(cli):
    result = cli("evaluate", "index", "--json", "--state", "real")
    report = json.loads(result.out)
    assert result.status == 0
    assert report["messages"] == {"spam": 30, "ham": 31}
    assert 0 < report["one_minus_roca_percent"] < 20
    assert report["verdicts"]["spam"]["unsure"] >= 10  # so each was scored before it was learned
    assert (
        sum(calibration_bin["messages"] for calibration_bin in report["calibration"])
        == report["taught"]
        == 61
    )
    assert [(message["path"], message["verdict"]) for message in report["misclassified"]] == [
        (MISLABELED_PATH, "spam")
    ]
    assert not Path("real").exists()


def test_the_report_starts_with_the_percentages_of_spam_and_ham_filed(cli):
    report = json.loads(cli("evaluate", "index", "--json").out)
    filed_count = report["verdicts"]["spam"]["spam"]
    assert filed_count > 1
    assert report["spam_filed_percent"] == pytest.approx(100 * filed_count / 30)
    assert report["ham_filed_percent"] == pytest.approx(100 / 31)
    assert cli("evaluate", "index").out.splitlines()[:2] == [
        f"Spam filed in Junk: {filed_count / 30:.2%} ({filed_count} of 30)",
        "Good mail filed in Junk: 3.23% (1 of 31)",
    ]


def test_directories_are_interleaved_and_paths_are_escaped(cli):
    output = cli("evaluate", "--spam", "spam", "--ham", "ham").out
    spam_row = next(line for line in output.splitlines() if line.startswith("spam "))
    assert int(spam_row.split()[1]) > 0  # in one block, all spam would come before any ham was known
    assert r"ham/zz\x1b[2J" in output
    assert "\x1b" not in output


def test_the_configured_thresholds_apply(cli):
    Path("config.toml").write_text("[filter]\nham_below = 0.0\n")
    report = json.loads(cli("evaluate", "index", "--json", "--config", "config.toml").out)
    assert report["verdicts"]["ham"]["ham"] == 0


def test_an_unreadable_message_is_reported_and_the_rest_are_measured(cli, monkeypatch):
    monkeypatch.setattr(sources, "MAX_MESSAGE_BYTES", 10_000)
    Path("spam/05").write_bytes(b"x" * 20_000)
    result = cli("evaluate", "index")
    assert result.status == 1
    assert "spam/05" in result.err
    assert "Scored 29 spam and 31 ham" in result.out


def test_the_plot_has_its_three_panels(cli):
    assert cli("evaluate", "index", "--holdout", "0.3", "--plot", "plot.svg").status == 0
    assert all(title in Path("plot.svg").read_text() for title in ("ROC", "Learning curve", "Scores"))


def test_a_missing_matplotlib_is_reported_before_the_run(cli, monkeypatch):
    monkeypatch.delitem(sys.modules, "nbfilter.evaluation.plot", raising=False)
    monkeypatch.setitem(sys.modules, "matplotlib.axes", None)
    result = cli("evaluate", "index", "--plot", "plot.png")
    assert (result.status, result.out) == (1, "")
    assert "'.[plot]'" in result.err


@pytest.mark.parametrize(
    ("arguments", "expected_error"),
    [
        ("", "give --spam PATH"),
        ("/dev/null", "no messages"),
        ("--spam spam", "no ham to evaluate"),
        ("index --holdout 0.001", "no spam and no ham held out"),
        ("index --holdout 0.999", "left to train on"),
        ("index --holdout 1", "--holdout must be"),
        ("index --holdout 0.2 --feedback daemon", "cannot be combined with"),
        ("index --noise 3", "--noise must be"),
        ("index --delay -1", "--delay must be"),
        ("index --plot plot.doc", ".png"),
        ("index --plot missing/plot.png", "no such directory"),
    ],
)
def test_invalid_arguments_give_error_that_names_the_cause(cli, arguments, expected_error):
    result = cli("evaluate", *arguments.split())
    assert (result.status, result.out) == (1, "")
    assert expected_error in result.err
