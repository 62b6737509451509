"""Assesses the history in folders of unknown role, which may be a Junk folder under an unknown name."""

import logging
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field

from nbfilter.feedback import policy
from nbfilter.feedback.inference import SpamEvidence, can_infer_ham, is_spam_folder
from nbfilter.feedback.interfaces import ActionQueue
from nbfilter.feedback.scheduling import RetryScheduler, iterate_with_deadline
from nbfilter.feedback.state import PendingAction, TrackedMessage

log = logging.getLogger(__name__)

_TIME_SLICE_SECONDS = 0.15


@dataclass
class FolderAssessor:
    """Executes the ASSESS_FOLDER actions in `queue`, with `collect_evidence` to read and score a message.

    The caller suspends inference while `is_active`, so that one model scores all folders in any order.
    """

    queue: ActionQueue
    retries: RetryScheduler
    collect_evidence: Callable[[TrackedMessage], SpamEvidence]
    clock: Callable[[], float]
    heartbeat: Callable[[], None]
    _folders: deque[list[int]] = field(default_factory=deque)  # the ids that are not scored yet
    _evidence: dict[int, SpamEvidence] = field(default_factory=dict)  # of the first folder, by id

    @property
    def is_active(self) -> bool:
        """Whether an assessment has started and is incomplete."""
        return bool(self._folders)

    def assess_folders(self) -> bool:
        """Start or continue an assessment for one time slice, and return whether there was any work."""
        if not self._folders:
            self._folders.extend(self.queue.group_due_by_folder(PendingAction.ASSESS_FOLDER, self.clock()))
        if not self._folders:
            return False
        message_ids = self._folders[0]
        for _ in iterate_with_deadline(range(len(message_ids)), _TIME_SLICE_SECONDS, self.heartbeat):
            if message := self._get_pending_message(message_ids.pop()):
                with self.retries.retry_on_error(message):
                    self._evidence[message.id] = self.collect_evidence(message)
        if not message_ids:
            self._folders.popleft()
            self._complete_folder()
        return True

    def _get_pending_message(self, message_id: int) -> TrackedMessage | None:
        message = self.queue.get_message(message_id)
        is_pending = message and message.pending_action is PendingAction.ASSESS_FOLDER
        return message if message and is_pending and message.removed_at is None else None

    def _complete_folder(self) -> None:
        is_spam, folder = is_spam_folder(list(self._evidence.values())), None
        for message_id, evidence in self._evidence.items():
            self.heartbeat()
            if message := self._get_pending_message(message_id):
                folder = message.folder
                is_ham = not is_spam and can_infer_ham(evidence)
                self.queue.save_message(policy.handle_assessed(message, is_ham))
        self._evidence.clear()
        if is_spam and folder is not None:
            log.info("Not inferring ham from the folder %r: most of its read mail scores as spam", folder)
