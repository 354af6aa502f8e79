"""WebSocket `/v1/audio/speech/stream`: text in as it is written, speech out a unit at a time.

Reading, synthesis and sending are a task each, so a cancel is seen at once, and the next unit is
made while this one is sent.
"""

import asyncio
from dataclasses import replace
from typing import Any

from aiohttp import WSCloseCode, WSMessage, WSMsgType, web

from offhook.http.bodies import cut_off
from offhook.http.errors import Refusal
from offhook.speech_api import limits, wire
from offhook.speech_api.models import SessionConfig
from offhook.speech_api.outbox import Outbox
from offhook.speech_api.planning import Plan, Planner
from offhook.speech_api.units import Unit
from offhook.tts.text.splitter import Splitter

_SLICE = 256  # characters that the event loop splits in one go
_OVERHEAD = 8  # characters that anything in the queue counts for
_LEAST_CONFIG = 16 * 1024  # characters that any config counts for
_OF_THE_SOCKET = ("type", "stream", "stream_format", "stream_audio", "split_granularity")
_TICK = 1 / 30  # of the wait for a message: how often to look whether work is still going on


async def stream(planner: Planner, request: web.Request) -> web.StreamResponse:
    """A WebSocket that speaks text as it is written; its first message is a SessionConfig."""
    socket = web.WebSocketResponse(max_msg_size=planner.limits.json_bytes, compress=False)
    await socket.prepare(request)
    try:
        async with asyncio.TaskGroup() as tasks:
            await _Session(planner, socket, tasks).run()
        await socket.close(
            code=WSCloseCode.GOING_AWAY if planner.admission.closed else WSCloseCode.OK
        )
    except* (ConnectionError, TimeoutError):  # the client is gone, or reads no more
        cut_off(request)
    return socket


