"""Prints the text classification figures of docs/accuracy.md and docs/performance.md.

DIR contains mlia-email/, sogouc/ and watermelon/. Each CORPUS_DIR contains an index of labeled mail.
Requires scikit-learn.
"""

import random
import subprocess
import sys
import time
from argparse import ArgumentParser, Namespace
from pathlib import Path
from statistics import mean, median

import numpy as np
from sklearn import naive_bayes as sklearn_bayes
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.pipeline import make_pipeline

from nbfilter import naive_bayes as nbfilter_bayes
from nbfilter.documents.datasets import Document, read_labeled_documents, read_lines
from nbfilter.documents.evaluation import HoldoutOptions, evaluate_holdout
from nbfilter.documents.settings import TextSettings
from nbfilter.mail.parser import parse_message

EXAMPLES_DIRECTORY = Path(__file__).parent.parent / "examples"
RUN_COUNT = 10


def print_agreement(_: Namespace) -> None:
    """Print the largest difference from scikit-learn's log probabilities, for each estimator."""
    rng = np.random.default_rng(0)
    y = rng.integers(5, size=1000)
    X = rng.poisson(rng.uniform(0.1, 3, (5, 40))[y])
    for name in ("MultinomialNB", "BernoulliNB", "ComplementNB", "CategoricalNB", "GaussianNB"):
        actual, expected = (
            getattr(module, name)().fit(X, y).predict_log_proba(X)
            for module in (nbfilter_bayes, sklearn_bayes)
        )
        print(f"{name}: log probabilities differ by at most {np.abs(actual - expected).max():.1e}")


def run_examples(options: Namespace) -> None:
    """Run the example programs that reproduce textbook results."""
    subprocess.run([sys.executable, EXAMPLES_DIRECTORY / "abusive_posts.py"], check=True)
    csv_path = options.directory / "watermelon/watermelon_3.csv"
    subprocess.run([sys.executable, EXAMPLES_DIRECTORY / "watermelon.py", csv_path], check=True)


def _print_holdout_accuracy(
    title: str, documents: list[Document], settings: TextSettings, size: float, repeats: int
) -> None:
    # Repeats are independent, so each run of them is one more sample of the figure.
    [result] = evaluate_holdout(documents, [settings], HoldoutOptions(size, RUN_COUNT * repeats))
    runs = np.reshape(result.accuracies, (RUN_COUNT, repeats)).mean(axis=1)
    print(
        f"{title}: {runs[0]:.4f} over {repeats} holdouts; {mean(runs):.4f} over {RUN_COUNT} such runs, "
        f"from {min(runs):.4f} to {max(runs):.4f}"
    )


def print_accuracy(options: Namespace) -> None:
    """Print the holdout accuracy on the textbook data sets, with default and textbook settings."""
    mails = list(read_labeled_documents(options.directory / "mlia-email"))
    _print_holdout_accuracy("Mails, defaults", mails, TextSettings(), 10, 100)
    _print_holdout_accuracy(
        "Mails, textbook", mails, TextSettings(method="set", split="words", min_length=3), 10, 100
    )
    news = list(read_labeled_documents(options.directory / "sogouc/Sample"))
    textbook_settings = TextSettings(method="set", split="words", drop_top=450, keep=1000, drop_numbers=True)
    textbook_settings.stop_words = list(read_lines(options.directory / "sogouc/stopwords_cn.txt"))
    textbook_settings.min_length, textbook_settings.max_length = 2, 4
    _print_holdout_accuracy("News, defaults", news, TextSettings(), 19, 50)
    _print_holdout_accuracy("News, textbook", news, textbook_settings, 19, 50)


def print_corpus_accuracy(options: Namespace) -> None:
    """Print the holdout accuracy on each corpus in `options.also`, for two training set sizes."""
    for corpus in options.also:
        documents = []
        for label, name in map(str.split, read_lines(corpus / "index")):
            parsed_message = parse_message((corpus / name).read_bytes())
            documents.append(Document(name, f"{parsed_message.subject}\n{parsed_message.text}", label))
        sample = random.Random(0).sample(documents, min(600, len(documents)))
        test_size = len(sample) * 5 // 6
        for title, settings in (
            ("defaults", TextSettings()),
            ("bag of words", TextSettings(method="bag", split="words")),
        ):
            [small], [large] = (
                evaluate_holdout(sample, [settings], HoldoutOptions(test_size, 20)),
                evaluate_holdout(documents, [settings], HoldoutOptions(0.2, 5)),
            )
            print(
                f"{corpus.name}, {title}: {small.accuracy:.4f} from {len(sample) - test_size}, "
                f"{large.accuracy:.4f} from 80%"
            )


def _generate_documents(document_count: int, class_count: int) -> tuple[list[str], list[str]]:
    """Return texts and labels. Word frequencies follow Zipf's law; every fifth word depends on the class."""
    rng = np.random.default_rng(0)
    letters = np.array(list("abcdefghijklmnopqrstuvwxyz"))
    words = np.array(["".join(rng.choice(letters, size)) for size in rng.integers(2, 10, 50_000)])
    weights = 1 / np.arange(1, len(words) + 1)
    ranks = rng.choice(len(words), (document_count, 150), p=weights / weights.sum())
    labels = np.arange(document_count) % class_count
    ranks[:, ::5] = (ranks[:, ::5] + 300 * (1 + labels[:, None])) % len(words)
    texts = [". ".join(map(" ".join, words[row].reshape(10, 15).tolist())) for row in ranks]
    return texts, [f"class {label}" for label in labels]


def print_speed(_: Namespace) -> None:
    """Print the CPU time to train and to classify, for TextNB and scikit-learn."""
    texts, labels = _generate_documents(10_000, 150)
    factories = {
        "CountVectorizer, MultinomialNB": lambda: make_pipeline(
            CountVectorizer(), sklearn_bayes.MultinomialNB()
        ),
        "TextNB, defaults": nbfilter_bayes.TextNB,
        "TextNB, bag of words": lambda: nbfilter_bayes.TextNB(method="bag", split="words"),
    }
    runs: dict[str, list[tuple[float, float, float]]] = {name: [] for name in factories}
    for _round in range(5):
        for name, create_model in factories.items():
            start = time.process_time()
            model = create_model().fit(texts, labels)
            model.predict(texts[:1])  # Lazy initialization counts as training.
            training_end = time.process_time()
            predicted = model.predict(texts)
            runs[name].append(
                (training_end - start, time.process_time() - training_end, np.mean(predicted == labels))
            )
    for name, results in runs.items():
        train, classify, accuracy = map(median, zip(*results, strict=True))
        print(f"{name}: train {train:.2f} s, classify {classify:.2f} s, accuracy {accuracy:.3f}")


def main() -> None:
    """Print the sections selected on the command line."""
    sections = {
        "agreement": print_agreement,
        "examples": run_examples,
        "accuracy": print_accuracy,
        "other_data": print_corpus_accuracy,
        "speed": print_speed,
    }
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path, metavar="DIR")
    parser.add_argument("--also", type=Path, nargs="+", default=[], metavar="CORPUS_DIR")
    parser.add_argument("--only", nargs="+", choices=list(sections), default=list(sections))
    options = parser.parse_args()
    for name in options.only:
        sections[name](options)
        sys.stdout.flush()


if __name__ == "__main__":
    main()
