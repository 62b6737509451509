"""The processor with an in-memory front end, which shows that it needs no maildir."""

import time
from dataclasses import replace

from nbfilter.feedback.interfaces import StoredMessage
from nbfilter.feedback.processor import FeedbackProcessor
from nbfilter.feedback.state import PendingAction, TrackedMessage
from nbfilter.mail.folder_roles import FolderRole
from nbfilter.testing.sample_messages import generate_ham
from tests.support.maildir import find_training_example

RAW = generate_ham(1)


class InMemoryAccount:
    """The parts of `ActionQueue` and `MessageSource` that a move of the message RAW uses."""

    def __init__(self):
        self.messages = {}

    def move_to(self, role):
        now, uid = time.time(), len(self.messages) + 1
        if previous := self.messages.get(uid - 1):
            self.save_message(replace(previous, removed_at=now))
        self.messages[uid] = TrackedMessage(
            id=uid,
            account_id=1,
            folder=role,
            role=role,
            location=str(uid),
            storage_id=(1, uid),
            arrived_at=now,
            pending_action=PendingAction.IDENTIFY,
        )

    def save_message(self, message):
        self.messages[message.id] = message

    def list_due(self, action, now, max_count, newest_first=False):
        message = self.messages[len(self.messages)]
        return [message] if message.pending_action is action and message.due_at <= now else []

    def find_candidates(self, message, observation):
        return [other for other in self.messages.values() if other.id < message.id]

    def list_suspect_moves(self, account_id, since, max_count):
        return []

    def get_new_mail_cutoff(self, arrived_at):
        return 0

    def read_message(self, message):
        return StoredMessage(RAW, message.storage_id, message.arrived_at)

    def get_user(self, message):
        return "ann"

    def is_synchronized(self, message):
        return False

    def is_same_copy(self, earlier, arrival):
        return False


def test_moves_in_another_front_end_train_the_filter(empty_filter):
    account, labels = InMemoryAccount(), []
    processor = FeedbackProcessor(empty_filter, account, account, False, time.time, lambda: None)
    for role in (FolderRole.INBOX, FolderRole.JUNK, FolderRole.INBOX, FolderRole.JUNK, FolderRole.ARCHIVE):
        account.move_to(role)
        processor.identify_arrivals()
        processor.train_corrections()
        labels.append(find_training_example(empty_filter, RAW, "ann"))
    assert labels == [None, ("spam", "person"), None, ("spam", "person"), ("ham", "person")]
    assert not processor.train_corrections()
