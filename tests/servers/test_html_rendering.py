"""Compares the HTML extractor with what Chromium renders with scripts off."""

import pytest

from nbfilter.mail.html.extractor import Page
from tests.support.html_cases import HIDDEN_MARKUP, OVERRIDE_MARKUP, VISIBLE_MARKUP

# Returns the characters of the document, sorted by their horizontal position.
DISPLAY_ORDER_SCRIPT = """
const walker = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT), characters = [];
while (walker.nextNode()) {
    for (let index = 0; index < walker.currentNode.length; index++) {
        const range = new Range();
        range.setStart(walker.currentNode, index);
        range.setEnd(walker.currentNode, index + 1);
        characters.push([range.getBoundingClientRect().left, range.toString()]);
    }
}
return characters.sort((a, b) => a[0] - b[0]).map(pair => pair[1]).join("");
"""
# Returns the number of pixels that differ perceptibly between two PNG files.
PIXEL_DIFFERENCE_SCRIPT = """
return Promise.all([...arguments].map(async png => {
    const image = await createImageBitmap(new Blob([Uint8Array.from(atob(png), c => c.charCodeAt(0))]));
    const context = new OffscreenCanvas(image.width, image.height).getContext("2d");
    context.drawImage(image, 0, 0);
    return context.getImageData(0, 0, image.width, image.height).data;
})).then(([a, b]) => a.filter((value, index) => Math.abs(value - b[index]) > 32).length);
"""


def load_markup(browser, markup):
    frame_id = browser.execute_cdp_cmd("Page.getFrameTree", {})["frameTree"]["frame"]["id"]
    browser.execute_cdp_cmd("Page.setDocumentContent", {"frameId": frame_id, "html": markup})


def capture_screenshot(browser, markup):
    load_markup(browser, markup)
    clip = {"x": 0, "y": 0, "width": 400, "height": 120, "scale": 1}
    return browser.execute_cdp_cmd("Page.captureScreenshot", {"clip": clip, "optimizeForSpeed": True})["data"]


def is_text_rendered(browser, markup):
    """Return whether replacing the placeholder in `markup` with different words changes the screenshot."""
    browser.execute_cdp_cmd("Emulation.setScriptExecutionDisabled", {"value": True})
    # The words are anagrams, so that any background box has the same width.
    screenshots = [
        capture_screenshot(browser, markup.replace("PAD", word).replace("TEXT", word))
        for word in ("HHHHooooMMMM", "MMMMHHHHoooo")
    ]
    if screenshots[0] == screenshots[1]:
        return False
    browser.execute_cdp_cmd("Emulation.setScriptExecutionDisabled", {"value": False})
    return browser.execute_script(PIXEL_DIFFERENCE_SCRIPT, *screenshots) > 100


def is_text_extracted(markup):
    page = Page(markup.replace("PAD", "TEXT").replace("TEXT", "sample " * 20), 1000, 1000)
    return "sample" in page.text and "sample" not in page.get_hidden_text(1000)


@pytest.mark.slow
@pytest.mark.parametrize(("cases", "is_visible"), [(HIDDEN_MARKUP, False), (VISIBLE_MARKUP, True)])
def test_text_is_extracted_if_and_only_if_chromium_renders_it(browser, cases, is_visible):
    browser.execute_cdp_cmd(
        "Emulation.setDeviceMetricsOverride",
        {"width": 1024, "height": 768, "deviceScaleFactor": 1, "mobile": False},
    )
    assert [markup for markup in cases if is_text_extracted(markup) != is_visible] == []
    assert [markup for markup in cases if is_text_rendered(browser, markup) != is_visible] == []


@pytest.mark.slow
def test_overridden_text_is_extracted_in_the_order_that_chromium_displays(browser):
    for markup in OVERRIDE_MARKUP:
        load_markup(browser, markup)
        assert Page(markup, 1000, 1000).text == browser.execute_script(DISPLAY_ORDER_SCRIPT), markup
