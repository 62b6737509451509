"""Maildirs for tests, changed on disk the way that Dovecot and mail clients change them.

A folder is its name on disk: "" for the Inbox, ".Junk" in Maildir++, "Junk" with LAYOUT=fs.
"""

import itertools
import os
import sqlite3
import time
from contextlib import closing
from pathlib import Path

from nbfilter.mail.content_hash import compute_content_hash
from nbfilter.maildir.directory import MaildirHandle
from nbfilter.maildir.filenames import is_message
from nbfilter.maildir.path_template import PathTemplate
from nbfilter.watcher.index import INDEX_FILENAME

_name_counter = itertools.count()


def create_maildir(path, *folders):
    for folder, directory in itertools.product(("", *folders), ("tmp", "new", "cur")):
        Path(path, folder, directory).mkdir(parents=True, exist_ok=True)
    return Path(path)


def deliver_message(maildir, raw, folder="", *, flags=None, name=None, age=0):
    """Write `raw` in tmp/ and rename it: into new/, or with flags into cur/. `age` is in seconds."""
    name = name or f"{int(time.time())}.P{os.getpid()}Q{next(_name_counter)}.test"
    temporary_path = maildir / folder / "tmp" / name
    temporary_path.write_bytes(raw)
    if age:
        os.utime(temporary_path, (time.time() - age,) * 2)
    return temporary_path.rename(
        maildir / folder / (f"new/{name}" if flags is None else f"cur/{name}:2,{flags}")
    )


def make_placeholder(raw, sync_mode=b"ReNew"):
    """Return the file that mbsync stores instead of `raw` if it is larger than MaxSize."""
    header = raw.partition(b"\n\n")[0].replace(b"Subject: ", b"Subject: [placeholder] ")
    return (
        b"%s\nX-TUID: 0123456789ab\n\nHaving a size of 216KiB, this message is over the MaxSize limit.\n"
        b"Flag it and sync again (Sync mode %s) to fetch its real contents.\n" % (header, sync_mode)
    )


def list_messages(maildir, folder=""):
    return sorted(path for directory in ("new", "cur") for path in (maildir / folder / directory).glob("*"))


def read_messages(maildir, folder=""):
    return [path.read_bytes() for path in list_messages(maildir, folder)]


def set_flags(path, flags):
    return path.rename(path.parent.parent / "cur" / f"{path.name.partition(':')[0]}:2,{flags}")


def copy_message(path, maildir, folder):
    """IMAP COPY: a hard link under the same name."""
    temporary_path = maildir / folder / "tmp" / path.name
    temporary_path.hardlink_to(path)
    return temporary_path.rename(maildir / folder / path.parent.name / path.name)


def move_message(path, maildir, folder):
    """IMAP MOVE, which is never a rename between folders."""
    moved = copy_message(path, maildir, folder)
    path.unlink()
    return moved


def move_by_copy(path, maildir, folder):
    """COPY, then the deleted flag, then EXPUNGE."""
    moved = copy_message(path, maildir, folder)
    set_flags(path, path.name.partition(":2,")[2] + "T").unlink()
    return moved


def move_by_append(path, maildir, folder):
    """FETCH and APPEND, which make a new file with a new name; then the source is deleted."""
    moved = deliver_message(maildir, path.read_bytes(), folder, flags=path.name.partition(":2,")[2] or None)
    path.unlink()
    return moved


def find_training_example(mail_filter, raw, user=None):
    """Return the label and the label source of the training example for `raw`, or None."""
    example = mail_filter.find_example(compute_content_hash(raw), user)
    return example and (example.label, example.source)


def is_watcher_idle(state, path_template, clock=time.time):
    """Return whether the watcher has indexed every file, and has no action that is due."""
    return (
        _list_files_on_disk(path_template)
        == _list_indexed_files(state, clock)
        == _list_files_on_disk(path_template)
    )


def _list_files_on_disk(path_template):
    all_files = set()
    for maildir in PathTemplate(Path(path_template)).discover_maildirs():
        with MaildirHandle(maildir) as handle:
            files = [
                (folder, file) for folder in handle.list_folders() for file, _ in handle.list_files(folder)
            ]
        all_files |= {(str(maildir.path), folder, file) for folder, file in files if is_message(file)}
    return all_files


def _list_indexed_files(state, clock):
    """Return the files in the index, or None if an action is due."""
    query = """SELECT path, folder, file, task, key, due
               FROM records JOIN maildirs ON maildir = maildirs.id WHERE gone IS NULL"""
    with closing(sqlite3.connect(state / INDEX_FILENAME)) as database:
        rows = database.execute(query).fetchall()
    now = clock()  # after the query: an action that was just queued is due too
    is_busy = any(task and (key is None or due <= now) for *_, task, key, due in rows)
    return None if is_busy else {tuple(map(os.fsdecode, row[:3])) for row in rows}
