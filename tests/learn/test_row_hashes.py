"""What row hashes disclose. docs/security.md states these limits."""

import numpy as np

from tests.learn.test_reconstruction import make_numeric_table
from tests.reconstruction import simulate_and_record
from vedette.federation.splits import partition_table
from vedette.learn import heavy_hitters
from vedette.learn.fit import start_run
from vedette.learn.options import TrainingOptions
from vedette.learn.rows import hash_rows


def test_bucket_counts_and_fingerprints_confirm_a_guessed_row():
    rows, absent = np.random.default_rng(0).uniform(1, 100, (2, 400, 4)).astype(np.float32)
    table = make_numeric_table(np.vstack([rows, rows[:1].repeat(80, axis=0)]), ["dos", "normal"] * 200 + ["dos"] * 80)
    federation, totals = simulate_and_record(partition_table(table, sites=3))
    run = start_run(federation, TrainingOptions())
    counts = next(total.arrays["counts"] for total in totals if total.step == "encode_rows").sum(axis=0)
    assert counts[heavy_hitters.get_buckets(hash_rows(rows, 0))].all()
    assert (counts[heavy_hitters.get_buckets(hash_rows(absent, 0))] > 0).mean() < 0.5
    assert run.notes["repeated_fingerprints"] == heavy_hitters.get_fingerprints(hash_rows(rows[:1], 0)).tolist()
