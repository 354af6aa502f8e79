"""A call on a carrier's WebSocket, where the far side queues the audio and returns marks."""

import asyncio
import base64
import json
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from aiohttp import WSMsgType, web

from offhook.core.audio import FRAME_SECONDS, STT_RATE
from offhook.core.errors import BackendError, OffhookError
from offhook.core.languages import language
from offhook.media.jitter import JitterBuffer
from offhook.runtime.session import Session
from offhook.server.call_manager import CallManager
from offhook.transports.phone.bridge import Bridge
from offhook.transports.phone.carriers import RING, Refused, Telnyx, Twilio, destination
from offhook.transports.phone.marks import Marks
from offhook.transports.phone.transfers import ANSWERED, CALLER_LEFT, FAILURES, Transfer, Transfers

MAX_MESSAGE = 256 * 1024  # bytes: over 20 s of mu-law
_FRAMES_A_BEAT = 2  # the first goes at once, and the lead builds up behind it
_RESULT_WAIT = 0.02  # for whoever asked for a transfer to get its result before the call ends
_CLOSE_WAIT = 2.0
_OUTCOME_WAIT = RING + 15.0  # a carrier rings a little longer than it is told to


class WayBack(NamedTuple):
    """How a carrier reaches this node about a transfer."""

    transfers: Transfers
    callback_url: Callable[[Transfer], str]
    stream_url: Callable[["Stream"], str]
    """Issues a ticket that brings the caller back to a call."""


