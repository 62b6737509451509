"""The `web-link` command."""

import sys
from argparse import ArgumentParser, Namespace

from nbfilter.classifier.example import GLOBAL_USER, normalize_username
from nbfilter.cli.options import add_state_options, add_user_option, resolve_config
from nbfilter.config import Config
from nbfilter.config.addresses import SocketAddress
from nbfilter.daemon.lock_file import read_daemon_status
from nbfilter.errors import ConfigError, InputError
from nbfilter.util.filesystem import create_private_directory
from nbfilter.web import tokens
from nbfilter.web.database import open_review_database

_TUNNEL_ADDRESS = "localhost:8025"


def add_arguments(parser: ArgumentParser) -> None:
    """Add the arguments of `web-link` to `parser`."""
    parser.add_argument("--revoke", action="store_true", help="invalidate the link and its browser sessions")
    add_user_option(parser)
    add_state_options(parser)


def run_command(options: Namespace) -> int:
    """Print or revoke the link to the review page of `options.user`."""
    config, user = resolve_config(options), normalize_username(options.user)
    # An unset shell variable must not give a user the global link.
    if options.user is not None and (user == GLOBAL_USER or not user.isprintable()):
        raise InputError("the user's name is empty or has unprintable characters")
    if options.revoke:
        with open_review_database(config.state) as database:
            if not tokens.revoke_token(database, user):
                raise InputError(f"{user or 'the global user'} has no link to revoke in {config.state}")
        print("The link is revoked. Without --revoke, this command creates a new one.")
        return 0
    address = _get_web_address(config)
    create_private_directory(config.state)
    with open_review_database(config.state) as database:
        token = tokens.get_or_create_token(database, user)
    print(f"http://{_TUNNEL_ADDRESS if address.socket_path else address}/?token={token}")
    if address.socket_path:
        print(
            f"The page is on a socket. Reach it with: ssh -L {_TUNNEL_ADDRESS}:{address} HOST",
            file=sys.stderr,
        )
    return 0


def _get_web_address(config: Config) -> SocketAddress:
    if (daemon := read_daemon_status(config.state)) and (bound_address := daemon.services.get("web")):
        return SocketAddress.parse(bound_address)
    if config.web.listen:
        return config.web.listen
    raise ConfigError(
        f"the review page is off for {config.state}", hint="Start it with: nbfilter run --web 127.0.0.1:8025"
    )
