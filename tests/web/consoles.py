"""Console clients: an in-process Flask client, and Chromium against a real `vedette console` process."""

import re
import subprocess
import sys
from contextlib import contextmanager
from html import unescape
from typing import NamedTuple

from tests.needs import require_program

TOKEN, METRICS_TOKEN = "the-token", "the-metrics-token"


class ConsoleClient:
    """A Flask test client with a signed-in session."""

    def __init__(self, app):
        self.client = app.test_client()
        page = self.client.post("/login", data={"token": TOKEN}, follow_redirects=True)
        self.csrf_token = re.search('name="csrf" value="(.*?)"', page.text)[1]

    def get(self, path, status=200):
        response = self.client.get(path)
        assert response.status_code == status, response.text
        return response.text

    def read_text(self, path):
        """Return the text of the page `path`, without markup and with whitespace collapsed."""
        return " ".join(unescape(re.sub("<[^>]*>", " ", self.get(path))).split())

    def read_metrics(self):
        """Return the value of each sample of /metrics, by its name and labels."""
        samples = (line.rpartition(" ") for line in self.get("/metrics").splitlines() if not line.startswith("#"))
        return {name: float(value) for name, _, value in samples}

    def post(self, path, **form):
        return self.client.post(path, data={"csrf": self.csrf_token, **form}, follow_redirects=True).text


@contextmanager
def open_chromium(**options):
    """Yield a page in the system's Chromium, with its background network traffic disabled."""
    from playwright.sync_api import sync_playwright

    offline_flags = [
        "--disable-background-networking",
        "--disable-component-update",
        "--disable-quic",
        "--disable-sync",
    ]
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=require_program("chromium"), args=offline_flags)
        page = browser.new_page(**options)
        page.set_default_timeout(60_000)
        yield page
        browser.close()


class ConsoleProcess(NamedTuple):
    process: subprocess.Popen
    url: str
    token: str


@contextmanager
def serve_console(directory):
    command = [sys.executable, "-m", "vedette", "console", directory, "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield ConsoleProcess(
                process, *re.fullmatch(r"Open (.*)/\?token=(.*)\n", process.stdout.readline()).groups()
            )
        finally:
            process.terminate()