class Stream(Bridge):
    """A transfer stops the stream. If it fails, the same call goes on over a new socket."""

    def __init__(
        self,
        manager: CallManager,
        transport: asyncio.Transport,
        socket: web.WebSocketResponse,
        carrier: Twilio | Telnyx,
        way_back: WayBack,
    ) -> None:
        super().__init__(manager, transport, carrier.name)
        self._peer = carrier
        self._way_back = way_back
        self._call: Mapping[str, str] = {}
        self._transfer: asyncio.Task[str] | None = None
        self._back = asyncio.Event()
        self._outbox: asyncio.Queue[str] = asyncio.Queue()
        self._use(transport, socket)

    def _use(self, transport: asyncio.Transport, socket: web.WebSocketResponse) -> None:
        self._transport, self._socket = transport, socket
        self._marks = Marks(self._loop)
        self._order = JitterBuffer[bytes]()
        self._gone: str | None = None  # how this socket's stream ended

    @property
    def call_id(self) -> str:
        return self._call.get("call_id", "")

    async def run(self) -> None:
        writing = asyncio.create_task(self._write())
        try:
            await super().run()
        finally:
            writing.cancel()
            await asyncio.wait([task for task in (writing, self._transfer) if task])

    def end(self, reason: str, cause: str = "", detail: str = "") -> None:
        super().end(reason, cause, detail)
        self.away = False
        if self._transfer:
            self._transfer.cancel()

    # For the call

    @property
    def unplayed(self) -> float:
        return self._marks.unplayed

    def taken(self) -> None:
        self._marks.sent()

    def clear(self) -> bool:
        if self._marks.clear():
            self._send("clear")
        return True

    async def transfer(self, number: str) -> str:
        number = destination(number)
        while self.unplayed and not self._reason:  # a word counts as heard when half has played
            await asyncio.sleep(FRAME_SECONDS)
        if self.away:
            raise OffhookError("the call is already being transferred")
        if self._reason or self._gone:
            raise OffhookError("the call has ended, so it was not transferred")
        if not self.call_id:
            raise OffhookError("the carrier gave this call no id, so it cannot be transferred")
        self.away = True
        self._back.clear()
        # A barge-in cannot take the request back, so it must not lose the outcome either.
        task = self._transfer = asyncio.create_task(self._ring(number))
        task.add_done_callback(self._rung)
        try:
            await asyncio.wait([task])
        except asyncio.CancelledError:
            task.add_done_callback(self._apologise)
            raise
        if task.cancelled():
            raise OffhookError("the call ended before the transfer was answered")
        return task.result()

    # A transfer

    def resume(self, transport: asyncio.Transport, socket: web.WebSocketResponse) -> bool:
        """Carry on over this socket, unless the call has stopped waiting for the caller."""
        if self._reason or not self.away:
            return False
        self._reading.cancel()
        self._close_socket()
        self._use(transport, socket)
        self._reading = asyncio.create_task(self._read(self._reopen))
        return True

    async def _reopen(self) -> Session:
        assert self._session
        await self._introduction()
        self._back.set()
        return self._session

    async def _ring(self, number: str) -> str:
        """Returns the status from the carrier's API once someone has answered."""
        with self._way_back.transfers.open(self) as transfer:
            callback = self._way_back.callback_url(transfer)
            try:
                status = await self._peer.transfer(self._call, number, callback)
            except BackendError as error:
                if isinstance(error, Refused) or not (self._gone or transfer.outcome.done()):
                    raise
                status = "accepted"  # it acted, and only its answer was lost
            if not (await asyncio.wait([transfer.outcome], timeout=_OUTCOME_WAIT))[0]:
                self._warn("the carrier did not say how a transfer ended")
                return status
            if (outcome := transfer.outcome.result()) == ANSWERED:
                return status
            if outcome == CALLER_LEFT:
                self._gone = "caller"
                raise OffhookError("the caller hung up before the transfer was answered")
            if self._gone or not self._peer.call_control:
                await self._await_return()
        raise OffhookError(f"the transfer failed because {FAILURES[outcome]}")

    async def _await_return(self) -> None:
        try:
            if isinstance(self._peer, Telnyx) and self._peer.call_control:
                url = self._way_back.stream_url(self)
                await self._peer.stream_again(self._call, url, self._outbound)
            await asyncio.wait_for(self._back.wait(), self._manager.settings.connect_timeout)
        except (BackendError, TimeoutError) as error:
            self._gone = "dropped"
            raise OffhookError("the transfer failed, and the caller did not come back") from error

    def _rung(self, task: "asyncio.Task[str]") -> None:
        if task.cancelled():
            return
        if not task.exception():
            self._loop.call_later(_RESULT_WAIT, self.end, "transferred")
            return
        self.away = False
        if self._gone:
            self._loop.call_later(_RESULT_WAIT, self._left, self._gone)

    def _apologise(self, task: "asyncio.Task[str]") -> None:
        """The reply that asked for the transfer is gone, so it cannot tell of a failure."""
        if (session := self._session) and not (self.away or self._gone or self._reason):
            session.call.say(language(session.call.language).talk.apology)

    def _left(self, reason: str) -> None:
        """A transfer stops the stream, perhaps before the carrier's API has answered."""
        self._gone = reason
        if not self.away:
            super()._left(reason)

    # From the carrier

    async def _introduction(self) -> tuple[Mapping[str, str], int]:
        while (message := await self._next())["event"] != "start":
            if message["event"] == "stop":
                raise EOFError
            if message["event"] != "connected":
                self._warn("ignored a message before `start`", message["event"])
        try:
            start = self._peer.start(message)
        except (AttributeError, LookupError, TypeError, ValueError, OverflowError):
            raise OffhookError("the `start` message is malformed") from None
        if not self._session:  # else the caller is back from a transfer
            self._call, self._outbound = start.metadata, start.outbound
        self._envelope = start.envelope
        self._decode, self._encode = start.inbound.decoder(STT_RATE), self._outbound.encoder()
        return self._call, self._outbound.rate

    async def _listen(self, session: Session) -> None:
        while True:
            match message := await self._next():
                case {"event": "media" | "dtmf"} if self.away:
                    self._order = JitterBuffer[bytes]()  # it was not meant for the agent
                case {"event": "media", "media": {"track": "outbound" | "outbound_track"}}:
                    pass
                case {"event": "media", "media": {"payload": str()} as media}:
                    for payload in self._payloads(media):
                        await self._hear(session, self._decode(payload))
                case {"event": "mark", "mark": {"name": str(name)}}:
                    self._marks.returned(name)
                case {"event": "dtmf", "dtmf": {"digit": str() | int() as digit}}:
                    self._press(session, str(digit))
                case {"event": "stop"}:
                    if self.away:  # the call stays, but the carrier is waiting for our close
                        self._gone = "caller"
                        await self._socket.close()
                    return
                case {"event": "error"}:
                    self._warn("the carrier reported an error", str(message.get("payload")))
                case _:
                    self._warn("ignored an unknown or malformed event", message["event"])

    async def _next(self) -> dict[str, Any]:
        while True:
            message = await self._socket.receive()
            if message.type is WSMsgType.ERROR and not isinstance(message.data, TimeoutError):
                raise OffhookError(f"the stream broke: {message.data}")
            if message.type not in (WSMsgType.TEXT, WSMsgType.BINARY):
                raise EOFError
            await self._count()
            with suppress(ValueError, RecursionError):
                match json.loads(message.data):
                    case {"event": str()} as event:
                        return dict(event)
            self._warn("ignored a message that is not a JSON event")
            await self._count(len(message.data) / MAX_MESSAGE)

    def _payloads(self, media: Mapping[str, Any]) -> list[bytes]:
        try:
            payload = base64.b64decode(media["payload"], validate=True)
        except ValueError:
            self._warn("ignored audio that is not base64")
            return []
        chunk = str(media.get("chunk"))[-12:]
        if self._peer.in_order or not chunk.isdecimal():
            return [payload]
        ready = self._order.add(int(chunk) % 0x10000, payload, self._loop.time())
        return [each for each in ready if each]

    # To it

    def _speak(self) -> None:
        marks = self._marks
        marks.expire()
        for _ in range(_FRAMES_A_BEAT):
            if self.away or not (self._session and marks.room):
                return
            frame = self._session.frame()
            if frame is not None and marks.unplayed:  # else the call cleared it while it was pulled
                self._send("media", {"payload": base64.b64encode(self._encode(frame)).decode()})
            if name := marks.due(sound_ended=frame is None):
                self._send("mark", {"name": name})
            if frame is None:
                return

    def _send(self, event: str, body: dict[str, str] | None = None) -> None:
        message = {"event": event, **self._envelope, **({event: body} if body else {})}
        self._outbox.put_nowait(json.dumps(message, separators=(",", ":")))

    async def _write(self) -> None:
        while True:
            message = await self._outbox.get()
            with suppress(OSError):  # the reader sees the same
                await self._socket.send_str(message)

    async def _hang_up(self) -> None:
        try:
            if self.call_id and self._reason not in ("caller", "transferred"):
                await self._peer.hang_up(self._call)
        finally:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._socket.close(), _CLOSE_WAIT)
