"""Runs the `vedette` command as a subprocess."""

import subprocess
import sys


def start_vedette(*arguments, prefix=(), **options):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    return subprocess.Popen([*prefix, sys.executable, "-m", "vedette", *map(str, arguments)], **pipes, **options)


def read_until(stream, text):
    """Read lines from `stream` until one contains `text`."""
    lines = []
    while not lines or text.encode() not in lines[-1]:
        lines.append(stream.readline())
        assert lines[-1], f"the stream ended before {text!r}, after {lines}"
