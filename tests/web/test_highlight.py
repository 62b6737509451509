import pytest
from hypothesis import given
from hypothesis import strategies as st

from nbfilter.classifier.explanation import FeatureContribution
from nbfilter.web.highlight import highlight_words, select_informative, split_spans

WORD_LABELS = {"free": "spam", "cafe": "ham", "发票": "spam", "$5000": "spam", "office": "ham"}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("FREE, carefree freedom (Free)", ["FREE", "Free"]),
        ("ｆｒｅｅ, fr*ee frее Café", ["ｆｒｅｅ", "fr*ee frее", "Café"]),
        ("ﬁne… oﬃce ½ $5000", ["oﬃce", "$5000"]),
        ("各類正規發票，free咨询", ["發票", "free"]),
        ("正 规 发*票。各类发票", ["发*票", "发票"]),
    ],
)
def test_normalized_words_are_highlighted_in_original_spelling(text, expected):
    assert [span.text for span in highlight_words(text, WORD_LABELS) if span.label] == expected


@given(
    st.lists(st.sampled_from([*WORD_LABELS, " ", "*", "…", "發"]) | st.text(max_size=3)), st.integers(0, 30)
)
def test_spans_concatenate_to_the_original_text(parts, length):
    preview, remainder = split_spans(highlight_words("".join(parts), WORD_LABELS), length)
    assert "".join(span.text for span in preview + remainder) == "".join(parts)


def test_only_words_with_large_weights_are_informative():
    weights = {"prize": 1.0, "agenda": -0.5, "the": 0.05, "。": 2.0}
    contributions = [
        FeatureContribution("header", "x-mailer", 9.0),
        *(FeatureContribution("word", text, weight) for text, weight in weights.items()),
    ]
    assert select_informative(contributions, "word", 10) == {"prize": "spam", "agenda": "ham"}
