"""The daemon continues from the maildir, records, signatures and review page of commit 9106ee7."""

import re

from tests.compatibility.support import (
    EXAMPLE_COUNTS,
    MESSAGES,
    deliver_message,
    fetch_url,
    load_json_fixture,
    read_maildir,
    wait_until,
)


def move_to_junk(maildir, message_name):
    """Move a message as an IMAP server does, and return its old and new relative paths."""
    files = read_maildir(maildir)
    [source] = [path for path, content in files.items() if content.endswith(MESSAGES[message_name])]
    destination = f".Junk/cur/{source.removeprefix('new/')}:2,"
    (maildir / source).rename(maildir / destination)
    return source, destination


def test_daemon_learns_moves_without_retagging_or_relearning(released_installation):
    installation = released_installation
    maildir = installation.install_maildir()
    expected_files = read_maildir(maildir)
    # This file is untagged, so only the released records show that it was in the Inbox.
    offline_move = move_to_junk(maildir, "ham-en-39")

    def wait_for_spam_count(count):
        wait_until(lambda: installation.get_status()["learned"]["spam"] >= count, f"{count} spam examples")

    with installation.run_daemon("--listen", "off"):
        wait_for_spam_count(EXAMPLE_COUNTS["spam"] + 1)
        online_move = move_to_junk(maildir, "ham-zh-43")
        wait_for_spam_count(EXAMPLE_COUNTS["spam"] + 2)

    for source, destination in (offline_move, online_move):
        expected_files[destination] = expected_files.pop(source)
    assert read_maildir(maildir) == expected_files
    # Junk also holds a forgotten example and spam that the daemon filed. Neither may be learned.
    assert installation.get_status()["learned"] == EXAMPLE_COUNTS | {"spam": EXAMPLE_COUNTS["spam"] + 2}
    log = installation.log_path.read_text()
    assert re.findall(r"learned=(\S+) source=(\w+)", log) == [("spam", "person")] * 2
    assert "via=watcher" not in log


def test_released_signatures_are_accepted_and_a_modified_message_is_retagged(daemon):
    maildir = daemon.installation.get_maildir("signatures")
    signed_messages = {
        name: text.encode() for name, text in load_json_fixture("signed-messages.json").items()
    }
    modified_message = signed_messages["ham"].replace(b"Message-ID: <", b"Message-ID: <modified.")
    for name, content in signed_messages.items():
        deliver_message(maildir, name, content)
    # The watcher tags in order of arrival, so retagging this message implies that it has read the others.
    deliver_message(maildir, "modified", modified_message)

    def get_processed_files():
        files = read_maildir(maildir)
        is_complete = len(files) == len(signed_messages) + 1
        return files if is_complete and not {"new/modified", "new/spam"} & files.keys() else None

    files = wait_until(get_processed_files, "the watcher to file spam and retag the modified message")
    assert modified_message not in files.values()
    assert [name for name, content in signed_messages.items() if content not in files.values()] == []
    [spam_path] = [path for path, content in files.items() if content == signed_messages["spam"]]
    assert spam_path.startswith(".Junk/")


def test_released_token_opens_the_review_page_with_its_messages(daemon):
    expected = load_json_fixture("review-page.json")
    url = daemon.installation.run_command("web-link", "--user", expected["user"]).strip()
    assert url == f"http://{daemon.services['web']}/?token={expected['token']}"
    page = fetch_url(url)
    page_text = re.sub(r"<[^>]*>", "", page)
    for name, content_hash in expected["messages"].items():
        assert content_hash in page, name
        for header_name in ("From", "Subject"):
            assert re.search(rf"^{header_name}: (.*)", MESSAGES[name].decode(), re.MULTILINE)[1] in page_text
