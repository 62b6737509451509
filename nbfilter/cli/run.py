"""The `run` command."""

import os
from argparse import ArgumentParser, Namespace
from dataclasses import replace
from pathlib import Path

from nbfilter.cli.options import add_state_options, parse_option, parse_path, resolve_config
from nbfilter.config import Config, ImapAccount, ProxySettings
from nbfilter.config.addresses import RelayAddress
from nbfilter.config.imap_url import ImapUrl
from nbfilter.config.values import parse_listen_address
from nbfilter.daemon.listeners import LISTENERS, PROXY, get_listen_addresses
from nbfilter.daemon.logging_setup import configure_logging
from nbfilter.errors import ConfigError
lazy from nbfilter.daemon.main import run_daemon


def add_arguments(parser: ArgumentParser) -> None:
    """Add the arguments of `run` to `parser`."""
    parser.add_argument(
        "--maildir", type=parse_path, metavar="DIR", help="a maildir, or a pattern with {user}"
    )
    parser.add_argument("--imap", metavar="URL", help="an IMAP account: imaps://USER@HOST")
    parser.add_argument(
        "--imap-password-file", type=parse_path, metavar="FILE", help="the password for --imap"
    )
    for listener in LISTENERS:
        parser.add_argument(f"--{listener.option_name}", metavar="HOST:PORT", help=listener.help_text)
    relay_help = "smtp://HOST:PORT, lmtp://HOST:PORT or lmtp:///SOCKET (default: the maildir)"
    parser.add_argument("--relay", metavar="URL", help=relay_help)
    parser.add_argument("--no-tag", action="store_true", help="the watcher adds no headers")
    parser.add_argument("--no-file", action="store_true", help="spam is not put in Junk; for IMAP, a dry run")
    add_state_options(parser)


def _resolve_accounts(options: Namespace, config: Config) -> tuple[ImapAccount, ...]:
    """Return the account of --imap, or else those of `config`."""
    url = parse_option(options, "imap", ImapUrl.parse, None)
    if bool(url) != bool(options.imap_password_file):
        raise ConfigError("give --imap and --imap-password-file together")
    accounts = (ImapAccount(url, options.imap_password_file.absolute()),) if url else config.imap
    if len({account.url.account_key for account in accounts}) < len(accounts):
        raise ConfigError("two [[imap]] sections name the same account", hint="Remove one")
    return accounts


def resolve_daemon_config(options: Namespace) -> Config:
    """Load the configuration file, override it with `options`, and choose the default maildir."""
    config = resolve_config(options)
    config = replace(config, imap=_resolve_accounts(options, config))
    for listener in LISTENERS:
        section = getattr(config, listener.name)
        address = parse_option(options, listener.option_name, parse_listen_address, section.listen)
        config = replace(config, **{listener.name: replace(section, listen=address)})
    relay = parse_option(options, "relay", RelayAddress.parse, config.proxy.relay)
    path = options.maildir or config.maildir.path
    # Only the default address is this object. An address from a setting or an option is at most equal.
    is_proxy_requested = config.proxy.listen is not ProxySettings.listen or "LISTEN_FDS" in os.environ
    if config.imap and not (path or relay or is_proxy_requested):
        config = replace(config, proxy=replace(config.proxy, listen=None))
    mail_listeners = {listener for listener in get_listen_addresses(config) if listener.create_server}
    # With only spamd or the milter, the mail server stores the mail, so there is no default maildir.
    if not (path or relay) and (PROXY in mail_listeners or not (mail_listeners or config.imap)):
        path = Path(os.environ.get("MAILDIR") or Path.home() / "Maildir")
    maildir_settings = replace(
        config.maildir,
        path=path and path.absolute(),
        tag=config.maildir.tag and not options.no_tag,
        file=config.maildir.file and not options.no_file,
    )
    return replace(config, proxy=replace(config.proxy, relay=relay), maildir=maildir_settings)


def run_command(options: Namespace) -> int:
    """Run the daemon in the foreground until SIGTERM or SIGINT."""
    configure_logging()
    return run_daemon(resolve_daemon_config(options))
