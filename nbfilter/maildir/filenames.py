"""Names of message files. A "file" is `new/NAME` or `cur/NAME:2,FLAGS`, relative to its folder.

The colon is the info delimiter. mbsync can write a semicolon instead, for file systems that forbid colons.
"""

import os
import re
import secrets
import socket
import time

from nbfilter.mail.folder_roles import FolderRole

MESSAGE_DIRECTORIES = ("new", "cur")
OFFLINEIMAP_MARKER = ",FMD5="  # in the name of each file that offlineimap has synced
_HOSTNAME = re.sub(r"[^\w.-]", "_", socket.gethostname(), flags=re.ASCII)[:40]
# A generated name has a letter for the role of the folder that the file was stored in.
_ROLE_LETTERS = {FolderRole.INBOX: "I", FolderRole.JUNK: "J", FolderRole.CATEGORY: "C"}
_SIZE = re.compile(r",S=([0-9]+)")
_GENERATED_NAME = re.compile(r"\d+\.M\d+P\d+R[0-9a-f]{12}([IJC])\.")


def parse_unique_name(file: str) -> str:
    """Return the part of `file` that stays the same when its flags change."""
    return file[len("new/") :].partition(":")[0].partition(";2,")[0]


def parse_flags(file: str) -> str:
    """Return the flag letters of `file`."""
    return file.partition(f"{parse_info_delimiter(file)}2,")[2]


def parse_info_delimiter(file: str) -> str:
    """Return the character that separates the unique name of `file` from its flags."""
    return ";" if ";2," in file and ":2," not in file else ":"


def parse_size(file: str) -> int | None:
    """Return the uncompressed size in bytes that the name of `file` states, if any."""
    match = _SIZE.search(file)
    return int(match[1]) if match else None


def is_message(file: str) -> bool:
    """Return whether `file` is neither hidden nor flagged as deleted, which counts as removed."""
    return not file.startswith(".", len("new/")) and "T" not in parse_flags(file)


def has_sync_uid(file: str) -> bool:
    """Return whether `file` has the UID of mbsync or offlineimap."""
    return ",U=" in file or OFFLINEIMAP_MARKER in file


def has_size(file: str) -> bool:
    """Return whether `file` states its size, which means that an IMAP server wrote it or will serve it."""
    return ",S=" in file


def format_file(name: str, flags: str, info_delimiter: str) -> str:
    """Return the file for the unique `name`: in cur/ if it has `flags`, otherwise in new/."""
    return f"cur/{name}{info_delimiter}2,{flags}" if flags else f"new/{name}"


def generate_unique_name(content: bytes, role: FolderRole) -> str:
    """Return a new name with `role` and the sizes of `content` for Dovecot: as stored, and with CRLF."""
    seconds, microseconds = divmod(time.time_ns() // 1000, 1_000_000)
    bare_lf_count = content.count(b"\n") - (content.count(b"\r\n") if b"\r" in content else 0)
    delivery_id = f"M{microseconds}P{os.getpid()}R{secrets.token_hex(6)}{_ROLE_LETTERS.get(role, '')}"
    return f"{seconds}.{delivery_id}.{_HOSTNAME},S={len(content)},W={len(content) + bare_lf_count}"


def parse_original_role(name: str) -> FolderRole | None:
    """Return the role encoded in `name`, if nbfilter generated it. IMAP MOVE and COPY keep the name."""
    match = _GENERATED_NAME.match(name)
    return next((role for role, letter in _ROLE_LETTERS.items() if match and match[1] == letter), None)
