"""Fuzzes the names of files, mail folders and recipients."""

import os
from contextlib import suppress
from pathlib import Path

from benchmarks.fuzz.driver import create_parser, expand_tokens, run_fuzzer
from nbfilter.config import MaildirSettings
from nbfilter.evaluation.temporary_state import create_temporary_directory
from nbfilter.mail import folder_roles
from nbfilter.maildir import filenames, keywords, rewrite
from nbfilter.maildir.directory import Maildir, MaildirHandle
from nbfilter.maildir.path_template import PathTemplate

ROLE_RESOLVER = folder_roles.FolderRoleResolver(MaildirSettings())
TOKENS = [*b"%2F %00 % .. new cur Junk :2, ,S= & &2AA- - \xff".split(), b"x" * 110]


def check_text(text: str) -> None:
    """Check that the name parsers accept `text`, and that it survives a modified UTF-7 round trip."""
    ROLE_RESOLVER.get_role(text)
    folder_roles.get_display_name(text).encode(errors="surrogateescape")  # It must be printable.
    filenames.parse_original_role(filenames.parse_unique_name(f"cur/{text}"))
    if text.isprintable():
        assert folder_roles.decode_utf7(folder_roles.encode_utf7(text)) == text


def check_recipient(root: Path, address: str) -> None:
    """Check that `address` resolves to the only maildir under `root`, or to none."""
    maildir = PathTemplate(root / "{user}").find_maildir(address)
    assert maildir is None or maildir.path == root / "alice"


def check_rewrite(handle: MaildirHandle, name: str) -> None:
    """Check that the file `name` is rewritten or unchanged, and that the rest of its batch is rewritten."""
    rewrites = []
    for source, target in ((f"cur/{name}", f"new/{name}"), ("tmp/other", "tmp/rewritten")):
        os.close(handle.create_file(source, b"old"))
        rewrites.append(rewrite.Rewrite(source, target, b"new", handle.read_file(source)[1]))
    failed = rewrite.execute_rewrites(handle, rewrites)
    assert rewrites[1] not in failed
    path, content = (rewrites[0].source, b"old") if failed else (rewrites[0].target, b"new")
    assert handle.read_file(path)[0] == content
    os.close(handle.create_file("dovecot-keywords", os.fsencode(name)))
    keywords.translate_keywords(handle, filenames.parse_flags(name) + "a", "", ".Junk", renamed_at=0)


def check_recovery(handle: MaildirHandle, suffix: str) -> None:
    """Check that recovery raises only OSError for user files that are named like rewrite files."""
    with suppress(OSError):
        for prefix in ("nbfilter-copy.", "nbfilter-original."):
            os.close(handle.create_file(prefix + suffix, b"planted"))
        rewrite.recover_rewrites(handle)


def fuzz_name(data: bytes) -> None:
    """Run every check on a name generated from `data`. No file may appear outside the maildir."""
    text = os.fsdecode(expand_tokens(data, TOKENS))
    check_text(text)
    with create_temporary_directory() as directory:
        root = Path(directory, "mail")
        (root / "alice").mkdir(parents=True)
        check_recipient(root, text)
        if not {"/", "\0"} & set(text) and text not in ("", ".", "..") and len(os.fsencode(text)) <= 255:
            with MaildirHandle(Maildir(root / "alice")) as handle:
                handle.create_folder("")
                handle.create_folder(".Junk")
                check_rewrite(handle, text)
                check_recovery(handle, text)
        assert [*root.parent.iterdir(), *root.iterdir()] == [root, root / "alice"]


if __name__ == "__main__":
    run_fuzzer(fuzz_name, create_parser(__doc__).parse_args())
