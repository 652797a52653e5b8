import json

import pytest

import vedette
from vedette.synthetic.attacks import ATTACKS
from vedette.synthetic.sites import SITES, generate_traffic


def test_the_demo_can_run_twice_in_one_directory(cli, tmp_path):
    (tmp_path / "mine.txt").write_text("mine")
    result = vedette.demo(tmp_path)
    label_free, alone, federated = (outcome.findings for outcome in result.outcomes.values())
    assert "ssh brute force" not in result.seen["waterworks"]
    assert alone["ssh brute force"].kind == federated["ssh brute force"].kind == "brute-force"
    assert [list(outcome.attack_names.values()) for outcome in result.outcomes.values()] == [
        [None, None],
        [None, None],
        ["ssh brute force", None],
    ]
    assert label_free["modbus write"].detector == "baseline"
    assert [outcome.false_incidents for outcome in result.outcomes.values()] == [0, 0, 0]
    alerts = (tmp_path / "eve.json").read_text()
    assert "ssh brute force" in json.loads(alerts.splitlines()[0])["alert"]["signature"]
    assert vedette.evaluate(tmp_path / "flows.csv", result.console)["accuracy"] > 0.9

    output = cli("demo", "--out", tmp_path).out
    assert "synthetic" in output
    assert output.split()[-3:] == ["vedette", "console", str(result.console)]
    assert (tmp_path / "eve.json").read_text() == alerts
    assert (tmp_path / "mine.txt").read_text() == "mine"


def test_the_demo_does_not_overwrite_user_files(cli, tmp_path):
    (tmp_path / "eve.json").write_text("mine")
    assert "already holds eve.json" in cli("demo", "--out", tmp_path, code=2).err
    assert "is a file" in cli("demo", "--out", tmp_path / "eve.json", code=2).err
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("eve.json", "mine")]


@pytest.mark.parametrize("site", SITES)
def test_the_seed_determines_the_traffic(site):
    attacks = [(kind, "visitor", "server") for kind in ATTACKS]
    first, repeated, other = (generate_traffic(site, 1.7e9, 600, attacks=attacks, seed=seed) for seed in (1, 1, 2))
    assert first == repeated
    assert first[0] != other[0]
    assert [attack.end - attack.start for attack in first[1]] != [attack.end - attack.start for attack in other[1]]
