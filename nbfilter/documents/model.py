"""The text model and its file: a zip of JSON and plain arrays, which runs no code when it is read."""

import json
import zipfile
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import fields
from pathlib import Path
from typing import Any, Self

import numpy as np

from nbfilter.documents.counts import WordCounts
from nbfilter.documents.scorer import Scorer
from nbfilter.documents.settings import TextSettings
from nbfilter.documents.vocabulary import Vocabulary
from nbfilter.errors import InputError
from nbfilter.util.arrays import FloatArray
from nbfilter.util.filesystem import FileType, lock_directory, report_write_errors, write_output_file

_FORMAT_VERSION = 1
_KIND = "nbfilter text model"
_CORRUPTION_ERRORS = (
    zipfile.BadZipFile,
    zlib.error,
    EOFError,
    LookupError,
    TypeError,
    ValueError,
    RuntimeError,
)


@contextmanager
def lock_model(path: Path) -> Iterator[None]:
    """Serialize updates of the model at `path`.

    The lock is on its directory, because the file is replaced.
    """
    with ExitStack() as stack:
        with report_write_errors(path):
            stack.enter_context(lock_directory(path.resolve().parent))
        yield


@contextmanager
def _open_archive(path: Path) -> Iterator[tuple[zipfile.ZipFile, dict[str, Any]]]:
    try:
        with zipfile.ZipFile(path) as archive:
            description = json.loads(archive.read("model.json"))
            if description["kind"] != _KIND:
                raise ValueError(description["kind"])
            if description["format"] > _FORMAT_VERSION:
                raise InputError(
                    f"{str(path)!r} has format {description['format']}, and this release reads up to "
                    f"{_FORMAT_VERSION}: upgrade nbfilter"
                )
            yield archive, description
    except OSError as error:
        raise InputError(f"cannot read the model {str(path)!r}: {error.strerror}") from error
    except _CORRUPTION_ERRORS as error:
        raise InputError(
            f"{str(path)!r} is damaged or is not a text model: restore it, or name another file"
        ) from error


def _is_intact_model(path: Path) -> bool:
    """Return whether all checksums match. Raise InputError if `path` is not a supported model file."""
    with _open_archive(path) as (archive, _):
        return archive.testzip() is None


_MODEL_FILE_TYPE = FileType("an intact text model", _is_intact_model)


def _serialize_settings(settings: TextSettings) -> dict[str, object]:
    """Return the settings under their model file keys, whose spelling and order are part of the format."""
    return {
        "method": settings.method,
        "split": settings.split,
        "dictionary": settings.dictionary,
        "alpha": settings.alpha,
        "priors": settings.priors,
        "stop_words": settings.stop_words,
        "drop_top": settings.drop_top,
        "keep": settings.keep,
        "drop_numbers": settings.drop_numbers,
        "min_length": settings.min_length,
        "max_length": settings.max_length,
    }


class TextModel:
    """Word counts and their settings. `nbfilter text` and TextNB both train, load and save through it."""

    def __init__(self, settings: TextSettings, labels: Sequence[str] = (), words: Sequence[str] = ()) -> None:
        self.counts = WordCounts(Vocabulary(settings, words), settings.method, labels)
        self._counting_settings: dict[str, Any] = {
            "method": settings.method,
            "split": settings.split,
            "dictionary": sorted(settings.dictionary),
        }
        self.set_settings(settings)

    @property
    def settings(self) -> TextSettings:
        """The settings in effect. The COUNTING_SETTINGS are always those that produced the counts."""
        values = {field.name: getattr(self._settings, field.name) for field in fields(TextSettings)}
        return TextSettings(**values | self._counting_settings)

    def set_settings(self, settings: TextSettings) -> None:
        """Use `settings` from now on, except for their COUNTING_SETTINGS."""
        self._settings = settings
        self._scorer: Scorer | None = None

    def train(self, texts: Sequence[str], labels: Sequence[str], weights: FloatArray | None = None) -> None:
        """Add `texts` under `labels`, which may be new classes. `weights` default to 1."""
        self.counts.add_texts(texts, labels, weights)
        self._scorer = None

    def get_scorer(self) -> Scorer:
        """Return the cached scorer. Raise EstimatorError if the priors do not match the classes."""
        self._scorer = self._scorer or Scorer(self.counts, self.settings)
        return self._scorer

    @classmethod
    def load(cls, path: Path) -> Self:
        """Read the model at `path`. Raise InputError if it is unreadable, damaged or of a newer format."""
        with _open_archive(path) as (archive, description):
            settings = TextSettings(**description["settings"])  # the keys are TextNB's public parameters
            settings.validate_values()
            model = cls(settings, description["classes"], description["words"])
            model.counts.document_counts[:] = description["sizes"]
            model.counts.totals[:] = np.frombuffer(archive.read("totals"), "<f8").reshape(-1, 2)
            cells = np.frombuffer(archive.read("cells"), "<i8")
            model.counts.table.flat[cells] = np.frombuffer(archive.read("counts"), "<f8").reshape(cells.shape)
        return model

    def save(self, path: Path) -> None:
        """Write the model to `path` atomically. A new file has mode 0600.

        Raise InputError if writing fails, or if `path` exists and is not a model that this release can read.
        """
        self.get_scorer()  # raises if the settings cannot be used with these counts
        description = {
            "kind": _KIND,
            "format": _FORMAT_VERSION,
            "settings": _serialize_settings(self.settings),
            "classes": list(self.counts.classes),
            "sizes": self.counts.document_counts,
            "words": list(self.counts.vocabulary.rows),
        }
        cells = np.flatnonzero(self.counts.table)
        members = {
            "model.json": json.dumps(description, default=_to_json_value).encode(),
            "totals": self.counts.totals.astype("<f8").tobytes(),
            "cells": cells.astype("<i8").tobytes(),
            "counts": self.counts.table.flat[cells].astype("<f8").tobytes(),
        }
        with write_output_file(path.resolve(), _MODEL_FILE_TYPE) as temporary_path:
            temporary_path.touch(mode=0o600)
            with zipfile.ZipFile(temporary_path, "w") as archive:
                for member, data in members.items():
                    archive.writestr(zipfile.ZipInfo(member), data, zipfile.ZIP_DEFLATED, compresslevel=1)


def _to_json_value(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    return dict(value) if isinstance(value, Mapping) else sorted(value)
