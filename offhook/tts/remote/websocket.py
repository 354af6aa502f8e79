"""A voice behind vLLM-Omni's WebSocket, `/audio/speech/stream`.

Each clause is one utterance on a socket of its own, taken from a pool. vLLM-Omni has no cancel
and never overlaps two units, so that is the one way to stop, and to work ahead, on every server.
A server that does take `input.cancel` keeps its sockets through a barge-in.

Only the chunks that carry word times state their true rate. Where there are none, one clause of
each voice is asked for as a WAV file, and its header gives the rate of all that follow.
"""

import asyncio
import base64
import re
import time
from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing, suppress
from typing import Any

import aiohttp

from offhook.core.audio import Samples
from offhook.core.errors import BackendError
from offhook.core.synthesizer import VoiceOptions
from offhook.engines.service import Response, Service, error_message
from offhook.media.wav import HEADER, BadAudio, Layout, PcmReader, WavReader
from offhook.tts.clauses import ClauseVoice, Piece
from offhook.tts.remote.layouts import OPENAI_RATE, Layouts
from offhook.tts.remote.request import Progress, RemoteVoice, stamps

_ROUTE = "/audio/speech/stream"
_MAX_IDLE = 25.0  # seconds: servers drop a socket after 30
_MAX_POOL = 16
_CANCEL_WAIT = 0.3  # seconds, after which a server is taken to have no cancel
_RETRY = 60.0  # seconds after which a server is tried again for what it seemed to lack
_NO_ALIGNER = re.compile(r"timestamp|align", re.IGNORECASE)
_MAX_MESSAGE = 16 * 2**20
Socket = aiohttp.ClientWebSocketResponse


class _Closed(BackendError):
    """The socket ended."""


class _Refused(BackendError):
    """The server sent an error before it began a unit."""


class _Unlabelled(BackendError):
    """The server ignored `word_timestamps`, and sent audio whose rate is not known yet."""


class SpeechSocket(ClauseVoice):
    def __init__(self, service: Service, voice: RemoteVoice | None = None) -> None:
        super().__init__(self._say, service.name)
        self._service = service
        self._voice = voice or RemoteVoice()
        self._idle: list[tuple[Socket, float]] = []
        self._layouts = Layouts(service.name, self._voice.rate)
        self._timestamps_from = self._cancels_from = 0.0  # when each may next be asked for
        self._closed = False
        self._cancelling: set[asyncio.Task[None]] = set()

    async def check(self) -> None:
        await self._service.check("audio/speech", {})

    async def aclose(self) -> None:
        self._closed = True
        await asyncio.gather(*self._cancelling)
        while self._idle:
            await _drop(self._idle.pop()[0])
        await self._service.aclose()

    async def _say(self, text: str, options: VoiceOptions) -> AsyncGenerator[Piece, None]:
        streams, socket = self._voice.streams(options), await self._reuse()
        fields = self._voice.fields(options, model=self._service.model)
        timed = streams and time.monotonic() >= self._timestamps_from
        timed, takes_wav = timed and self._voice.extra.get("word_timestamps", True), True
        while True:
            learning = streams and not timed and self._layouts.unknown(fields)
            whole = takes_wav and (learning or not streams)
            config = self._config(fields, streams and not whole, timed, whole)
            if whole and learning:  # a server that converts its pcm will convert this too
                config = {"sample_rate": OPENAI_RATE} | config
            utterance, reused = _Utterance(self._service, self._layouts, fields), socket is not None
            socket = socket or await self._service.websocket(_ROUTE, _MAX_MESSAGE)
            try:
                async with aclosing(utterance.run(socket, config, text)) as pieces:
                    async for piece in pieces:
                        yield piece
                if learning:
                    self._layouts.learn(fields, utterance.layout)
                socket = None if self._keep(socket) else socket
                return
            except (asyncio.CancelledError, GeneratorExit):
                if socket and not self._closed and time.monotonic() >= self._cancels_from:
                    self._cancelling.add(task := asyncio.create_task(self._cancel(socket)))
                    task.add_done_callback(self._cancelling.discard)
                    socket = None
                raise
            except _Unlabelled:
                timed = False
            except (_Closed, _Refused) as error:
                if utterance.sounded:
                    raise
                if reused and not utterance.begun:  # the server may have timed the socket out
                    continue
                if isinstance(error, _Closed) or not (timed or whole):
                    raise
                if timed and _NO_ALIGNER.search(str(error)):
                    self._timestamps_from = time.monotonic() + _RETRY
                timed, takes_wav = False, not whole
            finally:
                if socket:
                    await _drop(socket)
                socket = None

    def _config(
        self, fields: dict[str, Any], streamed: bool, timed: bool, wav: bool
    ) -> dict[str, Any]:
        config = {name: value for name, value in fields.items() if name != "word_timestamps"}
        config |= {"word_timestamps": True} if timed else {}
        format = "wav" if wav else "pcm"
        streamed = streamed and fields.get("stream_audio", True)
        return config | {
            "type": "session.config",
            "response_format": format,
            "stream_audio": streamed,
        }

    async def _cancel(self, socket: Socket) -> None:
        """Spares the next reply a handshake. The barge-in does not wait for it."""
        ended = False
        with suppress(OSError, aiohttp.ClientError, ValueError, RecursionError):
            async with asyncio.timeout(_CANCEL_WAIT):
                await socket.send_json({"type": "input.cancel"})
                async for frame in socket:
                    match frame.type is aiohttp.WSMsgType.TEXT and frame.json():
                        case {"type": "session.done", "cancelled": True}:
                            ended = True
                            break
        if not ended:
            self._cancels_from = time.monotonic() + _RETRY
        if not (ended and self._keep(socket)):
            await _drop(socket)

    def _keep(self, socket: Socket) -> bool:
        if room := len(self._idle) < _MAX_POOL:
            self._idle.append((socket, time.monotonic()))
        return room

    async def _reuse(self) -> Socket | None:
        while self._idle and time.monotonic() - self._idle[0][1] > _MAX_IDLE:
            await _drop(self._idle.pop(0)[0])
        return self._idle.pop()[0] if self._idle else None


