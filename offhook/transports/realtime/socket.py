"""A Realtime session over a WebSocket, whose client plays the audio from a queue of its own."""

import asyncio
import json
from collections.abc import Mapping
from contextlib import suppress

from aiohttp import WSCloseCode, WSMsgType, web

from offhook.core.audio import FRAME_SECONDS
from offhook.core.events import Event
from offhook.http import bodies, keepalive
from offhook.http.rate_limit import RateLimit
from offhook.server.call_manager import CallManager
from offhook.transports.realtime.config import RATE
from offhook.transports.realtime.rules import Plan, Rules
from offhook.transports.realtime.translator import Translator
from offhook.transports.realtime.wire import Fault

LEAD = 1.0  # seconds by which the audio sent runs ahead of its playing
MAX_MESSAGE = 32 * 2**20  # leaves room to answer an append that is too large
_LOW = 0.1  # seconds of lead under which whatever is ready is sent
_MAX_UNSENT = 16 * 2**20  # characters that a client may leave unread
# Seconds of silence before a ping, which has half as long to be answered. OpenAI's SDK answers none
# while its application is not reading, but sends its own every 20 s.
HEARTBEAT = 20.0
EVENTS = 1_000  # a second. A client may send a file in small appends, so more wait their turn
_BURST = 5_000
_LAST_WORDS = 2.0  # seconds for the last events to leave


class SocketCall(Translator):
    """The client is taken to play each frame as soon as it can, until it says otherwise."""

    paced = False

    def __init__(self, manager: CallManager, rules: Rules, plan: Plan) -> None:
        super().__init__(rules, plan, self._post)
        self._manager = manager
        self._outbox: asyncio.Queue[str] = asyncio.Queue()
        self._unsent = 0
        self._plays_until = 0.0

    async def serve(self, request: web.Request, metadata: Mapping[str, str]) -> web.StreamResponse:
        socket = web.WebSocketResponse(
            protocols=["realtime"],
            max_msg_size=MAX_MESSAGE,
            heartbeat=HEARTBEAT,
            compress=False,
            timeout=_LAST_WORDS,
        )
        if not socket.can_prepare(request):
            raise Fault("invalid_request", "this route takes a WebSocket")
        session = await self._manager.open(metadata, RATE, self._release, self)
        tasks: list[asyncio.Task[None]] = []
        try:
            self.attach(session, self._manager.settings.greeting)
            await socket.prepare(request)
            writer = asyncio.create_task(self._write_out(socket))
            tasks += [writer, *map(asyncio.create_task, (self.run(), self._read(socket)))]
            if not session.ended.is_set():
                session.connect()
                self._manager.metronome.add(self._beat)
            with keepalive.watch(request):
                await session.ended.wait()
            self._outbox.put_nowait("")
            await asyncio.wait([writer], timeout=_LAST_WORDS)
            if not writer.done() or socket.exception():
                bodies.cut_off(request)
        finally:
            session.end(_why_closed(socket))
            for task in tasks:
                task.cancel()
        return socket

    @property
    def unplayed(self) -> float:
        return max(0.0, self._plays_until - self._loop.time())

    def wants(self, queued: float) -> bool:
        # A playout that is drained fades out, so its last frames stay until they are needed.
        return self.unplayed < (LEAD if queued > 2 * FRAME_SECONDS else _LOW)

    def taken(self) -> None:
        super().taken()
        self._plays_until = max(self._plays_until, self._loop.time()) + FRAME_SECONDS

    def clear(self) -> bool:
        self._plays_until = 0.0
        return True

    def _beat(self) -> None:
        try:
            response, frames = self.response, []
            while response is self.response and (frame := self.session.frame()) is not None:
                frames.append(frame)
            if frames and response and response is self.response:
                response.audio(frames)
        except Exception as error:
            self.session.crash(error)

    def _post(self, event: Event) -> None:
        if self._unsent > _MAX_UNSENT:
            self._loop.call_soon(self.session.end, "dropped")
        else:
            self._outbox.put_nowait(text := json.dumps(event))
            self._unsent += len(text)

    async def _write_out(self, socket: web.WebSocketResponse) -> None:
        with suppress(ConnectionError):
            while text := await self._outbox.get():
                await socket.send_str(text)
                self._unsent -= len(text)
            reason = self.session.call.end_reason or ""
            code = WSCloseCode.INTERNAL_ERROR if reason == "error" else WSCloseCode.OK
            await socket.close(code=code, message=reason.encode())

    async def _read(self, socket: web.WebSocketResponse) -> None:
        rate = RateLimit("events", EVENTS, _BURST)
        async for message in socket:
            if message.type in (WSMsgType.TEXT, WSMsgType.BINARY):
                self.receive(message.data)
                while not self.has_room or rate.take():
                    await asyncio.sleep(FRAME_SECONDS)
                    if not socket.closed:
                        socket._reset_heartbeat()  # its pong may be behind what we leave unread
        self.session.end(_why_closed(socket))

    async def _release(self) -> None:
        self._manager.metronome.remove(self._beat)


def _why_closed(socket: web.WebSocketResponse) -> str:
    lost = socket.exception() or socket.close_code in (None, WSCloseCode.ABNORMAL_CLOSURE)
    return "dropped" if lost else "caller"
