"""The public API is imported lazily, and type checkers and editors still see its signatures."""

import inspect
import re
import subprocess
import sys
from annotationlib import Format, get_annotations
from collections.abc import Sequence
from dataclasses import fields
from pathlib import Path

import pytest

import vedette
from tests.api.public_functions import get_public_functions
from tests.needs import ROOT
from vedette.api.keywords import ReadKeywords, RunKeywords, TrainingKeywords
from vedette.fleet.hub.run_options import RunOptions
from vedette.learn.options import TrainingOptions
from vedette.tables.options import ReadOptions

PUBLIC_FUNCTIONS = get_public_functions()

# A line that mypy must reject ends in a comment with the error code.
CLIENT = """
from typing import assert_type

import polars as pl

import vedette

result = vedette.train("flows.csv", "detector", label="label", drop=["id"], method="dnn", hidden=[8, 4], sites=3)
assert_type(result.report["round_trips"], int)
assert_type(vedette.predict("flows.csv", result), pl.DataFrame)
assert_type(vedette.evaluate("flows.csv", result)["accuracy"], float | None)
assert_type(vedette.audit("flows.csv", label="label").rows, int)
assert_type(vedette.flows("a.pcap").packets, int)
assert_type(vedette.watch("a.pcap", "detector").incident_count, int)
assert_type(vedette.models("detector")[0]["in_use"], bool)
assert_type(vedette.incidents.list("detector")[0]["label"], str | None)
assert_type(vedette.devices.list("detector")[0]["known"], bool)
assert_type(vedette.outputs.status("detector")[0]["waiting"], int)
assert_type(vedette.hub.status("hub")["serving"], bool)
assert_type(vedette.hub.train("hub", wait="1m", trees=8)["rows"], int)

vedette.trian(1)  # attr-defined
vedette.train(lable="x")  # call-arg
vedette.train(trees="many")  # arg-type
vedette.audit("flows.csv", trees=8)  # call-arg
vedette.hub.train("hub", lable="x")  # call-arg
vedette.site.run("site", lable="x")  # call-arg
vedette.incidents.lsit("detector")  # attr-defined
vedette.incidents.show("detector", 1)["sentense"]  # misc
"""

# The keywords that accept more than their dataclass field holds, because they are converted first.
CONVERTED_KEYWORDS = {
    "drop": str | Sequence[str],
    "keep": str | Sequence[str],
    "benign": str | Sequence[str],
    "labels": str | Path | None,
    "hidden": Sequence[int] | None,
    "filters": Sequence[int],
}


def test_importing_vedette_imports_no_submodule_and_no_library():
    script = "import sys; loaded = set(sys.modules); import vedette; print(*set(sys.modules) - loaded)"
    modules = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    assert [name for name in modules if name.partition(".")[0] not in sys.stdlib_module_names] == ["vedette"]


def test_mypy_accepts_correct_calls_and_rejects_misspelt_names(tmp_path):
    lines = [*CLIENT.splitlines(), *(f"vedette.{name}" for name in (*vedette.__all__, *PUBLIC_FUNCTIONS))]
    client = tmp_path / "client.py"
    client.write_text("\n".join(lines))
    command = [sys.executable, "-m", "mypy", "--follow-imports=silent", "--cache-dir", tmp_path / "cache", client]
    output = subprocess.run(command, cwd=ROOT, capture_output=True, text=True).stdout
    errors = re.findall(r"client\.py:(\d+): error: .*\[([\w-]+)\]$", output, re.MULTILINE)
    expected = [(str(number), line.partition("  # ")[2]) for number, line in enumerate(lines, 1) if "  # " in line]
    assert errors == expected, output


@pytest.mark.parametrize(
    ("keywords_class", "option_class"),
    [(ReadKeywords, ReadOptions), (TrainingKeywords, TrainingOptions), (RunKeywords, RunOptions)],
)
def test_the_keywords_match_the_fields_of_their_dataclass(keywords_class, option_class):
    actual = get_annotations(keywords_class, format=Format.FORWARDREF)
    expected = {field.name: CONVERTED_KEYWORDS.get(field.name, field.type) for field in fields(option_class)}
    assert actual.keys() == expected.keys()
    for name in actual.keys() - {"evaluate_on"}:  # Its type is imported only for type checkers.
        assert actual[name] == expected[name], name


@pytest.mark.parametrize("name", PUBLIC_FUNCTIONS)
def test_a_public_function_has_a_typed_result_and_typed_keywords(name):
    signature = inspect.signature(PUBLIC_FUNCTIONS[name], annotation_format=Format.STRING)
    assert not re.search(r"\bAny\b", signature.return_annotation)
    for parameter in signature.parameters.values():
        assert parameter.kind is not parameter.VAR_KEYWORD or parameter.annotation.startswith("Unpack[")


@pytest.mark.parametrize("name", PUBLIC_FUNCTIONS)
def test_a_signature_can_be_evaluated_at_run_time(name):
    """`help` and interactive shells evaluate annotations, which fails for a name imported only for type checkers."""
    assert inspect.signature(PUBLIC_FUNCTIONS[name]).parameters
