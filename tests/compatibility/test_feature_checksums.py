"""Features change only together with the feature version, which makes stored states retrain.

No public interface exposes features, so this module imports internal names.
After an intended change, increment the version and update both constants below.
"""

from nbfilter.classifier.features import FEATURE_VERSION, compute_features
from nbfilter.mail.parser import parse_message
from tests.compatibility.support import MESSAGES

EXPECTED_VERSION = 3
EXPECTED_CHECKSUMS = {
    "attachment-crlf": 3444603255,
    "gb18030-base64": 4164725642,
    "headers-only": 1418344245,
    "html-links": 3936281909,
    "latin-1-8bit": 3947778456,
    "plain-chinese": 2105758969,
    "plain-english": 3992460855,
}


def test_feature_checksums_match_the_feature_version():
    checksums = {
        name: compute_features(parse_message(MESSAGES[name], ())).checksum for name in EXPECTED_CHECKSUMS
    }
    assert checksums == EXPECTED_CHECKSUMS
    assert FEATURE_VERSION == EXPECTED_VERSION
