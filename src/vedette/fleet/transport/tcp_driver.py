"""Overrides for FLARE's asyncio TCP driver: the TLS trust store, timeouts, heartbeats and the frame size limit."""

import asyncio
import ssl
from typing import Any

from nvflare.fuel.f3.drivers import aio_conn, aio_tcp_driver
from nvflare.fuel.f3.sfm.constants import Types
from nvflare.fuel.f3.sfm.prefix import PREFIX_LEN, Prefix

from vedette.fleet.protocol import MAX_MESSAGE_BYTES, OFFLINE_TIMEOUT_S

IDLE_TIMEOUT_S = OFFLINE_TIMEOUT_S
"""A connection that receives no byte for this long is aborted. TCP alone would take about 15 minutes."""
HEARTBEAT_INTERVAL_S = 10.0
CONNECT_TIMEOUT_S = 20.0
"""Covers name resolution and the TCP and TLS handshakes of one attempt."""
_NEXT_ADDRESS_DELAY_S = 2.0


def _create_ssl_context(params: dict[str, Any], ssl_server: bool) -> ssl.SSLContext:
    """Return a mutual TLS context that trusts only `params["ca_cert"]`. FLARE's also trusts the system's CAs."""
    role, purpose = ("server", ssl.Purpose.CLIENT_AUTH) if ssl_server else ("client", ssl.Purpose.SERVER_AUTH)
    context = ssl.create_default_context(purpose, cafile=params["ca_cert"])
    context.check_hostname = False  # FLARE matches the certificate's common name with the peer's identity.
    context.verify_mode = ssl.CERT_REQUIRED
    context.load_cert_chain(params[f"{role}_cert"], params[f"{role}_key"])
    return context


class _IdleTimeoutReader:
    """Applies `IDLE_TIMEOUT_S` between bytes and not between frames, so a large frame may take any time."""

    def __init__(self, reader: asyncio.StreamReader) -> None:
        self._reader = reader

    async def readexactly(self, byte_count: int) -> bytes:
        buffer = bytearray()
        while len(buffer) < byte_count:
            async with asyncio.timeout(IDLE_TIMEOUT_S):
                chunk = await self._reader.read(byte_count - len(buffer))
            if not chunk:
                raise asyncio.IncompleteReadError(b"", byte_count)
            buffer += chunk
        return bytes(buffer)


class _Connection(aio_conn.AioConnection):
    """FLARE's connection, with heartbeats, an idle timeout, and a socket that is always closed."""

    async def read_loop(self) -> None:
        """After a bad frame FLARE stops reading but leaves the socket open, so the peer would never reconnect."""
        self.reader: Any = _IdleTimeoutReader(self.reader)
        heartbeat_task = asyncio.create_task(self._send_heartbeats())
        try:
            await super().read_loop()
        finally:
            heartbeat_task.cancel()
            self.writer.transport.abort()

    async def _send_heartbeats(self) -> None:
        """Send unsolicited PONG frames, which FLARE ignores. A PING would queue behind its sender's large frame."""
        frame = bytearray(PREFIX_LEN)
        Prefix(length=PREFIX_LEN, type=Types.PONG).to_buffer(frame, 0)
        while True:
            await asyncio.sleep(HEARTBEAT_INTERVAL_S)
            await self._async_send_frame(bytes(frame))

    def close(self) -> None:
        """FLARE closes on the caller's thread, while the event loop may be using the same TLS state."""
        self.closing = True
        self.aio_ctx.get_event_loop().call_soon_threadsafe(self.writer.close)


async def _connect_with_timeout(driver: aio_tcp_driver.AioTcpDriver, host: str, port: int) -> None:
    driver.ssl_context = _create_ssl_context(driver.connector.params, ssl_server=False)
    async with asyncio.timeout(CONNECT_TIMEOUT_S):
        reader, writer = await asyncio.open_connection(
            host, port, ssl=driver.ssl_context, happy_eyeballs_delay=_NEXT_ADDRESS_DELAY_S
        )
    await driver._create_connection(reader, writer)


def _shut_down_driver(driver: aio_tcp_driver.AioTcpDriver) -> None:
    """Close the connections and the listener. FLARE closes the listener on the caller's thread, which is a race."""
    driver.close_all()
    if driver.server:  # Waiting for the event loop would deadlock: it needs a lock that the caller holds.
        driver.aio_ctx.get_event_loop().call_soon_threadsafe(driver.server.close)


def patch_tcp_driver() -> None:
    """Install the overrides. FLARE has no setting for any of them."""
    aio_tcp_driver.AioConnection = _Connection
    aio_tcp_driver.get_ssl_context = _create_ssl_context
    aio_tcp_driver.AioTcpDriver._tcp_connect = _connect_with_timeout
    aio_tcp_driver.AioTcpDriver.shutdown = _shut_down_driver
    aio_conn.MAX_FRAME_SIZE = MAX_MESSAGE_BYTES + 2**16
