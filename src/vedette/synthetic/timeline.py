"""A time range on a synthetic network, and the frames within it."""

from collections.abc import Iterable, Iterator
from random import Random

from vedette.synthetic.packets import Host, TcpConnection, TimedFrame


class Timeline:
    """Collects frames for `duration_s` from the Unix time `start`.

    All randomness comes from `random`, so equal seeds give equal frames. `rate_scale` multiplies the frequency of
    periodic and irregular events.
    """

    def __init__(self, start: float, duration_s: float, seed: str, rate_scale: float = 1.0) -> None:
        self.start, self.end = start, start + duration_s
        self.random = Random(seed)
        self._rate_scale = rate_scale
        self._packets: list[TimedFrame] = []

    def iter_periodic_times(self, period_s: float, jitter: float = 0.02) -> Iterator[float]:
        """Yield times `period_s` apart, from a random phase. `jitter` is the maximum deviation, as a fraction of it."""
        period_s /= self._rate_scale
        time = self.start + self.random.uniform(0, period_s)
        while time < self.end:
            yield time
            time += period_s * self.random.uniform(1 - jitter, 1 + jitter)

    def iter_irregular_times(self, mean_interval_s: float) -> Iterator[float]:
        """Yield times of user-driven or event-driven traffic, `mean_interval_s` apart on average."""
        return self.iter_periodic_times(mean_interval_s, jitter=0.9)

    def add_frames(self, time: float, frames: Iterable[bytes], interval_s: float = 0.004) -> float:
        """Add `frames` about `interval_s` apart, beginning at `time`. Return the time after the last one."""
        for frame in frames:
            self._packets.append((time, frame))
            time += interval_s * self.random.uniform(0.4, 1.6)
        return time

    def draw_port(self) -> int:
        return self.random.randrange(32_768, 61_000)

    def create_connection(self, client: Host, server: Host, port: int) -> TcpConnection:
        return TcpConnection(client, server, self.draw_port(), port, self.random.getrandbits(31))

    def draw_payload(self, min_bytes: int, max_bytes: int) -> bytes:
        """Return `min_bytes` to `max_bytes` zero bytes, which stand for encrypted data."""
        return bytes(self.random.randint(min_bytes, max_bytes))

    def get_packets(self) -> list[TimedFrame]:
        """Return the frames with timestamps before `end`, sorted by time."""
        return sorted((packet for packet in self._packets if packet[0] < self.end), key=lambda packet: packet[0])
