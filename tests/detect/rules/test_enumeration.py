"""A master that keeps its request rate, but changes what it requests."""

import pytest

from tests.detect.plant import (
    HMI,
    PLC,
    TRAINING_START,
    WATCH_START,
    detect_in_records,
    learn_baseline,
    list_headline_kinds,
    meter_traffic,
)
from vedette.synthetic import messages
from vedette.synthetic.packets import (
    TcpConnection,
    add_timestamps,
)


def meter_polling(start, duration_s, build_request):
    """Return ten requests a second over one connection. `build_request` takes the request's index."""
    connection, reply = TcpConnection(HMI, PLC, 45_000, 502), messages.build_modbus_response(4)
    frames = []
    for index in range(10 * duration_s):
        frames += [connection.send_request(build_request(index)), connection.send_reply(reply)]
    return meter_traffic(add_timestamps(frames, start, 0.05))


@pytest.mark.parametrize(
    ("expected", "build_request"),
    [
        ([], lambda index: messages.build_modbus_read(index % 5, 4)),
        ([], lambda index: messages.build_modbus_read(index if index < 60 else 0, 4)),
        (["enumeration"], lambda index: messages.build_modbus_read(index, 4)),
        (["enumeration"], lambda index: messages.build_modbus_read(0, 4, unit=index if index < 30 else 1)),
        (["error-burst"], lambda index: b"\xff" * 12 if index % 4 == 0 else messages.build_modbus_read(0, 4)),
    ],
    ids=["similar list", "many registers once", "registers", "units", "malformed"],
)
def test_changed_requests_at_learned_rate(expected, build_request):
    training = meter_polling(TRAINING_START, 100, lambda index: messages.build_modbus_read(index % 3, 4))
    incidents = detect_in_records(meter_polling(WATCH_START, 60, build_request), learn_baseline(training))
    assert list_headline_kinds(incidents) == expected
