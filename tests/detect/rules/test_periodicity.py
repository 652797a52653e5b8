"""Messages that arrive too early in a periodic conversation."""

from tests.detect.plant import (
    BROKER,
    EVENT_TIME,
    SENSOR,
    detect_incidents,
    repeat_event,
)
from vedette.synthetic import messages
from vedette.synthetic.packets import (
    TcpConnection,
    add_timestamps,
)


def test_early_messages_are_reported_only_if_repeated():
    connection = TcpConnection(SENSOR, BROKER, 50_000, 1883)

    def build_extra_publish(time):
        request = connection.send_request(messages.build_mqtt_publish("tank/level", b"99"))
        return add_timestamps([request, connection.send_reply()], time + 11)

    assert detect_incidents(build_extra_publish(EVENT_TIME)) == []
    (incident,) = detect_incidents(repeat_event(build_extra_publish, 8, 60))
    assert (incident.headline.kind, incident.headline.evidence[0][1:3]) == ("broken-rhythm", (30, 60))
