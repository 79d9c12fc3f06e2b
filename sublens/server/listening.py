"""Opens the port before anything slow, so that a busy one is known at once, and finds the server's addresses."""

import errno
import re
import socket
import sys
from dataclasses import dataclass
from ipaddress import ip_address
from urllib.parse import urlencode

import psutil

from sublens.common.errors import SublensError
from sublens.server.access import check_token, new_token
from sublens.server.api_errors import API_PREFIX
from sublens.server.socket import MAX_SOCKETS

# Containers, virtual machines and tunnels, as Linux, macOS and Windows name them. A phone is seldom on one.
_VIRTUAL = re.compile(r"docker|br-|bridge|veth|virbr|vmnet|vmware|vbox|virtualbox|lx[cd]|cni|u?tun|tap|wg|tailscale|zt")


@dataclass(frozen=True)
class Listener:
    """Holds the bound socket, and the token that visitors must present."""

    socket: socket.socket
    host: str
    token: str | None

    @property
    def url(self) -> str:
        """Returns the address for a browser on this machine."""
        return self._url_at("localhost" if self.host == "127.0.0.1" or self._is_everywhere else self.host)

    @property
    def api_url(self) -> str:
        """Returns the base address for an OpenAI client on this machine."""
        return self.url.partition("/?")[0] + API_PREFIX

    @property
    def network_urls(self) -> dict[str, str]:
        """Maps each address for other devices, likeliest first, to its interface's name where that is known."""
        if self._is_everywhere:
            return {self._url_at(address): name for name, address in network_addresses()}
        return {} if self.is_private else {self.url: ""}

    @property
    def is_private(self) -> bool:
        return _is_loopback(self.socket)

    @property
    def _is_everywhere(self) -> bool:
        return ip_address(self.socket.getsockname()[0]).is_unspecified

    def _url_at(self, name: str) -> str:
        url = f"http://{f'[{name}]' if ':' in name else name}:{self.socket.getsockname()[1]}"
        return url if self.token is None else f"{url}/?{urlencode({'token': self.token})}"


def listen(host: str, port: int, token: str | None = None) -> Listener:
    """Binds the port. Beyond loopback there is always a token, so a new one is made if none is given."""
    if token is not None:
        check_token(token)
    bound = _bind(host, port)
    _allow_enough_open_files()
    return Listener(bound, host, token or (None if _is_loopback(bound) else new_token()))


def _bind(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        bound = socket.create_server((host, port), family=family, dualstack_ipv6=host == "::")
    except (OSError, TypeError, ValueError) as error:  # The last two are a name that is none, and no IPv6.
        if isinstance(error, OSError) and error.errno == errno.EADDRINUSE:
            raise SublensError(f"Port {port} is already in use. Stop what is using it, or pass --port.") from None
        reason = getattr(error, "strerror", error)
        raise SublensError(f"Cannot listen on {host}:{port}: {reason}. Check --host and --port.") from None
    bound.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # Frames are small, and each is wanted now.
    return bound


def _is_loopback(bound: socket.socket) -> bool:
    return ip_address(bound.getsockname()[0]).is_loopback


def _allow_enough_open_files() -> None:
    """Raises the limit on open files. macOS allows 256, and a browser holds a few connections beside its socket."""
    if sys.platform != "win32":
        import resource

        wanted = 8 * MAX_SOCKETS
        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        if 0 <= soft < wanted:
            resource.setrlimit(resource.RLIMIT_NOFILE, (hard if 0 <= hard < wanted else wanted, hard))


def network_addresses() -> list[tuple[str, str]]:
    """Lists the name and IPv4 address of each interface that is up, with the likeliest local network first.

    They are read from the system, and no packet is sent.
    """
    is_up = {name: stats.isup for name, stats in psutil.net_if_stats().items()}
    found = [
        (name, entry.address)
        for name, entries in psutil.net_if_addrs().items()
        for entry in entries
        if is_up.get(name) and entry.family == socket.AF_INET and _is_reachable(entry.address)
    ]
    return sorted(found, key=lambda pair: bool(_VIRTUAL.match(pair[0].lower())))


def _is_reachable(address: str) -> bool:
    return not (ip_address(address).is_loopback or ip_address(address).is_link_local)
