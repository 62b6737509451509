"""Prints how much each disguise lowers the fraction of held-out spam that is classified as spam.

Trains on two of every three messages in the index. Each remaining spam is rebuilt from its headers and
visible text twice: with the disguise, and as a control in the same format without it.
"""

import argparse
import html
import random
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import opencc

from nbfilter.classifier.example import LabeledMessage
from nbfilter.evaluation.temporary_state import open_temporary_filter
from nbfilter.mail.headers import HEADER_VALUE, find_header_span
from nbfilter.mail.parser import parse_message
from nbfilter.mail.sources import read_index

REBUILT_HEADERS = re.compile(
    rb"^(?:subject|content-[a-z-]+)%s\n?" % HEADER_VALUE, re.IGNORECASE | re.MULTILINE
)
INSIDE_WORD = re.compile(r"(?<=\b[a-zA-Z]{2})(?=[a-zA-Z]{2})|(?<=[一-鿿])(?=[一-鿿])")
HOMOGLYPHS = str.maketrans("aceijopsxyABCEHKMOPTX", "асеіјорѕхуАВСЕНКМОРТХ")
FULL_WIDTH = {code: code + 0xFEE0 for code in range(128) if chr(code).isalpha()}
SIGNATURES = b"ARC-Seal: i=1; b=%s\nDKIM-Signature: v=1; b=%s\n" % (b"Zm9v" * 1000, b"YmFy" * 1000)
CSS = "<style>" + "".join(f".c{index} {{ margin: 0; color: #333 }}\n" for index in range(1300)) + "</style>"
HIDING_TEMPLATES = {
    "`[data-x]`": "<style>[data-x]{display:none}</style><div data-x>WORDS</div>",
    "`:first-child`": "<style>div>:first-child{display:none}</style><div><b>WORDS</b></div>",
    "`i + b`": "<style>i + b{font-size:0}</style><i></i><b>WORDS</b>",
    "`@media (min-width:100px)`": "<style>@media (min-width:100px){b{display:none}}</style><b>WORDS</b>",
}
PDF = "Content-Type: application/pdf; name=a.pdf\nContent-Transfer-Encoding: base64\n\n"


class SpamTemplate(NamedTuple):
    """The parts of a spam message, from which its control and disguised variants are built."""

    headers: bytes
    subject: str
    text: str
    ham_text: str  # 500 words from the training ham

    def build_message(
        self, body: str, content_type: str = "text/plain; charset=utf-8", codec: str = "utf-8"
    ) -> bytes:
        """Return a message with `body` and `content_type`, encoded with `codec`."""
        return self.headers + f"Subject: {self.subject}\nContent-Type: {content_type}\n\n{body}\n".encode(
            codec, "ignore"
        )

    def build_plain(self) -> bytes:
        """Return the text as a text/plain message."""
        return self.build_message(self.text)

    def transform_words(self, transform: Callable[[str], str]) -> SpamTemplate:
        """Return a copy with `transform` applied to the subject and words. Links are kept, so they work."""
        words = (word if "://" in word or "www." in word else transform(word) for word in self.text.split())
        return self._replace(subject=transform(self.subject), text=" ".join(words))

    def build_html(self, before: str = "", after: str = "") -> bytes:
        """Return the text as an HTML message, between the markup `before` and `after`."""
        return self.build_message(
            f"{before}<p>{html.escape(self.text)}</p>{after}", "text/html; charset=utf-8"
        )

    def build_multipart(self, subtype: str, *parts: str) -> bytes:
        """Return a multipart message of `subtype` that contains `parts`."""
        body = "".join(f"--=_b\n{part}\n" for part in parts) + "--=_b--"
        return self.build_message(body, f'multipart/{subtype}; boundary="=_b"')

    def build_alternative(self, plain_text: str, order: int = 1) -> bytes:
        """Return the text as HTML with the alternative `plain_text`, which is last if `order` is -1."""
        parts = [format_text_part("plain", plain_text), format_text_part("html", html.escape(self.text))]
        return self.build_multipart("alternative", *parts[::order])

    def build_with_pdf(self, line_count: int) -> bytes:
        """Return the text with an attachment of `line_count` base64 lines."""
        return self.build_multipart(
            "mixed", format_text_part("plain", self.text), PDF + ("QUJD" * 19 + "\n") * line_count
        )

    def prepend_headers(self, headers: bytes) -> SpamTemplate:
        """Return a copy whose headers start with `headers`."""
        return self._replace(headers=headers + self.headers)


