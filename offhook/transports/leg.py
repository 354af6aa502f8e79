"""The transport seam: a `Transport` moves audio and events, and its `Leg` owns its lifecycle.

In: the transport decodes a packet and calls `leg.sink.push_audio`.
Out: every 20 ms the leg calls `send_audio`, which encodes and sends `leg.sink.pull_frame()`.
"""

import asyncio
import logging
from abc import ABC, abstractmethod
from collections.abc import Callable, Coroutine, Mapping
from contextlib import nullcontext
from typing import Any, Protocol

from offhook.core.app import App
from offhook.core.clock import Alarm
from offhook.core.errors import Failure, Private
from offhook.core.settings import Settings
from offhook.engines.loaded import LoadedEngines
from offhook.http.errors import Refusal
from offhook.media.metronome import Metronome
from offhook.runtime.session import Session
from offhook.runtime.transport import AudioSink, CallControl, PlayoutQueue, TurnListener
from offhook.transports.limits import Limits

log = logging.getLogger(__name__)

RESULT_WAIT = 0.02  # seconds for whoever asked for a transfer to get its result before the end
_HANG_UP_WAIT = 15.0  # seconds, for a hang-up through a carrier's API and its retries


class Transport(PlayoutQueue, CallControl, ABC):
    """One kind of wire. Its `hang_up` is called once, whether or not a call ever opened."""

    name: str
    """For the log."""
    leg: "Leg"
    listener: TurnListener | None = None

    def on_open(self) -> None:
        """The call has opened, and `leg.session` is there."""

    @abstractmethod
    def send_audio(self) -> None:
        """Send what is due on this 20 ms beat."""

    def linger(self) -> float:
        """Seconds from the end of the call to `hang_up`, for the last audio to be played."""
        return 0.0


class Outbound(Transport):
    """One that begins the call. `hang_up` may come at any point of `ring`."""

    sample_rate: int

    @abstractmethod
    async def ring(self, on_ringing: Callable[[], None]) -> None:
        """Returns once audio gets through, or raises `NotAnswered` or another `OffhookError`."""


class NotAnswered(Failure):
    def __init__(self, outcome: str, cause: str) -> None:
        """`outcome` is `busy`, `no_answer` or `failed`."""
        super().__init__(cause)
        self.outcome = outcome


class CallHost(Protocol):
    """What transports and signaling need of the server's `CallManager`, which documents it."""

    settings: Settings
    limits: Limits
    address: str
    draining: asyncio.Event

    @property
    def engines(self) -> LoadedEngines: ...
    @property
    def metronome(self) -> Metronome: ...
    def check_open(self) -> None: ...
    def check_room(self, promised: bool = False) -> None: ...
    async def open(
        self, leg: "Leg", metadata: Mapping[str, str], sample_rate: int, promised: bool
    ) -> Session: ...
    def find(self, id: str) -> Session: ...
    def visible_calls(self) -> list[Session]: ...
    def with_node(self, id: str) -> str: ...


