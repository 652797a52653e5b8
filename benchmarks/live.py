"""`vedette watch --interface` between two network namespaces: its drops at one sender's top rate, and its idle cost.

Needs root. All traffic stays between the two namespaces, which are made here and removed afterwards.
"""

import ctypes
import json
import os
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from benchmarks import workloads
from benchmarks.harness import VEDETTE, WORK_DIRECTORY, create_argument_parser, time_command
from tests.namespaces import NamespaceHost, create_host_pair

PORT, BURST_SIZE = 9999, 1024


def send_packets(sender: NamespaceHost, address: str, packet_count: int) -> float:
    """Send the smallest UDP packets as fast as `sendmmsg` can, and return the rate."""
    payload = np.zeros(18, np.uint8)
    vector = np.array([payload.ctypes.data, len(payload)], np.uintp)
    headers = np.zeros((BURST_SIZE, 8), np.uintp)  # A struct mmsghdr is eight words.
    headers[:, 2], headers[:, 3] = vector.ctypes.data, 1  # msg_iov and msg_iovlen
    sendmmsg, sent = ctypes.CDLL(None, use_errno=True).sendmmsg, 0
    with sender.enter_namespace(), socket.socket(type=socket.SOCK_DGRAM) as udp_socket:
        udp_socket.connect((address, PORT))
        start = time.perf_counter()
        while sent < packet_count:
            count = sendmmsg(
                udp_socket.fileno(), ctypes.c_void_p(headers.ctypes.data), min(BURST_SIZE, packet_count - sent), 0
            )
            if count < 0:
                raise OSError(ctypes.get_errno(), "sendmmsg failed")
            sent += count
        return sent / (time.perf_counter() - start)


def read_cpu_seconds(process: subprocess.Popen[str]) -> float:
    threads = Path(f"/proc/{process.pid}/task").glob("*/schedstat")
    return sum(int(thread.read_text().split()[0]) for thread in threads) / 1e9


@contextmanager
def run_watch(sensor: NamespaceHost, model: Path) -> Iterator[subprocess.Popen[str]]:
    command = sensor.build_command(VEDETTE, "watch", "--interface", sensor.interface, "--model", model, "--json")
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            next(line for line in process.stderr or () if line.startswith("Watching"))
            yield process
        finally:
            process.terminate()


def main() -> None:
    options = create_argument_parser(__doc__).parse_args()
    if os.geteuid() != 0:
        print("Live capture: not measured, as making network namespaces needs root")
        return
    packet_count, idle_s = int(10_000_000 * options.scale), max(30 * options.scale, 5)
    with tempfile.TemporaryDirectory(dir=WORK_DIRECTORY) as model, create_host_pair() as (sender, sensor):
        time_command([VEDETTE, "train", workloads.build_modbus(100_000), "--out", model])
        time_command([VEDETTE, "watch", workloads.build_flood(1000), "--model", model])  # Fills the compile cache.
        with run_watch(sensor, Path(model)) as process:
            time.sleep(3)
            before = read_cpu_seconds(process)
            time.sleep(idle_s)
            print(f"watch, idle link: {(read_cpu_seconds(process) - before) / idle_s:.2%} of a core", flush=True)
        with sensor.enter_namespace(), socket.socket(type=socket.SOCK_DGRAM) as listener:
            listener.bind((sensor.address, PORT))  # So that the host does not answer with ICMP errors.
            for _ in range(options.runs):
                with run_watch(sensor, Path(model)) as process:
                    before = read_cpu_seconds(process)
                    rate = send_packets(sender, sensor.address, packet_count)
                    core_fraction = (read_cpu_seconds(process) - before) * rate / packet_count
                    process.terminate()
                    counts = json.loads(process.communicate()[0])
                print(
                    f"watch, one sender at {rate:,.0f} packets/s: {counts['packets']:,} of {packet_count:,} captured, "
                    f"{counts['dropped']:,} dropped, {core_fraction:.0%} of a core",
                    flush=True,
                )


if __name__ == "__main__":
    main()
