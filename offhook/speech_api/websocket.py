"""WebSocket `/v1/audio/speech/stream`: text in as it is written, speech out a unit at a time.

Reading, synthesis and sending are a task each, so a cancel is seen at once, and the next unit is
made while this one is sent.
"""

import asyncio
from base64 import b64encode
from collections import deque
from contextlib import aclosing, suppress
from dataclasses import dataclass, replace

from aiohttp import WSCloseCode, WSMessage, WSMsgType, web

from offhook.core.errors import BackendError
from offhook.http.bodies import cut_off
from offhook.http.errors import Refusal
from offhook.media.pcm import to_pcm16
from offhook.speech_api import dialogue, limits
from offhook.speech_api.http_io import Fields, checked, off_loop, parse
from offhook.speech_api.planning import PCM_SAMPLE_RATE, Plan, Planner
from offhook.speech_api.rendering import NothingToSay, make_clip, speak
from offhook.speech_api.schemas import SessionConfig
from offhook.tts.text.splitter import Splitter

_SLICE = 256  # characters that the event loop splits in one go
_OVERHEAD = 8  # characters that anything in the queue counts for
_LEAST_MESSAGE = 256  # bytes that any message in the outbox counts for
_LEAST_CONFIG = 16 * 1024  # characters that any config counts for
_NOT_FORWARDED = ("type", "stream", "stream_format", "stream_audio", "split_granularity")
_TICK = 1 / 30  # of the wait for a message: how often to look whether work is still going on


async def stream(planner: Planner, request: web.Request) -> web.StreamResponse:
    """A WebSocket that speaks text as it is written; its first message is a SessionConfig."""
    socket = web.WebSocketResponse(max_msg_size=planner.limits.json_bytes, compress=False)
    await socket.prepare(request)
    try:
        async with asyncio.TaskGroup() as tasks:
            await _Session(planner, socket, tasks).run()
        draining = planner.admission.closed
        await socket.close(code=WSCloseCode.GOING_AWAY if draining else WSCloseCode.OK)
    except* (ConnectionError, TimeoutError):  # the client is gone, or reads no more
        cut_off(request)
    return socket


class _Session:
    """Reads a client's messages, and splits its text into units."""

    _config: SessionConfig
    _plan: Plan

    def __init__(
        self, planner: Planner, socket: web.WebSocketResponse, tasks: asyncio.TaskGroup
    ) -> None:
        self._planner = planner
        self._limits = planner.limits
        self._socket = socket
        self._tasks = tasks
        self._outbox = _Outbox(socket)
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

    async def _handle(self, message: Fields, size: int) -> bool:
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
                self._enqueue(*self._splitter.flush(), None)
                self._writing, self._held, self._ended = False, 0, self._ended + 1
            case "input.cancel":
                await self._cancel()
            case "session.close":
                return False
            case other:
                raise Refusal(400, f"unknown message type {str(other)[:80]!r}")
        return True

    async def _configure(self, message: Fields, size: int) -> None:
        if self._writing:
            raise Refusal(400, "session.config must wait for input.done or input.cancel")
        size = max(size, _LEAST_CONFIG)
        waiting = range(self._outbox.finished, self._ended)
        self._configs = {first: each for first, each in self._configs.items() if first in waiting}
        if size + sum(self._configs.values()) > self._limits.configs:
            raise Refusal(429, f"at most {self._limits.configs:,} characters of configs may wait")
        config = checked(SessionConfig, message)
        body = {name: message[name] for name in message if name not in _NOT_FORWARDED}
        body.pop("word_timestamps", None)
        plan = await self._planner.plan(config, body)
        if plan.remote and config.word_timestamps:
            plan = replace(plan, unused=["word_timestamps"])
        if plan.remote and config.stream_audio:  # `audio.start` states any sample rate
            body = plan.body | {"stream_format": "audio"}
            plan = replace(plan, body=body, sample_rate=config.sample_rate)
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
            self._enqueue(*units)
            await asyncio.sleep(0)

    def _check_room(self, more: int) -> None:
        if self._queued + self._held + more > limits.UNSPOKEN:
            raise Refusal(429, f"at most {limits.UNSPOKEN:,} characters may wait to be spoken")

    def _enqueue(self, *texts: str | None) -> None:
        """None ends an utterance."""
        for text in texts:
            self._queued += _OVERHEAD + len(text or "")
            self._units.put_nowait((text, self._config, self._plan))

    async def _cancel(self) -> None:
        self._speaking.cancel()
        self._ended = max(self._ended + self._writing, self._outbox.finished + 1)
        self._outbox.cancel(self._ended)
        await asyncio.wait([self._speaking])
        self._new_splitter()
        self._start_speaking()

    def _start_speaking(self) -> None:
        self._units: asyncio.Queue[tuple[str | None, SessionConfig, Plan]] = asyncio.Queue()
        self._queued = 0
        self._speaking = self._tasks.create_task(self._speak())

    async def _speak(self) -> None:
        speaker = 1  # who goes on from one unit to the next
        while True:
            text, config, plan = await self._units.get()
            if text is None:
                await self._outbox.put({"type": "session.done"})
                speaker = 1
            else:
                plan, speaker = replace(plan, speaker=speaker), dialogue.turns(text, speaker)[-1][0]
                await _Unit(text, config, plan, self._planner, self._outbox).say()
            self._queued -= _OVERHEAD + len(text or "")
            await asyncio.sleep(0)


