"""The options of the text commands, and the settings that they give."""

import dataclasses
from argparse import ArgumentParser, ArgumentTypeError, BooleanOptionalAction, Namespace
from collections.abc import Collection, Iterator
from typing import get_args

import webencodings

from nbfilter.cli import print_error
from nbfilter.cli.options import add_state_options, parse_path
from nbfilter.documents import word_lists
from nbfilter.documents.datasets import Document, read_labeled_documents, read_lines
from nbfilter.documents.settings import COUNTING_SETTINGS, Method, TextSettings
from nbfilter.documents.tables import TableOptions
from nbfilter.errors import ConfigError
from nbfilter.estimators.likelihoods import PRIORS
from nbfilter.text.tokenization import SplitMode
from nbfilter.util.formatting import format_count


def add_data_argument(parser: ArgumentParser) -> None:
    """Add the DATA argument, and the options that describe its columns, to `parser`."""
    parser.add_argument(
        "data",
        type=parse_path,
        metavar="DATA",
        help="a directory with one subdirectory per class, a CSV file, or a file of label<TAB>text lines",
    )
    add = parser.add_argument_group("columns", "For a DATA file whose header does not say.").add_argument
    add("--label-column", metavar="COLUMN", help="a name in the header, or a number from 1")
    add("--text-column", metavar="COLUMN", help="a name in the header, or a number from 1")
    add("--header", action=BooleanOptionalAction, help="whether the first row is a header")


def read_dataset(options: Namespace, known_labels: Collection[str] = ()) -> Iterator[Document]:
    """Yield the documents of DATA, and then report the skipped rows. See `read_labeled_documents`."""
    table_options = TableOptions(options.label_column, options.text_column, options.header)
    empty_lines: list[int] = []
    yield from read_labeled_documents(
        options.data, options.encoding, table_options, known_labels, empty_lines.append
    )
    if empty_lines:
        print_error(
            f"skipped {format_count(len(empty_lines), 'row')} without text, first at line {empty_lines[0]}"
        )


def add_model_option(parser: ArgumentParser) -> None:
    """Add the --model option to `parser`."""
    parser.add_argument("--model", type=parse_path, required=True, metavar="FILE", help="the model file")


def add_settings_options(parser: ArgumentParser) -> None:
    """Add the options that all `text` subcommands accept to `parser`."""
    add_state_options(parser)
    parser.add_argument(
        "--encoding",
        type=_parse_encoding,
        default="",
        metavar="NAME",
        help="of the documents; by default detected",
    )
    add = parser.add_argument_group("counting", "Fixed when a model is first trained.").add_argument
    add("--method", choices=get_args(Method), help="the event model (default: weighted)")
    add(
        "--split",
        choices=get_args(SplitMode),
        help="all (default): words, punctuation and Chinese characters; words: only words; "
        "lines: the text is already one word per line",
    )
    add("--dictionary", type=parse_path, metavar="FILE", help="more words for jieba")
    add = parser.add_argument_group("use", "Stored by train, and free to change afterwards.").add_argument
    add("--alpha", type=float, metavar="A", help="smoothing: 1 (default) is Laplace, 0 maximum likelihood")
    add(
        "--priors",
        type=_parse_priors,
        metavar="PRIORS",
        help="learned, smoothed, uniform, or as in ham=0.9,spam=0.1",
    )
    add("--stop-words", action="append", metavar="LIST", help="en, zh, none or a file; may be repeated")
    add("--drop-top", type=int, metavar="N", help="drop the N most frequent words")
    add("--keep", type=int, metavar="K", help="keep only the K next most frequent")
    add("--drop-numbers", action=BooleanOptionalAction, help="drop words that are all digits")
    add("--min-length", type=int, metavar="N", help="drop shorter words")
    add("--max-length", type=int, metavar="N", help="drop longer words")


def _parse_encoding(name: str) -> str:
    if name and not webencodings.lookup(name):
        raise ArgumentTypeError(f"{name!r} is unknown: try utf-8, gbk, big5, utf-16le or windows-1252")
    return name.lower()


def _parse_priors(text: str) -> str | dict[str, float]:
    if text in PRIORS:
        return text
    try:
        pairs = (pair.rsplit("=", 1) for pair in text.split(","))
        return {label.strip(): float(prior) for label, prior in pairs}
    except ValueError:
        raise ArgumentTypeError(f"expected {', '.join(PRIORS)} or LABEL=PRIOR,..., not {text!r}") from None


def resolve_settings(options: Namespace, stored: TextSettings | None = None) -> TextSettings:
    """Return the `stored` settings, or the defaults, overridden by the given `options`.

    Raise ConfigError if an option conflicts with how the stored model was counted.
    """
    names = [field.name for field in dataclasses.fields(TextSettings)]
    overrides = {name: value for name in names if (value := getattr(options, name)) is not None}
    if options.dictionary:
        overrides["dictionary"] = list(word_lists.parse_dictionary(read_lines(options.dictionary)))
    if options.stop_words:
        sources = [
            name if name in word_lists.BUILTIN_STOP_WORD_LISTS else read_lines(parse_path(name))
            for name in options.stop_words
            if name != "none"
        ]
        overrides["stop_words"] = sorted(
            {word for source in sources for word in word_lists.load_stop_words(source)}
        )
    for name in COUNTING_SETTINGS:
        if stored and name in overrides and overrides[name] != getattr(stored, name):
            stored_option = (
                "another --dictionary" if name == "dictionary" else f"--{name} {getattr(stored, name)}"
            )
            raise ConfigError(
                f"{str(options.model)!r} was counted with {stored_option}",
                hint=f"Omit --{name}, or train a new model",
            )
    settings = dataclasses.replace(stored or TextSettings(), **overrides)
    settings.validate_values()
    return settings
