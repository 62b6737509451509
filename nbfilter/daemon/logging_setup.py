"""Log lines for a terminal or for journald."""

import logging
import os
import traceback

from nbfilter.util.formatting import escape_unprintable
from nbfilter.util.process_tuning import reduce_logging_overhead

_SYSLOG_PRIORITIES = {logging.CRITICAL: 2, logging.ERROR: 3, logging.WARNING: 4, logging.INFO: 6}


class SingleLineFormatter(logging.Formatter):
    """Escapes line ends and control characters, so that nothing logged can forge a line."""

    def __init__(self) -> None:
        super().__init__(datefmt="%Y-%m-%d %H:%M:%S")
        self._is_journal = "JOURNAL_STREAM" in os.environ and not os.isatty(2)

    def format(self, record: logging.LogRecord) -> str:
        """Return `record` as one line, prefixed with a syslog priority for journald, or else the time."""
        text = record.getMessage()
        if record.exc_info and (error := record.exc_info[1]):
            frames = traceback.extract_tb(error.__traceback__)[-3:]
            locations = " < ".join(f"{frame.name}:{frame.lineno}" for frame in reversed(frames))
            text += f" ({type(error).__name__}: {error}; in {locations})"
        if self._is_journal:
            return f"<{_SYSLOG_PRIORITIES.get(record.levelno, 7)}>{escape_unprintable(text)}"
        level = "" if record.levelno == logging.INFO else f"{record.levelname.lower()}: "
        return f"{self.formatTime(record, self.datefmt)} {level}{escape_unprintable(text)}"


def configure_logging() -> None:
    """Log to standard error: nbfilter from the level INFO, and libraries from WARNING."""
    handler = logging.StreamHandler()
    handler.setFormatter(SingleLineFormatter())
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.getLogger("nbfilter").setLevel(logging.INFO)
    reduce_logging_overhead()
