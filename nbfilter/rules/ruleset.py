"""Loads, reloads and matches the built-in rules and the user's rules."""

from collections import Counter
from pathlib import Path

import re2

from nbfilter.config import Config
from nbfilter.config.loader import read_text
from nbfilter.errors import ConfigError
from nbfilter.mail.authentication import is_authenticated
from nbfilter.mail.parser import ParsedMessage
from nbfilter.rules.parser import RE2_OPTIONS, parse_rules
from nbfilter.rules.rule import CONDITION_TYPES, ConditionType, Rule
from nbfilter.util.filesystem import DATA_DIRECTORY

_BUILT_IN_PATH = DATA_DIRECTORY / "default.toml"


def _compile_conditions(rules: list[Rule]) -> list[tuple[ConditionType, re2.Set, list[int]]]:
    """Return, for each condition type in use, one automaton and the index in `rules` of each pattern.

    An automaton scans a message once, however many patterns it has.
    """
    automata = []
    for key, condition_type in CONDITION_TYPES.items():
        if rule_indices := [index for index, rule in enumerate(rules) if key in rule.conditions]:
            automaton = re2.Set.SearchSet(RE2_OPTIONS)
            for index in rule_indices:
                automaton.Add(f"(?m:{rules[index].conditions[key]})")
            automaton.Compile()
            automata.append((condition_type, automaton, rule_indices))
    return automata


class RuleSet:
    """The built-in rules, and those in the file or directory `path`, which override them by name.

    `files` lists the loaded files. Raise ConfigError for an invalid file, or for a missing `path` if
    `must_exist`.
    """

    def __init__(self, path: Path | None = None, must_exist: bool = True) -> None:
        self._path, self._must_exist = path, must_exist
        self.reload()

    @classmethod
    def from_config(cls, config: Config) -> RuleSet:
        """Load `filter.rules` of `config`, or else the optional directory "rules" beside its file."""
        default_directory = config.config_directory and config.config_directory / "rules"
        return cls(config.filter.rules or default_directory, must_exist=bool(config.filter.rules))

    def reload(self) -> None:
        """Read the files again. Raise ConfigError, and keep the current rules, if any file is invalid."""
        # The built-in file bypasses read_text, whose charset detector is slow to import.
        texts = {_BUILT_IN_PATH: _BUILT_IN_PATH.read_text("utf-8")}
        texts |= {file: read_text(file) for file in self._find_user_files()}
        by_name = {rule.name: rule for file, text in texts.items() for rule in parse_rules(text, file)}
        rules = [rule for rule in by_name.values() if rule.enabled]
        try:
            # One assignment, because other threads may be matching.
            self._compiled = rules, _compile_conditions(rules)
        except re2.error as error:
            raise ConfigError(f"the rules in {self._path} are too large to compile together") from error
        self.files = list(texts)

    def _find_user_files(self) -> list[Path]:
        if not self._path:
            return []
        try:
            return sorted(file for file in self._path.iterdir() if file.match("[!.]*.toml"))
        except NotADirectoryError:
            return [self._path]
        except OSError as error:
            if self._must_exist or not isinstance(error, FileNotFoundError):
                raise ConfigError(f"cannot read the rules in {self._path}: {error.strerror}") from error
            return []

    @property
    def rules(self) -> list[Rule]:
        """The enabled rules, in load order."""
        return self._compiled[0]

    def match_conditions(self, raw: bytes, parsed_message: ParsedMessage) -> list[Rule]:
        """Return the rules whose conditions the message meets, ignoring sender authentication."""
        rules, automata = self._compiled
        matched_indices = []
        for condition_type, automaton, rule_indices in automata:
            if (text := condition_type.get_text(raw, parsed_message)) and (matches := automaton.Match(text)):
                matched_indices += [rule_indices[index] for index in matches]
        counts = sorted(Counter(matched_indices).items()) if matched_indices else []
        return [rules[index] for index, count in counts if count == len(rules[index].conditions)]

    def match(self, raw: bytes, parsed_message: ParsedMessage) -> list[Rule]:
        """Return the rules that match the message `raw`, whose parsed form is `parsed_message`."""
        rules = self.match_conditions(raw, parsed_message)
        sender, results = parsed_message.sender, parsed_message.authentication
        return [
            rule for rule in rules if not rule.requires_authentication or is_authenticated(sender, results)
        ]
