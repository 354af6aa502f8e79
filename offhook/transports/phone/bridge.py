"""What every phone transport shares: reading its connection to the end, and its limits."""

import asyncio
import socket
from abc import abstractmethod
from collections.abc import Mapping
from contextlib import suppress

from offhook.core.audio import STT_RATE, Samples
from offhook.core.errors import Failure
from offhook.http.errors import Refusal
from offhook.transports.leg import Transport

_MAX_PACE = 2.0  # times real time, beyond the burst that is allowed
_MESSAGE = 0.005  # seconds of audio that any message counts as
_SLICE = STT_RATE // 25  # samples that the event loop takes in one go
_LINGER = 0.2  # seconds for the last frames to get through the jitter buffers beyond the carrier


class Bridge(Transport):
    """A call on any asyncio connection: TCP, TLS, a Unix socket or UDP."""

    def __init__(self, name: str, promised: bool) -> None:
        """`promised`: it came, or was announced, before any drain."""
        self.name = name
        self._promised = promised
        self._loop = asyncio.get_running_loop()
        self._owed, self._owed_at = 0.0, self._loop.time()

    @abstractmethod
    async def _receive(self) -> None:
        """`_open` the call once it is known, then `_push_audio` until the caller hangs up."""

    def start(self, connection: asyncio.WriteTransport) -> None:
        self._connection, size = connection, self.leg.host.limits.phone_socket_bytes
        with suppress(OSError):  # it has closed, as its reader will find
            sock = connection.get_extra_info("socket")
            sock.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, size)
        self._reading = self.leg.spawn(self._read())

    async def _read(self) -> None:
        try:
            await self._receive()
            self._on_disconnect("caller")
        except (OSError, EOFError):
            self._on_disconnect("dropped")
        except Refusal as refusal:
            self.leg.refused(refusal)
        except Failure as failure:
            self.leg.warn(failure.summary, failure.detail)
            self.leg.end("error")

    async def _open(self, metadata: Mapping[str, str], sample_rate: int) -> None:
        await self.leg.open({**metadata, "carrier": self.name}, sample_rate, self._promised)
        self.leg.connect()

    async def _push_audio(self, samples: Samples) -> None:
        for start in range(0, len(samples), _SLICE):
            piece = samples[start : start + _SLICE]
            self.leg.sink.push_audio(piece)
            await self._charge(len(piece) / STT_RATE)

    async def _charge(self, seconds: float = _MESSAGE) -> None:
        """Count work against the limit, and let other calls run: a full socket never waits."""
        now = self._loop.time()
        self._owed = max(0.0, self._owed - (now - self._owed_at) * _MAX_PACE) + seconds
        self._owed_at = now
        if self._owed > (burst := self.leg.host.limits.phone_burst):
            raise Failure(f"a flood of messages is over {burst:g} s ahead of real time")
        await asyncio.sleep(0)

    def _can_send(self) -> bool:
        if self._connection.get_write_buffer_size() > self.leg.host.limits.phone_unsent_bytes:
            self.leg.end("dropped", "the other end has stopped reading")
        return not (self.leg.end_reason or self._connection.is_closing())

    def _on_disconnect(self, reason: str) -> None:
        lost = reason == "dropped" and self.leg.opened
        self.leg.end(reason, "the connection dropped" if lost else "")

    def linger(self) -> float:
        return _LINGER if self.leg.end_reason in ("agent", "idle", "voicemail") else 0.0

    def close(self) -> None:
        self._reading.cancel()
        unsent = self._connection.get_write_buffer_size()
        (self._connection.abort if unsent else self._connection.close)()
