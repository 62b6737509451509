"""Maps the User header to a user. By default, spamc sends the name of the account that it runs as."""

import os
import pwd
from contextlib import suppress

from nbfilter.classifier.example import normalize_username
from nbfilter.config import MaildirSettings
from nbfilter.net.interfaces import RecipientResolver

_SERVICE_ACCOUNTS = (
    "amavis daemon debian-exim debian-spamd dovecot exim mail mailnull nbfilter nobody postfix root"
    " spamassassin spamd vmail vpopmail www-data"
)


class UserResolver:
    """Resolves names through `mailboxes` if `settings.path` is set, as the proxy and the watcher do."""

    def __init__(self, settings: MaildirSettings, mailboxes: RecipientResolver) -> None:
        self._mailboxes = mailboxes if settings.path else None
        self._global_accounts = {"", *_SERVICE_ACCOUNTS.split()}
        with suppress(KeyError):
            # The daemon's account also runs the CLI commands, which train the global model.
            self._global_accounts.add(normalize_username(pwd.getpwuid(os.getuid()).pw_name))

    def get_user(self, name: str) -> str | None:
        """Return the user for `name`, or None for the global model. Without maildirs, services are global."""
        if self._mailboxes:
            return self._mailboxes.get_user(name)
        return None if (user := normalize_username(name)) in self._global_accounts else user