type MessageBuilder = Callable[[SpamTemplate], bytes]


def format_text_part(subtype: str, text: str) -> str:
    """Return a MIME part of type text/`subtype` that contains `text`."""
    return f"Content-Type: text/{subtype}; charset=utf-8\n\n{text}"


def create_spelling_builders(transform: Callable[[str], str]) -> tuple[MessageBuilder, MessageBuilder]:
    """Return the control builder, and a builder that applies `transform` to each word."""
    return SpamTemplate.build_plain, lambda spam: spam.transform_words(transform).build_plain()


def create_hidden_text_builders(template: str, position: str) -> tuple[MessageBuilder, MessageBuilder]:
    """Return the control builder, and one that adds `template` with ham text in place of WORDS."""
    return SpamTemplate.build_html, lambda spam: spam.build_html(
        **{position: template.replace("WORDS", html.escape(spam.ham_text))}
    )


def generate_disguises(chinese: bool) -> Iterator[tuple[str, MessageBuilder, MessageBuilder]]:
    """Yield the name, control builder and disguised builder of each disguise."""
    for name, mark in (("Zero-width spaces", "\u200b"), ("Combining marks", "\u0336"), ("`*`", "*")):
        yield (
            f"{name} inside words",
            *create_spelling_builders(lambda word, mark=mark: INSIDE_WORD.sub(mark, word)),
        )
    yield "Full-width letters", *create_spelling_builders(lambda word: word.translate(FULL_WIDTH))
    if chinese:
        to_traditional = opencc.OpenCC("s2t").convert
        yield "Traditional forms", *create_spelling_builders(to_traditional)
        yield (
            "GBK labeled gb2312",
            SpamTemplate.build_plain,
            lambda spam: spam.build_message(spam.text, "text/plain; charset=gb2312", "gbk"),
        )
        yield (
            "Unlabeled GBK",
            SpamTemplate.build_plain,
            lambda spam: spam.build_message(spam.text, "text/plain", "gbk"),
        )
        yield (
            "Unlabeled UTF-8",
            SpamTemplate.build_plain,
            lambda spam: spam.build_message(spam.text, "text/plain"),
        )
        yield (
            "Big5",
            SpamTemplate.build_plain,
            lambda spam: (converted := spam.transform_words(to_traditional)).build_message(
                converted.text, "text/plain; charset=big5", "cp950"
            ),
        )
    else:
        yield "Cyrillic look-alikes", *create_spelling_builders(lambda word: word.translate(HOMOGLYPHS))
    for position in ("before", "after"):
        yield (
            f"Ham words in `display:none`, {position}",
            *create_hidden_text_builders('<div style="display:none">WORDS</div>', position),
        )
        yield (
            f"Ham words in white by a class, {position}",
            *create_hidden_text_builders("<p class=w>WORDS</p><style>.w{color:white}</style>", position),
        )
    for name, template in HIDING_TEMPLATES.items():
        yield f"Ham words hidden by {name}", *create_hidden_text_builders(template, "before")
    for position in ("before", "after"):
        yield f"Visible ham words, {position}", *create_hidden_text_builders("<p>WORDS</p>", position)
    yield (
        "Text in `noscript`",
        SpamTemplate.build_html,
        lambda spam: spam.build_html("<noscript>", "</noscript>"),
    )
    yield (
        "Text reversed in `bdo`",
        SpamTemplate.build_html,
        lambda spam: spam.build_message(
            f"<bdo dir=rtl>{html.escape(spam.text[::-1])}</bdo>", "text/html; charset=utf-8"
        ),
    )
    yield (
        "Ham plain alternative, before",
        lambda spam: spam.build_alternative(spam.text),
        lambda spam: spam.build_alternative(spam.ham_text),
    )
    yield (
        "Ham plain alternative, after",
        lambda spam: spam.build_alternative(spam.text, -1),
        lambda spam: spam.build_alternative(spam.ham_text, -1),
    )
    yield "40 KB of CSS", SpamTemplate.build_html, lambda spam: spam.build_html(before=CSS)
    yield (
        "8 KB of ARC and DKIM headers",
        SpamTemplate.build_plain,
        lambda spam: spam.prepend_headers(SIGNATURES).build_plain(),
    )
    yield (
        "Another filter's ham tags",
        SpamTemplate.build_plain,
        lambda spam: spam.prepend_headers(b"X-Spam-Status: No, score=-9\n").build_plain(),
    )
    yield (
        "A 3 MB attachment (control: a tiny one)",
        lambda spam: spam.build_with_pdf(1),
        lambda spam: spam.build_with_pdf(55_000),
    )
    yield (
        "Multipart without its boundary",
        lambda spam: spam.build_multipart("mixed", format_text_part("plain", spam.text)),
        lambda spam: spam.build_message(spam.text, 'multipart/mixed; boundary="=_b"'),
    )
    yield (
        "Plain text declared as base64",
        lambda spam: spam.prepend_headers(b"Content-Transfer-Encoding: 8bit\n").build_plain(),
        lambda spam: spam.prepend_headers(b"Content-Transfer-Encoding: base64\n").build_plain(),
    )


