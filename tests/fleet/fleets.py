"""A hub and its sites as real processes on loopback, set up by the documented commands. Benchmarks use it too."""

import os
import secrets
import select
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil

import vedette
from vedette.synthetic.packets import encode_pcap

HUB = "hub"
TIMEOUT_S = 400
PCAP_HEADER_BYTES = 24


def find_free_port():
    """Return a free port below the ephemeral range, so that no other socket gets it while the hub is down."""
    while True:
        with socket.socket() as probe, suppress(OSError):
            probe.bind(("127.0.0.1", 10_000 + secrets.randbelow(20_000)))
            return probe.getsockname()[1]


def wait_until(condition, description, timeout_s=TIMEOUT_S):
    """Poll `condition` and return its first true result. `description`, or its result, is shown on a timeout."""
    deadline = time.monotonic() + timeout_s
    while not (result := condition()):
        assert time.monotonic() < deadline, (
            f"timed out waiting for {description() if callable(description) else description}"
        )
        time.sleep(0.05)
    return result


def is_alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def run_in_subprocess(*arguments):
    subprocess.run([sys.executable, "-m", "vedette", *map(str, arguments)], check=True, capture_output=True)


class LocalFleet:
    """A hub and sites under `directory`. `run_command` runs short commands. Each service logs to `NAME.log`."""

    def __init__(self, directory, run_command=run_in_subprocess, host="127.0.0.1", port=None):
        self.directory, self.hub_directory, self.port, self.run_command = (
            Path(directory),
            Path(directory) / HUB,
            port or find_free_port(),
            run_command,
        )
        self.processes, self._commands = {}, {}
        run_command("hub", "init", self.hub_directory, "--host", host, "--port", self.port)

    def join_site(self, site, settings=""):
        invite = self.directory / f"{site}.invite"
        self.run_command("hub", "invite", self.hub_directory, site, "--out", invite)
        self.run_command("site", "join", invite, self.directory / site)
        if settings:
            (self.directory / site / "vedette.toml").write_text(settings)

    def start_service(self, name, *arguments, **popen_options):
        """Start `vedette ARGUMENTS` as the service `name`. Without `arguments`, repeat its previous command."""
        assert name not in self.processes or self.processes[name].poll() is not None, f"{name} is still running"
        self._commands[name] = arguments = arguments or self._commands[name]
        with (self.directory / f"{name}.log").open("w") as log:
            command = [sys.executable, "-m", "vedette", *map(str, arguments)]
            popen_options = {
                "stdin": subprocess.DEVNULL,
                "stdout": log,
                "stderr": log,
                "start_new_session": True,
            } | popen_options
            self.processes[name] = subprocess.Popen(command, **popen_options)
        return self.processes[name]

    def start_hub(self, *options):
        return self.start_service(HUB, "hub", "serve", self.hub_directory, *options)

    def start_site(self, site, *options, **popen_options):
        return self.start_service(site, "site", "run", self.directory / site, *options, **popen_options)

    def read_log(self, name):
        return (self.directory / f"{name}.log").read_text()

    def format_logs(self):
        return "".join(f"\n--- {name}\n{self.read_log(name)[-3000:]}" for name in self.processes)

    def wait_until(self, condition, description):
        return wait_until(condition, lambda: description + self.format_logs())

    def wait_for_line(self, name, text):
        self.wait_until(lambda: text in self.read_log(name), f"{name} to log {text!r}")

    def get_site_status(self, site):
        return next(status for status in vedette.hub.status(self.hub_directory)["sites"] if status["name"] == site)

    def wait_for_status(self, *sites, **expected):
        """Wait until the hub's status has the `expected` values for each of `sites`."""
        for site in sites:
            self.wait_until(
                lambda site=site: expected.items() <= self.get_site_status(site).items(), f"{site} to have {expected}"
            )

    def get_process_tree(self, name):
        """Return the process of the service `name` and its descendants, or [] if it has exited."""
        with suppress(psutil.NoSuchProcess):
            if self.processes[name].poll() is None:
                parent = psutil.Process(self.processes[name].pid)
                return [parent, *parent.children(recursive=True)]
        return []

    def wait_until_idle(self, *sites):
        """Wait until each of `sites` has stopped its worker process."""
        self.wait_until(lambda: all(len(self.get_process_tree(site)) == 2 for site in sites), "the sites to be idle")

    def get_memory_mb(self, name):
        """Return the resident memory of the process tree of `name`. A shared page counts once per process."""
        return sum(process.memory_info().rss for process in self.get_process_tree(name)) / 1e6

    def get_cpu_seconds(self, name):
        return sum(sum(process.cpu_times()[:2]) for process in self.get_process_tree(name))

    def kill_service(self, name):
        """Send SIGKILL to the main process of `name` only, and wait for its children to exit by themselves."""
        processes = self.get_process_tree(name)
        self.processes[name].kill()
        self.processes[name].wait()
        self.wait_until(lambda: not any(map(is_alive, processes)), f"the children of {name} to exit")

    def stop_service(self, name):
        self.processes[name].terminate()
        return self.processes[name].wait(TIMEOUT_S)

    def close(self):
        for name, process in self.processes.items():
            for member in self.get_process_tree(name):
                with suppress(psutil.NoSuchProcess):
                    member.kill()
            process.wait()


class PacketPipe:
    """A named pipe from which a running site reads packets."""

    def __init__(self, fleet, site):
        self.fleet, self.site, self.path, self.packet_count = fleet, site, fleet.directory / f"{site}.pipe", 0
        os.mkfifo(self.path)
        self._pipe = os.open(self.path, os.O_RDWR | os.O_NONBLOCK)  # With O_RDWR, the call does not wait for a reader.

    def write_packets(self, packets):
        remaining = memoryview(encode_pcap(packets))[PCAP_HEADER_BYTES if self.packet_count else 0 :]
        self.packet_count += len(packets)
        while remaining:
            assert select.select([], [self._pipe], [], TIMEOUT_S)[1], (
                f"{self.site} has stopped reading{self.fleet.format_logs()}"
            )
            remaining = remaining[os.write(self._pipe, remaining) :]

    def close(self):
        os.close(self._pipe)


def partition_lines(lines, site_count, alpha=0.3):
    """Split NSL-KDD `lines` into `site_count` texts, with each attack's fractions drawn from Dirichlet(`alpha`)."""
    rng, parts = np.random.default_rng(0), [[] for _ in range(site_count)]
    cumulative_fractions = {
        name: rng.dirichlet([alpha] * site_count).cumsum() for name in sorted({line.split(",")[41] for line in lines})
    }
    for line, draw in zip(lines, rng.random(len(lines)), strict=True):
        parts[min(cumulative_fractions[line.split(",")[41]].searchsorted(draw), site_count - 1)].append(line)
    return ["".join(part) for part in parts]
