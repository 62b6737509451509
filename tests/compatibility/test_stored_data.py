"""The training log, snapshot, backup and text model of commit 9106ee7 open without loss."""

import json
import shutil
from compression import zstd

import pytest

from nbfilter import Filter
from tests.compatibility.support import EXAMPLE_COUNTS, EXAMPLES, FIXTURE_DIRECTORY, MESSAGES, run_command

SPAM_TASK_EXAMPLES = [example for example in EXAMPLES if example["task"] == "spam"]


def install_training_log(installation):
    installation.install_database("ledger")


def install_training_log_and_snapshot(installation):
    installation.install_database("ledger")
    snapshot = zstd.decompress((FIXTURE_DIRECTORY / "table.snapshot.zst").read_bytes())
    (installation.state_directory / "table.snapshot").write_bytes(snapshot)


def install_training_log_with_outdated_features(installation):
    """An older feature version forces retraining from the stored extracts."""
    installation.install_database("ledger", ("UPDATE ledger SET features = 1", []))


def restore_backup(installation):
    backup_path = shutil.copy(FIXTURE_DIRECTORY / "backup.sqlite", installation.directory)
    installation.run_command("restore", backup_path)


@pytest.mark.parametrize(
    "install_state",
    [
        install_training_log,
        install_training_log_and_snapshot,
        install_training_log_with_outdated_features,
        restore_backup,
    ],
)
@pytest.mark.slow
def test_every_example_keeps_its_user_label_and_source(installation, install_state):
    install_state(installation)
    status = installation.get_status("--user", "ann@example.org")
    assert status["learned"] == EXAMPLE_COUNTS
    assert status["categories"] == {"Bills": 4}
    assert installation.get_status("--user", "bob@example.org")["categories"] == {"账单": 1}

    with Filter.open(installation.state_directory) as mail_filter:
        for language in ("en", "zh"):
            assert mail_filter.classify(MESSAGES[f"untrained-spam-{language}"]).log_odds > 0
            assert mail_filter.classify(MESSAGES[f"untrained-ham-{language}"]).log_odds < 0
        assert not mail_filter.forget(MESSAGES["spam-en-25"])
        assert not mail_filter.forget(MESSAGES["spam-zh-35"], user="ann@example.org")
        for example in SPAM_TASK_EXAMPLES:
            message, label, user = MESSAGES[example["message"]], example["label"], example["user"]
            is_inferred = example["source"] == "inferred"
            if not is_inferred:
                assert mail_filter.classify(message, user=user).verdict == label, example
            # Repeating a user's label changes nothing, whereas it replaces an inferred label.
            assert mail_filter.learn(message, label, user=user) == is_inferred, example
    # A missing example, or one with the opposite label, would have changed the counts.
    assert installation.get_status()["learned"] == EXAMPLE_COUNTS


@pytest.mark.slow
def test_forgetting_every_example_restores_the_untrained_score(released_installation, tmp_path):
    message = MESSAGES["untrained-spam-en"]
    with Filter.open(tmp_path / "empty") as empty_filter:
        expected_log_odds = empty_filter.classify(message).log_odds
    with Filter.open(released_installation.state_directory) as mail_filter:
        for name, user in dict.fromkeys((example["message"], example["user"]) for example in EXAMPLES):
            assert mail_filter.forget(MESSAGES[name], user=user), name
        assert mail_filter.classify(message).log_odds == pytest.approx(expected_log_odds, abs=1e-6)
    status = released_installation.get_status("--user", "ann@example.org")
    assert status["learned"] == {"spam": 0, "ham": 0}
    assert status["categories"] == {}


def test_stored_content_hashes_match_redelivered_messages(released_installation):
    delivery_headers = b"Return-Path: <a@example.org>\nDelivered-To: b@example.org\nX-Spam-Flag: YES\n"
    with Filter.open(released_installation.state_directory) as mail_filter:
        for path in sorted(FIXTURE_DIRECTORY.glob("messages/*.eml")):
            message = path.read_bytes().replace(b"\r\n", b"\n")
            assert not mail_filter.forget(message + b"\nAppended text.\n"), path.name
            assert mail_filter.forget((delivery_headers + message).replace(b"\n", b"\r\n")), path.name


@pytest.mark.parametrize(("label", "text"), [("spam", "Claim your FREE cash prize"), ("ham", "预算和值班表")])
def test_text_model_classifies_documents(tmp_path, label, text):
    model_path = shutil.copy(FIXTURE_DIRECTORY / "text.model", tmp_path)
    document_path = tmp_path / "document.txt"
    document_path.write_text(text)
    output = run_command("text", "classify", "--json", "--model", model_path, document_path)
    assert json.loads(output)["label"] == label
