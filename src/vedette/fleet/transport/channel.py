"""One-way messages over FLARE's CellNet, which provides mutual TLS, peer name verification and reconnection.

FLARE's job layer is deliberately unused. With it, a site runs the deploy and shell handlers that the server requests,
and applies its own policy only if the server's message asks for that. A bare cell has no such handlers, and opens no
port.
"""

import logging
from collections.abc import Callable
from itertools import count
from pathlib import Path

from nvflare.fuel.f3.cellnet.core_cell import CoreCell
from nvflare.fuel.f3.cellnet.defs import Encoding, MessageHeaderKey, MessagePropKey, MessageType
from nvflare.fuel.f3.message import Message
from nvflare.fuel.f3.stats_pool import StatsPoolManager

from vedette.fleet.protocol import HUB_IDENTITY, Envelope, Topic
from vedette.fleet.transport.tcp_driver import patch_tcp_driver
from vedette.support.messages import log

CHANNEL_NAME = "vedette"
_TAG_HEADER = "vedette_tag"
_MAX_LOGGED_REJECTIONS = 100

patch_tcp_driver()
# FLARE's log describes cells and connectors. The hub and the site log the same events in an operator's terms.
logging.getLogger("nvflare").addHandler(logging.NullHandler())


class Channel:
    """One endpoint: the hub's, which listens on `address`, if `identity` is `HUB_IDENTITY`; else a site's.

    `on_message` receives each envelope, including CONNECTED and DISCONNECTED events. It is called on FLARE's threads,
    in no guaranteed order.
    """

    def __init__(
        self,
        identity: str,
        address: tuple[str, int],
        ca_cert_path: Path,
        key_pair_path: Path,
        on_message: Callable[[Envelope], None],
    ) -> None:
        """`key_pair_path` is a PEM key and certificate. A site rereads it and `ca_cert_path` for each connection."""
        self._identity, self._on_message, self._rejection_counter = identity, on_message, count()
        role = "server" if identity == HUB_IDENTITY else "client"
        certificate_paths = {
            "ca_cert": str(ca_cert_path),
            f"{role}_cert": str(key_pair_path),
            f"{role}_key": str(key_pair_path),
        }
        # satcp is the asyncio driver. With the threaded one, a peer that stalls in its handshake blocks all others.
        url = f"satcp://{address[0]}:{address[1]}"
        self._cell = CoreCell(
            identity, url, secure=True, credentials={**certificate_paths, "connection_security": "mtls"}
        )
        self._cell.add_incoming_filter("*", "*", self._filter_message)
        self._cell.set_cell_connected_cb(lambda agent: on_message(Envelope(agent.get_fqcn(), Topic.CONNECTED)))
        self._cell.set_cell_disconnected_cb(lambda agent: on_message(Envelope(agent.get_fqcn(), Topic.DISCONNECTED)))

    def start(self) -> None:
        self._cell.start()

    def _filter_message(self, message: Message) -> Message:
        """Consume every incoming `message`, which FLARE would otherwise forward to other sites or deserialize."""
        get_header = message.get_header
        is_valid = (
            get_header(MessageHeaderKey.MSG_TYPE) == MessageType.REQ
            and get_header(MessageHeaderKey.CHANNEL) == CHANNEL_NAME
            and get_header(MessageHeaderKey.DESTINATION) == self._identity
            and get_header(MessageHeaderKey.PAYLOAD_ENCODING) == Encoding.BYTES
            and isinstance(get_header(_TAG_HEADER), int)
        )
        # FLARE has verified the endpoint name against the peer's certificate. The headers are unauthenticated.
        peer, topic = message.get_prop(MessagePropKey.ENDPOINT).name, get_header(MessageHeaderKey.TOPIC)
        if is_valid and topic in Topic.get_wire_topics():
            try:
                self._on_message(Envelope(peer, Topic(topic), bytes(message.payload or b""), get_header(_TAG_HEADER)))
            except Exception:
                log.exception("A message could not be handled.")
        elif next(self._rejection_counter) < _MAX_LOGGED_REJECTIONS:
            log.warning("Refused the message %.60r from %.60s: it is not a Vedette message.", topic, peer)
        return Message()

    def send_message(self, envelope: Envelope) -> bool:
        """Queue `envelope` for `envelope.peer`. Return False if that peer is not connected."""
        message = Message({_TAG_HEADER: envelope.tag}, envelope.body)
        return envelope.peer in self.get_peers() and not any(
            self._cell.fire_and_forget(
                CHANNEL_NAME, envelope.topic.value, envelope.peer, message, optional=True
            ).values()
        )

    def get_peers(self) -> list[str]:
        return list(self._cell.agents)

    def disconnect_peer(self, peer: str) -> None:
        self._cell.communicator.remove_endpoint(peer)

    def close(self) -> None:
        self._cell.communicator.stop()
        # FLARE registers a cell for the lifetime of the process, and would reject a second one with the same name.
        CoreCell.ALL_CELLS.pop(self._identity, None)
        for name in [name for name in StatsPoolManager.pools if name.endswith(f"@{self._identity}")]:
            StatsPoolManager.delete_pool(name)
