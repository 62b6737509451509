import re
from copy import replace
from email.message import EmailMessage

import pytest
from jinja2 import UndefinedError

from nbfilter import Filter
from nbfilter.errors import StateError
from nbfilter.mail.content_hash import compute_content_hash
from nbfilter.testing.sample_messages import compose_message, generate_ham, generate_spam
from nbfilter.web.app import PAGE_SIZE
from nbfilter.web.database import open_review_database
from tests.support.samples import train_on_samples


def parse_verdicts(page):
    return re.findall(r'class="verdict (\w+)"', page.text)


def find_example(mail_filter, raw, user):
    return mail_filter.find_example(compute_content_hash(raw), user)


def test_empty_page_shows_missing_example_counts(log_in):
    page = log_in().get_page().text
    assert "No mail yet" in page
    assert "10 more spam examples and 10 more ham examples." in page


def test_messages_are_paginated_unsure_first_then_newest_first(trained_filter, record_messages, log_in):
    record_messages(
        compose_message("club@example.org", "Hi", "", 1),
        *map(generate_ham, range(PAGE_SIZE)),
        generate_spam(1),
    )
    session = log_in()
    assert parse_verdicts(session.get_page()) == ["unsure", "spam", *["ham"] * (PAGE_SIZE - 2)]
    assert (
        parse_verdicts(session.get_page("?page=2"))
        == parse_verdicts(session.get_page(f"?page={10**30}"))
        == ["ham", "ham"]
    )
    spam_only = session.get_page("?show=spam&page=x")
    assert parse_verdicts(spam_only) == ["spam"]
    assert '<mark class="spam">' in spam_only.text.partition("<article")[2]


def test_button_creates_the_same_example_as_learn(trained_filter, record_messages, log_in, tmp_path):
    raw = compose_message(
        "club@example.org", "会议纪要", "Claim your prize at http://prize.example/ 请查收", 1
    )
    record_messages(raw, user="Office")
    assert log_in("office").submit_form("spam").status_code == 303
    with Filter.open(tmp_path / "reference_filter") as reference_filter:
        train_on_samples(reference_filter)
        reference_filter.learn(raw, "spam", "office")
        expected = find_example(reference_filter, raw, "office")
    assert replace(find_example(trained_filter, raw, "office"), timestamp=0) == replace(expected, timestamp=0)


def test_correction_is_shown_charted_and_can_be_forgotten(trained_filter, record_messages, log_in):
    record_messages(generate_spam(1), user="office")
    original, office = trained_filter.classify(generate_spam(1), "office"), log_in("office")
    office.submit_form("ham")
    assert "You labeled this ham." in office.get_page().text
    assert "Corrections a day: 0 spam, 1 ham." in office.get_page().text
    office.submit_form("forget")
    assert "You labeled" not in office.get_page().text
    assert trained_filter.classify(generate_spam(1), "office") == original


def test_global_charts_exclude_user_corrections(trained_filter, log_in):
    original = log_in().get_page().text
    trained_filter.learn(generate_spam(1), "ham", "office")
    assert "Corrections a day: 0 spam, 1 ham." in log_in("office").get_page().text
    assert log_in().get_page().text == original


def test_inferred_and_global_labels_are_distinguished(empty_filter, record_messages, log_in):
    record_messages(generate_ham(1), generate_spam(1), user="office")
    empty_filter.learn(generate_ham(1), "ham", "office", source="inferred")
    empty_filter.learn(generate_spam(1), "spam")
    page = log_in("office").get_page().text
    assert "Inferred as ham from your mailbox." in page
    assert "Labeled spam for all users." in page
    assert "You labeled" not in page


def test_expired_record_is_charted_but_cannot_be_listed_or_labeled(
    trained_filter, config, record_messages, log_in
):
    record_messages(generate_spam(1), generate_ham(1), generate_ham(1))
    session = log_in()
    form = session.get_form_fields()
    with open_review_database(config.state) as database:
        database.execute("UPDATE messages SET time = time - 15 * 86400")
    page = session.get_page()
    assert not parse_verdicts(page)
    assert "Messages a day: 0 unsure, 1 spam, 2 ham." in page.text
    assert "Scores: 0 unsure, 1 spam, 2 ham." in page.text
    assert session.submit_form("spam", **form).status_code == 404


def test_markup_and_control_characters_are_escaped(record_messages, log_in):
    markup = '<script>alert(1)</script><a href="http://prize.example/">{{ 7 * 7 }}</a>'
    record_messages(compose_message("pro\u202emo\x1b@deals.example", f"{markup}\u2066", f"{markup}\x07", 1))
    card = log_in().get_page().text.partition("<article")[2].partition("</article")[0]
    assert card.count("&lt;script&gt;") == card.count("{{ 7 * 7 }}") == 2
    assert not re.search("<script|<a |[\u202e\u2066\x1b\x07]", card)
    assert r"pro\u202emo\x1b@deals.example" in card


@pytest.mark.parametrize(
    ("error", "expected_status", "expected_text"),
    [(StateError("the disk is full"), 503, "the disk is full"), (KeyError("private"), 500, "Internal error")],
)
def test_failure_renders_error_page_without_private_text(
    empty_filter, record_messages, log_in, monkeypatch, caplog, error, expected_status, expected_text
):
    def raise_error(*arguments):
        raise error

    record_messages(generate_ham(1))
    monkeypatch.setattr(empty_filter, "learn_parsed", raise_error)
    page = log_in().submit_form("ham")
    assert page.status_code == expected_status
    assert expected_text in page.text
    assert "private" not in page.text + caplog.text


def test_long_text_attachments_and_pagination_links_are_rendered(record_messages, log_in):
    message = EmailMessage()
    message.set_content("The agenda of the meeting. " * 20)
    message.add_attachment(b"%PDF", "application", "pdf", filename="agenda.pdf")
    record_messages(*map(generate_ham, range(PAGE_SIZE)), message.as_bytes())
    page = log_in().get_page().text
    assert "More of the text" in page
    assert "Attached: <bdi>agenda.pdf</bdi>" in page
    assert "Page 1 of 2" in page


def test_undefined_template_name_is_an_error(app):
    with pytest.raises(UndefinedError, match="missing_name"):
        app.jinja_env.from_string("{{ missing_name }}").render()
