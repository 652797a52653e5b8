"""In-process peers for a hub or a site that a test has started on loopback."""

import queue
import socket
import ssl

from tests.fleet.fleets import TIMEOUT_S
from vedette.fleet.transport.channel import Channel


class ChannelEndpoint:
    """One endpoint of a channel, which queues the messages that it receives."""

    def __init__(self, identity, port, ca_cert_path, key_pair_path):
        self.received = queue.SimpleQueue()
        self.channel = Channel(identity, ("127.0.0.1", port), ca_cert_path, key_pair_path, self.received.put)
        self.channel.start()

    def wait_for_message(self, topic):
        while (envelope := self.received.get(timeout=TIMEOUT_S)).topic != topic:
            pass
        return envelope

    def close(self):
        self.channel.close()


def is_handshake_accepted(port, key_pair_path=None):
    """Return whether the hub completes a handshake. This uses TLS 1.2, as 1.3 reports a rejection only later."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode, context.maximum_version = False, ssl.CERT_NONE, ssl.TLSVersion.TLSv1_2
    if key_pair_path:
        context.load_cert_chain(key_pair_path)
    with socket.create_connection(("127.0.0.1", port), TIMEOUT_S) as tcp_socket:
        try:
            context.wrap_socket(tcp_socket).close()
        except ssl.SSLError, ConnectionResetError:
            return False
    return True
