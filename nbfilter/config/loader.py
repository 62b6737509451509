"""Finds and reads the configuration file. An error names the file, the key and the fix."""

import os
from dataclasses import fields, is_dataclass
from pathlib import Path
from typing import Any
lazy import difflib
lazy import tomllib

from nbfilter.config.schema import Config, ImapAccount
from nbfilter.errors import ConfigError
from nbfilter.text.charsets import decode_text


def _find_config_path(name: str) -> Path:
    """Return the user's configuration path called `name`, unless only the system's exists."""
    user_path = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config") / "nbfilter" / name
    system_path = Path("/etc/nbfilter", name)
    return system_path if os.access(system_path, os.F_OK) and not os.access(user_path, os.F_OK) else user_path


def read_text(path: Path) -> str:
    """Return the decoded content of `path`, or raise ConfigError."""
    try:
        return decode_text(path.read_bytes())
    except OSError as error:
        raise ConfigError(f"cannot read {path}: {error.strerror}") from error


def parse_toml(text: str, path: Path) -> dict[str, Any]:
    """Parse the TOML `text`, or raise a ConfigError that names its `path`."""
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        hint = 'Text needs straight quotes: key = "text"'
        if "\\" in str(error):
            hint = "Put text that contains a backslash in 'single quotes'"
        raise ConfigError(f"{path} is not valid TOML: {error}", hint=hint) from error


def load_config(path: Path | None = None) -> Config:
    """Load `path`, else the default configuration file if it exists. Raise ConfigError if it is invalid."""
    if path is None:
        path = _find_config_path("config.toml")
        if not os.access(path, os.F_OK):
            return Config(config_directory=_find_config_path("rules").parent)
    settings = _convert_table(parse_toml(read_text(path), path), Config, path, "")
    return Config(**settings, config_directory=path.absolute().parent)


def _get_schema(settings_class: Any) -> dict[str, Any]:
    """Map each key of `settings_class` to its ValueSyntax or, for a section, to its dataclass."""
    return {
        field.name: getattr(field.type, "__metadata__", [field.type])[0]
        for field in fields(settings_class)
        if field.name != "config_directory"
    }


def _convert_table(table: dict[str, Any], settings_class: type, path: Path, prefix: str) -> dict[str, Any]:
    """Convert `table` to arguments of `settings_class`. Errors name `path`, and a key after `prefix`."""
    schema = _get_schema(settings_class)
    settings: dict[str, Any] = {}
    for key, value in table.items():
        if key not in schema:
            raise ConfigError(
                f"{path}: there is no setting {prefix + key!r}",
                hint=_suggest_key(key, settings_class, prefix),
            )
        if key == "imap":
            settings[key] = _convert_accounts(value, path)
            continue
        if is_dataclass(schema[key]):
            if not isinstance(value, dict):
                raise ConfigError(f"{path}: {key} is a section", hint=f"Write [{key}] above its settings")
            settings[key] = schema[key](**_convert_table(value, schema[key], path, f"{key}."))
            continue
        try:
            setting = schema[key].convert_value(value)
        except (ValueError, RuntimeError) as error:  # RuntimeError: an unknown ~user.
            raise ConfigError(f"{path}: bad value for {prefix}{key}: {error}") from error
        if not isinstance(value, str) or value.strip():  # A blank string selects the default.
            settings[key] = path.absolute().parent / setting if isinstance(setting, Path) else setting
    return settings


def _convert_accounts(tables: object, path: Path) -> tuple[ImapAccount, ...]:
    """Convert the [[imap]] sections. Errors name `path`."""
    if not (isinstance(tables, list) and all(isinstance(table, dict) for table in tables)):
        raise ConfigError(f"{path}: imap is a list of sections", hint="Write [[imap]] above each account")
    accounts = []
    for number, table in enumerate(tables, 1):
        settings = _convert_table(table, ImapAccount, path, "imap.")
        try:
            if "url" not in settings:
                raise ValueError('set url, such as "imaps://ann@imap.example.org"')
            accounts.append(ImapAccount(**settings))
        except ValueError as error:
            raise ConfigError(f"{path}: bad [[imap]] section {number}: {error}") from error
    return tuple(accounts)


def _suggest_key(unknown_key: str, settings_class: type, prefix: str) -> str:
    """Return a hint with the closest key in any section. A key of several sections prefers `prefix`."""
    locations = dict.fromkeys(_get_schema(Config), "at the top of the file")
    for section, section_class in _get_schema(Config).items():
        for key in _get_schema(section_class) if is_dataclass(section_class) else ():
            if key not in locations or f"{section}." == prefix:
                locations[key] = f"under [{section}]"
    locations |= dict.fromkeys(_get_schema(ImapAccount), "under [[imap]]")
    for key in difflib.get_close_matches(unknown_key.lower(), locations, 1):
        return f"Did you mean {key!r}, {locations[key]}?"
    return f"Remove it, or use one of: {', '.join(_get_schema(settings_class))}"
