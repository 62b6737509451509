"""Assigns roles to the folders of an account: by SPECIAL-USE attribute, and then by name."""

from collections.abc import Sequence
from dataclasses import dataclass

from nbfilter.imap.connection import INBOX, ImapConnection, ListedFolder
from nbfilter.mail.folder_roles import FolderRole, FolderRoleResolver, encode_utf7, split_folder_name

_SPECIAL_USE_ROLES = frozendict(
    {
        "\\junk": FolderRole.JUNK,
        "\\trash": FolderRole.TRASH,
        "\\sent": FolderRole.SENT,
        "\\drafts": FolderRole.DRAFTS,
        "\\archive": FolderRole.ARCHIVE,
        # Views of the messages in other folders.
        "\\all": FolderRole.ALL_MAIL,
        "\\flagged": FolderRole.ALL_MAIL,
        "\\important": FolderRole.ALL_MAIL,
    }
)
_UNTRACKED_ROLES = (FolderRole.ALL_MAIL, FolderRole.DRAFTS)
_UNSELECTABLE_ATTRIBUTES = frozenset({"\\noselect", "\\nonexistent"})


@dataclass(frozen=True, slots=True)
class Folder:
    """A tracked folder. `name` is the server's, and `path` has slashes between its levels."""

    name: str
    path: str
    role: FolderRole
    category: str | None
    is_special_use: bool


def resolve_folders(listing: Sequence[ListedFolder], roles: FolderRoleResolver) -> list[Folder]:
    """Return the folders of `listing` that are tracked, with the Inbox first."""
    special_roles = {
        _get_path(listed): role
        for listed in listing
        for attribute, role in _SPECIAL_USE_ROLES.items()
        if attribute in listed.attributes
    }
    folders = [Folder(INBOX, INBOX, FolderRole.INBOX, None, False)]
    for listed in listing:
        path = _get_path(listed)
        role = roles.get_role(path)
        if role is FolderRole.OTHER:  # a subfolder takes the role of its parent
            role = next((special_roles[key] for key in special_roles if path.startswith(key + "/")), role)
        elif role is FolderRole.INBOX:  # only INBOX itself receives new mail
            role = FolderRole.OTHER
        role = special_roles.get(path, role)
        if not (
            listed.name == INBOX or role in _UNTRACKED_ROLES or listed.attributes & _UNSELECTABLE_ATTRIBUTES
        ):
            category = roles.get_category(path) if role is FolderRole.CATEGORY else None
            folders.append(Folder(listed.name, path, role, category, path in special_roles))
    return folders


def find_target_folder(
    folders: Sequence[Folder], roles: FolderRoleResolver, category: str | None
) -> str | None:
    """Return the name of the folder of `category`, or of Junk for None, if it exists."""
    role = FolderRole.CATEGORY if category else FolderRole.JUNK
    names = {folder.path: folder.name for folder in folders if folder.role is role}
    if category:
        return names.get(roles.find_named_folder(category, names) or "")
    special_names = (folder.name for folder in folders if folder.role is role and folder.is_special_use)
    return next(special_names, names.get(roles.find_junk_folder(names) or ""))


def create_target_folder(connection: ImapConnection, roles: FolderRoleResolver, category: str | None) -> None:
    """Create the folder of `category`, or Junk for None."""
    delimiter = next((folder.delimiter for folder in connection.list_folders() if folder.delimiter), "/")
    levels = split_folder_name(category) if category else roles.default_junk_levels
    connection.create_folder(delimiter.join(map(encode_utf7, levels)))


def _get_path(listed: ListedFolder) -> str:
    return listed.name.replace(listed.delimiter or "/", "/")