async def _read(message: WSMessage) -> Fields:
    if message.type is not WSMsgType.TEXT:
        raise Refusal(400, "messages must be JSON text, not binary")
    if len(message.data) <= limits.CONFIG_MESSAGE:
        fields = await parse(message.data, "the message")
        if len(message.data) <= limits.MESSAGE or fields.get("type") == "session.config":
            return fields
    most = f"{limits.MESSAGE:,} characters, or {limits.CONFIG_MESSAGE:,} for session.config"
    raise Refusal(413, f"the message is too large: it may have {most}")


class _Outbox:
    """Sends in order, and lets synthesis run a bounded way ahead.

    It numbers and counts what it really sends, so the counts hold after a cancel too.
    """

    def __init__(self, socket: web.WebSocketResponse) -> None:
        self.finished = 0
        """How many utterances have had their `session.done`."""
        self._socket = socket
        self._queue: deque[tuple[Fields | None, bytes]] = deque()
        self._weight = 0
        self._changed = asyncio.Event()
        self._cancelled = 0  # every utterance before this one is to end at once
        self._sentences = 0
        self._start: Fields | None = None  # the `audio.start` of the unit that is open
        self._bytes = self._chunks = 0  # of that unit

    async def put(self, message: Fields | None, audio: bytes = b"") -> None:
        """Audio with no message is sent as binary."""
        while self._weight >= limits.UNSENT:
            await self._change()
        self._queue.append((message, audio))
        self._weight += len(audio) + _LEAST_MESSAGE
        self._changed.set()

    def cancel(self, utterances: int) -> None:
        """Drop what waits, and end each of the first `utterances` that has not ended."""
        self._queue.clear()
        self._weight, self._cancelled = 0, utterances
        self._changed.set()

    async def run(self) -> None:
        while True:
            if self.finished < self._cancelled:
                if self._start:
                    await self._send({"type": "audio.done", "error": False, "cancelled": True})
                await self._send({"type": "session.done", "cancelled": True})
            elif self._queue:
                message, audio = self._queue.popleft()
                self._weight -= len(audio) + _LEAST_MESSAGE
                self._changed.set()
                await self._send(message, audio)
            else:
                await self._change()

    async def _change(self) -> None:
        self._changed.clear()
        await self._changed.wait()

    async def _send(self, message: Fields | None, audio: bytes = b"") -> None:
        self._bytes += len(audio)
        async with asyncio.timeout(limits.UNREAD):
            if message:
                await self._socket.send_json(message | self._count(message, audio))
            else:
                await self._socket.send_bytes(audio)

    def _count(self, message: Fields, audio: bytes) -> Fields:
        """The fields that say where the message stands."""
        fields: Fields = {"utterance_index": self.finished, "sentence_index": self._sentences}
        match message["type"]:
            case "audio.start":
                self._start, self._bytes, self._chunks = message, 0, 0
            case "audio.chunk" if self._start:
                fields["sample_rate"] = sample_rate = self._start["sample_rate"]
                fields["chunk_id"], self._chunks = self._chunks, self._chunks + 1
                fields["chunk_start_ms"] = (self._bytes - len(audio)) * 500 // sample_rate
                fields["chunk_end_ms"] = self._bytes * 500 // sample_rate
                fields["audio_b64"] = b64encode(audio).decode()
            case "audio.done":
                fields["total_bytes"] = self._bytes
                self._start, self._sentences = None, self._sentences + 1
            case "error" if not self._start:  # a unit that never started
                self._sentences += 1
            case "error" if self._bytes:
                fields |= {"partial_audio": True, "action": "discard"}
            case "session.done":
                fields["total_sentences"] = fields.pop("sentence_index")
                self.finished, self._sentences = self.finished + 1, 0
        return fields


