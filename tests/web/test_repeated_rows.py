"""A hold-out score that includes copies of training rows is marked wherever it is shown."""

import json
from collections import defaultdict

import polars as pl
import pytest

import vedette
from vedette.fleet.hub.status import _get_run_status


@pytest.mark.parametrize("copy_count", [0, 500])
def test_a_score_is_marked_only_if_it_includes_copies(site, console_client, cli, copy_count):
    sizes = [row * 7 % 601 + 0.5 for row in range(600)] + [900.0] * copy_count
    rows = pl.DataFrame({"size": sizes, "label": ["benign" if size < 300 else "dos" for size in sizes]})
    vedette.train(rows, site, trees=2, depth=4)  # The table of model versions needs two.
    holdout = vedette.train(rows, site, trees=4, depth=4).holdout
    expected = copy_count > 0
    assert ("includes copies of training rows" in cli("models", site).out) == expected
    assert ("Includes copies of training rows" in console_client.read_text("/health")) == expected
    metrics = console_client.read_metrics()
    assert metrics["vedette_model_repeated_rows"] == copy_count // 10
    assert metrics["vedette_model_unseen_macro_f1"] == holdout["unseen"]["macro_f1"]
    run = defaultdict(lambda: None, training=json.dumps({"method": "forest", "holdout": holdout}))
    assert _get_run_status(run, True)["repeated_rows"] == copy_count // 10
