import gzip
import mailbox
import os

import pytest

from nbfilter.errors import InputError
from nbfilter.mail import sources
from nbfilter.mail.content_hash import compute_content_hash
from nbfilter.mail.sources import MessageFinder, read_index
from nbfilter.testing.sample_messages import generate_ham, generate_spam
from nbfilter.util.iteration import interleave
from tests.support.maildir import create_maildir, deliver_message, make_placeholder


def read_messages(path):
    return [location.read() for location in MessageFinder().find_messages(path)]


@pytest.mark.parametrize("block_bytes", [7, 1 << 22])
def test_mbox_yields_the_original_messages(tmp_path, monkeypatch, block_bytes):
    monkeypatch.setattr(sources, "PREFIX_BYTES", 10)
    monkeypatch.setattr(sources, "_BLOCK_BYTES", block_bytes)
    originals = [generate_ham(1), generate_ham(2) + b"\nFrom here on it is quoted\n", generate_ham(3, "zh")]
    mbox = mailbox.mbox(tmp_path / "mbox")
    for raw in originals:
        mbox.add(raw)
    mbox.close()
    assert list(map(compute_content_hash, read_messages(tmp_path / "mbox"))) == list(
        map(compute_content_hash, originals)
    )


def test_a_from_line_in_a_body_does_not_split_a_message(tmp_path):
    raw = b"From a@b Mon Jan  1 00:00:00 2024\n" + generate_ham(1) + b"\nFrom 10:30 on I am free\nall day\n"
    (tmp_path / "one").write_bytes(raw)
    assert read_messages(tmp_path) == [raw]


def test_a_maildir_is_read_without_its_junk_folder_or_index_files(tmp_path):
    create_maildir(tmp_path, ".Junk")
    deliver_message(tmp_path, generate_ham(1), flags="S")
    deliver_message(tmp_path, generate_ham(2))
    deliver_message(tmp_path, generate_spam(1), ".Junk")
    (tmp_path / "dovecot.index").write_bytes(b"\0")
    assert read_messages(tmp_path) == [generate_ham(1), generate_ham(2)]


@pytest.mark.parametrize("subdirectory", ["", "new"])
def test_mbsync_placeholders_in_a_directory_are_omitted(tmp_path, subdirectory):
    create_maildir(tmp_path)
    placeholder = make_placeholder(generate_ham(1))
    flagged = (
        make_placeholder(generate_ham(1), b"Upgrade") + b"\nThe original message is flagged as important.\n"
    )
    for raw in (placeholder, flagged, placeholder.replace(b"\n", b"\r\n"), gzip.compress(placeholder)):
        deliver_message(tmp_path, raw)
    expected = [
        placeholder + b"More text\n",
        placeholder.replace(b"\n\n", b"\n\nMore text\n\n"),
        placeholder.replace(b"[placeholder] ", b""),
    ]
    for raw in expected:
        deliver_message(tmp_path, raw)
    assert sorted(read_messages(tmp_path / subdirectory)) == sorted(expected)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "gbk"])
def test_index_accepts_any_encoding_and_windows_paths(tmp_path, encoding):
    (tmp_path / "垃圾邮件").mkdir()
    (tmp_path / "垃圾邮件/发票 1").write_bytes(generate_spam(1))
    (tmp_path / "index").write_bytes("\r\nSpam\t垃圾邮件\\发票 1 \r\n".encode(encoding))
    assert [(label, location.read()) for label, location in read_index(tmp_path / "index")] == [
        ("spam", generate_spam(1))
    ]


@pytest.mark.parametrize(
    ("line", "expected_error"), [("junk index", "expected 'spam PATH'"), ("ham missing", "no file")]
)
def test_invalid_index_error_names_the_line(tmp_path, line, expected_error):
    (tmp_path / "index").write_text(f"ham index\n{line}\n")
    with pytest.raises(InputError, match=f"line 2: .*{expected_error}"):
        read_index(tmp_path / "index")


def test_interleaving_spreads_the_smaller_class():
    assert "".join(interleave("AB", "uvwxyz")) == "uAvwxByz"


@pytest.mark.parametrize("separator", [b"From a@b Mon Jan  1 00:00:00 2024\n", b"From a@b\n", b"From \n"])
@pytest.mark.parametrize(
    "encode_file", [bytes, gzip.compress, lambda mbox: b"\n" + mbox, lambda mbox: b"\xef\xbb\xbf" + mbox]
)
@pytest.mark.parametrize("message_count", [1, 3])
def test_mbox_variants_are_split_in_files_and_pipes(tmp_path, separator, encode_file, message_count):
    originals = [generate_ham(index) + b"From now on\n" for index in range(message_count)]
    mbox = encode_file(
        b"".join(separator + raw.replace(b"\nFrom ", b"\n>From ") + b"\n" for raw in originals)
    )
    (tmp_path / "mbox").write_bytes(mbox)
    read_fd, write_fd = os.pipe()
    os.write(write_fd, mbox)
    os.close(write_fd)
    for path in (tmp_path / "mbox", f"/dev/fd/{read_fd}"):
        assert list(map(compute_content_hash, read_messages(path))) == list(
            map(compute_content_hash, originals)
        )
    os.close(read_fd)


def test_train_skips_a_placeholder_that_is_named_directly(cli, tmp_path):
    (tmp_path / "placeholder.eml").write_bytes(make_placeholder(generate_ham(1)))
    (tmp_path / "message.eml").write_bytes(generate_ham(2))
    result = cli("train", "--ham", tmp_path / "placeholder.eml", tmp_path / "message.eml")
    assert "1 new message of 2" in result.out
