"""Attack traffic generators.

Each `add_*` function adds one attack from `source` on `target` to `timeline`, beginning at the Unix time `time`. It
draws the attack's rate and size from `timeline.random`, and returns the Unix time at which the attack ends.
"""

from collections.abc import Callable
from functools import partial
from random import Random

from vedette.synthetic import messages
from vedette.synthetic.benign import (
    HTTP_PORT,
    MODBUS_PORT,
    MQTT_PORT,
    RTSP_PORT,
    SSH_PORT,
    add_ssh_handshake,
    add_ssh_password,
)
from vedette.synthetic.packets import ACK, RST, SYN, Host
from vedette.synthetic.timeline import Timeline


def _draw_log_uniform(random: Random, minimum: float, maximum: float) -> float:
    """Return a value between `minimum` and `maximum` whose logarithm is uniformly distributed."""
    return float(minimum * (maximum / minimum) ** random.random())


def add_port_scan(timeline: Timeline, time: float, source: Host, target: Host) -> float:
    interval_s, is_filtered = _draw_log_uniform(timeline.random, 0.02, 0.4), timeline.random.random() < 0.3
    for port in timeline.random.sample(range(1, 10_000), timeline.random.randint(60, 160)):
        connection = timeline.create_connection(source, target, port)
        timeline.add_frames(time, connection.open_refused()[: 1 if is_filtered else 2])
        time += interval_s
    return time


def add_syn_flood(timeline: Timeline, time: float, source: Host, target: Host) -> float:
    interval_s, port = _draw_log_uniform(timeline.random, 0.005, 0.05), timeline.random.choice([HTTP_PORT, RTSP_PORT])
    for _ in range(timeline.random.randint(150, 300)):
        connection = timeline.create_connection(source, target, port)
        timeline.add_frames(
            time, [connection.send(True, SYN), connection.send(False, SYN | ACK)][: timeline.random.randint(1, 2)]
        )
        time += interval_s
    return time


def add_ssh_brute_force(timeline: Timeline, time: float, source: Host, target: Host, *, is_slow: bool = False) -> float:
    """Add failed SSH logins. With `is_slow`, they take up to eight minutes, at a legitimate user's peak rate."""
    if is_slow:
        interval_s, attempt_count = timeline.random.uniform(25, 40), 12
    else:
        interval_s, attempt_count = _draw_log_uniform(timeline.random, 0.4, 3), timeline.random.randint(30, 50)
    end_time = time
    for _ in range(attempt_count):
        connection = timeline.create_connection(source, target, SSH_PORT)
        now = add_ssh_handshake(timeline, connection, time)
        for _ in range(timeline.random.randint(2, 4)):
            now = add_ssh_password(timeline, connection, now, is_correct=False)
        teardown = connection.close() if timeline.random.random() < 0.8 else [connection.send(True, RST)]
        end_time = max(end_time, timeline.add_frames(now, teardown))
        time += interval_s * timeline.random.uniform(0.5, 1.5)
    return end_time


def add_mqtt_brute_force(timeline: Timeline, time: float, source: Host, target: Host) -> float:
    interval_s = _draw_log_uniform(timeline.random, 0.1, 1.5)
    for _ in range(timeline.random.randint(30, 60)):
        connection = timeline.create_connection(source, target, MQTT_PORT)
        login = messages.build_mqtt_connect("client", "admin", "x" * timeline.random.randint(4, 14))
        frames = [
            *connection.open(),
            connection.send_request(login),
            connection.send_reply(messages.build_mqtt_connack(5)),
            *connection.close(by_client=False),
        ]
        time = timeline.add_frames(time, frames) + interval_s
    return time


def add_modbus_sweep(timeline: Timeline, time: float, source: Host, target: Host) -> float:
    """Add one read per Modbus unit ID. Unit 1 responds, and the others return exception 0x0B."""
    interval_s = _draw_log_uniform(timeline.random, 0.1, 1.0)
    for unit in range(1, timeline.random.randint(30, 60)):
        connection = timeline.create_connection(source, target, MODBUS_PORT)
        response = messages.build_modbus_response(1) if unit == 1 else messages.build_modbus(0x83, b"\x0b", unit=unit)
        frames = [
            *connection.open(),
            connection.send_request(messages.build_modbus_read(0, 1, unit=unit)),
            connection.send_reply(response),
            *connection.close(),
        ]
        time = timeline.add_frames(time, frames) + interval_s
    return time


def add_modbus_write(timeline: Timeline, time: float, source: Host, target: Host) -> float:
    """Add one well-formed register write, from a `source` that is not the target's master."""
    connection = timeline.create_connection(source, target, MODBUS_PORT)
    command = messages.build_modbus_write(100, timeline.random.randint(900, 999))
    frames = [*connection.open(), connection.send_request(command), connection.send_reply(command), *connection.close()]
    return timeline.add_frames(time, frames)


ATTACKS: dict[str, Callable[[Timeline, float, Host, Host], float]] = {
    "port scan": add_port_scan,
    "syn flood": add_syn_flood,
    "ssh brute force": add_ssh_brute_force,
    "slow ssh brute force": partial(add_ssh_brute_force, is_slow=True),
    "mqtt brute force": add_mqtt_brute_force,
    "modbus sweep": add_modbus_sweep,
    "modbus write": add_modbus_write,
}