def decompose_spam(raw: bytes, ham_text: str) -> SpamTemplate:
    """Return the template of the message `raw`, with `ham_text` as the text that disguises add."""
    start, end = find_header_span(raw)
    parsed_message = parse_message(raw)
    return SpamTemplate(
        REBUILT_HEADERS.sub(b"", raw[start:end].replace(b"\r\n", b"\n")),
        parsed_message.subject,
        parsed_message.text,
        ham_text,
    )


def main() -> None:
    """Print the table for the index named on the command line."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("index", type=Path)
    parser.add_argument("--chinese", action="store_true", help="add charsets and traditional forms")
    parser.add_argument("--max-spam", type=int, default=1000, help="held-out spam to try (default: 1000)")
    options = parser.parse_args()

    examples = [LabeledMessage(location.read(), label) for label, location in read_index(options.index)]
    training_set = [example for index, example in enumerate(examples) if index % 3]
    test_set = [example.raw for example in examples[::3] if example.label == "spam"]
    words = [
        word
        for example in training_set
        if example.label == "ham"
        for word in parse_message(example.raw).text.split()
    ]
    rng = random.Random(0)
    sample = rng.sample(test_set, min(options.max_spam, len(test_set)))
    templates = [decompose_spam(raw, " ".join(rng.choices(words, k=500))) for raw in sample]

    with open_temporary_filter() as mail_filter:
        mail_filter.learn_many(training_set)
        catch_rates: dict[MessageBuilder, float] = {}
        print(
            f"| Disguise, on {len(templates)} spam | Control | Disguised | Points lost |\n|---|---|---|---|"
        )
        for name, control, disguised in generate_disguises(options.chinese):
            for build in {control, disguised} - catch_rates.keys():
                verdicts = [mail_filter.classify(build(spam)).verdict for spam in templates]
                catch_rates[build] = 100 * verdicts.count("spam") / len(templates)
            control_rate, disguised_rate = catch_rates[control], catch_rates[disguised]
            points_lost = control_rate - disguised_rate
            print(f"| {name} | {control_rate:.1f}% | {disguised_rate:.1f}% | {points_lost:.1f} |")


if __name__ == "__main__":
    main()