class Leg:
    """One connection to one party: `open`, `connect`, and `end` from either side at any time.

    Whatever goes wrong on it ends this call alone.
    """

    session: Session
    """There once it has `opened`."""
    sink: AudioSink
    """Where its audio goes and comes from: the session, until something else is put here."""

    def __init__(self, host: CallHost, transport: Transport) -> None:
        self.host, self.transport = host, transport
        self.opened = self.connected = self.outbound = False
        self.app: App | None = None
        """In place of the server's."""
        self.end_reason: str | None = None
        self._loop = asyncio.get_running_loop()
        self._deadline = Alarm(self._loop, self._on_deadline)
        self._ended = asyncio.Event()
        self._tasks: set[asyncio.Task[None]] = set()
        self._warned: set[str] = set()
        self.closed = asyncio.create_task(self._close_when_ended())
        """Done once the transport has hung up."""
        transport.leg = self
        self._await_connection()

    async def open(
        self, metadata: Mapping[str, str], sample_rate: int, promised: bool = False
    ) -> None:
        """Start a call that sends audio at `sample_rate`, or end the leg and raise a `Refusal`."""
        self._deadline.set(None)  # the start hook has a deadline of its own
        try:
            self.sink = self.session = await self.host.open(self, metadata, sample_rate, promised)
            self.opened = True
            self.transport.on_open()
        except BaseException:
            self.end("error")
            raise
        if self.end_reason:  # the caller left while the start hook ran
            self.session.end(self.end_reason)
        elif not self.outbound:  # whose ringing has a deadline of its own
            self._await_connection()

    def start_audio(self) -> None:
        """Begin the beat ahead of `open`, on a wire that must not stay quiet."""
        if not self.end_reason:
            self.host.metronome.add(self._beat)

    def connect(self, delay: float = 0.0) -> None:
        """Audio gets through. The agent may speak after `delay` seconds, or at a later call."""
        if self.end_reason or self.session.ended.is_set():
            return
        self.connected = True
        self._deadline.set(None)
        self.start_audio()
        if delay:
            self._loop.call_later(delay, self.connect)
        else:
            self.session.connect()

    def spawn(self, work: Coroutine[Any, Any, None]) -> "asyncio.Task[None]":
        """Run `work` until the transport has hung up. If it raises, the call fails."""
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._reap)
        return task

    def end(self, reason: str, warning: str = "") -> None:
        """Only the first reason counts, and only its warning is logged."""
        if not self.end_reason:
            self.end_reason = reason
            if warning:
                self.warn(warning)
            self._deadline.set(None)
            self._ended.set()
        if self.opened:
            self.session.end(self.end_reason)

    def fail(self, error: BaseException) -> None:
        self.host.metronome.remove(self._beat)
        if not self.end_reason:
            self._report("call", error)
            self.end("error")

    def refused(self, refusal: Refusal) -> None:
        if refusal.status in (403, 500):  # a hook's author may have put a number in the words
            self.warn("the start hook refused it", str(refusal))
        else:
            self.warn(str(refusal))

    def warn(self, cause: str, detail: str = "") -> None:
        """Each cause is logged once. `detail` may be the other party's own text."""
        if cause not in self._warned:
            self._warned.add(cause)
            more = (": ", Private(repr(detail[:200]))) if detail else ("", "")
            with self.session.context() if self.opened else nullcontext():
                log.warning("a call from %s: %s%s%s", self.transport.name, cause, *more)

    async def wait_closed(self) -> None:
        """Cancelling this leaves the leg alone."""
        await asyncio.wait([self.closed])

    def _beat(self) -> None:
        try:
            self.transport.send_audio()
        except Exception as error:
            self.fail(error)

    def _await_connection(self) -> None:
        self._deadline.set(self._loop.time() + self.host.settings.connect_timeout)

    def _on_deadline(self) -> None:
        why = "" if self.opened else "no call started within --connect-timeout"
        self.end("never_connected", why)

    def _reap(self, task: "asyncio.Task[None]") -> None:
        self._tasks.discard(task)
        if not task.cancelled() and (error := task.exception()):
            self.fail(error)

    def _report(self, source: str, error: BaseException) -> None:
        if self.opened:  # so that the metrics and the record show it too
            self.session.report(source, error)
        else:
            log.error("the %s failed", source, exc_info=error)

    async def _close_when_ended(self) -> None:
        try:
            await self._ended.wait()
            await asyncio.sleep(self.transport.linger())
            self.host.metronome.remove(self._beat)
            async with asyncio.timeout(_HANG_UP_WAIT):
                await self.transport.hang_up()
        except TimeoutError:
            self._report("hang-up", Failure(f"it was not confirmed within {_HANG_UP_WAIT:g} s"))
        except OSError as error:
            self.warn("the socket did not close cleanly", str(error))
        except Exception as error:
            self._report("hang-up", error)
        finally:
            for task in self._tasks:
                task.cancel()
            await asyncio.gather(*self._tasks, return_exceptions=True)
