"""Two test hosts in network namespaces, connected by a veth pair. Their traffic cannot reach any other host."""

import ctypes
import secrets
import subprocess
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple

_CLONE_NEWNET = 0x40000000


def _enter_namespace(namespace):
    if ctypes.CDLL(None, use_errno=True).setns(namespace.fileno(), _CLONE_NEWNET):
        raise OSError(ctypes.get_errno(), "setns failed")


class NamespaceHost(NamedTuple):
    name: str
    address: str
    mac: str
    interface: str = "eth0"

    def build_command(self, *arguments):
        """Return the command line that runs the program `arguments` on this host."""
        return ["ip", "netns", "exec", self.name, *map(str, arguments)]

    def run_ip(self, arguments):
        subprocess.run(["ip", "-n", self.name, *arguments.split()], check=True)

    @contextmanager
    def enter_namespace(self):
        """Move this thread into the host's namespace. Sockets and threads created in the block stay there."""
        with Path("/proc/thread-self/ns/net").open() as original, Path("/run/netns", self.name).open() as target:
            _enter_namespace(target)
            try:
                yield
            finally:
                _enter_namespace(original)


def connect_hosts(first, second):
    peer_options = f"name {second.interface} address {second.mac} netns {second.name}"
    first.run_ip(f"link add {first.interface} address {first.mac} type veth peer {peer_options}")
    for host, peer in ((first, second), (second, first)):
        host.run_ip(f"link set {host.interface} addrgenmode none")  # Prevents IPv6 autoconfiguration traffic.
        host.run_ip(f"address add {host.address}/24 dev {host.interface}")
        host.run_ip(f"link set {host.interface} up")
        host.run_ip(f"neighbour add {peer.address} lladdr {peer.mac} dev {host.interface}")  # Prevents ARP traffic.


@contextmanager
def create_host_pair():
    """Yield two connected hosts. Requires root, and `ip` from iproute2."""
    prefix = f"vedette-{secrets.token_hex(4)}"
    hosts = [NamespaceHost(f"{prefix}-{number}", f"10.77.0.{number}", f"02:00:0a:4d:00:0{number}") for number in (1, 2)]
    with ExitStack() as cleanup:
        for host in hosts:
            subprocess.run(["ip", "netns", "add", host.name], check=True)
            cleanup.callback(subprocess.run, ["ip", "netns", "delete", host.name], check=True)
            host.run_ip("link set lo up")
        connect_hosts(*hosts)
        yield hosts
