"""The conditions for inferred ham, as tables."""

import pytest

from nbfilter.feedback.inference import SpamEvidence, can_infer_ham, is_spam_folder
from nbfilter.mail.result import Result

HAM = SpamEvidence(result=Result("ham", 0.01, -4.6))
SPAM = SpamEvidence(result=Result("spam", 0.99, 4.6))
PROBABLE_SPAM = SpamEvidence(result=Result("unsure", 0.8, 1.4))
UNRELIABLE = SpamEvidence(result=Result("unsure", 0.99, 4.6, "too few training examples"))


@pytest.mark.parametrize(
    ("evidence", "expected"),
    [
        (SpamEvidence(), True),
        (HAM, True),
        (PROBABLE_SPAM, True),
        (UNRELIABLE, True),
        (SPAM, False),
        (SpamEvidence(is_tagged_spam=True, result=HAM.result), False),
        *[(SpamEvidence(keywords={keyword}), False) for keyword in ("Junk", "$Junk", "$junk")],
        (SpamEvidence(keywords={"$Junk", "$NotJunk"}), True),
        (SpamEvidence(keywords={"Junk", "NonJunk"}), True),
        (SpamEvidence(keywords={"Junkyard"}), True),
    ],
)
def test_can_infer_ham(evidence, expected):
    assert can_infer_ham(evidence) is expected


@pytest.mark.parametrize(
    ("folder_evidence", "expected"),
    [
        ([], False),
        ([HAM, SPAM], False),
        ([HAM, SPAM, PROBABLE_SPAM], True),
        ([SPAM, UNRELIABLE, UNRELIABLE], False),
        ([SpamEvidence(is_tagged_spam=True), SpamEvidence(keywords={"Junk"}), HAM], True),
    ],
)
def test_is_spam_folder(folder_evidence, expected):
    assert is_spam_folder(folder_evidence) is expected
