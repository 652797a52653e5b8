"""End-to-end tests of the console in Chromium."""

import re

import pytest
from playwright.sync_api import expect

import vedette
from tests.incidents import RTU, SPECIAL_CHARACTERS, START_TIME, make_incident, read_eve, save_incidents
from tests.web.consoles import open_chromium, serve_console

expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def browser_page():
    with open_chromium() as page:
        yield page


@pytest.fixture
def page(browser_page):
    """Fails the test if a script throws, the content security policy blocks anything, or a request leaves loopback."""
    errors = []
    listeners = {
        "pageerror": lambda error: errors.append(error),
        "console": lambda message: "Content Security Policy" in message.text and errors.append(message.text),
        "request": lambda request: request.url.startswith("http://127.0.0.1:") or errors.append(request.url),
    }
    for event, listener in listeners.items():
        browser_page.on(event, listener)
    yield browser_page
    browser_page.goto("about:blank")
    for event, listener in listeners.items():
        browser_page.remove_listener(event, listener)
    assert errors == []


def test_console_actions_on_real_incidents_change_the_alerts_of_later_watches(tmp_path, data, page):
    scenario, directory = data / "scenarios" / "router-scan-ssh", tmp_path / "site"

    def collect_alerts(eve_name):
        """Watch the capture, and return the (kind, source, target, time) of each alert."""
        vedette.watch(scenario / "watch.pcap.gz", directory, eve=tmp_path / eve_name)
        return [
            (alert["alert"]["metadata"]["kind"][0], alert.get("src_ip"), alert.get("dest_ip"), alert["timestamp"][:19])
            for alert in read_eve(tmp_path / eve_name)
        ]

    def find_concurrent_kinds(incident, alerts):
        """Return the kinds of the `alerts` between the source and the target of `incident` during its period."""
        span = incident["start"][:19], max(incident["end"], incident["time"])[:19]
        return {
            kind
            for kind, *parties, time in alerts
            if parties == [incident["source"], incident["target"]] and span[0] <= time <= span[1]
        }

    def has_alert(incident, alerts):
        """Return whether `alerts` include a finding of `incident`. A concurrent scan is another incident."""
        return find_concurrent_kinds(incident, alerts) & {
            finding["kind"] for finding in vedette.incidents.show(directory, incident["id"])["findings"]
        }

    def open_incident(incident):
        page.get_by_role("link", name="Incidents", exact=True).click()
        page.locator(f"#incident-{incident['id']}").click()
        expect(page.locator(".lead")).to_have_text(incident["sentence"])

    vedette.train(scenario / "learn.pcap.gz", directory)
    first = collect_alerts("first.json")
    scan = vedette.incidents.list(directory, kind="port-scan")[0]
    to_learn, to_mute = vedette.incidents.list(directory, kind="brute-force")[:2]
    assert all(has_alert(incident, first) for incident in (scan, to_learn, to_mute))

    with serve_console(directory) as console:
        page.goto(console.url)
        page.get_by_label("Token").fill("wrong")
        page.keyboard.press("Enter")
        expect(page.get_by_role("alert")).to_contain_text("not this console's token")
        page.get_by_label("Token").fill(console.token)
        page.get_by_role("button", name="Sign in").click()

        open_incident(scan)
        expect(page.locator(".plot .in-incident").first).to_be_visible()
        expect(page.locator("#wireshark")).to_contain_text(f"ip.addr == {scan['source']}")
        page.get_by_label("The attack's name").fill("Laptop scan")
        page.get_by_role("button", name="Confirm").click()
        expect(page.get_by_role("status")).to_contain_text("confirmed as")

        open_incident(to_mute)
        page.get_by_role("button", name="Mute").click()
        expect(page.get_by_role("status")).to_contain_text("muted for 1 day")
        assert not has_alert(to_mute, collect_alerts("muted.json"))
        page.get_by_role("status").get_by_role("button", name="Undo").click()
        expect(page.locator("#headline")).to_contain_text("Open")
        assert has_alert(to_mute, collect_alerts("unmuted.json"))

        open_incident(to_learn)
        page.get_by_role("button", name="Learn as normal").click()
        expect(page.get_by_role("status")).to_contain_text("learned as normal")
        assert not has_alert(to_learn, collect_alerts("learned.json"))

        vedette.train(scenario / "learn.pcap.gz", directory)
        retrained = collect_alerts("retrained.json")
        assert find_concurrent_kinds(scan, retrained) == {"port-scan"}
        metadata = [alert["alert"]["metadata"] for alert in read_eve(tmp_path / "retrained.json")]
        assert {item["kind"][0] for item in metadata if item.get("attack_name") == ["Laptop scan"]} == {"port-scan"}
        assert not has_alert(to_learn, retrained)
        page.goto(f"{console.url}/?state=all")
        expect(page.locator(".incidents strong", has_text="Laptop scan").first).to_be_visible()


def test_the_list_updates_itself_and_responds_to_shortcuts(site, page):
    with serve_console(site) as console:
        page.goto(f"{console.url}/?token={console.token}")
        page.keyboard.press("j")
        vedette.devices.name(site, RTU.address, SPECIAL_CHARACTERS)
        save_incidents(site, make_incident("late", time=START_TIME + 99, sentence=SPECIAL_CHARACTERS))
        expect(page.locator("#incident-3")).to_contain_text("<b id=\"x\">'bold'</b>")
        expect(page).to_have_title(re.compile(r"^\(3\) Incidents"))
        expect(page.locator("#incident-2")).to_be_focused()
        assert page.locator("#x").count() == 0

        for key in ("x", "j", "x", "e", "Enter"):
            page.keyboard.press(key)
        expect(page.get_by_role("status")).to_contain_text("2 incidents closed")
        page.keyboard.press("u")
        expect(page.locator("#state-open")).to_have_text("Open 3")

        page.keyboard.press("t")
        page.set_viewport_size({"width": 360, "height": 700})
        for path in ("/", "/incidents/3", "/devices", f"/devices/{RTU.address}", "/conversations", "/health"):
            page.goto(console.url + path)
            assert page.evaluate("getComputedStyle(document.documentElement).colorScheme") == "dark"
            assert page.evaluate("document.documentElement.scrollWidth") <= 360, path
    expect(page.get_by_role("alert")).to_contain_text("does not answer")
