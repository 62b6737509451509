"""One authenticated IMAP connection, with only the commands that nbfilter may send.

It never sends EXPUNGE without a UID, CLOSE, APPEND, or a fetch that sets the Seen flag.
"""

import imaplib
import re
import ssl
import time
from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from itertools import batched
from threading import Event
from typing import Any, NamedTuple

from imapclient import IMAPClient
from imapclient.exceptions import LoginError, ProtocolError

from nbfilter import __version__
from nbfilter.config import ImapAccount
from nbfilter.errors import ConfigError
from nbfilter.feedback.interfaces import SourceError

INBOX = "INBOX"
_TIMEOUT_SECONDS = 45
_STOP_CHECK_SECONDS = 1.0
_FETCH_BATCH_SIZE = 500  # keeps a command line under the 8 KB that RFC 7162 recommends
_TEMPORARY_LOGIN_FAILURE = re.compile(r"\[(UNAVAILABLE|INUSE|LIMIT|SERVERBUG)\]|too many", re.IGNORECASE)

# A SEARCH response is one line, which exceeds the default limit at about 140,000 messages.
vars(imaplib)["_MAXLINE"] = 64 << 20


class AuthenticationError(ConfigError):
    """The server rejected the password or the token."""


class CommandError(OSError):
    """The server refused one command. The connection is still usable."""


class FolderStatus(NamedTuple):
    """The counters of a folder. A counter that the server did not report is 0."""

    uid_validity: int = 0
    uid_next: int = 0
    message_count: int = 0
    unseen_count: int = 0
    highest_modseq: int = 0


class ListedFolder(NamedTuple):
    """A folder in the LIST response. `name` is in modified UTF-7, and `attributes` are in lower case."""

    name: str
    delimiter: str
    attributes: frozenset[str]