class _Session:
    _config: SessionConfig
    _plan: Plan

    def __init__(
        self, planner: Planner, socket: web.WebSocketResponse, tasks: asyncio.TaskGroup
    ) -> None:
        self._planner = planner
        self._limits = planner.limits
        self._socket = socket
        self._tasks = tasks
        self._outbox = Outbox(socket)
        self._configured = False
        self._splitter = Splitter()
        self._writing = False  # whether an utterance has had text and no end
        self._ended = 0  # utterances that the client has ended
        self._configs: dict[int, int] = {}  # their sizes, by the first utterance of each
        self._held = 0  # characters in the splitter
        self._start_speaking()

    async def run(self) -> None:
        sending = self._tasks.create_task(self._outbox.run())
        try:
            while message := await self._receive():
                try:
                    if not await self._handle(await _read(message), len(message.data)):
                        break
                except Refusal as error:
                    await self._send_error(str(error))
                    if not self._configured:
                        break
                await asyncio.sleep(0)
        finally:
            sending.cancel()
            self._speaking.cancel()

    async def _receive(self) -> WSMessage | None:
        """None at the end. A client that is waiting for its audio is not idle.

        A server that is draining ends the socket once no utterance is open.
        """
        patience = self._limits.idle if self._configured else self._limits.config_wait
        loop = asyncio.get_running_loop()
        since = loop.time()
        while loop.time() < since + patience:
            if self._planner.admission.closed and not (self._writing or self._owing):
                return None
            try:
                async with asyncio.timeout(patience * _TICK):
                    message = await self._socket.receive()
                return message if message.type in (WSMsgType.TEXT, WSMsgType.BINARY) else None
            except TimeoutError:
                if self._owing:
                    since = loop.time()
        awaited = "a message" if self._configured else "session.config"
        await self._send_error(f"timeout: waited {patience:g} s for {awaited}")
        return None

    @property
    def _owing(self) -> bool:
        return bool(self._queued) or self._outbox.finished < self._ended

    async def _send_error(self, message: str) -> None:
        async with asyncio.timeout(limits.UNREAD):
            await self._socket.send_json({"type": "error", "message": message})

    async def _handle(self, message: dict[str, Any], size: int) -> bool:
        """Whether to go on."""
        match message.get("type"):
            case "session.config":
                await self._configure(message, size)
            case _ if not self._configured:
                raise Refusal(400, "the first message must be session.config")
            case "input.text":
                await self._feed(message.get("text"))
            case "input.done":
                if not self._writing:  # text that was taken can always be ended
                    self._check_room(_OVERHEAD)
                self._enqueue(self._splitter.flush())
                self._put(None)
                self._writing, self._held, self._ended = False, 0, self._ended + 1
            case "input.cancel":
                await self._cancel()
            case "session.close":
                return False
            case other:
                raise Refusal(400, f"unknown message type {str(other)[:80]!r}")
        return True

    async def _configure(self, message: dict[str, Any], size: int) -> None:
        if self._writing:
            raise Refusal(400, "session.config must wait for input.done or input.cancel")
        size = max(size, _LEAST_CONFIG)
        waiting = range(self._outbox.finished, self._ended)
        self._configs = {first: each for first, each in self._configs.items() if first in waiting}
        if size + sum(self._configs.values()) > self._limits.configs:
            raise Refusal(429, f"at most {self._limits.configs:,} characters of configs may wait")
        config = wire.checked(SessionConfig, message)
        skipped = (*_OF_THE_SOCKET, "word_timestamps")
        plan = await self._planner.plan(
            config, {k: message[k] for k in message if k not in skipped}
        )
        if plan.remote and config.word_timestamps:
            plan = replace(plan, unused=["word_timestamps"])
        self._configs[self._ended] = size
        self._config, self._plan, self._configured = config, plan, True
        self._new_splitter()

    def _new_splitter(self) -> None:
        self._splitter = Splitter(self._config.split_granularity, language=self._plan.language)
        self._writing, self._held = False, 0

    async def _feed(self, text: object) -> None:
        if not isinstance(text, str):
            raise Refusal(400, "input.text needs a string as its text")
        self._check_room(len(text))
        self._writing = self._writing or bool(text)
        for start in range(0, len(text), _SLICE):
            units = self._splitter.feed(part := text[start : start + _SLICE])
            self._held = 0 if units else self._held + len(part)
            self._enqueue(units)
            await asyncio.sleep(0)

    def _check_room(self, more: int) -> None:
        if self._queued + self._held + more > limits.UNSPOKEN:
            raise Refusal(429, f"at most {limits.UNSPOKEN:,} characters may wait to be spoken")

    def _enqueue(self, texts: list[str]) -> None:
        for text in texts:
            self._put(Unit(text, self._config, self._plan, self._planner, self._outbox))

    def _put(self, unit: Unit | None) -> None:
        """None ends an utterance."""
        self._queued += _cost(unit)
        self._units.put_nowait(unit)

    async def _cancel(self) -> None:
        self._speaking.cancel()
        self._ended = max(self._ended + self._writing, self._outbox.finished + 1)
        self._outbox.cancel(self._ended)
        await asyncio.wait([self._speaking])
        self._new_splitter()
        self._start_speaking()

    def _start_speaking(self) -> None:
        self._units: asyncio.Queue[Unit | None] = asyncio.Queue()
        self._queued = 0
        self._speaking = self._tasks.create_task(self._speak())

    async def _speak(self) -> None:
        while True:
            if unit := await self._units.get():
                await unit.say()
            else:
                await self._outbox.put({"type": "session.done"})
            self._queued -= _cost(unit)
            await asyncio.sleep(0)


def _cost(unit: Unit | None) -> int:
    return _OVERHEAD + (len(unit.text) if unit else 0)


async def _read(message: WSMessage) -> dict[str, Any]:
    if message.type is not WSMsgType.TEXT:
        raise Refusal(400, "messages must be JSON text, not binary")
    if len(message.data) <= limits.CONFIG_MESSAGE:
        fields = await wire.parse(message.data, "the message")
        if len(message.data) <= limits.MESSAGE or fields.get("type") == "session.config":
            return fields
    most = f"{limits.MESSAGE:,} characters, or {limits.CONFIG_MESSAGE:,} for session.config"
    raise Refusal(413, f"the message is too large: it may have {most}")
