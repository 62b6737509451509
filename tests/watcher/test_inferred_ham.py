"""The mail that is excluded from inferred ham, with a real watcher and maildir."""

import random

import pytest

from nbfilter import Filter
from nbfilter.feedback.state import DAY_SECONDS
from nbfilter.mail.result import Result
from nbfilter.testing.sample_messages import generate_ham, generate_spam
from tests.support.maildir import create_maildir, deliver_message

INFERRED_HAM = ("ham", "inferred")


@pytest.mark.parametrize("is_history", [False, True])
@pytest.mark.parametrize("folder", ["", ".Work"])
def test_read_mail_with_spam_tag_keyword_or_verdict_is_not_inferred_ham(watcher, maildir, is_history, folder):
    (maildir / folder / "dovecot-keywords").write_text("0 Junk\n1 $Junk\n2 $NotJunk\n3 Project\n")
    cases = [
        (watcher.filter.tag(generate_ham(0), Result("spam", 0.99, 4.6)), "S", None),
        (generate_spam(0), "S", None),
        (generate_ham(1), "Sa", None),
        (generate_ham(2), "Sb", None),
        (generate_ham(3), "Sbc", INFERRED_HAM),
        *[(generate_ham(number), "Sd", INFERRED_HAM) for number in range(4, 8)],
    ]
    if not is_history:
        watcher.start()
    for raw, flags, _ in cases:
        deliver_message(maildir, raw, folder, flags=flags)
    if is_history:
        watcher.start()
    watcher.advance_clock(2 * DAY_SECONDS)
    assert [watcher.find_label(raw) for raw, *_ in cases] == [expected for *_, expected in cases]


@pytest.mark.parametrize("seed", range(3))
def test_first_start_of_empty_model_skips_spam_folder_in_any_order(watcher, maildir, tmp_path, seed):
    create_maildir(maildir, ".Quarantine", ".Work.Spam")
    cases = [
        *[(generate_ham(number), "", INFERRED_HAM) for number in range(40)],
        *[(generate_spam(number), ".Junk", ("spam", "inferred")) for number in range(40)],
        *[(generate_ham(number), ".Work", INFERRED_HAM) for number in range(40, 60)],
        *[(generate_spam(number), ".Quarantine", None) for number in range(40, 60)],
        (generate_ham(60), ".Quarantine", None),
        (generate_spam(60), ".Work", None),
        (generate_spam(61), ".Work.Spam", ("spam", "inferred")),
    ]
    for index, (raw, folder, _) in enumerate(random.Random(seed).sample(cases, len(cases))):
        deliver_message(maildir, raw, folder, flags="S", name=f"{index:04}.test")
    with Filter.open(tmp_path / "new-state") as watcher.filter:
        watcher.state_directory = watcher.filter.state_directory
        watcher.start()
        watcher.stop()
        assert [watcher.find_label(raw) for raw, *_ in cases] == [expected for *_, expected in cases]


def test_unknown_folder_is_ham_if_the_model_has_no_ham(watcher, maildir, tmp_path):
    for number in range(20):
        deliver_message(maildir, generate_spam(number), ".Junk")
        deliver_message(maildir, generate_ham(number), ".Work", flags="S")
    with Filter.open(tmp_path / "new-state") as watcher.filter:
        watcher.state_directory = watcher.filter.state_directory
        watcher.start()
        watcher.stop()
        assert watcher.filter.get_example_counts() == {"spam": 20, "ham": 20}
