"""Counts agree with their nouns."""

import pytest

from vedette.detect.formatting import format_evidence
from vedette.detect.incident import Evidence
from vedette.support.plurals import format_count


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ((0, "host"), "0 hosts"),
        ((1, "host"), "1 host"),
        ((1.2, "host"), "1 host"),
        ((1001, "host"), "1,001 hosts"),
        ((1, "address", "addresses"), "1 address"),
        ((2, "address", "addresses"), "2 addresses"),
    ],
)
def test_format_count(arguments, expected):
    assert format_count(*arguments) == expected


@pytest.mark.parametrize(("unit", "expected"), [("hosts", "1 host (usual: 2 hosts)"), ("s", "1 s (usual: 2 s)")])
def test_evidence_unit_agrees_with_its_value(unit, expected):
    assert format_evidence(Evidence("x", 1.0, 2.0, unit)) == f"x: {expected}"
