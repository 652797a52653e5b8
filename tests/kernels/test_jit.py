"""The compile cache: a changed source invalidates it, and its errors cost a compilation but never stop a command."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import vedette
from vedette.kernels.jit import find_dependencies

KERNEL_DECORATOR = re.compile(r"^@(entry_)?kernel\b", re.MULTILINE)
LIST_IMPORTS_SOURCE = """
import importlib, json, sys
import vedette

preloaded = set(sys.modules)
for module in sys.argv[1:]:
    importlib.import_module(module)
    names = [name for name in sys.modules if name.startswith("vedette.") and name not in preloaded]
    print(json.dumps([sys.modules.pop(name).__file__ for name in names]))
"""
KERNEL_SOURCE = """
from vedette.kernels.jit import kernel

@kernel
def add_one(value):
    return value + 1

print(add_one(41), "cached" if add_one.stats.cache_hits else "compiled")
"""


@pytest.fixture
def run_kernel(tmp_path):
    (tmp_path / "example.py").write_text(KERNEL_SOURCE)

    def run_example(directory=tmp_path):
        environment = os.environ | {"XDG_CACHE_HOME": str(tmp_path / "cache")}
        command = [sys.executable, "-c", "import example"]
        return subprocess.run(command, cwd=directory, env=environment, capture_output=True, text=True, check=True)

    return run_example


def flip_middle_byte(content):
    middle = len(content) // 2
    return content[:middle] + bytes([content[middle] ^ 0xFF]) + content[middle + 1 :]


def test_corrupt_cache_files_are_rebuilt(tmp_path, run_kernel):
    assert run_kernel().stdout == "42 compiled\n"
    for pattern, corrupt in (
        ("*.nbi", lambda content: b""),
        ("*.nbc", flip_middle_byte),
        ("*.nbc", lambda content: b""),
    ):
        (path,) = (tmp_path / "cache").rglob(pattern)
        path.write_bytes(corrupt(path.read_bytes()))
        assert run_kernel().stdout == "42 compiled\n"
    assert run_kernel().stdout == "42 cached\n"


def test_unwritable_cache_warns_and_compiles(tmp_path, run_kernel):
    (tmp_path / "cache").write_text("A file blocks the cache directory.")
    result = run_kernel()
    assert result.stdout == "42 compiled\n"
    assert "Cannot write compiled code" in result.stderr


def test_cache_survives_a_reinstallation(tmp_path, run_kernel):
    run_kernel()
    (tmp_path / "moved").mkdir()
    shutil.copyfile(tmp_path / "example.py", tmp_path / "moved" / "example.py")
    assert run_kernel(tmp_path / "moved").stdout == "42 cached\n"


@pytest.mark.parametrize(
    "statement",
    [
        "from vedette.capture.link import EN10MB",
        "from vedette.capture import (\n    packet,\n    link as link_layer,\n)",
        "import os, vedette.capture.link",
        "import vedette.capture.link as link_layer",
        "lazy from vedette.capture.link import EN10MB",
    ],
)
def test_each_form_of_import_is_followed_transitively(statement, tmp_path):
    (source := tmp_path / "example.py").write_text(statement)
    assert {"link.py", "wifi.py"} <= {path.name for path in find_dependencies(source)}


def test_the_cache_key_covers_every_source_that_a_kernel_module_loads():
    package_directory = Path(vedette.__file__).parent
    sources = [path for path in package_directory.rglob("*.py") if KERNEL_DECORATOR.search(path.read_text())]
    assert len(sources) > 10
    modules = [".".join(path.relative_to(package_directory.parent).with_suffix("").parts) for path in sources]
    output = subprocess.run([sys.executable, "-c", LIST_IMPORTS_SOURCE, *modules], capture_output=True, check=True)
    for source, line in zip(sources, output.stdout.decode().splitlines(), strict=True):
        loaded = set(map(Path, json.loads(line)))
        # Python also runs the `__init__.py` of each parent package, which binds no name in the importing module.
        roots = [source, *(path for path in loaded if path.name == "__init__.py")]
        assert loaded.difference(*map(find_dependencies, roots)) == set(), f"{source} needs absolute top-level imports"
