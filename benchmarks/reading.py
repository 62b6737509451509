"""Lists the messages in which an independent parser finds words that nbfilter's parser misses.

The reference is the JSON file next to the message (Stalwart's format), or else the standard library.
Neither interprets CSS, so text that nbfilter considers hidden counts as extracted.
--hidden lists that text instead, longest first, for manual review.
"""

import argparse
import email
import json
import re
from collections.abc import Iterator
from email.message import Message
from html.parser import HTMLParser
from pathlib import Path

from nbfilter.mail.body import MessageBody
from nbfilter.text.normalization import normalize_text

MAX_TEXT_LENGTH = 10**7
IGNORED_FILENAMES = re.compile(r"index|.*\.json|.*(LICENSE|COPYING).*")
WORD = re.compile(r"[a-z]{3,}|[^\W\d_a-z]")  # Each non-Latin letter counts as a word.


class TagStripper(HTMLParser):
    """Collects the text of `markup` in `texts`, except for styles, scripts and the title."""

    def __init__(self, markup: str) -> None:
        super().__init__()
        self.texts: list[str] = []
        self._is_in_ignored_element = False
        self.feed(markup.replace("<![", "<!"))  # html.parser raises on unknown marked sections
        self.close()

    def handle_starttag(self, tag: str, attrs: object) -> None:
        self._is_in_ignored_element = tag in ("style", "script", "title")

    def handle_endtag(self, tag: str) -> None:
        self._is_in_ignored_element = False

    def handle_data(self, data: str) -> None:
        if not self._is_in_ignored_element:
            self.texts.append(data)


def extract_json_texts(expected: dict) -> Iterator[str]:
    """Yield the body texts of `expected`, a parsed message in Stalwart's JSON format."""
    for index in expected["html_body"]:
        body = expected["parts"][index]["body"]
        yield from TagStripper(body["Html"]).texts if "Html" in body else [body.get("Text", "")]


def extract_stdlib_texts(part: Message) -> Iterator[str]:
    """Yield the body texts of `part`. Of alternatives, HTML is preferred."""
    if part.is_multipart():
        children = part.get_payload()
        if part.get_content_subtype() == "alternative":
            html_children = [
                child for child in children if child.is_multipart() or child.get_content_subtype() == "html"
            ]
            children = html_children[-1:] or children[:1]
        for child in children if part.get_content_type() != "message/delivery-status" else ():
            yield from extract_stdlib_texts(child)
    elif part.get_content_type() in ("text/plain", "text/html"):
        data = part.get_payload(decode=True)
        try:
            text = data.decode(part.get_content_charset() or "utf-8", "replace")
        except LookupError:
            text = data.decode("ascii", "replace")
        yield from TagStripper(text).texts if part.get_content_subtype() == "html" else [text]


def read_expected_words(path: Path) -> set[str]:
    """Return the normalized words that the reference finds in the message at `path`."""
    json_path = path.with_suffix(".json")
    if json_path.exists():
        texts = extract_json_texts(json.loads(json_path.read_bytes()))
    else:
        texts = extract_stdlib_texts(email.message_from_bytes(path.read_bytes()))
    return set(WORD.findall(normalize_text("\n".join(texts))))


def report_missing_words(bodies: Iterator[tuple[Path, MessageBody]]) -> str:
    """Print each of `bodies` that lacks over 5% of its expected words, and return a summary."""
    message_count = incomplete_count = 0
    for path, body in bodies:
        # Tags may split a word for one parser and not the other, so spaces do not count.
        extracted_text = normalize_text(" ".join(body.texts + body.hidden_texts)).replace(" ", "")
        expected = read_expected_words(path)
        missed = sorted(word for word in expected if word not in extracted_text)
        message_count += 1
        if len(missed) > len(expected) / 20:
            incomplete_count += 1
            print(f"{path}: {len(missed)} of {len(expected)} {sorted(set(body.parser_flags))} {missed[:6]!a}")
    return f"{incomplete_count} of {message_count} messages miss more than 5% of their words"


def report_hidden_text(bodies: Iterator[tuple[Path, MessageBody]]) -> str:
    """Print the hidden text of each of `bodies`, and return a summary."""
    entries = [(" ".join(body.hidden_texts), len(" ".join(body.texts)), path) for path, body in bodies]
    hidden_entries = sorted((entry for entry in entries if entry[0]), key=lambda entry: -len(entry[0]))
    for hidden, visible_length, path in hidden_entries:
        print(f"{path}: {len(hidden)} hidden, {visible_length} shown: {hidden[:80]!a}")
    return f"{len(hidden_entries)} of {len(entries)} messages hide text"


def main() -> None:
    """Print a report for each directory named on the command line."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("directories", nargs="+", type=Path, metavar="DIR")
    parser.add_argument("--hidden", action="store_true")
    options = parser.parse_args()
    report = report_hidden_text if options.hidden else report_missing_words
    for directory in options.directories:
        paths = [
            path
            for path in sorted(directory.rglob("*"))
            if path.is_file() and not IGNORED_FILENAMES.fullmatch(path.name)
        ]
        print(
            f"{directory}:",
            report(
                (path, MessageBody(path.read_bytes(), MAX_TEXT_LENGTH, MAX_TEXT_LENGTH)) for path in paths
            ),
        )


if __name__ == "__main__":
    main()
