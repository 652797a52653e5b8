"""Benign traffic generators. Logins, connection bursts and refused connections resemble attacks on purpose."""

from vedette.synthetic import messages
from vedette.synthetic.packets import Host, TcpConnection, build_arp, build_icmp, build_udp
from vedette.synthetic.timeline import Timeline

SSH_PORT, HTTP_PORT, HTTPS_PORT, MODBUS_PORT, RTSP_PORT, MQTT_PORT = 22, 80, 443, 502, 554, 1883
_DNS_PORT, _NTP_PORT, _SYSLOG_PORT = 53, 123, 514


def add_arp_and_ntp(timeline: Timeline, device: Host, router: Host) -> None:
    """Add periodic ARP and NTP exchanges between `device` and `router`."""
    for time in timeline.iter_periodic_times(90, jitter=0.3):
        timeline.add_frames(time, [build_arp(device, router), build_arp(router, device, reply=True)])
    for time in timeline.iter_periodic_times(128):
        port = timeline.draw_port()
        timeline.add_frames(
            time,
            [
                build_udp(device, router, port, _NTP_PORT, bytes(48)),
                build_udp(router, device, _NTP_PORT, port, bytes(48)),
            ],
        )


def add_syslog(timeline: Timeline, device: Host, server: Host) -> None:
    for time in timeline.iter_irregular_times(240):
        timeline.add_frames(
            time, [build_udp(device, server, timeline.draw_port(), _SYSLOG_PORT, timeline.draw_payload(60, 200))]
        )


def add_monitoring(timeline: Timeline, monitor: Host, devices: list[Host]) -> None:
    """Add a ping and an HTTP port check of each of `devices` every 120 s. The last device refuses the connection."""
    for index, time in enumerate(timeline.iter_periodic_times(120)):
        for device in devices:
            frames = [
                build_icmp(monitor, device, 8, 0, bytes(56), seq=index),
                build_icmp(device, monitor, 0, 0, bytes(56), seq=index),
            ]
            connection = timeline.create_connection(monitor, device, HTTP_PORT)
            frames += connection.open_refused() if device is devices[-1] else connection.open() + connection.close()
            time = timeline.add_frames(time, frames) + 0.2


def _build_exchange(
    timeline: Timeline, connection: TcpConnection, request_sizes: tuple[int, int], response_sizes: tuple[int, int]
) -> list[bytes]:
    """Return the frames of a request, its response and an ACK. Each size is a (minimum, maximum) in bytes."""
    return [
        connection.send_request(timeline.draw_payload(*request_sizes)),
        connection.send_reply(timeline.draw_payload(*response_sizes)),
        connection.send_request(),
    ]


def add_cloud_reports(timeline: Timeline, device: Host, router: Host, name: str, period_s: float) -> None:
    """Add a DNS query for `name` every `period_s`, each followed by HTTPS to one of the service's addresses."""
    for time in timeline.iter_periodic_times(period_s, jitter=0.2):
        server, port = Host(f"203.0.113.{timeline.random.randint(10, 40)}", router.mac, ttl=52), timeline.draw_port()
        query, response = messages.build_dns(name, query_id=port), messages.build_dns(name, [server.ip], query_id=port)
        time = timeline.add_frames(
            time,
            [build_udp(device, router, port, _DNS_PORT, query), build_udp(router, device, _DNS_PORT, port, response)],
        )
        connection = timeline.create_connection(device, server, HTTPS_PORT)
        frames = connection.open() + _build_exchange(timeline, connection, (280, 520), (1200, 1460))
        for _ in range(timeline.random.randint(1, 5)):
            frames += _build_exchange(timeline, connection, (200, 1400), (60, 300))
        timeline.add_frames(time, frames + connection.close(), interval_s=0.02)


def add_browsing(timeline: Timeline, client: Host, server: Host) -> None:
    """Add page loads, each a burst of 2 to 9 short HTTP connections."""
    for time in timeline.iter_irregular_times(150):
        for _ in range(timeline.random.randint(2, 9)):
            connection = timeline.create_connection(client, server, HTTP_PORT)
            frames = connection.open() + _build_exchange(timeline, connection, (250, 600), (300, 1460))
            frames += [connection.send_reply(bytes(1460)) for _ in range(timeline.random.randint(0, 6))]
            timeline.add_frames(
                time + timeline.random.uniform(0, 1.5), [*frames, connection.send_request(), *connection.close()]
            )


def add_ssh_handshake(timeline: Timeline, connection: TcpConnection, time: float) -> float:
    """Add the banners, key exchange and authentication request of an SSH session. Return the end time."""
    frames = connection.open()
    for request_sizes, response_sizes in (
        ((21, 42), (21, 42)),
        ((800, 1400), (700, 1100)),
        ((48, 140), (400, 700)),
        ((44, 68), (44, 52)),
    ):
        frames += _build_exchange(timeline, connection, request_sizes, response_sizes)
    return timeline.add_frames(time, frames, interval_s=0.01)


