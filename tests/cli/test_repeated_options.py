"""No option silently keeps only its last value."""

import pytest

import vedette
from vedette import UserError


@pytest.mark.parametrize(
    ("arguments", "option"),
    [
        ("watch today.pcap --model a --model b", "--model"),
        ("watch today.pcap --model a --eve a.json --eve=b.json", "--eve"),
        ("train today.pcap --out a --labels a.csv --labels b.csv", "--labels"),
        ("hub init hub --host a --host b", "--host"),
    ],
)
def test_a_repeated_single_value_option_is_refused(cli, tmp_path, monkeypatch, arguments, option):
    monkeypatch.chdir(tmp_path)
    assert f"{option} was given 2 times" in cli(*arguments.split(), code=2).err


@pytest.mark.parametrize(
    ("module", "function", "arguments", "keyword", "expected"),
    [
        (vedette, "watch", "watch --model m --interface a --interface b", "interface", ["a", "b"]),
        (vedette, "train", "train --out m --for 1h --interface a --interface b", "interface", ["a", "b"]),
        (vedette.site, "run", "site run m --interface a --interface b", "interface", ["a", "b"]),
        (vedette, "train", "train t.csv --out m --drop a,b --drop c", "drop", ("a", "b", "c")),
    ],
)
def test_a_repeated_list_option_accumulates(cli, monkeypatch, module, function, arguments, keyword, expected):
    received = {}

    def record_keywords(*_, **keywords):
        received.update(keywords)
        raise UserError("Recorded.")

    monkeypatch.setattr(module, function, record_keywords)
    cli(*arguments.split(), code=2)
    assert received[keyword] == expected
