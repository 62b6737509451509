"""Trains a filter on enough sample messages to give verdicts."""

from nbfilter.classifier.example import LabeledMessage
from nbfilter.testing.sample_messages import generate_ham, generate_spam


def train_on_samples(mail_filter, count_per_label=15, language="en", user=None):
    """Train on the seeds from 1000 up, which leaves the lower ones unseen. Return the number trained."""
    return mail_filter.learn_many(
        LabeledMessage(generate_message(1000 + index, language), label, user)
        for index in range(count_per_label)
        for label, generate_message in (("spam", generate_spam), ("ham", generate_ham))
    )


def wrap_in_spam_report(raw, content_type=b"message/rfc822"):
    """Return `raw` attached to a report, in the structure of SpamAssassin's `report_safe`."""
    sender = next(line for line in raw.splitlines() if line.startswith(b"From:"))
    return (
        b'%s\nX-Spam-Flag: YES\nContent-Type: multipart/mixed; boundary="----------=_1.2"\n\n'
        b"------------=_1.2\nContent-Type: text/plain\n\nAnalysis details: 9.1 points\n\n"
        b"------------=_1.2\nContent-Type: %s; x-spam-type=original\nContent-Transfer-Encoding: 8bit\n\n"
        b"%s\n------------=_1.2--\n" % (sender, content_type, raw)
    )
