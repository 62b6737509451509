"""Authentication, request forgery checks and security headers."""

import hmac
from typing import NamedTuple
from urllib.parse import urlsplit

from flask import Response, abort, request

from nbfilter.net.admission import is_loopback
from nbfilter.storage.sqlite import SQLite
from nbfilter.web import tokens

_COOKIE_NAME = "nbfilter"
_COOKIE_SECONDS = 30 * 86_400
_SECURITY_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'self'; img-src 'self'; form-action 'self';"
    " base-uri 'none'; frame-ancestors 'none'",
    "Cache-Control": "no-store",
    "Referrer-Policy": "same-origin",  # with no-referrer, the page's own forms would send Origin: null
    "X-Content-Type-Options": "nosniff",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
}
_LINK_REQUIRED = "Open it from your secret link. The command “nbfilter web-link” prints the current one."


class Session(NamedTuple):
    """An authenticated user and their access token."""

    user: str
    token: str

    @property
    def path(self) -> str:
        """The URL path of the user's page and cookie.

        It is secret, because browsers send a cookie to every port of a host, but only under its path.
        """
        return f"/mail/{self._derive_secret('path')[:16]}/"

    @property
    def form_token(self) -> str:
        """The CSRF token that the user's forms must carry."""
        return self._derive_secret("form")

    def _derive_secret(self, purpose: str) -> str:
        return hmac.new(self.token.encode(), purpose.encode(), "sha256").hexdigest()


def check_host_and_origin() -> None:
    """Abort with 400 unless Host is loopback, and with 403 if Origin is another site.

    Any port is accepted, for SSH tunnels. Any other host name could be a DNS rebinding attack.
    """
    host = request.headers.get("Host", "")
    if not _is_loopback_authority(host):
        abort(400, "This page answers only as localhost or a loopback address. Use an SSH tunnel.")
    if request.headers.get("Origin") not in (None, f"http://{host}"):
        abort(403, "This request came from another site, so nothing was done.")


def _is_loopback_authority(host: str) -> bool:
    try:
        url = urlsplit(f"//{host}")
        is_valid = url.netloc == host and "@" not in host and url.port != 0
        return is_valid and is_loopback(url.hostname or "")
    except ValueError:
        return False


def authenticate_token(database: SQLite, token: str) -> Session:
    """Return the session of the user who owns `token`. Abort with 403 if `database` has no such token."""
    user = tokens.find_user(database, token)
    if user is None:
        abort(403, _LINK_REQUIRED)
    return Session(user, token)


def authenticate_request(database: SQLite) -> Session:
    """Return the session in the request's cookie. Abort with 403 for a wrong token, path or CSRF token."""
    session = authenticate_token(database, request.cookies.get(_COOKIE_NAME, ""))
    if not _is_equal(request.path, session.path):
        abort(403, _LINK_REQUIRED)
    if request.method == "POST" and not _is_equal(request.form.get("form_token", ""), session.form_token):
        abort(403, "This form is not from your page, so nothing was done. Load the page again.")
    return session


def _is_equal(value: str, secret: str) -> bool:
    """Compare `value` with `secret` in constant time."""
    return hmac.compare_digest(value.encode(errors="replace"), secret.encode())


def set_cookie(session: Session, response: Response) -> Response:
    """Add the cookie of `session` to `response`, and return `response`."""
    response.set_cookie(
        _COOKIE_NAME, session.token, _COOKIE_SECONDS, path=session.path, httponly=True, samesite="Strict"
    )
    return response


def add_security_headers(response: Response) -> Response:
    """Add the headers that forbid scripts, framing and caching to `response`, and return `response`."""
    response.headers.update(_SECURITY_HEADERS)
    return response
