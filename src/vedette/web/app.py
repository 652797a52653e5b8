"""The Flask application: its blueprints, its template filters and globals, and its error handler."""

import shlex
import sqlite3
import time
from datetime import datetime
from pathlib import Path
from urllib.parse import urlencode

from flask import Flask, g, render_template, request
from flask.typing import ResponseReturnValue
from markupsafe import Markup
from werkzeug.exceptions import HTTPException

from vedette import __version__
from vedette.api.views.directory import load_console_config
from vedette.support.durations import format_duration
from vedette.support.errors import UserError
from vedette.support.messages import escape_unprintable
from vedette.support.plurals import format_count
from vedette.support.timestamps import format_local_time, to_utc_datetime
from vedette.web.access import MAX_REQUEST_BYTES, AccessControl, Notice, get_request_path
from vedette.web.context import redirect_with_notice
from vedette.web.pages import devices, health, incidents, metrics


def _format_time(value: float | str | None) -> str:
    """Return a `<time>` element for a Unix or ISO time. It shows local time, with the zone in its tooltip."""
    if value is None:
        return "\N{EN DASH}"
    timestamp = datetime.fromisoformat(value).timestamp() if isinstance(value, str) else value
    local_time = to_utc_datetime(timestamp).astimezone()
    element = Markup('<time datetime="{}" title="{}">{}</time>')
    return element.format(local_time.isoformat(), format_local_time(timestamp), f"{local_time:%Y-%m-%d %H:%M:%S}")


def _format_percent(fraction: float | None, decimals: int = 1) -> str:
    return "\N{EN DASH}" if fraction is None else f"{fraction:.{decimals}%}"


def _build_query_url(**overrides: str | int) -> str:
    """Return the request's query string with `overrides` applied. It omits `token`, and `page` unless overridden."""
    query = {**request.args.to_dict(), "page": None, "token": None, **overrides}
    return "?" + urlencode({name: value for name, value in query.items() if value})


def _pop_notice() -> Notice | None:
    """Remove and return the session's pending notice. A background refresh leaves it for the next page load."""
    if "session" not in g or "X-Refresh" in request.headers:
        return None
    notice, g.session.notice = g.session.notice, None
    return notice


def _handle_error(error: Exception) -> ResponseReturnValue:
    """Show `error` as a notice after a browser's form, as a page otherwise, or as plain text without a session."""
    if isinstance(error, HTTPException):
        status, heading, text = error.code or 500, error.name, error.description
    elif request.method == "POST" and not request.authorization:
        return redirect_with_notice(str(error), is_error=True)
    else:
        status, heading, text = 400 if isinstance(error, UserError) else 503, "The request failed", str(error)
    if "session" not in g:
        return f"{text}\n", status, {"Content-Type": "text/plain; charset=utf-8"}
    return render_template("error.html", heading=heading, text=text), status


def create_app(directory: Path, token: str, metrics_token: str) -> Flask:
    """Return the console for `directory`. `token` opens every route, and `metrics_token` only /metrics."""
    config = load_console_config(directory)
    app = Flask(__name__)
    app.config.update(DIRECTORY=directory, IS_HUB=config.is_hub, MAX_CONTENT_LENGTH=MAX_REQUEST_BYTES)
    AccessControl(app, token, metrics_token, config.allowed_hosts)
    for module in (incidents, devices, health, metrics):
        app.register_blueprint(module.blueprint)
    for error_class in (HTTPException, UserError, OSError, sqlite3.DatabaseError):
        app.register_error_handler(error_class, _handle_error)

    environment = app.jinja_env
    environment.trim_blocks = environment.lstrip_blocks = True
    # Autoescaping handles markup. This handles control characters, such as bidirectional overrides.
    environment.finalize = lambda value: escape_unprintable(value) if type(value) is str else value
    environment.filters |= {
        "format_time": _format_time,
        "format_number": "{:,.0f}".format,
        "format_count": format_count,
        "format_percent": _format_percent,
        "format_duration": format_duration,
    }
    environment.globals |= {
        "site_name": config.site_name,
        "version": __version__,
        "max_name_length": config.max_name_length,
        "theme_css": Markup((Path(app.root_path) / "static" / "theme.css").read_text(encoding="utf-8")),
        "quoted_directory": shlex.quote(str(directory)),
        "get_time_zone": lambda: time.strftime("%Z"),
        "get_request_path": get_request_path,
        "build_query_url": _build_query_url,
        "pop_notice": _pop_notice,
    }
    return app