def add_ssh_password(timeline: Timeline, connection: TcpConnection, time: float, *, is_correct: bool) -> float:
    """Add one password attempt, and return the end time. The server delays a rejection by about 2 s."""
    time = timeline.add_frames(time, [connection.send_request(timeline.draw_payload(84, 148))]) + (
        0.05 if is_correct else timeline.random.uniform(1.6, 2.4)
    )
    return timeline.add_frames(time, [connection.send_reply(timeline.draw_payload(28, 52)), connection.send_request()])


def add_ssh_sessions(timeline: Timeline, client: Host, server: Host) -> None:
    """Add short interactive SSH sessions. A quarter of them begin with a wrong password."""
    for time in timeline.iter_irregular_times(200):
        connection = timeline.create_connection(client, server, SSH_PORT)
        time = add_ssh_handshake(timeline, connection, time)
        for is_correct in [False, True] if timeline.random.random() < 0.25 else [True]:
            time = add_ssh_password(timeline, connection, time + timeline.random.uniform(0.5, 3), is_correct=is_correct)
        for _ in range(timeline.random.randint(2, 40)):
            keystroke = _build_exchange(timeline, connection, (36, 44), (36, 400))
            time = timeline.add_frames(time, keystroke) + timeline.random.expovariate(1.5)
        timeline.add_frames(time, connection.close())


def add_modbus_polling(
    timeline: Timeline, master: Host, unit: Host, register_count: int, period_s: float, *, writes_setpoint: bool
) -> None:
    """Add a read of `register_count` registers every `period_s`, on a connection that predates the capture.

    With `writes_setpoint`, every 45th read is followed by a write.
    """
    connection = timeline.create_connection(master, unit, MODBUS_PORT)
    for index, time in enumerate(timeline.iter_periodic_times(period_s)):
        read = messages.build_modbus_read(0, register_count, transaction=index)
        response = messages.build_modbus_response(register_count, transaction=index)
        frames = [connection.send_request(read), connection.send_reply(response), connection.send_request()]
        if writes_setpoint and index % 45 == 7:
            write = messages.build_modbus_write(100, timeline.random.randint(40, 60), transaction=index)
            frames += [connection.send_request(write), connection.send_reply(write), connection.send_request()]
        timeline.add_frames(time, frames)


def add_modbus_logging(timeline: Timeline, historian: Host, unit: Host) -> None:
    """Add three reads every 30 s, each time on a new connection."""
    for time in timeline.iter_periodic_times(30):
        connection = timeline.create_connection(historian, unit, MODBUS_PORT)
        frames = connection.open()
        for address in (0, 40, 80):
            frames += [
                connection.send_request(messages.build_modbus_read(address, 40)),
                connection.send_reply(messages.build_modbus_response(40)),
            ]
        timeline.add_frames(time, frames + connection.close())


def add_mqtt_readings(timeline: Timeline, sensor: Host, broker: Host, period_s: float, *, reconnects: bool) -> None:
    """Add an MQTT publish every `period_s`: on one persistent connection, or with `reconnects` on a new one."""
    connection = timeline.create_connection(sensor, broker, MQTT_PORT)
    for time in timeline.iter_periodic_times(period_s, jitter=0.05):
        reading = messages.build_mqtt_publish(f"climate/{sensor.ip}", b"%.2f" % timeline.random.gauss(21, 8))
        if reconnects:
            connection = timeline.create_connection(sensor, broker, MQTT_PORT)
            login = [
                *connection.open(),
                connection.send_request(messages.build_mqtt_connect(sensor.mac, "sensor", "synthetic")),
            ]
            frames = [
                *login,
                connection.send_reply(messages.build_mqtt_connack()),
                connection.send_request(reading),
                connection.send_request(messages.build_mqtt(14)),
            ]
            timeline.add_frames(time, frames + connection.close(), interval_s=0.015)
        else:
            timeline.add_frames(time, [connection.send_request(reading), connection.send_reply()], interval_s=0.015)


def add_video_stream(timeline: Timeline, camera: Host, recorder: Host) -> None:
    """Add a low-rate RTSP stream, whose rate rises during periods of motion."""
    connection, has_motion = timeline.create_connection(recorder, camera, RTSP_PORT), False
    for time in timeline.iter_periodic_times(1.5):
        has_motion ^= timeline.random.random() < (0.2 if has_motion else 0.03)
        video_frames = [
            connection.send_reply(timeline.draw_payload(300, 700))
            for _ in range(timeline.random.randint(3, 6) if has_motion else 1)
        ]
        timeline.add_frames(time, [*video_frames, connection.send_request()])
