"""User-defined rules, parsed from TOML and matched in linear time."""

from nbfilter.rules.rule import Rule
from nbfilter.rules.ruleset import RuleSet

__all__ = ["Rule", "RuleSet"]
