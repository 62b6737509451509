"""Detection of a real Dovecot that keeps its control files outside the maildir."""

from pathlib import Path

from nbfilter.config import MaildirSettings
from nbfilter.maildir.inspection import find_limitations
from nbfilter.testing.sample_messages import generate_ham
from tests.servers.dovecot import USERS, Dovecot


def test_control_directory_is_detected_only_for_the_user_who_has_one(server_root, monkeypatch):
    monkeypatch.setitem(USERS, "bob", "userdb_mail=maildir:~/Maildir:CONTROL=~/control")
    with Dovecot(server_root, sieve=False) as dovecot:
        for user in ("alice", "bob"):
            dovecot.deliver_message(user, generate_ham(1))
        [limitation] = find_limitations(
            MaildirSettings(path=Path(dovecot.maildir_pattern)), is_delivering=False
        )
    assert str(dovecot.get_maildir("bob")) in limitation.text
    assert "CONTROL=" in limitation.fix
