"""The mail stores that users train from, and what `train` reports about them."""

import base64
import gzip
import io
import plistlib
import random
import tarfile
import zipfile

import pytest

from nbfilter import Filter
from nbfilter.errors import InputError
from nbfilter.mail import sources
from nbfilter.mail.attached_messages import extract_attached_messages, unwrap_spam_report
from nbfilter.mail.content_hash import compute_content_hash
from nbfilter.mail.parser import parse_message
from nbfilter.mail.sources import MessageFinder
from nbfilter.testing.sample_messages import generate_ham, generate_spam
from tests.support.maildir import create_maildir, deliver_message, find_training_example
from tests.support.samples import wrap_in_spam_report

SEPARATOR = b"From - Tue Jan  5 09:14:00 2027\n"
MMDF_DELIMITER = b"\x01\x01\x01\x01\n"


@pytest.fixture
def train(cli, tmp_path):
    return lambda *arguments: cli("train", "--state", tmp_path / "state", *arguments)


def get_labels(tmp_path, *messages):
    with Filter.open(tmp_path / "state") as mail_filter:
        return [(find_training_example(mail_filter, raw) or [None])[0] for raw in messages]


def build_mbox(*messages):
    return b"".join(SEPARATOR + raw + b"\n" for raw in messages)


def build_emlx(raw):
    return b"%-10d\n%s%s" % (len(raw), raw, plistlib.dumps({"flags": 1}))


def build_forward(*parts, subtype=b"mixed"):
    header = b"From: jo@example.test\nContent-Type: multipart/%s; boundary=outer\n\n" % subtype
    return header + b"".join(b"--outer\n%s\n" % part for part in parts) + b"--outer--\n"


def read_hashes(path, kind=None):
    return [compute_content_hash(location.read()) for location in MessageFinder().find_messages(path, kind)]


@pytest.mark.parametrize("encode_file", [bytes, gzip.compress, lambda data: data.replace(b"\n", b"\r\n")])
@pytest.mark.parametrize(
    "header", [b"X-Mozilla-Status: 0009\n", b"X-Mozilla-Status2: 00200000\n", b"X-Status: AD\n"]
)
def test_deleted_mbox_messages_are_skipped(tmp_path, header, encode_file):
    kept = b"X-Mozilla-Status: 0001\nX-Mozilla-Status: 0008\n" + generate_ham(1) + header
    (tmp_path / "Inbox").write_bytes(encode_file(build_mbox(header + generate_spam(1), kept)))
    (tmp_path / "Work").write_bytes(encode_file(build_mbox(header + generate_spam(2))))
    finder = MessageFinder()
    assert list(map(str, finder.find_messages(tmp_path))) == [f"{tmp_path}/Inbox:2"]
    assert finder.skip_counts == {"marked as deleted": 2}


def test_gmail_labels_select_the_ham_and_the_spam_of_one_mbox(train, tmp_path):
    labels = [b'Inbox,"Bills,Spam"', b"Unread,\n Spam", b"Trash", b"Sent", b"=?UTF-8?Q?Entw=C3=BCrfe?="]
    messages = [b"X-Gmail-Labels: %s\n%s" % (label, generate_ham(seed)) for seed, label in enumerate(labels)]
    path = tmp_path / "takeout.mbox"
    path.write_bytes(build_mbox(*messages))
    result = train("--ham", path)
    assert "Skipped 1 message given as ham, but with the Gmail label 'Spam'." in result.out
    assert get_labels(tmp_path, *messages) == ["ham", None, None, None, None]
    assert train("--spam", path, "--ham", path).status == 0
    assert get_labels(tmp_path, *messages) == ["ham", "spam", None, None, None]
    assert len(read_hashes(path)) == 5


@pytest.mark.parametrize("prefix", [".", ""], ids=["maildir++", "fs"])
def test_train_reads_and_names_maildir_subfolders(cli, train, tmp_path, private_home, prefix):
    (private_home / ".config/nbfilter/config.toml").write_text('[maildir]\njunk_folders = ["Quarantine"]\n')
    folders = ["", *(prefix + name for name in ("Work", "Junk", "Trash", "Sent", "Drafts", "Quarantine"))]
    maildir = create_maildir(tmp_path / "Mail", *folders)
    messages = [generate_ham(seed) for seed in range(len(folders))]
    for raw, folder in zip(messages, folders, strict=True):
        deliver_message(maildir, raw, folder)
    deliver_message(maildir, generate_spam(1), flags="ST")
    (maildir / "sieve").mkdir()
    (maildir / "sieve/main.sieve").write_text("keep;")

    result = train("--ham", maildir)

    assert get_labels(tmp_path, *messages) == ["ham", "ham", *[None] * 5]
    assert f"Read 1 ham message from {maildir}/{prefix}Work\n" in result.out
    assert f"Skipped {maildir}/{prefix}Sent: it is a Sent folder.\n" in result.out
    assert "Skipped 1 message marked as deleted.\nLearned 2 new messages of 2." in result.out
    assert cli("forget", "--state", tmp_path / "state", maildir).out == "Forgot 2 messages.\n"


