"""The `mqtt` output: publishes each alert's EVE record at QoS 1. The broker's PUBACK confirms the delivery.

One message is in flight at a time. That is within any Receive Maximum, which an MQTT 3.1.1 broker cannot announce, and
it identifies the message that a broker disconnects for.
"""

import json
import time
from collections import deque

from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion, MQTTProtocolVersion
from paho.mqtt.properties import Properties, VariableByteIntegers
from paho.mqtt.reasoncodes import ReasonCode

from vedette.alerting.sink import Rejections, Sink
from vedette.settings.outputs import MqttOutput
from vedette.storage.outbox import Alert

# Reason codes that concern one message: protocol error, implementation specific error, packet too large, and payload
# format invalid. The client reports the first when Mosquitto refuses an oversized payload with an invalid PUBACK.
_REJECTION_CODES = (0x82, 0x83, 0x95, 0x99)


def _compute_packet_size(topic: str, payload: bytes) -> int:
    """Return the size in bytes of an MQTT 5 PUBLISH packet of `payload` to `topic`, with QoS 1 and no properties."""
    remaining_length = 2 + len(topic.encode()) + 2 + 1 + len(payload)
    return 1 + len(VariableByteIntegers.encode(remaining_length)) + remaining_length


class MqttSink(Sink):
    max_batch_size = 20

    def __init__(self, output: MqttOutput) -> None:
        self.output = output

    def _create_client(self) -> Client:
        output = self.output
        protocol = MQTTProtocolVersion.MQTTv5 if output.version == "5" else MQTTProtocolVersion.MQTTv311
        client = Client(CallbackAPIVersion.VERSION2, output.client_id, protocol=protocol, reconnect_on_failure=False)
        client.connect_timeout = output.timeout
        if output.tls:
            client.tls_set_context(output.create_tls_context())
        if output.username:
            client.username_pw_set(output.username, output.password.get_secret_value() if output.password else None)
        return client

    def send_alerts(self, alerts: list[Alert]) -> Rejections:
        payloads = deque(enumerate(json.dumps(alert).encode() for alert in alerts))
        rejections: Rejections = {}
        while payloads:
            self._publish_until_disconnected(payloads, rejections)
        return rejections

    def _publish_until_disconnected(self, payloads: deque[tuple[int, bytes]], rejections: Rejections) -> None:
        """Publish over a new connection until `payloads` is empty or the broker disconnects.

        `payloads` holds (index in the batch, message) pairs. This removes at least one, or raises `OSError`. It adds
        the reason for each refused message to `rejections`.
        """
        client, topic = self._create_client(), self.output.topic
        replies: deque[tuple[ReasonCode, Properties | None]] = deque()
        disconnect_reasons: list[ReasonCode] = []
        client.on_connect = client.on_publish = lambda _client, _data, _id, *reply: replies.append(reply)
        client.on_disconnect = lambda _client, _data, _flags, reason, _properties: disconnect_reasons.append(reason)

        def wait_for_reply() -> tuple[ReasonCode, Properties | None]:
            deadline = time.monotonic() + self.output.timeout
            while not replies:
                if time.monotonic() > deadline:
                    raise TimeoutError("timed out")
                if client.loop(0.1) and not replies:
                    if disconnect_reasons and disconnect_reasons[0].value in _REJECTION_CODES:
                        return disconnect_reasons[0], None
                    raise ConnectionError("the broker closed the connection")
            return replies.popleft()

        client.connect(*self.output.endpoint, keepalive=max(int(self.output.timeout), 5))
        try:
            reason, limits = wait_for_reply()
            if reason.is_failure:
                raise ConnectionError(f"the broker refused: {reason}")
            if getattr(limits, "MaximumQoS", 1) < 1:
                raise ConnectionError("the broker allows only QoS 0, and alerts need QoS 1")
            max_packet_size = getattr(limits, "MaximumPacketSize", None)
            while payloads:
                index, payload = payloads.popleft()
                if max_packet_size and _compute_packet_size(topic, payload) > max_packet_size:
                    rejections[index] = f"an alert exceeds the broker's Maximum Packet Size of {max_packet_size} bytes"
                    continue
                client.publish(topic, payload, qos=1)
                reason, _ = wait_for_reply()
                if reason.value in _REJECTION_CODES:
                    rejections[index] = f"the broker rejected an alert of {len(payload):,} bytes: {reason}"
                elif reason.is_failure:
                    raise ConnectionError(f"the broker refused: {reason}")
                if disconnect_reasons:
                    return
        finally:
            client.disconnect()


def create_sink(output: MqttOutput) -> Sink:
    return MqttSink(output)
