"""Selection of the local address on which the hub listens."""

import errno
import ipaddress
import re
import socket

from vedette.support.errors import UserError

WILDCARD_ADDRESS = "0.0.0.0"


def _probe_bind(address: str, port: int) -> None:
    """Raise OSError unless a TCP socket can be bound to `address`:`port`."""
    with socket.socket() as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        probe.bind((address, port))


def resolve_local_address(host: str) -> str:
    """Return the address of `host` if it is local, or else the wildcard address, as is needed behind NAT."""
    try:
        address = socket.gethostbyname(host)
        _probe_bind(address, 0)
    except OSError:
        return WILDCARD_ADDRESS
    # Debian resolves a machine's own name to 127.0.1.1, which other machines cannot reach.
    is_loopback_alias = ipaddress.ip_address(address).is_loopback and host.lower() not in (address, "localhost")
    return WILDCARD_ADDRESS if is_loopback_alias else address


def select_listen_address(host: str, port: int, listen: str | None) -> tuple[str, int]:
    """Return the address and port to bind: those in `listen` (`--listen`), or else the public `host` and `port`.

    Raise UserError if they cannot be bound.
    """
    if listen is None:
        address = resolve_local_address(host)
    elif (match := re.fullmatch(r"(\d+\.\d+\.\d+\.\d+)(?::([1-9]\d{0,4}))?", listen)) and int(match[2] or 0) < 2**16:
        address, port = match[1], int(match[2] or port)
    else:
        raise UserError(f"--listen is {listen!r}. Give an IPv4 address, such as 0.0.0.0 or 10.0.0.5:{port}.")
    try:
        _probe_bind(address, port)
    except OSError as error:
        remedy = {
            errno.EADDRINUSE: "Stop the program that uses that port.",
            errno.EACCES: "A port below 1024 needs CAP_NET_BIND_SERVICE.",
        }.get(error.errno or 0, "Give one of this machine's addresses to --listen.")
        raise UserError(f"The hub cannot listen on {address}:{port}: {error.strerror}. {remedy}") from None
    return address, port
