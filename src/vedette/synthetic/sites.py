"""The profiles of three synthetic sites, and their traffic over a time range.

packets, labels = generate_traffic("waterworks", 1_700_000_000, 600, attacks=[("port scan", "laptop", "plc1")])
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from vedette.synthetic import benign
from vedette.synthetic.attacks import ATTACKS
from vedette.synthetic.packets import Host, TimedFrame
from vedette.synthetic.timeline import Timeline


class SiteProfile(NamedTuple):
    description: str
    network: str
    """The first three octets of the site's IPv4 addresses."""
    devices: tuple[str, ...]
    """Host names, in addition to the `router`, `server`, `laptop` and `visitor` of every site."""
    add_traffic: Callable[[Timeline, Host, list[Host]], None]
    """Adds the site-specific benign traffic, given the server and the devices."""


class AttackLabel(NamedTuple):
    """One row of a label file. The field names are its columns, and `address` is the attack's source."""

    start: float
    end: float
    address: str
    label: str


def _add_greenhouse_traffic(timeline: Timeline, broker: Host, sensors: list[Host]) -> None:
    for index, sensor in enumerate(sensors):
        benign.add_mqtt_readings(
            timeline, sensor, broker, period_s=(5, 20, 12, 30)[index % 4], reconnects=index % 2 == 1
        )


def _add_waterworks_traffic(timeline: Timeline, master: Host, devices: list[Host]) -> None:
    historian, *units = devices
    for index, unit in enumerate(units):
        benign.add_modbus_polling(timeline, master, unit, 8 + 6 * index, period_s=2 + index, writes_setpoint=index == 0)
        benign.add_modbus_logging(timeline, historian, unit)


def _add_warehouse_traffic(timeline: Timeline, recorder: Host, cameras: list[Host]) -> None:
    for camera in cameras:
        benign.add_video_stream(timeline, camera, recorder)


SITES = {
    "greenhouse": SiteProfile(
        "MQTT sensors", "10.1.0", tuple(f"sensor{n}" for n in range(1, 9)), _add_greenhouse_traffic
    ),
    "waterworks": SiteProfile(
        "Modbus polling", "10.2.0", ("historian", "plc1", "plc2", "plc3", "plc4"), _add_waterworks_traffic
    ),
    "warehouse": SiteProfile("cameras", "10.3.0", tuple(f"camera{n}" for n in range(1, 5)), _add_warehouse_traffic),
}
_TCP_WINDOWS = (65535, 64240, 29200)  # Varied, so that no model identifies the visitor by its TCP window.


def create_hosts(site: str) -> dict[str, Host]:
    """Return the hosts of `site` by name. They do not depend on the seed. The `visitor` sends no benign traffic."""
    network = SITES[site].network
    devices = {name: Host(f"{network}.{n}", window=5840) for n, name in enumerate(SITES[site].devices, 11)}
    laptop = Host(f"{network}.50", ttl=128, window=65535)
    visitor = Host(f"{network}.99")
    return {
        "router": Host(f"{network}.1"),
        "server": Host(f"{network}.2"),
        "laptop": laptop,
        **devices,
        "visitor": visitor,
    }


def generate_traffic(
    site: str,
    start: float,
    seconds: float,
    *,
    attacks: Sequence[tuple[str, str, str]] = (),
    seed: int = 0,
    rate_scale: float = 1.0,
) -> tuple[list[TimedFrame], list[AttackLabel]]:
    """Return the packets of `site` for `seconds` from the Unix time `start`, and a label for each attack.

    Each of `attacks` is a key of `ATTACKS`, a source host name and a target host name. They are spread over the time
    range, which must allow five minutes for each, or fifteen for a slow one. `rate_scale` multiplies the frequency of
    all benign events.
    """
    timeline, hosts = Timeline(start, seconds, f"{site} {start} {seed}", rate_scale), create_hosts(site)
    router, server, laptop, *devices, _ = hosts.values()
    SITES[site].add_traffic(timeline, server, devices)
    for host in (server, laptop, *devices):
        benign.add_arp_and_ntp(timeline, host, router)
    for device in devices:
        benign.add_syslog(timeline, device, server)
    benign.add_monitoring(timeline, server, devices)
    benign.add_cloud_reports(timeline, server, router, f"{site}.example.com", period_s=60)
    benign.add_browsing(timeline, laptop, server)
    benign.add_ssh_sessions(timeline, laptop, server)
    labels = []
    for index, (kind, source, target) in enumerate(attacks):
        attack_start = round(start + (index + timeline.random.uniform(0.2, 0.4)) * seconds / len(attacks), 3)
        hosts["visitor"].window = _TCP_WINDOWS[index % len(_TCP_WINDOWS)]
        end = ATTACKS[kind](timeline, attack_start, hosts[source], hosts[target])
        labels.append(AttackLabel(attack_start, round(end + 0.01, 3), hosts[source].ip, kind.removeprefix("slow ")))
    return timeline.get_packets(), labels