async def _drop(socket: Socket) -> None:
    """Close at once: a server that is synthesizing would not answer the closing handshake."""
    with suppress(TimeoutError):
        async with asyncio.timeout(0):
            await socket.close()


class _Utterance:
    """One clause, which the server may split into several units."""

    def __init__(self, service: Service, layouts: Layouts, fields: dict[str, Any]) -> None:
        self.begun = False
        self.layout: Layout | None = None
        """As a WAV header stated it."""
        self._service = service
        self._layouts = layouts
        self._fields = fields
        self._deadlines = Response(service)
        self._progress = Progress(self._deadlines)
        self._start: dict[str, Any] = {}  # the unit's `audio.start`
        self._unit_start = 0.0
        self._timed = False
        self._rate = 0  # of the unit's `audio.chunk`s
        self._reader: PcmReader | WavReader | None = None

    @property
    def sounded(self) -> bool:
        return self._progress.seconds > 0

    async def run(
        self, socket: Socket, config: dict[str, Any], text: str
    ) -> AsyncGenerator[Piece, None]:
        self._timed = "word_timestamps" in config
        with suppress(ConnectionError):  # what the server said before it closed tells more
            for message in (config, {"type": "input.text", "text": text}, {"type": "input.done"}):
                await socket.send_json(message)
        while True:
            frame = await self._deadlines.within_deadline(socket.receive())
            if frame.type not in (aiohttp.WSMsgType.TEXT, aiohttp.WSMsgType.BINARY):
                raise _Closed(f"{self._service.name} dropped the connection")
            try:
                if frame.type is aiohttp.WSMsgType.BINARY:
                    pieces = list(self._binary(frame.data))
                elif (event := frame.json())["type"] == "session.done":
                    return
                else:
                    pieces = list(self._event(event))
            except BadAudio as error:
                raise self._service.error(f"sent {error}") from None
            except (ValueError, TypeError, KeyError, OverflowError, RecursionError):
                raise self._service.error("sent a message that is not of its protocol") from None
            for piece in pieces:
                yield piece

    def _event(self, event: dict[str, Any]) -> Iterator[Piece]:
        if event["type"] == "error" or event.get("error"):
            cause = error_message(event.get("message") or "no reason given")
            failure = self._service.error("failed", cause)
            raise _Refused(failure.summary, failure.detail)
        if event["type"] == "audio.start":
            self.begun, self._start, self._unit_start = True, event, self._progress.seconds
            self._rate, self._reader = 0, None
        elif event["type"] == "audio.chunk":
            if (rate := event.get("sample_rate")) and rate != self._rate:
                channels = event.get("channels") or self._start.get("channels") or 1
                self._rate, self._reader = rate, PcmReader(int(rate), channels)
            yield stamps(event.get("timestamps"), self._unit_start)
            if data := base64.b64decode(event.get("audio_b64") or "", validate=True):
                yield from self._binary(data)
        elif event["type"] == "audio.done" and self._reader:
            yield from self._counted(self._reader.flush())
            self._reader = None

    def _binary(self, data: bytes) -> Iterator[Piece]:
        self.begun = True
        self._reader = self._reader or (WavReader() if HEADER.match(data) else self._raw())
        yield from self._counted(self._reader.feed(data))
        if isinstance(self._reader, WavReader):
            self.layout = self._reader.layout

    def _raw(self) -> PcmReader:
        stated = self._start.get("sample_rate")
        stated = None if stated == OPENAI_RATE else stated  # vLLM-Omni says that of every model
        if not (stated or self.sounded) and self._timed and self._layouts.unknown(self._fields):
            raise _Unlabelled(f"{self._service.name} sent audio that states no rate")
        rate, channels = self._layouts.of(self._fields, stated)
        return PcmReader(int(rate), self._start.get("channels") or channels)

    def _counted(self, audio: Iterator[tuple[Samples, int]]) -> Iterator[Piece]:
        for samples, rate in audio:
            self._progress.add(len(samples) / rate)
            yield samples, rate
