"""The `text` command, and its subcommands that use a model file: train, classify and words."""

import io
import json
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator

from nbfilter.cli import print_error
from nbfilter.cli.options import parse_path
from nbfilter.cli.text import evaluate
from nbfilter.cli.text.options import (
    add_data_argument,
    add_model_option,
    add_settings_options,
    read_dataset,
    resolve_settings,
)
from nbfilter.documents import datasets
from nbfilter.documents.datasets import Document
from nbfilter.documents.model import TextModel, lock_model
from nbfilter.documents.scorer import Scorer
from nbfilter.errors import ConfigError, InputError
from nbfilter.util.formatting import escape_unprintable, format_count, format_table


def add_arguments(parser: ArgumentParser) -> None:
    """Add the `text` subcommands to `parser`."""
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name, action, add_subcommand_arguments, summary in (
        ("train", _run_train, _add_train_arguments, "make a model from labeled documents, or add to one"),
        ("classify", _run_classify, _add_classify_arguments, "print the class of documents"),
        (
            "evaluate",
            evaluate.run_evaluate,
            evaluate.add_evaluate_arguments,
            "measure accuracy by repeated holdout",
        ),
        ("sweep", evaluate.run_sweep, evaluate.add_sweep_arguments, "find the best --drop-top or --alpha"),
        ("words", _run_words, _add_words_arguments, "list a model's words, most informative first"),
    ):
        command = commands.add_parser(name, help=summary, description=f"{summary.capitalize()}.")
        add_subcommand_arguments(command)
        add_settings_options(command)
        command.set_defaults(text_action=action)


def run_command(options: Namespace) -> int:
    """Run the selected subcommand and return its exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # the terminal's charset may lack a word's characters
        sys.stdout.reconfigure(errors="backslashreplace")
    return int(options.text_action(options))


def _add_train_arguments(parser: ArgumentParser) -> None:
    add_data_argument(parser)
    add_model_option(parser)


def _run_train(options: Namespace) -> int:
    with lock_model(options.model):
        model = _load_model(options) if options.model.exists() else TextModel(resolve_settings(options))
        document_count = 0
        for batch in datasets.batch_documents(read_dataset(options, set(map(str, model.counts.classes)))):
            model.train([document.text for document in batch], [document.label for document in batch])
            document_count += len(batch)
        if not document_count:
            raise InputError(
                f"{str(options.data)!r} holds no documents: it needs one subdirectory per class, "
                "or rows with a label and a text"
            )
        model.save(options.model)
    counts, scorer = model.counts, model.get_scorer()
    if len(counts.classes) > max(2, counts.document_counts.sum() / 2):
        print_error(
            "warning: there is almost a class for each document. Does each line start with its label? "
            "If not, give --label-column"
        )
    summary = f"{len(scorer.selected_rows):,} of {format_count(len(counts.totals), 'word')}"
    print(f"Learned {format_count(document_count, 'document')}. The model keeps {summary}.")
    rows = [
        [str(label), f"{count:,.0f}"] for label, count in scorer.map_by_label(counts.document_counts).items()
    ]
    print(format_table(["class", "documents"], *rows))
    return 0


def _load_model(options: Namespace) -> TextModel:
    model = TextModel.load(options.model)
    model.set_settings(resolve_settings(options, model.settings))
    return model


def _load_scorer(options: Namespace) -> Scorer:
    scorer = _load_model(options).get_scorer()
    if not len(scorer.selected_rows):
        raise ConfigError("the model keeps no words: lower --drop-top or --min-length, or train on more text")
    return scorer


def _add_classify_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "paths",
        nargs="*",
        metavar="PATH",
        help="a document or a directory; with none or -, each line of stdin",
    )
    add_model_option(parser)
    parser.add_argument("--json", action="store_true", help="one line of JSON for each document")


def _run_classify(options: Namespace) -> int:
    scorer = _load_scorer(options)
    status = 0
    for name in options.paths or ["-"]:
        if name == "-":
            for batch in _read_stdin_batches(options.encoding):
                _print_classes(scorer, batch, options.json)
            continue
        for path in datasets.walk_files(parse_path(name)):
            try:
                _print_classes(scorer, [datasets.read_document(path, options.encoding)], options.json)
            except InputError as error:
                print_error(error)
                status = 1
    return status


def _read_stdin_batches(encoding: str) -> Iterator[list[Document]]:
    """Yield the lines available on standard input, so that a client can send one and wait for its result."""
    line_count = 0
    for lines in datasets.read_line_blocks(sys.stdin.buffer, "standard input", encoding):
        yield [Document(f"-:{line_number}", line) for line_number, line in enumerate(lines, line_count + 1)]
        line_count += len(lines)


def _print_classes(scorer: Scorer, documents: list[Document], as_json: bool) -> None:
    log_likelihoods = scorer.compute_text_log_likelihood([document.text for document in documents])
    for document, row in zip(documents, scorer.compute_probabilities(log_likelihoods), strict=True):
        probabilities = scorer.map_by_label(row)
        label = max(probabilities, key=probabilities.__getitem__)
        if as_json:
            print(json.dumps({"path": document.path, "label": label, "probabilities": probabilities}))
        else:
            cells = str(label), f"{probabilities[label]:.4f}", document.path
            print(*map(escape_unprintable, cells), sep="\t")
    sys.stdout.flush()


def _add_words_arguments(parser: ArgumentParser) -> None:
    add_model_option(parser)
    parser.add_argument("--top", type=int, metavar="N", help="list only the first N")
    parser.add_argument("--json", action="store_true", help="one line of JSON for each word")


def _run_words(options: Namespace) -> int:
    if options.top is not None and options.top < 1:
        raise ConfigError("--top must be 1 or more")
    words = _load_scorer(options).list_informative_words(options.top)
    if options.json:
        for word in words:
            print(json.dumps(word.to_json()))
        return 0
    rows = [
        [word.word, str(word.favored_label), *map("{:.3g}".format, word.probabilities.values())]
        for word in words
    ]
    print(format_table(["word", "favors", *map(str, words[0].probabilities)], *rows, text_column_count=2))
    return 0
