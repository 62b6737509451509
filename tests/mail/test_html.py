import pytest

from nbfilter.mail.parser import parse_message
from tests.support.html_cases import HIDDEN_MARKUP, OVERRIDE_MARKUP, VISIBLE_MARKUP

SPAM_TEXT = "Claim your prize today, before this exclusive offer expires"


def parse_html(markup):
    return parse_message(b"Content-Type: text/html; charset=utf-8\n\n" + markup.encode())


@pytest.mark.parametrize("hidden_markup", [*HIDDEN_MARKUP, "<textarea>PAD</textarea>"])
def test_hidden_padding_does_not_displace_visible_text(hidden_markup):
    padding = hidden_markup.replace("PAD", "minutes of the meeting " * 2000)
    assert parse_html(f"{padding}<p>{SPAM_TEXT}</p>{padding}").text == SPAM_TEXT


@pytest.mark.parametrize(
    "markup",
    [
        *VISIBLE_MARKUP,
        pytest.param("&zwnj;&nbsp;" * 3000 + "TEXT", id="entities"),
        pytest.param(("&#8203;" * 40 + "<b>") * 500 + "TEXT", id="entities between tags"),
        pytest.param("&#" + "0" * 5000 + "32;TEXT", id="a long number"),
    ],
)
def test_ordinary_layout_keeps_text_visible(markup):
    parsed = parse_html(markup.replace("TEXT", SPAM_TEXT))
    assert parsed.text == SPAM_TEXT
    assert SPAM_TEXT not in parsed.hidden_text


@pytest.mark.parametrize("markup", OVERRIDE_MARKUP)
def test_overridden_text_is_read_in_display_order(markup):
    assert parse_html(markup).text == "bonus tokens"


def test_an_override_character_applies_until_the_end_of_its_block():
    assert (
        parse_html("<h1>&#x202e;snekot\n<b>sunob</b></h1><p>are waiting").text == "bonus tokens are waiting"
    )


def test_hebrew_keeps_its_order_under_an_override():
    assert parse_html("<bdo dir=rtl>שלום <b>עולם</b></bdo>").text == "שלום עולם"


def test_alt_text_hidden_text_and_hidden_links_are_classified_only_if_little_is_visible():
    markup = "<img alt=drill><div hidden><a href=//hidden.example>giveaway</a></div><p>"
    parsed = parse_html(markup + "Hello")
    assert (parsed.text, parsed.links) == ("Hello drill giveaway", (("hidden.example", ""),))
    parsed = parse_html(markup + SPAM_TEXT)
    assert (parsed.text, parsed.links) == (SPAM_TEXT, ())


@pytest.mark.parametrize(
    "markup",
    [
        """<meta http-equiv=Refresh content="0; URL='https://evil.example/a'">""",
        "<form action=https://evil.example/a><input></form>",
        "<button formaction=https://evil.example/a></button>",
        "<script>window.location.href = 'https://evil.example/a'</script>",
        r'<script>location.replace("https:\/\/evil.example/" + id)</script>',
        "<body onload='location=`https://evil.example`'>",
        '<?xml version="1.0"?><svg xmlns="http://www.w3.org/2000/svg"><a xlink:href="//evil.example"/></svg>',
        "<svg><script><![CDATA[ if (1<2) location.assign('https://evil.example') ]]></script></svg>",
    ],
)
def test_redirects_and_form_actions_are_links(markup):
    parsed = parse_html(markup)
    assert (parsed.text, parsed.links) == ("", (("evil.example", ""),))


@pytest.mark.parametrize(
    "markup",
    [
        pytest.param("<style>" + "a b{top:0}" * 60 + "</style>" + "<div>" * 20_000, id="deep elements"),
        pytest.param("<style>" + "a," * 3000 + "a{" + "top:0;b{}" * 3000, id="nested rules"),
        pytest.param(f"<style media='{'(a)' * 200_000}'>", id="media query"),
        pytest.param("<p>" + "".join(f"<b a={n}>" for n in range(50)) + "<p>x" * 9000, id="copied elements"),
        pytest.param("<style>" + "a{top:0}" * 5000 + "</style>", id="selectors"),
        pytest.param("<style>" + "a b{top:0}" * 500 + "</style>" + "<br>" * 20_000, id="comparisons"),
    ],
)
def test_expensive_markup_sets_a_parser_flag_and_keeps_the_leading_text(markup):
    parsed = parse_html(f"<p>{SPAM_TEXT}</p>{markup}")
    assert "long-markup" in parsed.parser_flags
    assert parsed.text.startswith(SPAM_TEXT)


def test_inline_tags_join_words_and_block_tags_separate_them():
    markup = "<p>V<b>ia</b><!-- x -->g<i hidden> <br></i>ra</p><p>1 &lt; 2 < 3</p>"
    assert parse_html(markup).text == "Viagra 1 < 2 < 3"


def test_hidden_text_is_stored_separately():
    assert parse_html(f"<p hidden>minutes &amp; agenda<p>{SPAM_TEXT}").hidden_text == "minutes & agenda"


def test_link_has_target_host_and_displayed_host():
    parsed = parse_html(
        '<a href="https://me@Evil.example/x">www.bank.example/login</a> or http://plain.example/a'
    )
    assert parsed.links == (("evil.example", "www.bank.example"), ("plain.example", ""))


@pytest.mark.parametrize(
    "target",
    [
        "//www.evil.example",
        "www.evil.example",
        "HTTP:www.evil.example:8080",
        "http:\\\\www.evil.example\\@bank.example",
        " ht\ntp://www.ev\til.example./",
        "&#104;ttp&colon;//www.evil&period;example/?a&amp;b",
        "http://www.%65vil%2Eexample/",
        "http://ｗｗｗ。evil.example/",
        pytest.param(f"http://{'bank.example' * 100}@www.evil.example/", id="a long user name"),
    ],
)
def test_link_host_is_parsed_as_in_a_browser(target):
    assert parse_html(f'<a href="{target}">here</a>').links == (("www.evil.example", ""),)


def test_other_attributes_do_not_override_href():
    parsed = parse_html('<a title="href=//bank.example" src=//bank.example href=//evil.example>here</a>')
    assert parsed.links == (("evil.example", ""),)


def test_file_names_and_addresses_are_not_hosts_but_www_names_are():
    parsed = parse_html(
        '<img src=logo.png><img src="cid:a.b/c"><a href="mailto:a@b.example">x</a> www.shop.example.'
    )
    assert parsed.links == (("www.shop.example", ""),)
