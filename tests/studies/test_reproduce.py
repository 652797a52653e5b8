"""Each study under the tiny budget on the public data, and the `reproduce` command on a synthetic data set."""

import json
import re

import numpy as np
import polars as pl
import pytest
from pydantic import TypeAdapter

import vedette
from tests.samples import create_traffic_frame
from tests.web.consoles import open_chromium
from vedette.learn.options import TrainingOptions
from vedette.studies import STUDIES
from vedette.studies.plan import PROTOCOLS, ComputeBudget, DatasetCase, SelectionConfig, Trial
from vedette.studies.prepare import DatasetSplit
from vedette.studies.report.feddbn import count_rounds_to_accuracy
from vedette.studies.reproduce import load_study
from vedette.studies.results import StudyResults
from vedette.studies.trial import TrialRunner
from vedette.tables.table import Table

MARKUP_LABEL = "<script>alert(1)</script> $\\x$"
EXHIBITS = {
    "edge-fedavg": ["Best site, worst site", "class by class", "Learning curves", "ROC", "Training time"],
    "smart-ids": ["Three models", "Each site, round by round", "does not measure"],
    "feddbn": ["Rounds to reach", "three scenarios", "Against pooled", "by the number of sites", "Traffic, memory"],
    "swarm-forest": ["Convergence", "chosen features", "The random forest"],
    "sid-ris": ["Risk identification", "own test file", "label among the inputs", "Levenberg-Marquardt"],
}


@pytest.mark.parametrize("study", STUDIES)
def test_tiny_study(study, data, tmp_path, cli):
    cli("reproduce", study, "--data", data / "tables", "--out", tmp_path, "--tiny")
    content = json.loads((tmp_path / "results.json").read_text())
    TypeAdapter(StudyResults).validate_python(content, strict=True, extra="forbid")
    results = content["results"]
    assert all(0 <= result["accuracy"] <= 1 and 0 <= result["macro_f1"] <= 1 for result in results)
    for protocol in PROTOCOLS:
        by_method = {
            r["method"]: r for r in results if (r["protocol"], r["dataset"]) == (protocol, results[0]["dataset"])
        }
        assert by_method["forest"]["macro_f1"] > by_method["majority"]["macro_f1"]
    assert {result["arrangement"] for result in results} == {"pooled", "federated", "alone"}
    page = (tmp_path / "report.html").read_text()
    assert [title for title in ["The tiny budget", "This is a sample", *EXHIBITS[study]] if title not in page] == []


@pytest.mark.parametrize("budget", ["tiny", "reduced", "full"])
@pytest.mark.parametrize("study", STUDIES)
def test_every_trial_is_valid_and_has_unique_keywords(study, budget):
    trials = list(load_study(study).iter_trials(ComputeBudget(budget)))
    assert len({(*trial.keywords, trial.run_index) for trial in trials}) == len(trials)
    assert all(TrainingOptions(method=trial.method, **trial.options) for trial in trials if trial.method != "majority")


@pytest.fixture
def synthetic_study_arguments(tmp_path):
    """Write a synthetic table in the layout of WUSTL-IIoT-2021, and return the arguments for a few trials on it."""
    rows = create_traffic_frame(450).select(SrcPkts="size", SAppBytes="rate", IdleTime="jitter", Traffic="label")
    rows.with_columns(pl.col("Traffic").replace("scan", MARKUP_LABEL)).write_csv(tmp_path / "wustl_iiot_2021.csv")
    return "reproduce", "swarm-forest", "--data", tmp_path, "--out", tmp_path / "out", "--only", "knn,bat"


def test_a_resumed_run_writes_identical_results(synthetic_study_arguments, tmp_path, cli):
    first = cli(*synthetic_study_arguments, "--full", "--json")
    assert first.err.index("trials to run, in roughly") < first.err.index("[1/6]")
    assert "NSL-KDD is missing. It is published by Tavallaee" in first.err
    written = (tmp_path / "out/results.json").read_bytes()
    assert first.json == json.loads(written)

    deleted, corrupt = (tmp_path / "out/trials").glob("knn-*")
    deleted.unlink()
    corrupt.write_text('{"result": ')
    assert "4 of 6 trials are already done" in cli(*synthetic_study_arguments, "--full").err
    assert (tmp_path / "out/results.json").read_bytes() == written

    pl.read_csv(tmp_path / "wustl_iiot_2021.csv").with_columns(pl.col("SrcPkts") + 1).write_csv(
        tmp_path / "wustl_iiot_2021.csv"
    )
    assert "already done" not in cli(*synthetic_study_arguments, "--full").err


def test_the_report_is_self_contained_and_escapes_names(synthetic_study_arguments, tmp_path, cli):
    cli(*synthetic_study_arguments)
    with open_chromium(viewport={"width": 400, "height": 800}) as page:
        requested_urls = []
        page.on("request", lambda request: requested_urls.append(request.url))
        page.goto((tmp_path / "out/report.html").as_uri())
        assert [url for url in requested_urls if not url.startswith("data:")] == [page.url]
        widths = page.evaluate("[...document.images].map(image => image.naturalWidth)")
        assert min(widths) > 0
        assert page.evaluate("document.scripts.length") == 0
        assert page.evaluate("document.documentElement.scrollWidth") <= 400
        text = page.inner_text("body")
    assert MARKUP_LABEL in text
    assert re.search(r"This is a sample: 450 of .* It has 3 classes .* the whole set has 5", text)


@pytest.mark.parametrize(
    ("study", "options", "message"),
    [
        ("fedavg", {}, "Choose one of edge-fedavg"),
        ("edge-fedavg", {}, "published by Ferrag et al., https://"),
        ("edge-fedavg", {"data": "nowhere"}, "nowhere is not a directory"),
        ("edge-fedavg", {"only": "gru"}, "Their words are .*cnn"),
        ("edge-fedavg", {"rounds": 0}, "--rounds is 0"),
        ("edge-fedavg", {"full": True, "tiny": True}, "Give one of them"),
        ("edge-fedavg", {"out": __file__}, "is a file"),
    ],
)
def test_invalid_arguments_raise_user_error(study, options, message, tmp_path):
    with pytest.raises(vedette.UserError, match=message):
        vedette.reproduce(study, **{"data": tmp_path, "out": tmp_path / "out", **options})
    assert not (tmp_path / "out").exists()


def test_only_the_paper_protocol_selects_on_test_rows():
    def make_table(row_count, informative_column):
        y = np.arange(row_count) % 2
        features = pl.DataFrame({name: y * float(name == informative_column) for name in ("in_test", "in_training")})
        return Table(features, pl.Series(np.array(["normal", "dos"])[y]), ("normal",))

    split, selected = DatasetSplit(make_table(100, "in_training"), make_table(400, "in_test")), {}
    for protocol in PROTOCOLS:
        trial = Trial(DatasetCase("awid", protocol), "majority", selection=SelectionConfig("correlation"))
        selected[protocol] = TrialRunner(trial.case, split, 0, None).run_trial(trial)[0]["selection"]["kept"]
    assert selected == {"paper": ["in_test"], "audited": ["in_training"]}


def test_pretraining_rounds_count_towards_a_target_accuracy():
    history = [{}, {}, {"test": {"accuracy": 0.7}}, {"abandoned": True}, {"test": {"accuracy": 0.897}}]
    assert [count_rounds_to_accuracy({"history": history}, target) for target in (0.5, 0.9, 0.95)] == [3, 4, None]
