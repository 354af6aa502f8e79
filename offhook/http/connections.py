"""Bounds the connections that are open: in all, and from one address.

At a limit the connection that has been idle longest makes room, so that sockets which are merely
held open keep nobody out. A new one is refused only when all the others are serving requests.
"""

import asyncio
import logging
import socket
import sys
from contextlib import suppress
from dataclasses import dataclass

from aiohttp import web
from aiohttp.typedefs import Handler

from offhook.core.settings import Settings
from offhook.http import clients
from offhook.http.errors import Refusal
from offhook.http.rate_limit import RateLimit

log = logging.getLogger(__name__)

FOR_A_CALL = 8  # connections that an address may hold for each of --calls-per-address


@dataclass(eq=False)
class _Connection:
    socket: socket.socket
    address: str | None
    """Its peer's at first, and then that of its latest request's client."""
    request: "asyncio.Task[object] | None" = None


class Connections:
    def __init__(self, settings: Settings) -> None:
        self._most = _descriptors(2 * settings.max_connections) // 2  # the rest are for calls
        if self._most < settings.max_connections:
            log.info("the limit on open files (ulimit -n) allows %d connections", self._most)
        self._most_each = settings.calls_per_address * FOR_A_CALL
        self._open: dict[int, _Connection] = {}  # by descriptor, the most recently used last
        self._warnings = RateLimit("warnings", 1 / 60)

    @web.middleware
    async def count(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        """Counts a connection under its client, who may be behind a proxy or hold the key."""
        sock = request.get_extra_info("socket")
        if sock and (connection := self._open.pop(sock.fileno(), None)):
            address = clients.current().address
            fits = address == connection.address or self._make_room_for(address)
            self._open[sock.fileno()] = connection
            if not fits:
                why = f"one address may have at most {self._most_each} requests in progress"
                raise Refusal(429, why)
            connection.address, connection.request = address, asyncio.current_task()
        return await handler(request)

    def admit(self, sock: socket.socket, peer: str) -> bool:
        """Count a new connection, unless there is no room for it."""
        address = clients.group(clients.parse(peer))
        self._open.pop(sock.fileno(), None)  # the descriptor's last user has closed
        if not self._make_room_for(address):
            return False
        if len(self._open) >= self._most and not self._make_room(dict(self._open), self._most):
            return False
        self._open[sock.fileno()] = _Connection(sock, address)
        return True

    def _make_room_for(self, address: str | None) -> bool:
        if address is None:
            return True
        its = {key: each for key, each in self._open.items() if each.address == address}
        return self._make_room(its, self._most_each)

    def _make_room(self, among: dict[int, _Connection], most: int) -> bool:
        """Whether one more fits among these, if need be in the place of an idle one."""
        for key in [key for key, each in among.items() if each.socket.fileno() < 0]:
            del self._open[key], among[key]
        if len(among) < most:
            return True
        if not self._warnings.take():
            whose = "--max-connections" if most == self._most else "one address"
            log.warning("closing connections: the limit for %s is %d", whose, most)
        for key, connection in among.items():
            if connection.request is None or connection.request.done():  # it is idle
                del self._open[key]
                with suppress(OSError):  # its transport sees the end, and closes it
                    connection.socket.shutdown(socket.SHUT_RDWR)
                return True
        return False


def _descriptors(wanted: int) -> int:
    """Raise the process's limit on open files towards `wanted`, and return how many it has."""
    if sys.platform == "win32":
        return wanted
    import resource

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if soft == resource.RLIM_INFINITY or soft >= wanted:
        return wanted
    allowed = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
    try:
        resource.setrlimit(resource.RLIMIT_NOFILE, (allowed, hard))
    except (OSError, ValueError):  # macOS has a further limit
        return soft
    return allowed
