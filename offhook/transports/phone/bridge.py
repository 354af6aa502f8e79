"""What every phone line shares: its life from the socket to the hang-up, and its limits."""

import asyncio
import json
import logging
import socket
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Mapping

from offhook.core.audio import STT_RATE, Samples
from offhook.core.errors import OffhookError, Private, own_words
from offhook.core.observer import on_behalf_of
from offhook.http.errors import Refusal
from offhook.runtime.event_bus import EventBus
from offhook.runtime.far_side import FarSide
from offhook.runtime.observers import CallObservers
from offhook.runtime.session import Session
from offhook.server.call_manager import CallManager

log = logging.getLogger(__name__)

MAX_UNSENT = 48 * 1024  # bytes; under the mark at which a write would wait
SEND_BUFFER = 32 * 1024  # or the kernel would hold minutes of audio, which no barge-in can reach
BURST = 60.0  # seconds of audio that may come at once, as after a stall or a slow start hook
_MAX_PACE = 2.0  # times real time, beyond that burst
_MESSAGE = 0.005  # seconds of audio that any message counts as
_SLICE = STT_RATE // 25  # samples that the event loop takes in one go
_LINGER = 0.2  # seconds for the last frames to get through the jitter buffers beyond the carrier
_CLOSE_SECONDS = 15.0  # for a hang-up through the carrier's API, and its retries


class Bridge(FarSide, ABC):
    """One call on one socket. A subclass reads and writes its carrier's messages."""

    def __init__(self, manager: CallManager, transport: asyncio.Transport, carrier: str) -> None:
        self.promised = not manager.closed
        """Whether it came, or was announced, before any drain."""
        self._manager = manager
        self._transport = transport
        self._carrier = carrier
        self._loop = asyncio.get_running_loop()
        self._session: Session | None = None
        self._reason: str | None = None
        self._over = asyncio.Event()
        self.closed = asyncio.Event()
        self._reading: asyncio.Task[None]
        self._warned: set[str] = set()
        self._owed, self._owed_at = 0.0, self._loop.time()

    @abstractmethod
    async def _introduction(self) -> tuple[Mapping[str, str], int]:
        """Read until the call's metadata and the rate of the audio to send are known."""

    @abstractmethod
    async def _listen(self, session: Session) -> None:
        """Read until the far side hangs up."""

    @abstractmethod
    def _speak(self) -> None:
        """Send what is due on this beat. There is no session yet while the start hook runs."""

    @abstractmethod
    async def _hang_up(self) -> None: ...

    async def run(self) -> None:
        """Whatever goes wrong ends this call alone."""
        self._reading = asyncio.create_task(self._read(self._open))
        try:
            await self._over.wait()
            self._manager.metronome.remove(self._beat)
            self._reading.cancel()
            await asyncio.wait([self._reading])
            self.end("error")  # reaches a session that opened only as the line ended
            await asyncio.sleep(_LINGER if self._reason in ("agent", "idle") else 0)
            async with asyncio.timeout(_CLOSE_SECONDS):
                await self._hang_up()
        except TimeoutError:
            self._not_hung_up(OffhookError(f"it was not confirmed within {_CLOSE_SECONDS:g} s"))
        except OffhookError as error:
            self._not_hung_up(error)
        except OSError as error:
            self._warn("the socket did not close cleanly", str(error))
        finally:
            self._close_socket()
            self.closed.set()

    def _close_socket(self) -> None:
        unread = self._transport.get_write_buffer_size()
        (self._transport.abort if unread else self._transport.close)()

    def _not_hung_up(self, error: OffhookError) -> None:
        """The caller may still be on the line, so the metrics and the record show it too."""
        observers = self._session.observers if self._session else CallObservers("")
        EventBus(observers, debug_errors=False).failure("hang-up", error)

    def end(self, reason: str, cause: str = "", detail: str = "") -> None:
        if self._reason is None:
            self._reason = reason
            if cause:
                self._warn(cause, detail)
            self._over.set()
        if self._session:
            self._session.end(self._reason)

    async def _open(self) -> Session:
        manager = self._manager
        try:
            async with asyncio.timeout(manager.settings.connect_timeout):
                metadata, rate = await self._introduction()
        except TimeoutError:
            raise OffhookError("no call started within --connect-timeout") from None
        manager.metronome.add(self._beat)
        metadata = {**metadata, "carrier": self._carrier}
        self._session = await manager.open(metadata, rate, self._release, self, self.promised)
        self._session.connect()
        return self._session

    async def _read(self, opening: Callable[[], Awaitable[Session]]) -> None:
        """All that comes on one socket. `opening` reads until its call is known."""
        try:
            line = self._transport.get_extra_info("socket")
            line.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, SEND_BUFFER)
            await self._listen(await opening())
            self._left("caller")
        except (OSError, EOFError):
            self._left("dropped")
        except OffhookError as error:
            # A start hook's words are its author's, who may have put a number in them.
            hooks = isinstance(error, Refusal) and error.status in (403, 500)
            cause = "the start hook refused it" if hooks else own_words(error)
            self.end("error", cause, "" if cause == str(error) else str(error))
        except Exception as error:
            self._fail(error)

    def _left(self, reason: str) -> None:
        """The far side has gone."""
        self.end(reason, "the line dropped" if reason == "dropped" and self._session else "")

    def _beat(self) -> None:
        if self._transport.get_write_buffer_size() > MAX_UNSENT:
            self.end("dropped", "the far side has stopped reading")
        elif self._reason is None and not self._transport.is_closing():
            try:
                self._speak()
            except Exception as error:
                self._fail(error)

    def _fail(self, error: Exception) -> None:
        if self._session:
            self._session.crash(error)
        else:
            log.error("a line from %s failed", self._carrier, exc_info=error)
        self.end("error")

    async def _release(self) -> None:
        assert self._session
        self.end(self._session.call.end_reason or "shutdown")
        await self.closed.wait()

    async def _count(self, seconds: float = _MESSAGE) -> None:
        """Charge the far side for work, and let other calls run: a full socket never waits."""
        now = self._loop.time()
        self._owed = max(0.0, self._owed - (now - self._owed_at) * _MAX_PACE) + seconds
        self._owed_at = now
        if self._owed > BURST:
            raise OffhookError(f"a flood: the far side is over {BURST:g} s ahead of real time")
        await asyncio.sleep(0)

    async def _hear(self, session: Session, samples: Samples) -> None:
        for start in range(0, len(samples), _SLICE):
            piece = samples[start : start + _SLICE]
            session.push_audio(piece)
            await self._count(len(piece) / STT_RATE)

    def _press(self, session: Session, digit: str) -> None:
        session.receive(json.dumps({"type": "dtmf", "digit": digit.upper()}))

    def _warn(self, cause: str, detail: str = "") -> None:
        """Each cause is logged once a call. `detail` may be the far side's own text."""
        if cause not in self._warned:
            self._warned.add(cause)
            more = (": ", Private(repr(detail[:200]))) if detail else ("", "")
            with on_behalf_of(self._session.observers if self._session else None):
                log.warning("a line from %s: %s%s%s", self._carrier, cause, *more)
