import re
from html.parser import HTMLParser

import polars as pl
import pytest
from prometheus_client.parser import text_string_to_metric_families

import vedette
from tests.incidents import PLC, RTU, SPECIAL_CHARACTERS, START_TIME, make_incident, save_incidents, write_settings
from tests.web.consoles import METRICS_TOKEN, TOKEN, ConsoleClient
from vedette.alerting.dispatch import Dispatcher
from vedette.api.views.incidents import TrafficSeries
from vedette.detect.incident import Evidence, Party, Severity, Technique
from vedette.fleet.hub import hub_database
from vedette.storage.database import open_site_database
from vedette.support.messages import escape_unprintable
from vedette.web.app import create_app
from vedette.web.plot import plot_series

PAGES = ("/?state=all", "/incidents/3", "/mutes", "/devices", f"/devices/{RTU.address}", "/conversations", "/health")


def parse_incident_numbers(page):
    return [int(number) for number in re.findall(r'id="incident-(\d+)"', page)]


def test_the_list_is_filtered_and_paginated(site, console_client):
    save_incidents(
        site,
        *(
            make_incident(str(index), flows=0, time=START_TIME + 100 + index, source=Party("10.0.0.1"))
            for index in range(60)
        ),
    )
    assert parse_incident_numbers(console_client.get("/")) == list(range(62, 12, -1))
    assert parse_incident_numbers(console_client.get("/?page=999999999999999999999")) == list(range(12, 0, -1))
    assert parse_incident_numbers(console_client.get("/?kind=flood&page=x")) == [2]
    assert parse_incident_numbers(console_client.get(f"/?device={RTU.mac}")) == [1]
    assert "No incident matches" in console_client.get("/?device=%25%00'")
    assert "not a state" in console_client.get("/?state=odd", 400)
    assert len(console_client.get("/incidents.csv?kind=flood").splitlines()) == 2


def test_an_incident_shows_its_sentence_evidence_plot_and_filter(console_client):
    text = console_client.read_text("/incidents/1")
    for part in (
        "never written to any device",
        "rate 400 packets 10 packets",
        "400 packets",
        "Usual peak, about 10",
        "T0855",
    ):
        assert part in text
    assert "ip.addr == 192.168.1.101 && ip.addr == 192.168.1.102" in text
    assert "may have expired" in console_client.get("/incidents/99999999999999999999", 404)


@pytest.mark.parametrize("packet_counts", [[1], [0, 3], [7] * 1000, [5, 5, 9_000_000]])
@pytest.mark.parametrize("usual_peak", [None, 0, 5.5, 1e9])
def test_plot_coordinates_stay_inside_the_plot_area(packet_counts, usual_peak):
    plot = plot_series(TrafficSeries(START_TIME, 10, packet_counts, usual_peak, START_TIME, START_TIME + 60))
    coordinates = [*(bar.height for bar in plot.bars), *(bar.x + plot.bar_width for bar in plot.bars)]
    coordinates += [tick.position for tick in (*plot.y_ticks, plot.usual_peak) if tick]
    assert all(0 <= coordinate <= 100 for coordinate in coordinates)
    assert 0 < len(plot.bars) <= 120


def test_next_leads_through_every_open_incident_in_the_lists_order(site, console_client):
    save_incidents(site, make_incident("c", severity=Severity.LOW), make_incident("d", time=START_TIME + 99))
    next_numbers = {
        number: int(re.search(r'data-key="n" href="/incidents/(\d+)', console_client.get(f"/incidents/{number}"))[1])
        for number in (1, 2, 3, 4)
    }
    assert parse_incident_numbers(console_client.get("/")) == [4, 2, 1, 3]
    assert next_numbers == {4: 2, 2: 1, 1: 3, 3: 4}


def test_undo_cancels_exactly_the_action_that_its_form_names(site, console_client):
    page = console_client.post("/incidents/close", incident=[1, 2])
    undo = re.findall('name="undo" value="(.*?)"', page)
    assert "2 incidents closed" in page
    console_client.post("/incidents/confirm", incident=1, name="Sabotage")
    assert "Undone" in console_client.post("/undo", undo=undo)
    assert "no longer has that action" in console_client.post("/undo", undo=undo)
    assert [vedette.incidents.show(site, number)["state"] for number in (1, 2)] == ["confirmed", "open"]


def test_a_rejected_action_shows_its_error_on_the_same_page(console_client):
    page = console_client.post("/incidents/confirm", incident=1, name="benign", return_to="/incidents/1")
    assert "cannot name an attack" in page
    assert "Wireshark filter" in page


class TagCollector(HTMLParser):
    def __init__(self, page):
        super().__init__()
        self.tags = []
        self.feed(page)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, [name for name, _ in attributes]))


