"""The configured path: one maildir, or a template such as /var/vmail/{domain}/{user}/Maildir."""

import errno
import os
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

from nbfilter.maildir.accounts import list_accounts
from nbfilter.maildir.directory import Maildir, MaildirHandle, suppress_and_log_os_errors

_PLACEHOLDER = re.compile(r"\{(user|domain)\}")
# No value can be "..", hold a slash or name a hidden folder.
_VALUE_PATTERN = r"[^./@\x00-\x1f\ud800-\udfff][^/@\x00-\x1f\ud800-\udfff]*"


class PathTemplate:
    """Maps addresses to maildirs by the `{user}` and `{domain}` in `path`. `is_single` if it has neither."""

    def __init__(self, path: Path) -> None:
        parts = path.expanduser().absolute().parts
        fixed_count = next(
            (index for index, part in enumerate(parts) if _PLACEHOLDER.search(part)), len(parts)
        )
        self.base = Path(*parts[:fixed_count])
        self._levels = parts[fixed_count:]
        self._regex = _compile_template("/".join(self._levels))
        self.is_single = not self._levels

    def find_maildir(self, address: str, delimiters: str = "+") -> Maildir | None:
        """Return the maildir of `address`. With placeholders, return None unless it exists.

        Each of `delimiters` starts an address extension, and the longest existing user name wins. Raise
        OSError if the path holds accounts, since no address identifies one of them.
        """
        if self.is_single:
            if accounts := list_accounts(self.base):
                reason = f"maildir.path holds accounts: to deliver, set it to one, such as {accounts[0]!r}"
                raise OSError(errno.EINVAL, reason, str(self.base))
            return Maildir(self.base)
        for variant in dict.fromkeys((address.lower(), address)):
            local_part, _, domain = variant.partition("@")
            extension_starts = [
                index for index, character in enumerate(local_part) if character in delimiters
            ]
            for user in (local_part[:end] for end in (len(local_part), *reversed(extension_starts))):
                if maildir := self._expand_placeholders(
                    {"user": user, "domain": domain.lower().removesuffix(".")}
                ):
                    with suppress(FileNotFoundError, NotADirectoryError), MaildirHandle(maildir):
                        return maildir
        return None

    def parse_user(self, path: Path) -> str | None:
        """Return the user whose maildir is or was at `path`, or None if it does not match the template."""
        maildir = path.is_relative_to(self.base) and self._match_maildir(path.relative_to(self.base).parts)
        return maildir.user if maildir else None

    def has_base_directory(self) -> bool:
        """Return whether the part of the path before the first placeholder is an accessible directory."""
        return os.path.isdir(self.base)  # noqa: PTH112 (Path.is_dir raises if a parent is inaccessible)

    def discover_maildirs(self, before_listing: Callable[[Path], None] = lambda _: None) -> Iterator[Maildir]:
        """Yield the existing maildirs. Call `before_listing` for each directory that is searched.

        A path without placeholders yields its accounts, if it has any, or else itself.
        """
        if self.is_single and (accounts := list_accounts(self.base, before_listing)):
            yield from (Maildir(self.base, (account,)) for account in accounts)
        elif self.has_base_directory():
            yield from self._discover_below((), before_listing)

    def _discover_below(
        self, subdirectories: tuple[str, ...], before_listing: Callable[[Path], None]
    ) -> Iterator[Maildir]:
        if len(subdirectories) == len(self._levels):
            if maildir := self._match_maildir(subdirectories):
                yield maildir
            return
        directory = self.base.joinpath(*subdirectories)
        level = _compile_template(self._levels[len(subdirectories)])
        before_listing(directory)
        names = []
        with suppress_and_log_os_errors(Maildir(directory)), os.scandir(directory) as entries:
            names = [entry.name for entry in entries if entry.is_dir(follow_symlinks=False)]
        for name in sorted(filter(level.fullmatch, names)):
            yield from self._discover_below((*subdirectories, name), before_listing)

    def _expand_placeholders(self, values: dict[str, str]) -> Maildir | None:
        subdirectories = tuple(
            _PLACEHOLDER.sub(lambda match: values[match[1]], level) for level in self._levels
        )
        if any("/" in name or len(name.encode(errors="replace")) > 255 for name in subdirectories):
            return None
        return self._match_maildir(subdirectories)

    def _match_maildir(self, subdirectories: tuple[str, ...]) -> Maildir | None:
        if not (match := self._regex.fullmatch("/".join(subdirectories))):
            return None
        user = "@".join(filter(None, map(match.groupdict().get, ("user", "domain"))))
        return Maildir(self.base, subdirectories, user.lower() or None)


def _compile_template(template: str) -> re.Pattern[str]:
    regex = re.escape(template)
    for name in ("user", "domain"):
        placeholder = re.escape(f"{{{name}}}")
        regex = regex.replace(placeholder, f"(?P<{name}>{_VALUE_PATTERN})", 1).replace(
            placeholder, f"(?P={name})"
        )
    return re.compile(regex)
