from nbfilter.mail import mime
from nbfilter.testing.sample_messages import generate_spam
from tests.support.maildir import deliver_message


def test_watcher_trains_on_a_message_that_panics_the_parser(watcher, maildir, monkeypatch):
    class PanicException(BaseException):
        """Like PyO3's class, which cannot be imported."""

    def raise_panic(*_, **__):
        raise PanicException

    monkeypatch.setattr(mime, "parse_email_tree", raise_panic)
    deliver_message(maildir, generate_spam(1), ".Junk")
    watcher.start()
    assert watcher.find_label(generate_spam(1))[0] == "spam"
