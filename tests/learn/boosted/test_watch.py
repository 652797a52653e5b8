import vedette
from vedette.learn.model import load_model
from vedette.synthetic.packets import encode_pcap
from vedette.synthetic.sites import generate_traffic


def test_watch_names_a_confirmed_attack_with_boosted_trees(tmp_path):
    directory, captures = tmp_path / "site", [tmp_path / f"{index}.pcap" for index in range(3)]
    for index, capture in enumerate(captures):
        attacks = [("port scan", "visitor", "server")] if index else []
        capture.write_bytes(encode_pcap(generate_traffic("waterworks", 1e9 + 9000 * index, 300, attacks=attacks)[0]))
    vedette.train(captures[0], directory)
    vedette.watch(captures[1], directory)
    vedette.incidents.confirm(directory, 1, "survey")

    result = vedette.train(captures[0], directory, method="boosted", seed=0)
    assert load_model(directory).classifier.kind == "boosted"
    assert result.report["round_trips"] <= 200
    vedette.watch(captures[2], directory, eve=tmp_path / "eve.json")
    assert "survey" in (tmp_path / "eve.json").read_text()
