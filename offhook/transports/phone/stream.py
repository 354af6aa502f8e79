"""A call on a carrier's WebSocket, where the carrier queues the audio and returns marks."""

import asyncio
import base64
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, closing, suppress
from typing import Any

from aiohttp import WSMsgType, web

from offhook.core.audio import FRAME_SECONDS, STT_RATE, Samples
from offhook.core.destinations import UNANSWERED
from offhook.core.errors import BackendError, Failure
from offhook.core.languages import language
from offhook.media.jitter import JitterBuffer
from offhook.media.pcm import silence
from offhook.transports.leg import RESULT_WAIT
from offhook.transports.phone.bridge import Bridge
from offhook.transports.phone.carriers import Carrier, Refused
from offhook.transports.phone.marks import Marks

MAX_MESSAGE = 256 * 1024  # bytes: over 20 s of mu-law
_FRAMES_A_BEAT = 2  # the first goes at once, and the lead builds up behind it
_CLOSE_WAIT = 2.0

ANSWERED, CALLER_LEFT = "answered", "caller-left"
FAILURES = {name: UNANSWERED[name.replace("-", "_")] for name in ("busy", "no-answer", "failed")}
"""A transfer's other outcomes, by Twilio's names, with what the agent is told."""


class Stream(Bridge):
    """A transfer stops the stream. If it fails, the same call goes on over a new socket."""

    def __init__(
        self,
        socket: web.WebSocketResponse | None,
        promised: bool,
        carrier: Carrier,
        transfer_url: Callable[["Stream"], AbstractContextManager[str]],
        return_url: Callable[["Stream"], str],
    ) -> None:
        """The carrier's news at a `transfer_url` goes to `settle`, and a new stream at a
        `return_url` to `resume`."""
        super().__init__(carrier.name, promised)
        self.carrier = carrier
        self._transfer_url, self._return_url = transfer_url, return_url
        self._transfer: asyncio.Task[str] | None = None
        self._outcome: asyncio.Future[str] = self._loop.create_future()  # of the latest transfer
        self._back = asyncio.Event()
        self._outbox: asyncio.Queue[str | bytes] = asyncio.Queue()
        self._use(socket)

    def _use(self, socket: web.WebSocketResponse | None) -> None:
        """A call that is being dialled has none yet."""
        if socket is not None:
            self._socket = socket
        self._marks = Marks(self._loop)
        self._order = JitterBuffer[bytes]()
        self._gone: str | None = None  # how this socket's stream ended

    # From the carrier

    async def _receive(self) -> None:
        while (message := await self._next())["event"] != "start":
            if message["event"] == "stop":
                raise EOFError
            if message["event"] != "connected":
                self.leg.warn("ignored a message before `start`", message["event"])
        try:
            decode = self.carrier.read_start(message).decoder(STT_RATE)
        except (AttributeError, LookupError, TypeError, ValueError, OverflowError):
            raise Failure("the `start` message is malformed") from None
        self._encode = self.carrier.outbound.encoder()
        if self.leg.opened:  # the caller is back from a transfer
            self._back.set()
        else:
            self.leg.spawn(self._write())
            await self._open(self.carrier.metadata, self.carrier.outbound.sample_rate)
        while True:
            match message := await self._next():
                case {"event": "media" | "dtmf"} if self.transferring:
                    self._order = JitterBuffer[bytes]()  # it was not meant for the agent
                case {"event": "media", "media": {"track": "outbound" | "outbound_track"}}:
                    pass
                case {"event": "media", "media": {"payload": str()} as media}:
                    for payload in self._payloads(media):
                        await self._push_audio(decode(payload))
                case {"event": "media", "audio": bytes(payload)}:
                    await self._push_audio(decode(payload))
                case {"event": "ignored"}:
                    pass
                case {"event": "mark", "mark": {"name": str(name)}}:
                    self._marks.returned(name)
                case {"event": "dtmf", "dtmf": {"digit": str() | int() as digit}}:
                    self.leg.sink.press_key(str(digit).upper())
                case {"event": "stop"}:
                    if self.transferring:  # the call stays, but the carrier waits for our close
                        self._gone = "caller"
                        await self._socket.close()
                    return
                case {"event": "error"}:
                    self.leg.warn("the carrier reported an error", str(message.get("payload")))
                case _:
                    self.leg.warn("ignored an unknown or malformed event", message["event"])

    async def _next(self) -> dict[str, Any]:
        while True:
            message = await self._socket.receive()
            if message.type is WSMsgType.ERROR and not isinstance(message.data, TimeoutError):
                raise Failure("the stream broke", str(message.data))
            if message.type is WSMsgType.CLOSE and not self.carrier.says_stop:
                return {"event": "stop"}
            if message.type not in (WSMsgType.TEXT, WSMsgType.BINARY):
                raise EOFError
            await self._charge()
            with suppress(ValueError):
                match self.carrier.read(message.data):
                    case {"event": str()} as event:
                        return dict(event)
            self.leg.warn("ignored a message that is not a JSON event")
            await self._charge(len(message.data) / MAX_MESSAGE)

    def _payloads(self, media: Mapping[str, Any]) -> list[bytes]:
        try:
            payload = base64.b64decode(media["payload"], validate=True)
        except ValueError:
            self.leg.warn("ignored audio that is not base64")
            return []
        chunk = str(media.get("chunk"))[-12:]
        if self.carrier.in_order or not chunk.isdecimal():
            return [payload]
        ready = self._order.add(int(chunk) % 0x10000, payload, self._loop.time())
        return [each for each in ready if each]

    # To it

    def send_audio(self) -> None:
        if not self._can_send():
            return
        marks, carrier = self._marks, self.carrier
        marks.expire(self.leg.host.limits.late_mark)
        for _ in range(_FRAMES_A_BEAT):
            if self.transferring or not marks.room:
                return
            frames: list[Samples] = []
            while len(frames) < carrier.chunk and (frame := self.leg.sink.pull_frame()) is not None:
                frames.append(frame)
            missing = carrier.chunk - len(frames)
            if frames and marks.unplayed:  # else the call cleared them while they were pulled
                frames += [silence(len(frames[0]))] * missing
                self._outbox.put_nowait(carrier.media(b"".join(map(self._encode, frames))))
            if name := marks.due(sound_ended=bool(missing)):
                self._outbox.put_nowait(carrier.mark(name))
            if missing:
                return

    async def _write(self) -> None:
        while True:
            message = await self._outbox.get()
            with suppress(OSError):  # the reader sees the same
                if isinstance(message, str):
                    await self._socket.send_str(message)
                else:
                    await self._socket.send_bytes(message)

    async def hang_up(self) -> None:
        self.transferring = False
        tasks = [task for task in (self._reading, self._transfer) if task]
        try:
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)
            if self.carrier.call_id and self.leg.end_reason not in ("caller", "transferred"):
                await self.carrier.hang_up()
        finally:
            with closing(self), suppress(TimeoutError):
                await asyncio.wait_for(self._socket.close(), _CLOSE_WAIT)

    # The carrier's playout queue

    @property
    def unplayed(self) -> float:
        return self._marks.unplayed

    def taken(self) -> None:
        self._marks.sent()

    def clear(self) -> bool:
        if self._marks.clear():
            self._outbox.put_nowait(self.carrier.clear())
        return True

    # A transfer

    async def transfer(self, number: str) -> str:
        leg = self.leg
        while self.unplayed and not leg.end_reason:  # a word counts as heard when half has played
            await asyncio.sleep(FRAME_SECONDS)
        if leg.end_reason or (self._gone and not self.transferring):
            raise Failure("the call has ended, so it was not transferred")
        if self.transferring:
            raise Failure("the call is already being transferred")
        if not self.carrier.call_id:
            raise Failure("the carrier gave this call no id, so it cannot be transferred")
        self.transferring, self._outcome = True, self._loop.create_future()
        self._back.clear()
        # A barge-in cannot take the request back, so it must not lose the outcome either.
        task = self._transfer = asyncio.create_task(self._ring(number))
        task.add_done_callback(self._on_transfer_done)
        try:
            await asyncio.wait([task])
        except asyncio.CancelledError:
            task.add_done_callback(self._apologise)
            raise
        if task.cancelled():
            raise Failure("the call ended before the transfer was answered")
        return task.result()

    def settle(self, outcome: str | None) -> None:
        """Carriers repeat their callbacks, so only the first outcome counts."""
        if outcome and not self._outcome.done():
            self._outcome.set_result(outcome)

    def resume(self, connection: asyncio.WriteTransport, socket: web.WebSocketResponse) -> bool:
        """Carry on over this socket, unless the call has stopped waiting for the caller."""
        if self.leg.end_reason or not self.transferring:
            return False
        if hasattr(self, "_socket"):
            self.close()
        self._use(socket)
        self.start(connection)
        return True

    async def _ring(self, number: str) -> str:
        """Returns the status from the carrier's API once someone has answered."""
        with self._transfer_url(self) as url:
            try:
                status = await self.carrier.transfer(number, url)
            except BackendError as error:
                if isinstance(error, Refused) or not (self._gone or self._outcome.done()):
                    raise
                status = "accepted"  # it acted, and only its answer was lost
            await asyncio.wait([self._outcome], timeout=self.leg.host.limits.transfer_outcome)
            if not self._outcome.done():
                self.leg.warn("the carrier did not say how a transfer ended")
                return status
            if (outcome := self._outcome.result()) == ANSWERED:
                return status
            if outcome == CALLER_LEFT:
                self._gone = "caller"
                raise Failure("the caller hung up before the transfer was answered")
            if self._gone or not self.carrier.call_control:
                await self._await_return()
        raise Failure(f"the transfer failed because {FAILURES[outcome]}")

    async def _await_return(self) -> None:
        try:
            if self.carrier.call_control:
                await self.carrier.restart_stream(self._return_url(self))
            await asyncio.wait_for(self._back.wait(), self.leg.host.settings.connect_timeout)
        except (BackendError, TimeoutError) as error:
            self._gone = "dropped"
            raise Failure("the transfer failed, and the caller did not come back") from error

    def _on_transfer_done(self, task: "asyncio.Task[str]") -> None:
        if task.cancelled():
            return
        if not task.exception():
            self._loop.call_later(RESULT_WAIT, self.leg.end, "transferred")
            return
        self.transferring = False
        if self._gone:
            self._loop.call_later(RESULT_WAIT, self._on_disconnect, self._gone)

    def _apologise(self, task: "asyncio.Task[str]") -> None:
        """The reply that asked for the transfer is gone, so it cannot tell of a failure."""
        if self.leg.opened and not (self.transferring or self._gone or self.leg.end_reason):
            call = self.leg.session.call
            call.say(language(call.language).talk.apology)

    def _on_disconnect(self, reason: str) -> None:
        """A transfer stops the stream, perhaps before the carrier's API has answered."""
        self._gone = reason
        if not self.transferring:
            super()._on_disconnect(reason)
