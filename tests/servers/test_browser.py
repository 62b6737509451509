"""The review page of the real daemon, in Debian's Chromium."""

import smtplib
from urllib.parse import quote

import pytest
from selenium.webdriver.common.by import By

from nbfilter import Filter
from nbfilter.testing.daemon_process import DaemonProcess
from nbfilter.testing.sample_messages import compose_message, generate_ham, generate_spam
from nbfilter.testing.waiting import wait_until
from tests.support.samples import train_on_samples

MARKUP = '<script>document.title = "ran"</script><img src="/pixel"><a href="/prize">prize</a>'
UNSURE_MESSAGE = compose_message("club@example.org", "Hi", "", 1)
MESSAGES = [
    generate_ham(1),
    generate_spam(1, "zh"),
    compose_message(f"{'w' * 60}@deals.example", "W" * 200, MARKUP, 2),
    UNSURE_MESSAGE,
]


@pytest.fixture
def daemon(tmp_path):
    with Filter.open(tmp_path / "state") as mail_filter:
        for language in ("en", "zh"):
            train_on_samples(mail_filter, language=language)
    options = ("--maildir", tmp_path / "Maildir", "--web", "127.0.0.1:0")
    with DaemonProcess(tmp_path, *options, config="[proxy]\nworkers = 1") as process:
        yield process


def send_messages(daemon, *messages):
    with smtplib.SMTP(daemon.address.host, daemon.address.port, "localhost") as client:
        for raw in messages:
            client.sendmail("club@example.org", "you@example.org", raw.replace(b"\n", b"\r\n"))


def get_texts(browser, selector):
    """Return the text of each match of `selector`. One script call avoids stale elements on navigation."""
    script = "return [...document.querySelectorAll(arguments[0])].map(element => element.innerText)"
    return browser.execute_script(script, selector)


def wait_for_message_count(browser, message_count):
    wait_until(
        lambda: browser.refresh() or len(get_texts(browser, "article")) == message_count,
        "the mail to be shown",
    )


def click_button(browser, button, expected_status):
    browser.find_element(By.CSS_SELECTOR, f"article button[value={button}]").click()
    wait_until(
        lambda: get_texts(browser, ".label-status")[:1] == [expected_status],
        f"the page to show {expected_status!r}",
    )


def test_user_reviews_mail_and_trains_the_filter(daemon, browser, cli):
    link = cli("web-link", "--state", daemon.state).out.strip()
    token = link.partition("=")[2]

    # The link is clicked on another site, as in webmail.
    browser.get("data:text/html," + quote(f'<a href="{link}">Review</a>'))
    browser.find_element(By.TAG_NAME, "a").click()
    wait_until(lambda: get_texts(browser, ".empty h2") == ["No mail yet"], "the empty page")
    assert token not in browser.current_url
    assert browser.execute_script("return document.cookie") == ""

    send_messages(daemon, *MESSAGES)
    wait_for_message_count(browser, len(MESSAGES))
    assert get_texts(browser, "article h2")[0] == "Hi"
    assert any(not word.isascii() for word in get_texts(browser, "article mark.spam"))
    assert MARKUP in get_texts(browser, "article p")
    assert not get_texts(browser, "script, article a, article img")

    click_button(browser, "spam", "You labeled this spam.")
    send_messages(daemon, UNSURE_MESSAGE)
    wait_until(
        lambda: browser.refresh() or "Hi" not in get_texts(browser, "article:has(.unsure) h2"), "a verdict"
    )
    assert "Hi" in get_texts(browser, "article:has(.verdict.spam) h2")

    # Use another host name, as through a tunnel, with a phone viewport and the dark color scheme.
    background_script = "return getComputedStyle(document.body).backgroundColor"
    light_background = browser.execute_script(background_script)
    phone_metrics = {"width": 340, "height": 700, "deviceScaleFactor": 1, "mobile": True}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", phone_metrics)
    dark_scheme = {"features": [{"name": "prefers-color-scheme", "value": "dark"}]}
    browser.execute_cdp_cmd("Emulation.setEmulatedMedia", dark_scheme)
    browser.get(link.replace("127.0.0.1", "localhost"))
    assert browser.execute_script(background_script) != light_background
    assert browser.execute_script("return document.documentElement.scrollWidth") == phone_metrics["width"]
    browser.find_element(By.PARTIAL_LINK_TEXT, "Spam").click()
    wait_until(lambda: get_texts(browser, "article h2")[:1] == ["Hi"], "the spam")
    click_button(browser, "forget", "")
    assert browser.get_log("browser") == []

    cli("web-link", "--revoke", "--state", daemon.state)
    browser.refresh()
    assert get_texts(browser, "h1") == ["This page is private"]
    assert token not in daemon.log
