import jieba

from nbfilter.text.jieba_dictionary import LazyDictionary


def test_lazy_loading_matches_the_jieba_dictionary():
    tokenizer = jieba.Tokenizer()
    frequencies, total = tokenizer.gen_pfdict(tokenizer.get_dict_file())
    with tokenizer.get_dict_file() as file:
        dictionary = LazyDictionary(file.read())
    dictionary.load_words("发")
    assert dictionary.frequencies == {word: count for word, count in frequencies.items() if word[0] == "发"}
    chinese_frequencies = {word: count for word, count in frequencies.items() if word[0] >= "\u3400"}
    dictionary.load_words("".join({word[0] for word in chinese_frequencies}))
    assert (dictionary.frequencies, dictionary.total) == (chinese_frequencies, total)