@dataclass
class _Unit:
    """One sentence or clause, from its `audio.start` to its `audio.done`."""

    text: str
    config: SessionConfig
    plan: Plan
    planner: Planner
    outbox: _Outbox
    started: bool = False

    async def say(self) -> None:
        config, failure = self.config, None
        if config.word_timestamps and not config.stream_audio:
            message = "word_timestamps needs stream_audio and response_format pcm"
            return await self.outbox.put({"type": "error", "message": message})
        try:
            with suppress(NothingToSay):  # such as an emoji: a unit with no audio
                attempt = self._stream if config.stream_audio else self._whole
                await self.planner.serve(self.plan, attempt)
        except Exception as error:
            failure = {"type": "error", "message": str(self.planner.refusal(error))}
        await self._start((config.sample_rate or PCM_SAMPLE_RATE) if config.stream_audio else None)
        if failure:
            await self.outbox.put(failure)
        await self.outbox.put({"type": "audio.done", "error": bool(failure)})

    async def _start(self, sample_rate: int | None) -> None:
        """Put off until there is audio, when its true sample rate is known."""
        if not self.started:
            self.started = True
            start = {
                "type": "audio.start",
                "sentence_text": self.text,
                "format": self.config.format,
                "sample_rate": sample_rate,
                "word_timestamps": self.config.word_timestamps,
                "unused": self.plan.unused,
            }
            await self.outbox.put({name: value for name, value in start.items() if value})

    async def _whole(self, plan: Plan) -> None:
        self.plan = plan
        async with make_clip(plan, self.text, self.planner.limits.unit_bytes) as clip:
            data = await off_loop(clip.file.read)
        await self._start(clip.sample_rate)
        await self.outbox.put(None, data)

    async def _stream(self, plan: Plan) -> None:
        self.plan, timed = plan, self.config.word_timestamps
        try:
            async with aclosing(speak(plan, self.text)) as pieces:
                async for piece in pieces:
                    await self._start(piece.sample_rate)
                    chunk = {"type": "audio.chunk", "timestamps": piece.words or None}
                    await self.outbox.put(chunk if timed else None, to_pcm16(piece.audio))
        except BackendError as error:
            if self.started:  # too late for another voice, which would repeat words
                raise self.planner.refusal(error) from None
            raise
        if timed and self.started:
            # vLLM-Omni's last chunk. Its client joins the lists of all chunks, so no word repeats.
            last: Fields = {"type": "audio.chunk", "timestamps": None if plan.remote else []}
            await self.outbox.put(last)