def test_junk_and_trash_of_thunderbird_and_apple_mail_are_not_ham(tmp_path):
    files = {
        "Inbox": build_mbox(generate_ham(1)),
        "Junk": build_mbox(generate_spam(1)),
        "Trash.sbd/Old": build_mbox(generate_spam(2)),
        "Junk.mbox/Data/Messages/1.emlx": build_emlx(generate_spam(3)),
        "Work.mbox/Data/Messages/1.emlx": build_emlx(generate_ham(2)),
        "Work.mbox/Data/Attachments/1/2/notes.txt": b"notes",
        "msgFilterRules.dat": b'version="9"',
    }
    for name, content in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(content)
    assert read_hashes(tmp_path, "ham") == [compute_content_hash(generate_ham(seed)) for seed in (1, 2)]
    assert len(read_hashes(tmp_path)) == 5


@pytest.mark.parametrize(
    ("inner", "outer", "name"),
    [("spam", "ham", "Junk"), ("spam", "ham", "Offers"), ("ham", "spam", "Rescued")],
)
def test_the_more_specific_path_determines_the_label(train, tmp_path, inner, outer, name):
    maildir = create_maildir(tmp_path / "Mail", name)
    deliver_message(maildir, generate_ham(1), name)
    deliver_message(maildir, generate_ham(2))
    (tmp_path / "link").symlink_to(maildir / name)
    result = train(f"--{inner}", tmp_path / "link", f"--{outer}", maildir)
    assert get_labels(tmp_path, generate_ham(1), generate_ham(2)) == [inner, outer]
    assert "Skipped" not in result.out
    assert result.err == ""


def test_label_conflicts_are_named(train, tmp_path):
    for name in ("first.eml", "copy.eml"):
        (tmp_path / name).write_bytes(generate_ham(1))
    result = train("--spam", tmp_path / "first.eml", "--ham", f"{tmp_path}/./first.eml")
    assert result.status == 1
    assert "first.eml' is given to both --spam and --ham" in result.err
    assert get_labels(tmp_path, generate_ham(1)) == [None]
    result = train("--spam", tmp_path / "first.eml", "--ham", tmp_path / "copy.eml")
    assert f"spam '{tmp_path}/first.eml' and ham '{tmp_path}/copy.eml' are the same message" in result.err
    assert get_labels(tmp_path, generate_ham(1)) == ["ham"]


@pytest.mark.parametrize(
    ("name", "encode_file"),
    [
        ("1.emlx", build_emlx),
        ("renamed.eml", build_emlx),
        ("cr.eml", lambda raw: raw.replace(b"\n", b"\r")),
        ("blank.eml", lambda raw: b"\r\n\n" + raw),
        ("mmdf", lambda raw: MMDF_DELIMITER + raw + MMDF_DELIMITER),
    ],
)
def test_message_variants_equal_the_plain_message(tmp_path, name, encode_file):
    (tmp_path / name).write_bytes(encode_file(generate_ham(1)))
    assert [location.read() for location in MessageFinder().find_messages(tmp_path)] == [generate_ham(1)]


@pytest.mark.parametrize(
    "encode_file",
    [
        lambda messages: build_mbox(*messages).replace(b"\n", b"\r"),
        lambda messages: b"".join(MMDF_DELIMITER + raw + MMDF_DELIMITER for raw in messages),
        lambda messages: b"".join(MMDF_DELIMITER + SEPARATOR + raw + MMDF_DELIMITER for raw in messages),
    ],
)
def test_cr_only_mbox_and_mmdf_are_split(tmp_path, encode_file):
    messages = [generate_ham(seed) for seed in range(3)]
    (tmp_path / "mailbox").write_bytes(encode_file(messages))
    assert read_hashes(tmp_path / "mailbox") == list(map(compute_content_hash, messages))


def build_zip():
    with zipfile.ZipFile(output := io.BytesIO(), "w") as archive:
        archive.writestr("1.eml", generate_spam(1))
    return output.getvalue()


def build_tar():
    with tarfile.open(fileobj=(output := io.BytesIO()), mode="w") as archive:
        archive.addfile(tarfile.TarInfo("host.example:2,S"), io.BytesIO())
    return output.getvalue()


