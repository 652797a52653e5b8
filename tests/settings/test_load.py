"""Parsing and validation of `vedette.toml`."""

import pytest

from tests.incidents import write_settings
from vedette import UserError
from vedette.settings import load_settings

SYSLOG = '[outputs.siem]\ntype = "syslog"\nhost = "siem.example"\n'
WEBHOOK = '[outputs.chat]\ntype = "webhook"\n'
MQTT = '[outputs.bus]\ntype = "mqtt"\nhost = "broker.example"\n'


def load_settings_text(directory, text):
    write_settings(directory, text)
    return load_settings(directory)


def test_default_settings_have_no_output(tmp_path):
    assert load_settings(tmp_path).outputs == {}


def test_default_port_depends_on_transport_and_paths_are_relative_to_the_directory(tmp_path):
    text = SYSLOG + 'transport = "TLS"\n' + MQTT + WEBHOOK + 'url = "https://[::1]/s3cret"\n'
    settings = load_settings_text(
        tmp_path, text + '[outputs.log]\ntype = "eve"\npath = "eve.json"\n[keep]\nincidents = "1 week"'
    )
    assert [output.destination for output in settings.outputs.values()] == [
        "tls://siem.example:6514",
        "mqtt://broker.example:1883",
        "https://[::1]:443",
        str(tmp_path / "eve.json"),
    ]
    assert settings.keep.get_retention().days == 7
    assert "s3cret" not in repr(settings)


def test_byte_order_mark_and_crlf_are_accepted(tmp_path):
    expected = load_settings_text(tmp_path, SYSLOG)
    assert load_settings_text(tmp_path, "\ufeff" + SYSLOG.replace("\n", "\r\n")) == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (SYSLOG + "prot = 514", "outputs.siem.prot: there is no such key. Did you mean port?"),
        (SYSLOG + "port = 70000", "outputs.siem.port = 70000: expected a value less than or equal to 65535"),
        (SYSLOG + "port = true", "outputs.siem.port = true: expected a whole number"),
        (SYSLOG + 'severity = "critical"', "severity = \"critical\": expected 'high', 'medium' or 'low'"),
        (SYSLOG + "timeout = 5", "outputs.siem.timeout = 5: expected a length of time"),
        (SYSLOG + 'transport = "tls"\nca_file = "ca.pem"', 'outputs.siem.ca_file = "ca.pem": expected a file at'),
        (SYSLOG + 'ca_file = "vedette.toml"', "outputs.siem: certificates are set, but"),
        (SYSLOG.replace(".example", ":514"), 'outputs.siem.host = "siem:514": expected a host name'),
        (SYSLOG.replace("syslog", "kafka"), 'outputs.siem.type = "kafka": expected one of eve, syslog, webhook, mqtt'),
        ('[outputs.siem]\nhost = "a"', "outputs.siem.type: expected one of"),
        ('[outputs.siem]\ntype = "syslog"', "outputs.siem.host: this key is missing"),
        (WEBHOOK, "outputs.chat.url: this key is missing"),
        ('[outputs]\ntype = "syslog"', "put its keys under [outputs.NAME]"),
        (SYSLOG.replace("outputs.", "output."), "output: there is no such key. Did you mean outputs?"),
        (SYSLOG.replace(".siem", '."a b"'), "outputs.a b: expected short names"),
        (MQTT + 'topic = "alerts/#"', 'outputs.bus.topic = "alerts/#": expected a topic without'),
        ("[keep]\nrecord_megabytes = nan", "keep.record_megabytes = NaN: expected a finite number"),
        ("[keep]\nzzz = 1", "The keys here are incidents, most_incidents"),
        ('[console]\nhosts = "a"', 'console.hosts = "a": expected a list'),
        ("version = 2", "version = 2: expected 1"),
        ("sensor = plant", "(at line 1, column 10)"),
        ("a = " + "[" * 5000, "not valid TOML"),
        ("#" * 2_000_000, "too large"),
    ],
    ids=lambda value: value[-30:],
)
def test_error_names_the_invalid_key(tmp_path, text, message):
    with pytest.raises(UserError) as error:
        load_settings_text(tmp_path, text)
    assert message in str(error.value)
    assert "vedette.toml" in str(error.value)


@pytest.mark.parametrize(
    "text",
    [
        WEBHOOK + 'url = "ftp://a/s3cret"',
        WEBHOOK + 'url = "https://me:s3cret@a/"',
        WEBHOOK + 'url = "https://a:s3cret/"',
        WEBHOOK + 'url = "https://a/"\ntoken = "s3cret\\nX: y"',
        WEBHOOK + 'url = "https://a/"\ntokn = "s3cret"',
        WEBHOOK + 'url = "https://a/"\nheaders = "Key: s3cret"',
        WEBHOOK + 'url = "https://a/"\nheaders = { "Key: s3cret" = "" }',
        MQTT + 'password = "s3cret"',
        MQTT.replace("broker.example", "mqtt://me:s3cret@a"),
        '[outputs]\nchat = "https://a/s3cret"',
    ],
)
def test_error_contains_no_secret(tmp_path, text):
    with pytest.raises(UserError, match=r"outputs\.") as error:
        load_settings_text(tmp_path, text)
    assert "s3cret" not in str(error.value)


def test_world_readable_secrets_log_a_warning(tmp_path, caplog):
    load_settings_text(tmp_path, WEBHOOK + 'url = "https://a/b"')
    assert not caplog.text
    (tmp_path / "vedette.toml").chmod(0o644)
    load_settings(tmp_path)
    assert "chmod 600" in caplog.text
