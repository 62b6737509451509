"""The settings of a text model. All but COUNTING_SETTINGS can change after training."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from numbers import Integral
from typing import Literal, get_args

from nbfilter.estimators import likelihoods, validation
from nbfilter.estimators.validation import EstimatorError
from nbfilter.text.tokenization import SplitMode

Method = Literal["weighted", "set", "bag", "bernoulli", "complement"]

COUNTING_SETTINGS = ("method", "split", "dictionary")


@dataclass(eq=False, kw_only=True)
class TextSettings:
    """The options of `nbfilter text`, which are also the parameters of TextNB. See docs/text.md."""

    method: Method = "weighted"
    split: SplitMode = "all"
    dictionary: Collection[str] = ()  # jieba entries
    alpha: float = 1.0
    priors: str | Mapping[str, float] | None = None  # by default, depends on the method
    stop_words: str | Collection[str] = ()  # words, or the name of a shipped list
    drop_top: int = 0
    keep: int | None = None
    drop_numbers: bool = False
    min_length: int = 1
    max_length: int | None = None

    def validate_values(self) -> None:
        """Raise EstimatorError if a setting has an invalid type or value."""
        validation.check_choice("method", self.method, get_args(Method))
        validation.check_choice("split", self.split, get_args(SplitMode))
        validation.check_non_negative("alpha", self.alpha)
        if isinstance(self.priors, str):
            validation.check_choice("priors", self.priors, likelihoods.PRIORS)
        elif isinstance(self.priors, Mapping) and not all(prior > 0 for prior in self.priors.values()):
            raise EstimatorError("each prior must be above 0")
        if isinstance(self.stop_words, str):
            validation.check_choice(
                "stop_words, unless it is a list of words,", self.stop_words, ("en", "zh")
            )
        if isinstance(self.dictionary, str) or not isinstance(self.dictionary, Collection):
            raise EstimatorError("dictionary must be a list of entries, such as a file's lines")
        for name, minimum in ("drop_top", 0), ("keep", 1), ("min_length", 1), ("max_length", self.min_length):
            value = getattr(self, name)
            if value is None and name in ("keep", "max_length"):
                continue
            if not isinstance(value, Integral) or int(value) < minimum:
                raise EstimatorError(f"{name} must be an integer of {minimum} or more, not {value!r}")

    @property
    def effective_priors(self) -> str | Mapping[str, float]:
        """`priors`, or the default for `method` if that is None."""
        if self.priors is None:
            return "uniform" if self.method in ("weighted", "complement") else "learned"
        return self.priors
