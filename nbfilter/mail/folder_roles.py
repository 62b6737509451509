"""Determines the role of a mail folder from its name. A folder is a path relative to its maildir."""

import re
import tomllib
import unicodedata
from base64 import b64encode
from collections.abc import Iterable
from enum import StrEnum
from functools import lru_cache

from nbfilter.config import MaildirSettings
from nbfilter.util.filesystem import DATA_DIRECTORY


class FolderRole(StrEnum):
    """The purpose of a folder. AMBIGUOUS is a name that some clients use for Junk and others for Trash."""

    INBOX = "inbox"
    JUNK = "junk"
    TRASH = "trash"
    SENT = "sent"
    DRAFTS = "drafts"
    ALL_MAIL = "all_mail"
    ARCHIVE = "archive"
    CATEGORY = "category"
    AMBIGUOUS = "ambiguous"
    OTHER = "other"


# The roles of folders that hold unwanted mail. Their names are recognized at any depth.
DISCARD_ROLES = (FolderRole.JUNK, FolderRole.TRASH, FolderRole.AMBIGUOUS)


def decode_utf7(name: str) -> str:
    """Decode `name` from IMAP's modified UTF-7 (RFC 3501, 5.1.3). Return an invalid name unchanged."""

    def decode_run(run: re.Match[str]) -> str:
        text = f"+{run[1].replace(',', '/')}-".encode().decode("utf-7") if run[1] else "&"
        return text.encode().decode()  # rejects a lone surrogate, which could not be printed

    try:
        return re.sub(r"&([A-Za-z0-9+,]*)-", decode_run, name)
    except UnicodeError:
        return name


def encode_utf7(name: str) -> str:
    """Encode `name` in IMAP's modified UTF-7."""

    def encode_run(run: re.Match[str]) -> str:
        return f"&{b64encode(run[0].encode('utf-16-be'), b'+,').decode().rstrip('=')}-"

    return re.sub(r"[^ -~]+", encode_run, name.replace("&", "&-"))


def split_folder_name(folder: str) -> list[str]:
    """Split at both dots and slashes, so that a configured name matches its folder in every layout."""
    return [level for level in re.split(r"[./]", decode_utf7(folder)) if level]


def split_hierarchy(folder: str, dot_separator: bool = False) -> list[str]:
    """Return the names of the ancestors of `folder`, outermost first, and then its own.

    Dots separate levels in Maildir++, where a folder starts with one, and in a name without slashes
    if `dot_separator` is true (offlineimap). With LAYOUT=fs they are part of the name.
    """
    if folder.startswith(".") or (dot_separator and "/" not in folder):
        return split_folder_name(folder)
    return [level for level in decode_utf7(folder).split("/") if level]


def get_display_name(folder: str, dot_separator: bool = False) -> str:
    """Return the decoded name of `folder`, with slashes between the levels of `split_hierarchy`."""
    return "/".join(split_hierarchy(folder, dot_separator)) or "INBOX"


class FolderRoleResolver:
    """Resolves folder names by `settings`, and then by the default names in folders.toml.

    `get_role` and `get_category` take the arguments of `split_hierarchy`, and cache their results.
    """

    def __init__(self, settings: MaildirSettings) -> None:
        defaults = tomllib.loads(DATA_DIRECTORY.joinpath("folders.toml").read_text("utf-8"))
        self._namespaces = {name.casefold() for name in defaults["namespaces"]}
        self._roles: dict[tuple[str, ...], FolderRole] = {}
        for role, names in (
            (FolderRole.JUNK, settings.junk_folders),
            (FolderRole.TRASH, settings.trash_folders),
            (FolderRole.CATEGORY, settings.categories),
            (FolderRole.ARCHIVE, settings.ham_folders),
            *defaults["roles"].items(),
        ):
            for name in names:
                self._roles.setdefault(self._normalize_name(name), FolderRole(role))
        self.categories = {self._normalize_name(name): name for name in settings.categories}
        self.default_junk_levels = split_folder_name(next(iter(settings.junk_folders), "Junk"))
        self.get_role = lru_cache(maxsize=4096)(self._resolve_role)
        self.get_category = lru_cache(maxsize=4096)(self._resolve_category)

    def find_junk_folder(self, folders: Iterable[str]) -> str | None:
        """Return the one of `folders` that spam is filed in, if any."""
        existing = {self._normalize_name(folder): folder for folder in folders}
        preferred = (name for name, role in self._roles.items() if role is FolderRole.JUNK)
        return next((existing[name] for name in preferred if name in existing), None)

    def _resolve_category(self, folder: str, dot_separator: bool = False) -> str | None:
        """Return the configured name of the category that is `folder` or one of its ancestors."""
        keys = self._list_lookup_keys(folder, dot_separator)
        return next((self.categories[name] for name in keys if name in self.categories), None)

    def find_named_folder(self, name: str, folders: Iterable[str]) -> str | None:
        """Return the one of `folders` that has the configured `name`, in any layout."""
        return next(
            (folder for folder in folders if self._normalize_name(folder) == self._normalize_name(name)), None
        )

    def _resolve_role(self, folder: str, dot_separator: bool = False) -> FolderRole:
        keys = self._list_lookup_keys(folder, dot_separator)
        if not keys:
            return FolderRole.INBOX
        nested_role = None
        for key, level in zip(keys, reversed(split_hierarchy(folder, dot_separator)), strict=True):
            role = self._roles.get(key)
            if role and (role is not FolderRole.INBOX or key == keys[0]):
                return role if role in DISCARD_ROLES else nested_role or role
            if (level_role := self._roles.get(self._normalize_levels(level.split(".")))) in DISCARD_ROLES:
                nested_role = level_role
        return nested_role or FolderRole.OTHER

    def _list_lookup_keys(self, folder: str, dot_separator: bool) -> list[tuple[str, ...]]:
        """Return the normalized names of `folder` and of its ancestors, innermost first."""
        levels = split_hierarchy(folder, dot_separator)
        paths = ("/".join(levels[:depth]) for depth in range(len(levels), 0, -1))
        return [self._normalize_levels(re.findall(r"[^./]+", path)) for path in paths]

    def _normalize_name(self, folder: str) -> tuple[str, ...]:
        return self._normalize_levels(split_folder_name(folder))

    def _normalize_levels(self, levels: list[str]) -> tuple[str, ...]:
        levels = [unicodedata.normalize("NFC", level).casefold() for level in levels]
        while len(levels) > 1 and levels[0] in self._namespaces:
            del levels[0]
        return tuple(levels)
