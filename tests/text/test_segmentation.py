from nbfilter.text.segmentation import segment_common_words


def test_common_word_segmenter_takes_longest_matches_and_keeps_unknown_characters():
    assert list(segment_common_words("明天在会议室讨论\U00020000项目")) == [
        "明天",
        "在",
        "会议室",
        "讨论",
        "\U00020000",
        "项目",
    ]
