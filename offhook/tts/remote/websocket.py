"""A voice behind vLLM-Omni's WebSocket, `/audio/speech/stream`.

Each clause is one utterance on a socket of its own, taken from a pool. vLLM-Omni has no cancel
and never overlaps two units, so that is the one way to stop, and to work ahead, on every server.
A server that does take `input.cancel` keeps its sockets through a barge-in.
"""

import asyncio
import base64
import time
from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing, suppress
from typing import Any

import aiohttp

from offhook.core.errors import BackendError
from offhook.core.service import Response, Service, error_message
from offhook.core.synthesizer import VoiceOptions
from offhook.media.wav import BadAudio, PcmReader
from offhook.tts.clauses import ClauseVoice, Piece
from offhook.tts.remote.request import RemoteVoice, stamps

_ROUTE = "/audio/speech/stream"
_MAX_IDLE = 25.0  # seconds: servers drop a socket after 30
_MAX_POOL = 16
_CANCEL_WAIT = 0.3  # seconds, after which a server is taken to have no cancel
_MAX_MESSAGE = 16 * 2**20
Socket = aiohttp.ClientWebSocketResponse


class _Closed(BackendError):
    """The socket ended."""


class _Refused(BackendError):
    """The server sent an error before it began a unit."""


class SpeechSocket(ClauseVoice):
    def __init__(self, service: Service, voice: RemoteVoice | None = None) -> None:
        super().__init__(self._say, service.name)
        self._service = service
        self._voice = voice or RemoteVoice()
        self._idle: list[tuple[Socket, float]] = []
        self._timestamps = self._cancels = True  # until the server shows otherwise
        self._cancelling: set[asyncio.Task[None]] = set()

    async def aclose(self) -> None:
        self._cancels = False
        await asyncio.gather(*self._cancelling)
        while self._idle:
            await _drop(self._idle.pop()[0])

    async def _say(self, text: str, options: VoiceOptions) -> AsyncGenerator[Piece, None]:
        streams = self._voice.streams(options)
        timestamps, socket = self._timestamps, await self._reuse()
        while True:
            config = self._voice.fields(
                options,
                model=self._service.model,
                stream_audio=streams,
                word_timestamps=(streams and timestamps) or None,
            )
            config |= {"type": "session.config", "response_format": "pcm"}
            utterance, reused = _Utterance(self._service, self._voice.rate), socket is not None
            socket = socket or await self._service.websocket(_ROUTE, _MAX_MESSAGE)
            try:
                async with aclosing(utterance.run(socket, config, text)) as pieces:
                    async for piece in pieces:
                        yield piece
                self._timestamps &= timestamps
                socket = None if self._keep(socket) else socket
                return
            except (asyncio.CancelledError, GeneratorExit):
                if self._cancels and socket:
                    self._cancelling.add(task := asyncio.create_task(self._cancel(socket)))
                    task.add_done_callback(self._cancelling.discard)
                    socket = None
                raise
            except (_Closed, _Refused) as error:
                if utterance.begun or not (reused or (timestamps and isinstance(error, _Refused))):
                    raise
                timestamps &= reused  # a fresh socket's refusal: the server may have no aligner
            finally:
                if socket:
                    await _drop(socket)
                socket = None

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
        self._cancels &= ended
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

    def __init__(self, service: Service, rate: int) -> None:
        self.begun = False
        self._service = service
        self._rate = self._default_rate = rate
        self._reader = PcmReader(rate)
        self._seconds = self._unit_start = 0.0

    async def run(
        self, socket: Socket, config: dict[str, Any], text: str
    ) -> AsyncGenerator[Piece, None]:
        deadlines = Response(self._service)
        with suppress(ConnectionError):  # what the server said before it closed tells more
            for message in (config, {"type": "input.text", "text": text}, {"type": "input.done"}):
                await socket.send_json(message)
        while True:
            frame = await deadlines.within_deadline(socket.receive())
            if frame.type not in (aiohttp.WSMsgType.TEXT, aiohttp.WSMsgType.BINARY):
                raise _Closed(self._service.error("dropped the connection"))
            before = self._seconds
            try:
                if frame.type is aiohttp.WSMsgType.BINARY:
                    pieces = list(self._audio(frame.data))
                elif (event := frame.json())["type"] == "session.done":
                    return
                else:
                    pieces = list(self._event(event))
            except BadAudio as error:
                raise self._service.error(f"sent {error}") from None
            except (ValueError, TypeError, KeyError, OverflowError, RecursionError):
                raise self._service.error("sent a message that is not of its protocol") from None
            if self._seconds > before:
                deadlines.progressed()
            for piece in pieces:
                yield piece

    def _event(self, event: dict[str, Any]) -> Iterator[Piece]:
        if event["type"] == "error" or event.get("error"):
            cause = error_message(event.get("message") or "no reason given")
            raise _Refused(self._service.error(f"failed: {cause}"))
        if event["type"] == "audio.start":
            self.begun, self._unit_start = True, self._seconds
            # vLLM-Omni says 24,000 here whatever the model, so a rate that the user gave wins.
            stated = event.get("sample_rate") or self._default_rate
            self._use(self._default_rate if stated == 24_000 else stated, event)
        elif event["type"] == "audio.chunk":
            self._use(event.get("sample_rate") or self._rate, event)
            yield stamps(event.get("timestamps"), self._unit_start)
            yield from self._audio(base64.b64decode(event.get("audio_b64") or "", validate=True))

    def _use(self, rate: int, event: dict[str, Any]) -> None:
        if rate != self._rate or event["type"] == "audio.start":
            self._rate, self._reader = int(rate), PcmReader(int(rate), event.get("channels") or 1)

    def _audio(self, data: bytes) -> Iterator[Piece]:
        self.begun = True
        for samples, rate in self._reader.feed(data):
            self._seconds += len(samples) / rate
            yield samples, rate
