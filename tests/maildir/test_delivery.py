import os
import stat
from functools import partial

import pytest

from nbfilter.config import MaildirSettings
from nbfilter.maildir.delivery import MaildirDelivery
from nbfilter.testing.sample_messages import generate_ham, generate_spam
from tests.support.maildir import create_maildir, list_messages, read_messages


@pytest.fixture
def delivery(tmp_path):
    alice = create_maildir(tmp_path / "vmail/example.test/alice/Maildir")
    create_maildir(tmp_path / "vmail/Maildir")
    (tmp_path / "vmail/example.test/link").symlink_to(alice.parent)
    return MaildirDelivery(MaildirSettings(path=tmp_path / "vmail/{domain}/{user}/Maildir"))


@pytest.mark.parametrize("address", ["alice@example.test", "Alice@EXAMPLE.test", "alice+shop@example.test"])
def test_address_variants_resolve_to_one_user(delivery, address):
    assert delivery.has_mailbox(address)
    assert delivery.get_user(address) == "alice@example.test"
    assert delivery.get_destination(address) == delivery.get_destination("alice@example.test")


@pytest.mark.parametrize("user", ["bob", "..", "", "link", "./alice", "../x", "a\0", "\udcff", "a" * 300])
def test_unknown_recipients_are_refused(delivery, user):
    assert not delivery.has_mailbox(f"{user}@example.test")
    assert delivery.get_user(f"{user}@example.test") is None


def test_a_relay_has_no_users():
    assert MaildirDelivery(MaildirSettings()).get_user("alice@example.test") is None


@pytest.mark.parametrize(
    ("raw", "file", "folder"),
    [(generate_ham(1), True, ""), (generate_spam(1), True, ".Junk"), (generate_spam(1), False, "")],
    ids=["ham", "spam", "spam not filed"],
)
def test_delivery_creates_the_maildir_and_converts_crlf_to_lf(trained_filter, tmp_path, raw, file, folder):
    maildir = tmp_path / "home/Maildir"
    with_crlf = raw.replace(b"\r\n", b"\n").replace(b"\n", b"\r\n")
    tagged = trained_filter.classify_and_tag(with_crlf, None, via="smtp")
    MaildirDelivery(MaildirSettings(path=maildir, file=file)).deliver_message("a@b.test", "c@d.test", tagged)
    (stored,) = read_messages(maildir, folder)
    assert stored == b"Return-Path: <c@d.test>\n" + bytes(tagged).replace(b"\r\n", b"\n")
    assert trained_filter.read_signed_verdict(stored)
    assert (maildir / "new").is_dir()


@pytest.mark.parametrize(
    ("address", "expected_user"),
    [
        ("mary-shop@example.test", "mary@example.test"),
        ("mary-jane-shop@example.test", "mary-jane@example.test"),
        ("mary+shop@example.test", None),
        ("Postmaster", "mary@example.test"),
        ("postmaster@example.test", "mary@example.test"),
        ("postmaster@other.test", "postmaster@other.test"),
    ],
)
def test_recipient_delimiter_and_postmaster_are_configurable(tmp_path, address, expected_user):
    for path in ("example.test/mary", "example.test/mary-jane", "other.test/postmaster"):
        create_maildir(tmp_path / path)
    settings = MaildirSettings(
        path=tmp_path / "{domain}/{user}", recipient_delimiter="-", postmaster="mary@example.test"
    )
    assert MaildirDelivery(settings).get_user(address) == expected_user


def deliver_spam(mail_filter, maildir):
    tagged = mail_filter.classify_and_tag(generate_spam(1), None, via="smtp")
    MaildirDelivery(MaildirSettings(path=maildir)).deliver_message("a@b.test", "c@d.test", tagged)


def test_delivery_is_added_to_the_quota_file(trained_filter, tmp_path):
    maildir = create_maildir(tmp_path / "Maildir")
    (maildir / "maildirsize").write_text("1000000S\n0 0\n")
    deliver_spam(trained_filter, maildir)
    [stored] = read_messages(maildir, ".Junk")
    assert (maildir / "maildirsize").read_text() == f"1000000S\n0 0\n{len(stored)} 1\n"


def test_delivery_to_a_directory_of_accounts_is_deferred(trained_filter, tmp_path):
    create_maildir(tmp_path / "Mail/work/Inbox")
    with pytest.raises(OSError, match="such as 'work'"):
        deliver_spam(trained_filter, tmp_path / "Mail")
    assert os.listdir(tmp_path / "Mail") == ["work"]  # noqa: PTH208


@pytest.mark.parametrize(
    ("maildir_mode", "directory_mode", "file_mode"), [(0o2770, 0o2770, 0o660), (0o755, 0o700, 0o600)]
)
def test_setgid_maildir_passes_on_group_permissions_under_the_systemd_unit(
    trained_filter, tmp_path, monkeypatch, request, maildir_mode, directory_mode, file_mode
):
    def restrict_setgid(function):
        """Imitate RestrictSUIDSGID=yes."""

        def call_restricted(target, mode=0o777, **options):
            if mode & (stat.S_ISUID | stat.S_ISGID):
                raise PermissionError
            return function(target, mode, **options)

        return call_restricted

    maildir = tmp_path / "Maildir"
    maildir.mkdir()
    maildir.chmod(maildir_mode)
    for name in ("mkdir", "chmod", "fchmod"):
        monkeypatch.setattr(os, name, restrict_setgid(getattr(os, name)))
    request.addfinalizer(partial(os.umask, os.umask(0o077)))
    deliver_spam(trained_filter, maildir)
    [message_path] = list_messages(maildir, ".Junk")
    modes = [stat.S_IMODE(path.stat().st_mode) for path in (message_path, *message_path.parents[:2])]
    assert modes == [file_mode, directory_mode, directory_mode]
    assert os.umask(0o077) == 0o077
