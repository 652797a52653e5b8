"""Response times of the console with 100,000 incidents and 5,000 devices, all synthetic.

Each page is fetched over loopback from a `vedette console` process. The target is 200 ms per page.
"""

import random
import re
import shutil
import subprocess
import sys
import time
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path
from statistics import median

import vedette
from benchmarks.harness import VEDETTE, WORK_DIRECTORY, create_argument_parser
from vedette.alerting.dispatch import Dispatcher
from vedette.detect.incident import Evidence, Finding, Incident, PacketSeries, Party
from vedette.detect.kinds import KIND_SPECS_BY_NAME
from vedette.meter.records import Records
from vedette.storage.database import open_site_database, open_transaction
from vedette.storage.devices import set_device_name

INCIDENT_COUNT, DEVICE_COUNT, CONVERSATIONS_PER_DEVICE = 100_000, 5_000, 8
TARGET_MS = 200
START = 1_700_000_000.0


def build_device(number: int) -> Party:
    return Party(f"10.0.{number // 250}.{number % 250 + 1}", (2 << 40 | number).to_bytes(6).hex(":"), 502)


def build_incident(number: int, device_count: int, rng: random.Random) -> Incident:
    """Half of all incidents involve device 0, which makes its pages the slowest."""
    kind, start = rng.choice(list(KIND_SPECS_BY_NAME.values())), START + 60 * number
    source, target = (
        build_device(rng.randrange(1, device_count)),
        build_device(rng.choice([0, rng.randrange(device_count)])),
    )
    sentence = f"{source.name} did something to {target.name} that it had never done in 24 hours of learning"
    evidence = tuple(Evidence(f"measure {n}", rng.random() * 1e4, 10.0, "packets") for n in range(4))
    finding = Finding(
        start + 10, start, "baseline", kind.name, kind.severity, sentence, source, target, 6, None, evidence
    )
    series = PacketSeries(start - 600, 10.0, [rng.randrange(100) for _ in range(120)], 40.0)
    return Incident(str(number), start + 10, start, start + 600, [finding], 3, [source.name, target.name], series)


def build_site(directory: Path, incident_count: int, device_count: int) -> None:
    rng, seen = random.Random(0), {"first_seen": START, "last_seen": START + 86_400}
    with Dispatcher(directory) as dispatcher:
        for first in range(0, incident_count, 5_000):
            numbers = range(first, min(first + 5_000, incident_count))
            dispatcher.save_updates(
                (build_incident(n, device_count, rng), None if n % 10 else Records.create_blank(3), False)
                for n in numbers
            )
        dispatcher.update_devices(
            (
                {"address": build_device(n).address, "mac": build_device(n).mac, "packets": n, **seen}
                for n in range(device_count)
            ),
            (
                {
                    "client": build_device(n).name,
                    "server": build_device(n * k % device_count).name,
                    "service": f"tcp/{k}",
                    **seen,
                }
                | {"packets": rng.randrange(10**6)}
                for n in range(device_count)
                for k in range(CONVERSATIONS_PER_DEVICE)
            ),
        )
        dispatcher.set_health({"packets": 10**9, "drops": 0, "flow_table_use": 0.1})
    with open_site_database(directory) as db, open_transaction(db):
        for number in range(device_count):
            set_device_name(db, build_device(number).name, f"Pump {number}")
    vedette.incidents.confirm(directory, range(1, incident_count, 200), "Sabotage")
    vedette.incidents.mute(directory, range(2, incident_count, 200))
    vedette.incidents.close(directory, range(3, incident_count, 50))


def measure_fetch_ms(port: str, token: str, path: str) -> float:
    started_at = time.perf_counter()
    with closing(HTTPConnection("127.0.0.1", int(port))) as connection:
        connection.request("GET", path, headers={"Authorization": f"Bearer {token}"})
        response = connection.getresponse()
        response.read()
    if response.status != 200:
        sys.exit(f"{path} answered {response.status}")
    return 1000 * (time.perf_counter() - started_at)


def main() -> None:
    options = create_argument_parser(__doc__).parse_args()
    incident_count, device_count = round(INCIDENT_COUNT * options.scale), max(round(DEVICE_COUNT * options.scale), 2)
    directory, busiest = WORK_DIRECTORY / "console", build_device(0).name
    shutil.rmtree(directory, ignore_errors=True)
    build_site(directory, incident_count, device_count)
    print(
        f"{incident_count:,} incidents and {device_count:,} devices: "
        f"{(directory / 'site.db').stat().st_size / 1e6:,.0f} MB"
    )
    paths = [
        *("/", "/?order=newest", "/?state=all", "/?state=all&order=newest&page=1000", "/?state=all&page=99999"),
        *("/?kind=flood", f"/?device={busiest}", "/?device=Pump+42", "/?device=pump", "/incidents/1", "/mutes"),
        *("/devices", "/devices?search=pump&page=99999", f"/devices/{busiest}"),
        *("/conversations", "/conversations?page=99999", "/health", "/metrics"),
    ]
    with subprocess.Popen([VEDETTE, "console", directory, "--port", "0"], stdout=subprocess.PIPE, text=True) as console:
        try:
            port, token = re.findall(r":(\d+)/\?token=(.*)", console.stdout.readline())[0]
            times = {path: [measure_fetch_ms(port, token, path) for _ in range(1 + options.runs)] for path in paths}
        finally:
            console.terminate()
    print(f"{'page':<40} {'first':>8} {'median':>8}")
    for path, (first, *later) in times.items():
        print(f"{path:<40} {first:5.0f} ms {median(later):5.0f} ms")
    slowest = max(median(later) for _, *later in times.values())
    print(f"Slowest page: {slowest:.0f} ms, against a target of {TARGET_MS}.")


if __name__ == "__main__":
    main()