def test_special_characters_change_the_structure_of_no_page(tmp_path):
    def render_pages(directory, text):
        fields = {"kind": text, "sentence": text, "application": text, "technique": Technique(text, text)}
        save_incidents(
            directory,
            make_incident("a"),
            make_incident("b"),
            make_incident("c", evidence=(Evidence(*[text] * 4),), **fields),
        )
        with Dispatcher(directory) as dispatcher:
            conversation = {"client": RTU.address, "server": text, "service": text, "operations": [text]}
            dispatcher.update_devices([{"address": RTU.address, "mac": RTU.mac}], [conversation])
            dispatcher.set_health({"source": text, "skipped": {text: 1}})
        console_client = ConsoleClient(create_app(directory, TOKEN, METRICS_TOKEN))
        console_client.post(f"/devices/{RTU.address}", name=text)
        console_client.post("/incidents/confirm", incident=3, name=text)
        console_client.post("/incidents/mute", incident=3)
        return [console_client.get(path) for path in PAGES], console_client

    plain_pages, _ = render_pages(tmp_path / "plain", "z")
    special_pages, console_client = render_pages(tmp_path / "special", SPECIAL_CHARACTERS + "\u202e")
    for path, expected, page in zip(PAGES, plain_pages, special_pages, strict=True):
        assert [tag for tag in TagCollector(page).tags if tag[0] != "option"] == [
            tag for tag in TagCollector(expected).tags if tag[0] != "option"
        ], path
        assert "&lt;b id=&#34;x&#34;&gt;" in page, path
        assert "\u202e" not in page
    metrics = {metric.name: metric for metric in text_string_to_metric_families(console_client.get("/metrics"))}
    (sample,) = metrics["vedette_skipped"].samples
    assert sample.labels == {"reason": escape_unprintable(SPECIAL_CHARACTERS + "\u202e")}


def test_empty_pages_say_what_to_do(tmp_path):
    with open_site_database(tmp_path, create=True):
        console_client = ConsoleClient(create_app(tmp_path, TOKEN, METRICS_TOKEN))
    advice = {
        "/": "vedette watch",
        "/devices": "vedette train",
        "/mutes": "Nothing is muted",
        "/health": "no model yet",
    }
    assert [path for path, text in advice.items() if text not in console_client.read_text(path)] == []


def test_a_device_shows_its_name_peers_and_incidents(console_client):
    console_client.post(f"/devices/{PLC.address}", name="Boiler PLC")
    text = console_client.read_text(f"/devices/{PLC.mac}")
    assert "192.168.1.9 Boiler PLC 192.168.1.102 modbus read_coils" in text
    assert "Flood to Boiler PLC" in text
    assert PLC.address in console_client.get("/devices?search=boiler")
    assert RTU.address not in console_client.get("/devices?search=boiler")


def test_health_and_metrics_agree_and_hold_no_secret(site, console_client):
    with Dispatcher(site) as dispatcher:
        write_settings(site, '[outputs.chat]\ntype = "webhook"\nurl = "https://chat.example/s3cret"\ntoken = "s3cret"')
        dispatcher.set_health(
            {"packets": 1_234_567_890, "drops": 7, "flow_table_use": 0.25, "skipped": {"truncated": 3}}
            | {"table_evictions": {"hosts": 5}}
        )
        page, metrics = console_client.read_text("/health"), console_client.read_metrics()
        metrics_text = console_client.get("/metrics")
    for part in ("Watching", "Packets 1,234,567,890", "Dropped 7", "Flow table 25.0%", "https://chat.example:443"):
        assert part in page
    expected = {
        "vedette_watching": 1,
        "vedette_packets_total": 1_234_567_890,
        'vedette_skipped_total{reason="truncated"}': 3,
        'vedette_table_evictions_total{table="hosts"}': 5,
        'vedette_open_incidents{severity="high"}': 2,
        'vedette_output_waiting{output="chat"}': 0,
    }
    assert metrics.items() >= expected.items()
    assert "# TYPE vedette_packets_total counter" in metrics_text.splitlines()
    assert "s3cret" not in console_client.get("/health") + metrics_text
    assert console_client.read_metrics()["vedette_watching"] == 0
    write_settings(site, "sensr = 1")
    assert "Did you mean sensor?" in console_client.read_text("/health")


def test_the_health_page_sends_a_test_alert(site, console_client):
    write_settings(site, '[outputs.log]\ntype = "eve"\npath = "eve.json"')
    assert "Sent a test alert to log" in console_client.post("/outputs/test", name="log")
    assert "test alert" in (site / "eve.json").read_text()
    assert "has no output" in console_client.post("/outputs/test", name="other")


def test_a_model_shows_its_results_and_can_be_rolled_back(site, console_client):
    for attack in ("first attack", "second attack"):
        rows = pl.DataFrame(
            {"size": [row % 97 + 200 * (row % 2) for row in range(400)], "label": ["benign", attack] * 200}
        )
        vedette.train(rows, site, trees=4, depth=4)
    assert "second attack" in console_client.read_text("/health")
    assert "Model 1 is now in use" in console_client.post("/models/1")
    assert [model["number"] for model in vedette.models(site) if model["in_use"]] == [1]
    assert re.search(r"first attack \d+ 100.0%", console_client.read_text("/health"))
    assert console_client.read_metrics()["vedette_model_number"] == 1
    assert "has no model 7" in console_client.post("/models/7")


def test_a_hub_shows_its_sites_and_runs(tmp_path):
    hub_database.create_database(tmp_path, "hub.example", 8002)
    with hub_database.open_database(tmp_path) as db:
        db.execute("INSERT INTO sites (name, identity, expires) VALUES ('pump-house', 'x', 4e9)")
        hub_database.end_run(db, hub_database.enqueue_run(db, {}), "failed", "Too few sites")
    console_client = ConsoleClient(create_app(tmp_path, TOKEN, METRICS_TOKEN))
    for part in ("The hub is not running", "pump-house", "Offline", "Failed", "Too few sites"):
        assert part in console_client.read_text("/fleet")
    assert "no model yet" in console_client.read_text("/health")
    assert console_client.read_metrics()['vedette_site_online{site="pump-house"}'] == 0
    assert "stay at the sites" in console_client.get("/devices", 404)
    assert not (tmp_path / "site.db").exists()
