"""Errors that a user can fix. Each names the cause, the file or setting, and the remedy."""

from collections.abc import Iterator
from contextlib import contextmanager


class NBFilterError(Exception):
    """An error that the command line prints without a traceback.

    `message` states the cause, and the optional `hint` the remedy. `str(error)` contains both.
    """

    def __init__(self, message: str = "", *, hint: str = "") -> None:
        super().__init__(message)
        self.message = message
        self.hint = hint

    def __str__(self) -> str:
        return f"{self.message}. {self.hint}" if self.hint else str(self.message)


class ConfigError(NBFilterError):
    """A setting or an option cannot be used."""


class StateError(NBFilterError):
    """The state is unreadable or unwritable, perhaps temporarily."""


class InputError(NBFilterError):
    """A file that the user named cannot be read."""


@contextmanager
def require_extra(name: str) -> Iterator[None]:
    """Convert a ModuleNotFoundError in the block to a ConfigError that says to install the extra `name`."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise ConfigError(
            f"this needs the {name} extra ({error.name} is missing)",
            hint=f"In nbfilter's source directory, install '.[{name}]' the way you installed nbfilter",
        ) from error
