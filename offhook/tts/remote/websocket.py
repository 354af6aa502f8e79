"""A voice behind vLLM-Omni's WebSocket, `/audio/speech/stream`.

Each clause is one utterance on a socket of its own, taken from a pool. vLLM-Omni has no cancel
and never overlaps two units, so that is the one way to stop, and to work ahead, on every server.
A server that does take `input.cancel` keeps its sockets through a barge-in.

Only the chunks that carry word times state their true rate. Where there are none, one clause of
each voice is asked for as a WAV file, and its header gives the rate of all that follow.
"""

import asyncio
import re
import time
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing, suppress
from typing import Any

import aiohttp

from offhook.core.errors import BackendError
from offhook.core.synthesizer import VoiceOptions
from offhook.core.validation import read_object
from offhook.engines.service import Response, Service, error_message
from offhook.media.streams import BadAudio, Layout, Peekable
from offhook.tts.clauses import ClauseVoice, Piece
from offhook.tts.remote.body import MAX_EVENT, Answer
from offhook.tts.remote.request import OPENAI_SAMPLE_RATE, Layouts, RemoteVoice

_ROUTE = "/audio/speech/stream"
_MAX_IDLE = 25.0  # seconds: servers drop a socket after 30
_MAX_POOL = 16
_RETRY = 60.0  # seconds after which a server is tried again for what it seemed to lack
_NO_ALIGNER = re.compile(r"timestamp|align", re.IGNORECASE)
Socket = aiohttp.ClientWebSocketResponse


class _Closed(BackendError):
    """The socket ended."""


class _Refused(BackendError):
    """The server sent an error before it began a unit."""


class _Unlabelled(BackendError):
    """The server ignored `word_timestamps`, and sent audio whose rate is not known yet."""


class SpeechSocket(ClauseVoice):
    cancel_wait = 0.3  # seconds, after which a server is taken to have no cancel

    def __init__(self, service: Service, voice: RemoteVoice | None = None) -> None:
        super().__init__(self._say, service.name)
        self._service = service
        self._voice = voice or RemoteVoice()
        self._idle: list[tuple[Socket, float]] = []
        self._layouts = Layouts(service.name, self._voice.sample_rate)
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
            config = {name: value for name, value in fields.items() if name != "word_timestamps"}
            config |= {"word_timestamps": True} if timed else {}
            config |= {
                "type": "session.config",
                "response_format": "wav" if whole else "pcm",
                "stream_audio": streams and not whole and fields.get("stream_audio", True),
            }
            if whole and learning:  # a server that converts its pcm will convert this too
                config = {"sample_rate": OPENAI_SAMPLE_RATE} | config
            utterance = _Utterance(self._service, fields, Response(self._service), self._layouts)
            reused = socket is not None
            socket = socket or await self._service.websocket(_ROUTE, MAX_EVENT)
            try:
                async with aclosing(utterance.run(socket, config, text)) as pieces:
                    async for piece in pieces:
                        yield piece
                if learning:
                    self._layouts.learn(fields, utterance.header)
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
                if utterance.seconds:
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

    async def _cancel(self, socket: Socket) -> None:
        """Spares the next reply a handshake. The barge-in does not wait for it."""
        ended = False
        with suppress(OSError, aiohttp.ClientError, BadAudio):
            async with asyncio.timeout(self.cancel_wait):
                await socket.send_json({"type": "input.cancel"})
                async for frame in socket:
                    match frame.type is aiohttp.WSMsgType.TEXT and _event(frame.data):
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


class _Utterance(Answer):
    """One clause, which the server may split into several units."""

    begun = _ended = _timed = False

    async def run(
        self, socket: Socket, config: dict[str, Any], text: str
    ) -> AsyncGenerator[Piece, None]:
        self._timed = "word_timestamps" in config
        with suppress(ConnectionError):  # what the server said before it closed tells more
            for message in (config, {"type": "input.text", "text": text}, {"type": "input.done"}):
                await socket.send_json(message)
        while not self._ended:
            async with aclosing(self._decode(Peekable(self._unit(socket)))) as pieces:
                async for piece in pieces:
                    yield piece

    async def _unit(self, socket: Socket) -> AsyncIterator[bytes]:
        """The bytes up to the next `audio.done`."""
        offset = self.seconds
        self._sample_rate = self._channels = 0
        while True:
            frame = await self._response.within_deadline(socket.receive())
            if frame.type is aiohttp.WSMsgType.BINARY:
                self.begun = True
                yield frame.data
                continue
            if frame.type is not aiohttp.WSMsgType.TEXT:
                raise _Closed(f"{self._service.name} dropped the connection")
            match event := _event(frame.data):
                case _ if event["type"] == "error" or event.get("error"):
                    cause = error_message(event.get("message") or "no reason given")
                    failure = self._service.error("failed", cause)
                    raise _Refused(failure.summary, failure.detail)
                case {"type": "audio.start"}:
                    self.begun, stated = True, event.get("sample_rate")
                    # vLLM-Omni states OpenAI's sample rate here for every model.
                    self._note(stated != OPENAI_SAMPLE_RATE and stated, event.get("channels"))
                case {"type": "audio.chunk"}:
                    self.begun = True
                    yield self._unpack(event, "audio_b64", offset)
                case {"type": "audio.done" | "session.done" as kind}:
                    self._ended = kind == "session.done"
                    return

    def _raw(self) -> Layout:
        unknown = not self._sample_rate and self._layouts.unknown(self._request)
        if unknown and self._timed and not self.seconds:
            raise _Unlabelled(f"{self._service.name} sent audio that states no sample rate")
        return super()._raw()


def _event(text: str) -> dict[str, Any]:
    with suppress(ValueError):
        if "type" in (event := read_object(text, "it", lenient=True)):
            return event
    raise BadAudio("a message that is not of its protocol")
