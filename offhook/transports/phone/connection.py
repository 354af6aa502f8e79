"""The socket under a phone bridge."""

import asyncio
import socket
from contextlib import suppress
from typing import Protocol

MAX_UNSENT = 48 * 1024  # bytes; under the mark at which a write would wait
SEND_BUFFER = 32 * 1024  # or the kernel would hold minutes of audio, which no barge-in can reach


class Connection(Protocol):
    @property
    def stalled(self) -> bool:
        """Whether the other end has stopped reading."""

    @property
    def closing(self) -> bool: ...
    def close(self) -> None: ...


class TcpConnection:
    """Or a Unix socket, from our own balancer."""

    def __init__(self, transport: asyncio.WriteTransport) -> None:
        self._transport = transport
        with suppress(OSError):  # it has closed, as its reader will find
            sock = transport.get_extra_info("socket")
            sock.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, SEND_BUFFER)

    @property
    def stalled(self) -> bool:
        return self._transport.get_write_buffer_size() > MAX_UNSENT

    @property
    def closing(self) -> bool:
        return self._transport.is_closing()

    def close(self) -> None:
        unsent = self._transport.get_write_buffer_size()
        (self._transport.abort if unsent else self._transport.close)()
