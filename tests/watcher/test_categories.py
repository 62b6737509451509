import email
import email.policy

import pytest

from nbfilter.config import MaildirSettings
from nbfilter.feedback.state import DAY_SECONDS
from nbfilter.maildir.delivery import MaildirDelivery
from nbfilter.testing.sample_messages import compose_message, generate_ham, generate_spam
from tests.support.maildir import (
    create_maildir,
    deliver_message,
    list_messages,
    move_message,
    read_messages,
    set_flags,
)
from tests.support.state import assert_model_matches_log, get_model

CATEGORIES = ("Bills", "简报")
BILLS, NEWS = ".Bills", ".&e4BipQ-"


def generate_bill(number):
    text = f"Thanks. Your statement is ready: the balance of {37 * number} is due on the first."
    return compose_message("office@example.org", "Your water bill", text, number)


def generate_newsletter(number):
    text = f"This week in the club, issue {number}: the rota, a report from the garden, and the agenda."
    return compose_message("club@example.org", "The weekly letter", text, number)


@pytest.fixture
def maildir(maildir):
    return create_maildir(maildir, BILLS, NEWS)


def deliver_and_move(watcher, maildir, raw, folder):
    arrived = deliver_message(maildir, raw, flags="S")
    watcher.wait_until_idle()
    moved = move_message(arrived, maildir, folder)
    watcher.wait_until_idle()
    return moved


def train_categories(watcher, maildir):
    for number in range(4):
        deliver_and_move(watcher, maildir, generate_bill(number), BILLS)
        deliver_and_move(watcher, maildir, generate_newsletter(number), NEWS)


def copy_layer_counts(mail_filter):
    return get_model(mail_filter).table.layer_counts.copy()


def get_category_counts(watcher):
    watcher.filter.refresh()
    return get_model(watcher.filter).get_category_counts("")


def test_moves_train_categories_and_new_ham_gets_a_category_tag(watcher, maildir):
    watcher.start(categories=CATEGORIES)
    train_categories(watcher, maildir)
    for raw in (generate_bill(9), generate_newsletter(9), generate_ham(9), generate_spam(9)):
        deliver_message(maildir, raw)
    watcher.wait_until_idle()
    stored = read_messages(maildir) + read_messages(maildir, ".Junk")
    tagged = [email.message_from_bytes(raw, policy=email.policy.default) for raw in stored]
    assert {
        message["Subject"]: message["X-NBFilter-Category"]
        for message in tagged
        if "X-NBFilter-Category" in message
    } == {
        "Your water bill": "Bills",
        "The weekly letter": "简报",
    }
    assert watcher.filter.get_status().label_counts == {"spam": 15, "ham": 15}
    assert_model_matches_log(watcher.filter)


def test_move_to_inbox_untrains_category_but_move_to_trash_does_not(watcher, maildir):
    watcher.start(categories=CATEGORIES)
    train_categories(watcher, maildir)
    before = copy_layer_counts(watcher.filter)
    misfiled_path = deliver_and_move(watcher, maildir, generate_ham(1), BILLS)
    assert (copy_layer_counts(watcher.filter) != before).any()
    move_message(misfiled_path, maildir, "")
    move_message(list_messages(maildir, BILLS)[0], maildir, ".Trash")
    watcher.wait_until_idle()
    assert (copy_layer_counts(watcher.filter) == before).all()
    assert get_category_counts(watcher) == {"Bills": 4, "简报": 4}


@pytest.mark.parametrize("tag", [True, False])
def test_automatic_filing_does_not_train_but_its_correction_does(watcher, maildir, tag):
    watcher.start(categories=CATEGORIES, file_categories=True, tag=tag)
    train_categories(watcher, maildir)
    deliver_message(maildir, generate_bill(9))
    watcher.wait_until_idle()
    [filed] = [path for path in list_messages(maildir, BILLS) if path.read_bytes().endswith(generate_bill(9))]
    filed = set_flags(filed, "S")
    watcher.advance_clock(2 * DAY_SECONDS)
    assert get_category_counts(watcher) == {"Bills": 4, "简报": 4}
    move_message(filed, maildir, "")
    watcher.wait_until_idle()
    assert get_category_counts(watcher) == {"Bills": 4, "简报": 4, "": 1}
    assert len(list_messages(maildir)) == 1


def test_filing_by_delivery_or_sieve_does_not_train(watcher, maildir):
    watcher.start(categories=CATEGORIES)
    train_categories(watcher, maildir)
    settings = MaildirSettings(maildir, categories=CATEGORIES, file_categories=True)
    MaildirDelivery(settings).deliver_message(
        "you@example.org", "", watcher.filter.classify_and_tag(generate_newsletter(9), None, "smtp")
    )
    deliver_message(
        maildir, bytes(watcher.filter.classify_and_tag(generate_bill(9), None, "lmtp")), BILLS, flags="S"
    )
    watcher.advance_clock(2 * DAY_SECONDS)
    assert len(list_messages(maildir, NEWS)) == 5
    assert get_category_counts(watcher) == {"Bills": 4, "简报": 4}


@pytest.mark.parametrize("configured_later", [False, True])
def test_existing_messages_train_categories(watcher, maildir, configured_later):
    for number in range(5):
        deliver_message(maildir, generate_bill(number), BILLS, flags="S" * (number % 2), age=9 * DAY_SECONDS)
        deliver_message(maildir, generate_ham(number), flags="S", age=9 * DAY_SECONDS)
    if configured_later:
        watcher.start()
        watcher.stop()
    watcher.start(categories=("Bills",))
    assert get_category_counts(watcher) == {"Bills": 5, "": 5}
    assert [watcher.filter.classify(raw).category for raw in (generate_bill(9), generate_ham(9))] == [
        "Bills",
        None,
    ]


def test_forged_category_invalidates_signed_verdict(watcher):
    tagged = bytes(watcher.filter.classify_and_tag(generate_ham(1), None, "smtp"))
    assert watcher.filter.read_signed_verdict(tagged)
    assert not watcher.filter.read_signed_verdict(b"X-NBFilter-Category: Bills\n" + tagged)
