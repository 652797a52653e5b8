"""A TCP relay on loopback between sites and their hub. It can delay, throttle, pause or discard the bytes."""

import math
import queue
import socket
import threading
import time
from contextlib import suppress

UP, DOWN = "up", "down"


def _start_thread(target, *arguments):
    threading.Thread(target=target, args=arguments, daemon=True).start()


def _shut_down_sockets(*sockets):
    for connection in sockets:
        with suppress(OSError):
            connection.shutdown(socket.SHUT_RDWR)


class Relay:
    """`delay_s` is added in each direction. `byte_counts` counts the bytes of all connections, TLS included."""

    def __init__(self, hub_port, delay_s=0.0):
        self.hub_port, self.delay_s, self.byte_counts = hub_port, delay_s, {UP: 0, DOWN: 0}
        self.paused = threading.Event()
        self.bytes_per_s, self.connection_count = math.inf, 0
        self._pause_offsets, self._sockets = {}, set()
        self._blackholed, self._blackholes_new_connections = set(), False
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        _start_thread(self._accept_connections)

    def _accept_connections(self):
        with suppress(OSError):
            while True:
                _start_thread(self._relay_connection, self._listener.accept()[0])

    def _relay_connection(self, site):
        with site, suppress(OSError), socket.create_connection(("127.0.0.1", self.hub_port)) as hub:
            self._sockets |= {site, hub}
            if self._blackholes_new_connections:
                self._blackholed |= {site, hub}
            self.connection_count += 1
            _start_thread(self._forward_bytes, site, hub, UP)
            self._forward_bytes(hub, site, DOWN)
            self._sockets -= {site, hub}

    def _forward_bytes(self, source, target, direction):
        chunks = queue.SimpleQueue()
        _start_thread(self._read_chunks, source, chunks)
        with suppress(OSError):
            target.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while chunk := chunks.get():
                if source in self._blackholed:
                    continue
                arrival, content = chunk
                time.sleep(max(0, arrival - time.monotonic()) + len(content) / self.bytes_per_s)
                self.byte_counts[direction] += len(content)
                while self.byte_counts[direction] > self._pause_offsets.get(direction, math.inf):
                    self.paused.set()
                    time.sleep(0.01)
                target.sendall(content)
        while source in self._blackholed:  # The peer must not see the FIN either.
            time.sleep(0.01)
        _shut_down_sockets(source, target)

    def _read_chunks(self, source, chunks):
        with suppress(OSError):
            while content := source.recv(2**16):
                chunks.put((time.monotonic() + self.delay_s, content))
        chunks.put(None)

    def pause_after(self, direction, byte_count):
        """Forward `byte_count` more bytes in `direction`, then none until `resume_forwarding`."""
        self.paused.clear()
        self._pause_offsets = {direction: self.byte_counts[direction] + byte_count}

    def resume_forwarding(self):
        self._pause_offsets = {}

    def start_blackhole(self):
        """Discard all bytes of the open connections and of new ones, and close none."""
        self._blackholes_new_connections = True
        self._blackholed |= self._sockets

    def end_blackhole(self):
        """Forward new connections again. Earlier ones stay silent, as behind a NAT that lost its table."""
        self._blackholes_new_connections = False

    def drop_connections(self):
        """Close all connections, and discard the bytes that are paused."""
        self._blackholed = set()
        _shut_down_sockets(*self._sockets.copy())
        self.resume_forwarding()

    def close(self):
        _shut_down_sockets(self._listener)
        self._listener.close()
        self.drop_connections()
