from hypothesis import given, settings
from hypothesis import strategies as st

from nbfilter.text.tokenization import tokenize_texts


def test_words_punctuation_and_chinese_characters_are_tokens():
    assert tokenize_texts(["“Café” $5!!"])[0] == ["“", "cafe", "”", "$", "5", "!!"]
    assert tokenize_texts(["發票。"])[0] == ["发票", "。", "发", "票"]
    assert tokenize_texts(["“Café” $5!! 發票。"], "words")[0] == ["cafe", "5", "发票"]


def test_lines_mode_yields_one_token_per_line():
    assert tokenize_texts([" New York \r\n\n中华人民\n共和国"], "lines")[0] == [
        "new york",
        "中华人民",
        "共和国",
    ]


@settings(max_examples=60)
@given(st.lists(st.text(), max_size=4), st.sampled_from(["all", "words", "lines"]))
def test_batch_tokenization_equals_individual_tokenization(texts, split):
    expected = [tokenize_texts([text], split)[0] for text in texts]
    tokens, token_counts = tokenize_texts(texts, split)
    assert tokens == [token for text_tokens in expected for token in text_tokens]
    assert token_counts.tolist() == [len(text_tokens) for text_tokens in expected]