class ImapConnection:
    """Connects to `account`, and logs in with `secret`, or raises AuthenticationError or SourceError.

    Methods raise SourceError if the connection fails, and CommandError if the server refuses.
    """

    def __init__(self, account: ImapAccount, secret: str) -> None:
        url = account.url
        self._secret = secret
        self._selection: tuple[str, bool] | None = None  # the folder, and whether it is writable
        self._selected_status = FolderStatus()
        self.allows_keywords = False  # in the selected folder
        try:
            with self._translate_errors(), ExitStack() as cleanup:
                is_tls = url.scheme == "imaps"
                context = ssl.create_default_context() if is_tls or not url.is_loopback else None
                self._client = IMAPClient(
                    url.host, url.port, ssl=is_tls, ssl_context=context, timeout=_TIMEOUT_SECONDS
                )
                cleanup.callback(self.close)
                self._client.folder_encode = self._client.normalise_times = False
                if context and not is_tls:
                    if not self.has_capability("STARTTLS"):
                        raise SourceError("the server does not offer STARTTLS", hint="Use imaps://")
                    self._client.starttls(context)
                self._log_in(account)
                # The library may have cached the capabilities from before the login.
                self._client._cached_capabilities = self._client._do_capabilites()
                if self.has_capability("ID"):  # 163.com refuses SELECT without it
                    with suppress(CommandError), self._translate_errors():
                        self._client.id_({"name": "nbfilter", "version": __version__})
                cleanup.pop_all()
        except CommandError as error:
            raise SourceError(str(error)) from None

    def close(self) -> None:
        """Close the socket. Unlike CLOSE, that expunges nothing."""
        with suppress(OSError):
            self._client.shutdown()

    def has_capability(self, name: str) -> bool:
        """Return whether the server advertises the capability `name`."""
        return bool(self._client.has_capability(name))

    def list_folders(self) -> list[ListedFolder]:
        """Return the folders, except for those that are shared or belong to other users."""
        _, foreign_prefixes = self._get_namespace_prefixes()
        with self._translate_errors():
            listing = self._client.list_folders()
        folders = [
            ListedFolder(
                _decode(name), _decode(delimiter), frozenset(_decode(flag).lower() for flag in flags)
            )
            for flags, delimiter, name in listing
        ]
        return [
            folder._replace(name=INBOX) if folder.name.upper() == INBOX else folder
            for folder in folders
            if folder.name.isascii() and not folder.name.startswith(foreign_prefixes)
        ]

    def create_folder(self, name: str) -> None:
        """Create the folder `name` in the personal namespace, and subscribe to it."""
        prefix, _ = self._get_namespace_prefixes()
        name = prefix + name.removeprefix(prefix)
        with self._translate_errors():
            self._client.create_folder(name)
            self._client.subscribe_folder(name)

    def get_status(self, folder: str) -> FolderStatus:
        """Return the current status of `folder`."""
        if folder == INBOX or (self._selection and self._selection[0] == folder):
            return self.examine_folder(folder)  # STATUS may be stale for the selected folder
        names = ["UIDVALIDITY", "UIDNEXT", "MESSAGES", "UNSEEN"]
        names += ["HIGHESTMODSEQ"] if self.has_capability("CONDSTORE") else []
        with self._translate_errors():
            response = self._client.folder_status(folder, names)
        return FolderStatus(*(response.get(name.encode()) or 0 for name in names))

    def examine_folder(self, folder: str) -> FolderStatus:
        """Select `folder` read-only, even if it is selected, and return its status."""
        self._select(folder, is_writable=False)
        return self._selected_status

    def select_folder(self, folder: str, uid_validity: int, is_writable: bool = False) -> None:
        """Select `folder` if necessary. Raise FileNotFoundError if it no longer has `uid_validity`."""
        if self._selection not in ((folder, True), (folder, is_writable)):
            self._select(folder, is_writable)
        if self._selected_status.uid_validity != uid_validity:
            raise FileNotFoundError(f"the UIDVALIDITY of {folder} has changed")

    def search_uids(self, *criteria: str) -> set[int]:
        """Return the UIDs in the selected folder that match `criteria`."""
        with self._translate_errors():
            return set(self._client.search(list(criteria)))

    def fetch_items(
        self, uids: Collection[int], items: Sequence[str]
    ) -> Iterator[tuple[int, dict[bytes, Any]]]:
        """Yield each of `uids` that exists in the selected folder, with its `items`."""
        for batch in batched(sorted(uids), _FETCH_BATCH_SIZE, strict=False):
            with self._translate_errors():
                responses = self._client.fetch(batch, items)
            yield from sorted(responses.items())

    def add_keyword(self, uid: int, keyword: str) -> None:
        """Add `keyword` to the message `uid` of the selected folder."""
        with self._translate_errors():
            self._client.add_flags([uid], [keyword], silent=True)

    def move_message(self, uid: int, target: str) -> None:
        """Move the message `uid` from the selected folder to `target`."""
        with self._translate_errors():
            if self.has_capability("MOVE"):
                self._client.move([uid], target)
                return
            self._client.copy([uid], target)
        self.remove_original(uid)

    def remove_original(self, uid: int) -> None:
        """Mark the message `uid`, which has been copied, as deleted. With UIDPLUS, expunge it alone."""
        with self._translate_errors():
            self._client.add_flags([uid], ["\\Deleted"], silent=True)
            if self.has_capability("UIDPLUS"):
                self._client.uid_expunge([uid])

    def wait_for_change(self, timeout_seconds: float, stop: Event) -> bool:
        """Return whether IDLE reported a change in the selected folder before the timeout or `stop`."""
        if not self.has_capability("IDLE"):
            stop.wait(timeout_seconds)
            return False
        deadline = time.monotonic() + timeout_seconds
        responses: list[tuple[object, ...]] = []
        with self._translate_errors():
            self._client.idle()
            while not (responses or stop.is_set()) and (remaining := deadline - time.monotonic()) > 0:
                responses = self._client.idle_check(min(remaining, _STOP_CHECK_SECONDS))
            responses += self._client.idle_done()[1]
        return any(response[0] != b"OK" for response in responses)

    def _select(self, folder: str, is_writable: bool) -> None:
        self._selection = None
        with self._translate_errors():
            response = self._client.select_folder(folder, readonly=not is_writable)
        self._selection = folder, is_writable
        names = (b"UIDVALIDITY", b"UIDNEXT", b"EXISTS", None, b"HIGHESTMODSEQ")
        self._selected_status = FolderStatus(*(response.get(name, 0) for name in names))
        self.allows_keywords = b"\\*" in response.get(b"PERMANENTFLAGS", ())

    def _get_namespace_prefixes(self) -> tuple[str, tuple[str, ...]]:
        """Return the prefix of the personal namespace, and those of the others."""
        if not self.has_capability("NAMESPACE"):
            return "", ()
        with self._translate_errors():
            personal, *others = self._client.namespace()
        prefixes = [_decode(prefix) for group in others for prefix, _ in group or ()]
        return _decode(personal[0][0]) if personal else "", tuple(filter(None, prefixes))

    def _log_in(self, account: ImapAccount) -> None:
        username = account.url.username
        try:
            if account.oauth_token_command:
                self._client.oauth2_login(username, self._secret)
            elif (username + self._secret).isascii():
                self._client.login(username, self._secret)
            else:
                self._client.plain_login(username, self._secret)
        except LoginError as error:
            reason = self._format_error(error)
            if isinstance(error.__context__, imaplib.IMAP4.abort) or _TEMPORARY_LOGIN_FAILURE.search(reason):
                raise SourceError(f"the login failed temporarily: {reason}") from None
            hint = "Correct the user name, password or token. Many providers require an app password"
            raise AuthenticationError(f"the server rejected the login: {reason}", hint=hint) from None

    def _format_error(self, error: Exception) -> str:
        text = str(error) or type(error).__name__
        for form in (self._secret, repr(self._secret.encode())[2:-1]):  # a server may echo the command
            text = text.replace(form, "***")
        return text[:300]

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except imaplib.IMAP4.readonly as error:
            raise CommandError(self._format_error(error)) from None
        except ProtocolError:  # its text may quote mail
            raise SourceError("the server sent an invalid response") from None
        except (imaplib.IMAP4.abort, OSError) as error:
            raise SourceError(f"the connection failed: {self._format_error(error)}") from None
        except imaplib.IMAP4.error as error:
            raise CommandError(self._format_error(error)) from None


def _decode(value: bytes | str | None) -> str:
    return value.decode("latin-1") if isinstance(value, bytes) else value or ""
