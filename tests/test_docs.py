"""Runs the manual's `sh` and `python` blocks beside a demo directory.

`console` blocks need root, services, other machines or minutes, so only their commands and options are checked.
"""

import re
import shlex
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest
from typer.main import get_command

import vedette
from tests.needs import ROOT
from vedette.cli.main import app

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
for_each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def find_code_blocks(page, *kinds):
    return re.findall(rf"^```({'|'.join(kinds)})\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def split_commands(block):
    return [line for line in block.replace("\\\n", " ").splitlines() if line.strip() and not line.startswith("#")]


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    directory = tmp_path_factory.mktemp("manual") / "demo"
    vedette.demo(directory)
    return directory


@pytest.mark.xdist_group("manual")
@pytest.mark.parametrize(
    "page", [page for page in PAGES if find_code_blocks(page, "sh", "python")], ids=lambda page: page.name
)
def test_examples_run(page, demo, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(demo, "demo")
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=":")
    namespace = {}
    for kind, block in find_code_blocks(page, "sh", "python"):
        if kind == "python":
            exec(compile(block, page.name, "exec"), namespace)
        elif all(re.fullmatch(r"vedette [^|<>*$&;]*", line) for line in split_commands(block)):
            for line in split_commands(block):  # In this process, which is several times quicker.
                cli(*shlex.split(line, comments=True)[1:])
        else:
            process = subprocess.run(
                ["bash", "-eo", "pipefail", "-c", block], capture_output=True, text=True, timeout=600
            )
            assert process.returncode == 0, f"{block}\n{process.stderr}"


@for_each_page
def test_every_command_and_option_shown_exists(page):
    for _, block in find_code_blocks(page, "console"):
        for line in split_commands(block):
            for target in re.findall(r"^(?:\$ )?make (\w+)", line):
                assert f"\n{target}:" in (ROOT / "Makefile").read_text()
            for module in re.findall(r"python -m ((?:benchmarks|fuzz)[\w.]*)", line):
                assert find_spec(module), line
            for call in re.findall(
                r"(?:^|\$ |\| |bin/|sudo (?:-u \w+ )?)vedette ((?:[a-z]+|--\w+)(?: [^|#]*|$))", line
            ):
                command, arguments = get_command(app), shlex.split(call)
                while hasattr(command, "commands") and not arguments[0].startswith("-"):
                    command = command.commands[arguments.pop(0)]
                known = {"--help", *(name for p in command.params for name in (*p.opts, *p.secondary_opts))}
                assert {word.partition("=")[0] for word in arguments if word.startswith("--")} <= known, line


@for_each_page
def test_links_resolve(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def test_readme_lists_every_page():
    assert [page.name for page in PAGES[1:] if f"docs/{page.name}" not in PAGES[0].read_text()] == []
