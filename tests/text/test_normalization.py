import pytest

from nbfilter.text.normalization import normalize_text
from nbfilter.text.segmentation import insert_word_spaces


@pytest.mark.parametrize(
    "obfuscated_word",
    [
        "INVOICE",
        "ｉｎｖｏｉｃｅ",
        "in\u200bvoi\u00adce",
        "i\u0301nvo\u0336ice",
        "in*voi**ce",
        "invоісе",
        "𝐢𝐧𝐯𝐨𝐢𝐜𝐞",
    ],
)
def test_obfuscated_english_word_is_normalized(obfuscated_word):
    assert normalize_text(f"your {obfuscated_word} here") == "your invoice here"


def test_homoglyph_only_word_in_latin_text_is_normalized():
    assert normalize_text("Get your сору of our ΝΕԜ ѕрасе saver") == "get your copy of our new space saver"


@pytest.mark.parametrize(
    "text", ["мой новый iphone с android, всё хорошо", "she wrote to say: как дела, сестра"]
)
def test_russian_text_is_unchanged(text):
    assert normalize_text(text) == text


@pytest.mark.parametrize(
    "obfuscated_word", ["發票", "发*票", "发\u200d票", "发\u0301票", "发 票", "发＊票", "发·票"]
)
def test_obfuscated_chinese_word_is_normalized(obfuscated_word):
    assert "发票" in insert_word_spaces(normalize_text(f"这张{obfuscated_word}")).split()


@pytest.mark.parametrize(
    "text", ["привет, как дела с report", "well done 🎉", "2 * 3, and *stress*", "안녕하세요"]
)
def test_unobfuscated_text_is_unchanged(text):
    assert normalize_text(text) == text


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("ʏᴏᴜ ᴡᴏɴ ᴀ ᴅʀɪʟʟ ᴏꜰꜰᴇʀ", "you won a drill offer"),
        ("pa\u073fss\u0e31\u0951wo\u05b4rd 𝐧\u073fow", "password now"),
        ("accօսոt", "account"),
        ("your ᎪᏢᏢᏞᎬ ꓲꓓ expires today", "your apple id expires today"),
        ("a \u202e(sunob) ruoy\u202c now", "a your (bonus) now"),
        ("\u202eeno\ntwo", "one\ntwo"),
        ("\u202ed\u202dbc\u202ca\u202c", "abcd"),
    ],
)
def test_styled_reversed_and_foreign_letters_are_normalized(text, expected):
    assert normalize_text(text) == expected


@pytest.mark.parametrize(
    "text",
    [
        "the russian word for a mountain is гора",
        "καλημερα σας, το email σας",
        "բարեւ ձեզ, սա իմ email հասցեն է",
        "مَرْحَبًا والiphone",
        "नमस्ते, मेरा emailहै",
        "ใช้iphoneที่นี่",
        "great👍🏽 ok❤",
    ],
)
def test_other_scripts_and_emoji_are_unchanged(text):
    assert normalize_text(text) == text


def test_hebrew_under_an_override_keeps_its_order():
    assert normalize_text("\u202eשלום עולם\u202c") == "שלום עולם"
