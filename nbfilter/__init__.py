"""A naive Bayes mail filter for English and Chinese."""

# Lazy, so that the command line can answer --help, and configure numpy, before numpy is imported.
lazy from nbfilter.errors import NBFilterError
lazy from nbfilter.filter import Filter
lazy from nbfilter.mail.result import Result

__all__ = ["Filter", "NBFilterError", "Result"]
__version__ = "0.1.0"
