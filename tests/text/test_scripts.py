import pytest

from nbfilter.text.scripts import detect_script


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("café", "Latin"),
        ("请看 http://example.org/report", "Chinese"),
        ("привет", "Cyrillic"),
        ("会議の資料です", "Japanese"),
    ],
)
def test_script_is_detected(text, expected):
    assert detect_script(text) == expected