@pytest.mark.parametrize(
    ("name", "content", "expected_advice"),
    [
        ("mail.zip", build_zip(), "unzip"),
        ("mail.tar", build_tar(), "tar -xf"),
        ("mail.tgz", gzip.compress(build_tar()), "tar -xf"),
        ("mail.msg", b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1" + bytes(500), "msgconvert"),
        ("mail.pst", b"!BDN" + bytes(500), "readpst"),
        ("m.1", b"2 M1e C695b8d28\n\x01\x02N          0000000000000100\n" + generate_spam(1), "doveadm"),
        ("utf16.eml", generate_spam(1).decode().encode("utf-16"), "iconv"),
        ("random", random.Random(1).randbytes(500), "export"),
        ("truncated.emlx", build_emlx(generate_spam(1))[:100], "corrupt"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_unsupported_formats_are_rejected_with_the_conversion(
    train, tmp_path, name, content, expected_advice
):
    (tmp_path / name).write_bytes(content)
    result = train("--spam", tmp_path / name)
    assert result.status == 1
    assert expected_advice in result.err
    assert result.out.startswith("Skipped 1 message that could not be read.\nLearned 0 new messages")


def test_an_oversized_pst_is_rejected_with_the_conversion(tmp_path, monkeypatch):
    monkeypatch.setattr(sources, "MAX_MESSAGE_BYTES", 100)
    (tmp_path / "mail.pst").write_bytes(b"!BDN" + bytes(500))
    with pytest.raises(InputError, match="readpst"):
        read_hashes(tmp_path)


@pytest.mark.parametrize("raw", [b"Subject: a\0b\n\n\0\x01", b"text with no header\n"])
def test_nul_bytes_in_a_message_and_plain_text_are_accepted(tmp_path, raw):
    (tmp_path / "message").write_bytes(raw)
    assert read_hashes(tmp_path) == [compute_content_hash(raw)]


@pytest.mark.parametrize("line_end", [b"\n", b"\r\n"])
@pytest.mark.parametrize("content_type", [b"message/rfc822", b"text/plain"])
def test_a_spam_report_trains_the_original_under_its_own_hash(empty_filter, content_type, line_end):
    original = generate_spam(1).replace(b"\n", line_end)
    report = wrap_in_spam_report(generate_spam(1), content_type).replace(b"\n", line_end)
    assert empty_filter.learn(report, "spam")
    assert empty_filter.find_example(compute_content_hash(report)).parsed_message == parse_message(
        original, ()
    )
    assert empty_filter.learn(report, "ham")
    assert empty_filter.get_example_counts() == {"spam": 0, "ham": 1}
    assert empty_filter.forget(report)
    assert empty_filter.get_example_counts() == {"spam": 0, "ham": 0}


def test_classification_reads_the_outer_text_of_a_report(empty_filter):
    analyzed_messages = []
    empty_filter.observers.append(lambda event: analyzed_messages.append(event.analyzed_message))
    empty_filter.classify_and_tag(wrap_in_spam_report(generate_spam(1)), None, "test")
    assert "Analysis details" in repr(analyzed_messages[0].parsed_message)


def test_only_a_report_with_the_sender_of_the_original_is_unwrapped():
    report = wrap_in_spam_report(generate_spam(1))
    forward = build_forward(b"\nSee this", b"Content-Type: message/rfc822\n\n" + report)
    for raw in (b"From: other@example.net\n" + report, forward, generate_ham(1) + b"x-spam-type=original"):
        assert unwrap_spam_report(raw) == raw


def test_attached_messages_are_extracted_byte_for_byte():
    nested = b"Subject:  \xff  x\nContent-Type: message/rfc822\n\n" + generate_spam(1)
    raw = build_forward(b"Content-Type: message/rfc822\n\n" + nested, b"\ntext")
    assert list(extract_attached_messages(raw)) == [nested]
    assert list(extract_attached_messages(build_forward(b"\n" + nested, subtype=b"digest"))) == [nested]


def test_train_and_forget_attached_use_only_the_attached_messages(cli, train, tmp_path):
    forward = build_forward(
        b"\nTwo more.",
        b"Content-Type: message/rfc822\n\n" + generate_spam(1),
        b'Content-Type: application/octet-stream; name="Junk.EML"\nContent-Transfer-Encoding: base64\n\n'
        + base64.encodebytes(generate_spam(2)),
    )
    path = tmp_path / "reports"
    path.write_bytes(build_mbox(forward, generate_ham(1)))
    result = train("--attached", "--spam", path)
    assert f"Read 2 spam messages from {path}\nSkipped 1 message with no attached message.\n" in result.out
    labels = get_labels(tmp_path, generate_spam(1), generate_spam(2), forward, generate_ham(1))
    assert labels == ["spam", "spam", None, None]
    assert cli("forget", "--attached", "--state", tmp_path / "state", path).out == "Forgot 2 messages.\n"


def test_malformed_headers_do_not_raise_during_extraction():
    report = wrap_in_spam_report(generate_spam(1))
    invalid_charset = b"Content-Type: multipart/mixed; boundary*=idna''%ff\n" + report
    for raw in (invalid_charset, b"From: %s\n%s" % (b"(" * 1900, report)):
        assert unwrap_spam_report(raw) == raw
    assert list(extract_attached_messages(invalid_charset)) == []
