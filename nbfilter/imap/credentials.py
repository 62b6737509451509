"""Reads the password or the OAuth token of an account. No error message contains it."""

import subprocess

from nbfilter.config import ImapAccount
from nbfilter.errors import ConfigError

_COMMAND_TIMEOUT_SECONDS = 60


def read_secret(account: ImapAccount) -> str:
    """Return the first line of the account's password file or command output, or raise ConfigError."""
    if account.password_file:
        origin = f"the password file {account.password_file}"
        try:
            output = account.password_file.read_bytes()
        except OSError as error:
            raise ConfigError(f"cannot read {origin}: {error.strerror}") from None
    else:
        origin = "password_command" if account.password_command else "oauth_token_command"
        output = _run_command(account.password_command or account.oauth_token_command, origin)
    secret = output.decode("utf-8-sig", "replace").partition("\n")[0].removesuffix("\r")
    if not secret or not secret.isprintable():
        raise ConfigError(f"the first line from {origin} is empty or has a control character")
    return secret


def _run_command(command: str, setting_name: str) -> bytes:
    try:
        process = subprocess.run(
            command,
            shell=True,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            timeout=_COMMAND_TIMEOUT_SECONDS,
        )
    except subprocess.TimeoutExpired:
        raise ConfigError(f"{setting_name} timed out after {_COMMAND_TIMEOUT_SECONDS} seconds") from None
    if process.returncode:
        hint = "Run it in a shell to see its error"
        raise ConfigError(f"{setting_name} exited with status {process.returncode}", hint=hint)
    return process.stdout
