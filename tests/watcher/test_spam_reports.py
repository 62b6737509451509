from nbfilter.mail.content_hash import compute_content_hash
from nbfilter.mail.parser import parse_message
from nbfilter.testing.sample_messages import generate_spam
from tests.support.maildir import deliver_message, move_message
from tests.support.samples import wrap_in_spam_report


def test_report_in_junk_trains_the_original_until_it_is_moved_out(watcher, maildir):
    report = wrap_in_spam_report(generate_spam(1))
    path = deliver_message(maildir, report, ".Junk", flags="S")
    watcher.start()
    example = watcher.filter.find_example(compute_content_hash(report))
    assert (example.label, example.parsed_message) == ("spam", parse_message(generate_spam(1), ()))
    move_message(path, maildir, "")
    watcher.wait_until_idle()
    assert watcher.find_label(report) == ("ham", "person")
