"""Logging of errors that repeat on every retry."""

import logging


class ErrorReporter:
    """Logs an error as a warning only when it differs from the previous one.

    `message_format` has one %s for the error. `last_error` is its text, or "" when there is none.
    """

    def __init__(self, logger: logging.Logger, message_format: str) -> None:
        self._logger = logger
        self._message_format = message_format
        self.last_error = ""

    def report(self, error: object) -> None:
        """Log `error`, unless it is a repetition of `last_error`."""
        if str(error) != self.last_error:
            self.last_error = str(error)
            self._logger.warning(self._message_format, error)

    def clear(self) -> None:
        """Record that the operation succeeded, so that the next error is logged."""
        self.last_error = ""
