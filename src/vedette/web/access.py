"""Authentication and request hardening. One hook runs before every route, including static files and unknown paths.

A browser exchanges the token for a session cookie, and must then send the session's CSRF token with each change. A
script sends the token itself as `Authorization: Bearer`, a header that another site cannot make a browser send.
"""

import re
import secrets
import threading
import time
from collections.abc import Iterable
from dataclasses import dataclass, field
from urllib.parse import quote, urlencode, urlsplit

from flask import Flask, abort, g, redirect, render_template, request
from flask.typing import ResponseReturnValue
from werkzeug.wrappers import Response

MAX_REQUEST_BYTES = 64 << 10
MAX_SESSIONS = 100
SESSION_LIFETIME_S = 7 * 86_400

_LOOPBACK_HOSTS = ("127.0.0.1", "localhost", "::1")
_CONTENT_SECURITY_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self' 'nonce-{nonce}'; img-src 'self'; connect-src 'self';"
    " form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
)
_SECURITY_HEADERS = {
    "Cache-Control": "no-store",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


@dataclass(frozen=True)
class Notice:
    """A message for the session's next page."""

    text: str
    undo_values: tuple[str, ...] = ()  # The `undo` form fields of its Undo button.
    is_error: bool = False


@dataclass
class Session:
    csrf_token: str = field(default_factory=secrets.token_urlsafe)
    start_time: float = field(default_factory=time.monotonic)
    notice: Notice | None = None


def _matches_secret(value: str | None, secret: str) -> bool:
    return bool(value) and secrets.compare_digest(str(value).strip().encode(errors="replace"), secret.encode())


def _parse_host(url: str) -> tuple[str | None, str]:
    """Return the host name and the authority (host and port) of `url`, or empty values if it is malformed."""
    try:
        return urlsplit(url).hostname, urlsplit(url).netloc.lower()
    except ValueError:
        return None, ""


def get_request_path() -> str:
    """Return the request's path and query string, without the parameter `token`."""
    query = urlencode([(name, value) for name, value in request.args.items() if name != "token"])
    return quote(request.path, safe="/:") + (f"?{query}" if query else "")


def redirect_locally(path: str | None) -> Response:
    """Redirect to `path` if it is a path on this host, and otherwise to /."""
    return redirect(path if path and re.fullmatch(r"/(?![/\\])[!-~]*", path) else "/", 303)


class AccessControl:
    """Adds authentication, /login, /logout and security headers to `app`. `hosts` are accepted besides loopback."""

    def __init__(self, app: Flask, token: str, metrics_token: str, hosts: Iterable[str] = ()) -> None:
        self._token, self._metrics_token = token, metrics_token
        self._hosts = {*_LOOPBACK_HOSTS, *(host.lower() for host in hosts)}
        self._sessions: dict[str, Session] = {}
        self._lock = threading.Lock()
        app.before_request(self._authorize_request)
        app.after_request(self._add_security_headers)
        app.add_url_rule(
            "/login", "login", lambda: redirect_locally(request.form.get("return_to")), methods=["GET", "POST"]
        )
        app.add_url_rule("/logout", "logout", self._sign_out, methods=["POST"])

    @staticmethod
    def _get_cookie_name() -> str:
        """Return a name that includes the port, because cookies are shared between all ports of a host."""
        return "vedette_" + re.sub(r"\W", "_", request.host)

    def _authorize_request(self) -> ResponseReturnValue | None:
        """Set `g.session` and return None if the request may proceed, or else return the response to send."""
        g.nonce = secrets.token_urlsafe()
        host, authority = _parse_host(f"//{request.host}")
        if host not in self._hosts:  # Prevents DNS rebinding.
            return Response("Unknown host. Use 127.0.0.1, or add the name to hosts under [console].\n", 421)
        is_mutating = request.method not in ("GET", "HEAD")
        if is_mutating and request.origin and _parse_host(request.origin)[1] != authority:
            abort(403, "The request came from another site.")

        bearer = request.authorization.token if request.authorization else None
        if _matches_secret(bearer, self._token) or (
            request.path == "/metrics" and _matches_secret(bearer, self._metrics_token)
        ):
            g.session = Session()
            return None
        if request.path == "/login" and is_mutating:
            return self._sign_in(request.form.get("token"), request.form.get("return_to"))
        if "token" in request.args and not is_mutating:
            return self._sign_in(request.args["token"], get_request_path())

        session = self._get_session()
        if session is None:
            return self._render_login(None if is_mutating else get_request_path())
        g.session = session
        if is_mutating and not _matches_secret(request.form.get("csrf"), session.csrf_token):
            abort(403, "The form is out of date, or came from another site. Go back, reload the page and try again.")
        return None

    def _get_session(self) -> Session | None:
        """Return the unexpired session that the request's cookie names."""
        session = self._sessions.get(request.cookies.get(self._get_cookie_name(), ""))
        return session if session and time.monotonic() - session.start_time <= SESSION_LIFETIME_S else None

    @staticmethod
    def _render_login(return_to: str | None, *, is_token_wrong: bool = False) -> ResponseReturnValue:
        return (
            render_template("login.html", return_to=return_to or "/", is_token_wrong=is_token_wrong),
            401,
            {"WWW-Authenticate": "Bearer"},
        )

    def _sign_in(self, token: str | None, return_to: str | None) -> ResponseReturnValue:
        if not _matches_secret(token, self._token):
            return self._render_login(return_to, is_token_wrong=True)
        with self._lock:
            # A browser's tabs share one cookie, and their forms hold its session's CSRF token. So renew that session.
            if session := self._get_session():
                session_id, session.start_time = request.cookies[self._get_cookie_name()], time.monotonic()
            else:
                session_id, session = secrets.token_urlsafe(), Session()
            self._sessions = dict([*self._sessions.items(), (session_id, session)][-MAX_SESSIONS:])
        response = redirect_locally(return_to)
        is_tls = (request.origin or "").startswith("https:")
        response.set_cookie(self._get_cookie_name(), session_id, httponly=True, samesite="Lax", secure=is_tls)
        return response

    def _sign_out(self) -> Response:
        with self._lock:
            self._sessions.pop(request.cookies.get(self._get_cookie_name(), ""), None)
        response = redirect_locally("/")
        response.delete_cookie(self._get_cookie_name())
        return response

    @staticmethod
    def _add_security_headers(response: Response) -> Response:
        response.headers.update(_SECURITY_HEADERS)
        response.headers["Content-Security-Policy"] = _CONTENT_SECURITY_POLICY.format(
            nonce=g.get("nonce", secrets.token_urlsafe())
        )
        return response
