"""Access tokens, one for each user. They are random, so message headers reveal nothing about them."""

import hashlib
import secrets

from nbfilter.storage.sqlite import SQLite


def get_or_create_token(database: SQLite, user: str) -> str:
    """Return the token of `user`, which stays the same until it is revoked."""
    token = secrets.token_urlsafe(32)
    with database.transaction():
        database.execute("INSERT OR IGNORE INTO links VALUES (?, ?, ?)", (user, token, _hash_token(token)))
        return str(database.execute("SELECT token FROM links WHERE user = ?", (user,))[0][0])


def revoke_token(database: SQLite, user: str) -> bool:
    """Delete the token of `user`, and return whether there was one."""
    return bool(database.execute("DELETE FROM links WHERE user = ? RETURNING 1", (user,)))


def find_user(database: SQLite, token: str) -> str | None:
    """Return the user who owns `token`, if any."""
    # The lookup is by digest, so that its duration reveals nothing about the token.
    rows = database.execute("SELECT user FROM links WHERE digest = ?", (_hash_token(token),))
    return rows[0][0] if rows else None


def _hash_token(token: str) -> bytes:
    return hashlib.sha256(token.encode(errors="replace")).digest()
