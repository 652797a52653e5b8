"""Request helpers that all blueprints share."""

from collections.abc import Iterable
from pathlib import Path

from flask import abort, current_app, g, request
from werkzeug.wrappers import Response

from vedette.web.access import Notice, redirect_locally


def get_directory() -> Path:
    """Return the directory that the console serves."""
    return current_app.config["DIRECTORY"]


def is_hub_console() -> bool:
    return current_app.config["IS_HUB"]


def get_site_directory() -> Path:
    """Return the directory for a page that only a site has. On a hub's console, abort with 404."""
    if is_hub_console():
        abort(404, "This is a hub's console. Incidents and devices stay at the sites, each in its own console.")
    return get_directory()


def get_page_number() -> int:
    """Return the query parameter `page`, or 1 if it is missing or not an integer."""
    return request.args.get("page", 1, type=int)


def redirect_with_notice(text: str, undo_values: Iterable[str] = (), *, is_error: bool = False) -> Response:
    """Redirect to the page that submitted the form, which then shows `text`."""
    g.session.notice = Notice(text, tuple(undo_values), is_error)
    return redirect_locally(request.form.get("return_to"))


def create_csv_response(file_name: str, lines: Iterable[str]) -> Response:
    """Return a response that streams `lines` as a download."""
    return Response(lines, mimetype="text/csv", headers={"Content-Disposition": f"attachment; filename={file_name}"})
