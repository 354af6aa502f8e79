"""A Realtime session over a WebSocket, whose client plays the audio from a queue of its own."""

import asyncio
import json
from contextlib import suppress

from aiohttp import WSCloseCode, WSMsgType, web

from offhook.core.audio import FRAME_SECONDS
from offhook.core.events import Event
from offhook.http import bodies, keepalive
from offhook.http.rate_limit import RateLimit
from offhook.transports.leg import Transport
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
_FLUSH_WAIT = 2.0  # seconds for the last events to leave


class RealtimeSocket(Transport):
    """The client is taken to play each frame as soon as it can, until it says otherwise."""

    name = "realtime"
    paced = False

    def __init__(self, rules: Rules, plan: Plan, request: web.Request) -> None:
        self.listener = self._translator = Translator(rules, plan, self._send)
        self._request = request
        self._socket = web.WebSocketResponse(
            protocols=["realtime"],
            max_msg_size=MAX_MESSAGE,
            heartbeat=HEARTBEAT,
            compress=False,
            timeout=_FLUSH_WAIT,
        )
        if not self._socket.can_prepare(request):
            raise Fault("invalid_request", "this route takes a WebSocket")
        self._loop = asyncio.get_running_loop()
        self._outbox: asyncio.Queue[str] = asyncio.Queue()
        self._writing: asyncio.Task[None] | None = None
        self._unsent = 0
        self._plays_until = 0.0

    def on_open(self) -> None:
        self._translator.attach(self.leg)

    async def serve(self) -> web.StreamResponse:
        """Once the call has opened: accept the socket, and return when it has closed."""
        try:
            await self._socket.prepare(self._request)
            self._writing = self.leg.spawn(self._write())
            self.leg.spawn(self._read())
            self.leg.connect()
            with keepalive.watch(self._request):
                await self.leg.wait_closed()
        finally:
            self._on_disconnect()
        return self._socket

    # From the client. Its audio goes through the translator to the `InputBuffer`.

    async def _read(self) -> None:
        socket, limit = self._socket, RateLimit("events", EVENTS, _BURST)
        async for message in socket:
            if message.type in (WSMsgType.TEXT, WSMsgType.BINARY):
                self._translator.receive(message.data)
                while not self._translator.has_room or limit.take():
                    await asyncio.sleep(FRAME_SECONDS)
                    if not socket.closed:
                        socket._reset_heartbeat()  # its pong may be behind what we leave unread
        self._on_disconnect()

    def _on_disconnect(self) -> None:
        abnormal = self._socket.close_code in (None, WSCloseCode.ABNORMAL_CLOSURE)
        self.leg.end("dropped" if abnormal or self._socket.exception() else "caller")

    # To it

    def send_audio(self) -> None:
        translator, sink = self._translator, self.leg.sink
        response, frames = translator.response, []
        while response is translator.response and (frame := sink.pull_frame()) is not None:
            frames.append(frame)
        if frames and response and response is translator.response:
            response.audio(frames)

    def _send(self, event: Event) -> None:
        if self._unsent > _MAX_UNSENT:
            self._loop.call_soon(self.leg.end, "dropped")
        else:
            self._outbox.put_nowait(text := json.dumps(event))
            self._unsent += len(text)

    async def _write(self) -> None:
        with suppress(ConnectionError):
            while text := await self._outbox.get():
                await self._socket.send_str(text)
                self._unsent -= len(text)
            reason = self.leg.session.call.end_reason or ""
            code = WSCloseCode.INTERNAL_ERROR if reason == "error" else WSCloseCode.OK
            await self._socket.close(code=code, message=reason.encode())

    async def hang_up(self) -> None:
        self._outbox.put_nowait("")
        if self._writing:
            await asyncio.wait([self._writing], timeout=_FLUSH_WAIT)
            if not self._writing.done() or self._socket.exception():
                bodies.cut_off(self._request)

    # The client's playout queue

    @property
    def unplayed(self) -> float:
        return max(0.0, self._plays_until - self._loop.time())

    def wants(self, queued: float) -> bool:
        # A playout that is drained fades out, so its last frames stay until they are needed.
        return self.unplayed < (LEAD if queued > 2 * FRAME_SECONDS else _LOW)

    def taken(self) -> None:
        self._translator.sounded()
        self._plays_until = max(self._plays_until, self._loop.time()) + FRAME_SECONDS

    def clear(self) -> bool:
        self._plays_until = 0.0
        return True
