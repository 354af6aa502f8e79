"""A call on a carrier's WebSocket, where the far side queues the audio and returns marks."""

import asyncio
import base64
import json
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from aiohttp import WSMsgType, web

from offhook.core.audio import FRAME, HEARING_RATE
from offhook.core.errors import OffhookError
from offhook.media.jitter import JitterBuffer
from offhook.runtime.session import Session
from offhook.signaling.phone.bridge import Bridge
from offhook.signaling.phone.carriers import Telnyx, Twilio, destination
from offhook.signaling.phone.marks import Marks
from offhook.signaling.phone.tickets import Tickets
from offhook.signaling.switchboard import Switchboard

MAX_MESSAGE = 256 * 1024  # bytes: over 20 s of mu-law
_FRAMES_A_BEAT = 2  # the first goes at once, and the lead builds up behind it
_RESULT_WAIT = 0.02  # for whoever asked for a transfer to get its result before the call ends


class Stream(Bridge):
    def __init__(
        self,
        board: Switchboard,
        transport: asyncio.Transport,
        socket: web.WebSocketResponse,
        carrier: Twilio | Telnyx,
        announced: Tickets | None = None,
    ) -> None:
        """`announced` holds the ids of the calls that the carrier's webhook has told of."""
        super().__init__(board, transport, carrier.name)
        self._socket = socket
        self._peer = carrier
        self._announced = announced
        self._marks = Marks(self._loop)
        self._order = JitterBuffer[bytes]()
        self._outbox: asyncio.Queue[str] = asyncio.Queue()
        self._call: Mapping[str, str] = {}
        self._transfer: asyncio.Task[str] | None = None
        self._gone: str | None = None

    async def run(self) -> None:
        writing = asyncio.create_task(self._write())
        try:
            await super().run()
        finally:
            writing.cancel()
            await asyncio.wait([task for task in (writing, self._transfer) if task])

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
            await asyncio.sleep(FRAME)
        if self._reason or self._gone:
            raise OffhookError("the call has ended, so it was not transferred")
        if self._transfer and not (self._transfer.done() and self._transfer.exception()):
            raise OffhookError("the call is already being transferred")
        if "call_id" not in self._call:
            raise OffhookError("the carrier gave this call no id, so it cannot be transferred")
        # A barge-in cannot take the request back, so it must not lose the answer either.
        self._transfer = asyncio.create_task(self._peer.transfer(self._call, number))
        self._transfer.add_done_callback(
            lambda task: self._loop.call_later(_RESULT_WAIT, self._transferred, task)
        )
        return await asyncio.shield(self._transfer)

    def _transferred(self, task: "asyncio.Task[str]") -> None:
        if not (task.cancelled() or task.exception()):
            self.end("transferred")
        elif task is self._transfer:
            self._transfer = None
            if self._gone:
                self._left(self._gone)

    def _left(self, reason: str) -> None:
        """A carrier may stop the stream of a transferred call before its API has answered."""
        self._gone = reason
        if not self._transfer:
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
        self._call, self._envelope = start.metadata, start.envelope
        if self._announced and self._announced.redeem(self._call.get("call_id", "")) is not None:
            self.promised = True
        self._decode, self._encode = start.inbound.decoder(HEARING_RATE), start.outbound.encoder()
        return start.metadata, start.outbound.rate

    async def _listen(self, session: Session) -> None:
        while True:
            match message := await self._next():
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
            if not (self._session and marks.room):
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
        with suppress(OSError):  # the reader sees the same, and ends the call
            while True:
                await self._socket.send_str(await self._outbox.get())

    async def _hang_up(self) -> None:
        if self._reason in ("caller", "transferred"):
            await self._socket.close()
            return
        try:
            if "call_id" in self._call:
                await self._peer.hang_up(self._call)
        finally:
            await self._socket.close()
