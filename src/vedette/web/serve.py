"""`vedette.console`: the HTTP server of the console."""

import logging
import secrets
import signal
import socket
import threading
from contextlib import ExitStack, suppress
from pathlib import Path

import waitress

from vedette.api.views.directory import keep_directory_open
from vedette.support.arguments import validate_arguments
from vedette.support.errors import UserError
from vedette.support.files import write_atomically
from vedette.support.messages import log
from vedette.web.access import MAX_REQUEST_BYTES
from vedette.web.app import create_app

METRICS_TOKEN_FILE = "metrics.token"


def _load_metrics_token(directory: Path) -> str:
    """Return the token for /metrics, and create it on first use. It is persistent, because Prometheus stores it."""
    path = directory / METRICS_TOKEN_FILE
    if path.is_file() and (token := path.read_text(encoding="utf-8").strip()):
        return token
    token = secrets.token_urlsafe(24)
    write_atomically(path, f"{token}\n".encode(), private=True)
    return token


@validate_arguments()
def console(folder: str | Path, port: int = 8750) -> None:
    """Serve the console of the directory `folder` on loopback until interrupted. Print its URL and a new token."""
    directory = Path(folder)
    with ExitStack() as stack:
        stack.enter_context(keep_directory_open(directory))
        token = secrets.token_urlsafe(24)
        app = create_app(directory, token, _load_metrics_token(directory))
        for template in app.jinja_env.list_templates():
            app.jinja_env.get_template(template)  # Compile now, so that no first request is slow.
        try:
            listener = stack.enter_context(socket.create_server(("127.0.0.1", port)))
        except OSError as error:
            reason = (error.strerror or "").partition(" (")[0]
            raise UserError(f"Cannot listen on port {port}: {reason}. Choose another with --port.") from error
        logging.getLogger("waitress.queue").setLevel(logging.ERROR)
        server = waitress.create_server(app, sockets=[listener], ident=None, max_request_body_size=MAX_REQUEST_BYTES)
        stack.callback(server.close)
        if threading.current_thread() is threading.main_thread():
            stack.callback(signal.signal, signal.SIGTERM, signal.signal(signal.SIGTERM, signal.default_int_handler))
        with suppress(KeyboardInterrupt):
            print(f"Open http://127.0.0.1:{listener.getsockname()[1]}/?token={token}\nToken: {token}", flush=True)
            log.info("Serving %s. Press Ctrl-C to stop.", directory)
            server.run()
