"""Parses and validates a rule file."""

import re
from pathlib import Path
from typing import Any

import re2

from nbfilter.config.loader import parse_toml
from nbfilter.errors import ConfigError
from nbfilter.rules.rule import CONDITION_TYPES, Rule

_NAME = re.compile(r"[A-Za-z0-9_-]{1,40}")
_KEYS = ("name", *CONDITION_TYPES, "verdict", "shift", "authenticated", "enabled")
_MAX_SHIFT = 50

RE2_OPTIONS = re2.Options()
RE2_OPTIONS.case_sensitive = False
RE2_OPTIONS.log_errors = False
RE2_OPTIONS.never_capture = True
RE2_OPTIONS.max_mem = 256 << 20


class _RuleError(Exception):
    def __init__(self, key: str, message: str, hint: str = "") -> None:
        self.key, self.message, self.hint = key, message, hint


def parse_rules(text: str, path: Path) -> list[Rule]:
    """Return the rules in the TOML `text`. Raise ConfigError naming `path`, the line and the fix."""
    document = parse_toml(text, path)
    tables = document.pop("rule", [])
    if document or not (isinstance(tables, list) and all(isinstance(table, dict) for table in tables)):
        line_number = _find_line_number(text, None, next(iter(document), "rule"))
        raise ConfigError(f"{path}, line {line_number}: each rule must start with a line that says [[rule]]")
    rules: dict[str, Rule] = {}
    for rule_index, table in enumerate(tables):
        try:
            rule = _parse_rule(table)
            if rules.setdefault(rule.name, rule) is not rule:
                raise _RuleError("name", f"there is already a rule named {rule.name}")
        except _RuleError as error:
            line_number = _find_line_number(text, rule_index, error.key)
            raise ConfigError(f"{path}, line {line_number}: {error.message}", hint=error.hint) from None
    return list(rules.values())


def _parse_rule(table: dict[str, Any]) -> Rule:
    for key, value in table.items():
        if key not in _KEYS:
            raise _RuleError(key, f"a rule has no key {key!r}", f"Use {', '.join(_KEYS)}")
        if key in ("authenticated", "enabled") and not isinstance(value, bool):
            raise _RuleError(key, f"write {key} = true or false, without quotes")
    name, verdict, shift = table.get("name"), table.get("verdict"), table.get("shift", 0)
    if not isinstance(name, str) or not _NAME.fullmatch(name):
        raise _RuleError(
            "name", 'a rule needs a name of up to 40 letters, digits, - and _, such as name = "MY_BANK"'
        )
    if verdict not in (None, "spam", "ham"):
        raise _RuleError("verdict", 'write verdict = "spam" or "ham"')
    if type(shift) not in (int, float) or not abs(shift) <= _MAX_SHIFT:
        raise _RuleError("shift", f"write a number from -{_MAX_SHIFT} to {_MAX_SHIFT}, without quotes")
    if verdict and shift:
        raise _RuleError("shift", "a rule has a verdict or a shift, not both")
    conditions = {key: _parse_condition(key, table[key]) for key in CONDITION_TYPES if key in table}
    enabled = table.get("enabled", True)
    if enabled and not conditions:
        hint = f"Add one of {', '.join(CONDITION_TYPES)}"
        raise _RuleError("name", f"{name} would match every message", hint)
    is_allow_rule = verdict == "ham" or shift < 0
    if is_allow_rule and enabled and not ({"sender", "domain", "authenticated"} & table.keys()):
        hint = "Add a sender or domain, or else authenticated = false"
        raise _RuleError("name", f"any sender could match the allow rule {name}", hint)
    return Rule(name, conditions, verdict, float(shift), table.get("authenticated", is_allow_rule), enabled)


def _parse_condition(key: str, value: Any) -> str:
    texts = value if isinstance(value, list) else [value]
    if not texts or not all(isinstance(text, str) and text.strip() for text in texts):
        raise _RuleError(key, f"write {key} as a quoted string or a list of strings")
    if any("\b" in text for text in texts):
        raise _RuleError(key, r"in double quotes, \b is a backspace", "Put the pattern in single quotes")
    try:
        if CONDITION_TYPES[key].translate_value is not str:
            return "|".join(CONDITION_TYPES[key].translate_value(text.strip()) for text in texts)
        for text in texts:
            re2.compile(text, RE2_OPTIONS)
    except ValueError as error:
        raise _RuleError(key, f"bad {key}: {error}") from None
    except re2.error as error:
        cause = error.args[0].decode(errors="replace")
        raise _RuleError(key, f"bad pattern: {cause}", "RE2 has no look-around or back references") from None
    return "|".join(f"(?:{text})" for text in texts)


def _find_line_number(text: str, rule_index: int | None, key: str) -> int:
    """Return the line of `key` in the rule at `rule_index`, or of that rule. tomllib records no lines."""
    starts = [match.start() for match in re.finditer(r"^[ \t]*\[\[\s*rule\s*\]\]", text, re.MULTILINE)]
    start, end = (0, len(text)) if rule_index is None else [*starts[rule_index:], len(text), len(text)][:2]
    match = re.compile(rf"^[ \t\[\"']*{re.escape(key)}\b", re.MULTILINE).search(text, start, end)
    return text.count("\n", 0, match.start() if match else start) + 1
