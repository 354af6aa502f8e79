"""A voice behind an OpenAI-style `/audio/speech`: one request a clause."""

import base64
import json
import re
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import AsyncExitStack, aclosing
from typing import Any

from aiohttp.helpers import parse_mimetype

from offhook.core.service import Refused, Response, Service, error_message
from offhook.core.synthesizer import VoiceOptions
from offhook.media.streams import Peekable, decode
from offhook.media.wav import BadAudio
from offhook.tts.clauses import ClauseVoice, Piece
from offhook.tts.remote.request import RemoteVoice, stamps

_MAX_EVENT = 16 * 2**20  # bytes
_PROGRESS = 0.1  # seconds of audio that put off the stall deadline, so that a trickle cannot
_EVENTS = re.compile(rb"(\xef\xbb\xbf)?\s*(data:|event:|id:|retry:|: ?[a-zA-Z]{2})")
_NEVER_RAW = re.compile(r"text/.*|image/.*|application/.*(json|xml)|audio/(mpeg|mp3|ogg|opus|flac)")
_WANTS_VOICE = re.compile(r"\bvoice\b")


class SpeechEndpoint(ClauseVoice):
    def __init__(self, service: Service, voice: RemoteVoice | None = None) -> None:
        super().__init__(self._say, service.name)
        self._service = service
        self._voice = voice or RemoteVoice()
        self._required: dict[str, str] = {}

    async def _say(self, text: str, options: VoiceOptions) -> AsyncGenerator[Piece, None]:
        # `stream_format` without `stream` means the same to every version of vLLM-Omni.
        streams = "audio" if self._voice.streams(options) else None
        fields = self._voice.fields(options, model=self._service.model, stream_format=streams)
        async with AsyncExitStack() as stack:
            response = await self._post(stack, fields | {"input": text})
            pieces = read_audio(self._service, response, self._voice.rate)
            async for piece in await stack.enter_async_context(aclosing(pieces)):
                yield piece

    async def _post(self, stack: AsyncExitStack, request: dict[str, Any]) -> Response:
        """OpenAI insists on a voice, and vLLM-Omni refuses OpenAI's: so name one only if told."""
        post, request = self._service.post, self._required | request
        try:
            return await stack.enter_async_context(post("audio/speech", json=request))
        except Refused as refusal:
            wants_voice = refusal.status in (400, 422) and _WANTS_VOICE.search(str(refusal))
            if "voice" in request or not wants_voice:
                raise
        required = {"voice": "alloy"}
        response = await stack.enter_async_context(post("audio/speech", json=required | request))
        self._required = required
        return response


async def read_audio(
    service: Service, response: Response, rate: int
) -> AsyncGenerator[Piece, None]:
    """A response's audio, bare or in server-sent events. `rate` is for PCM that states none."""
    seconds = goal = 0.0
    try:
        async with aclosing(_Body(service, response, rate).pieces()) as pieces:
            async for piece in pieces:
                if isinstance(piece, tuple):
                    seconds += len(piece[0]) / piece[1]
                if seconds > goal:
                    response.progressed()
                    goal = seconds + _PROGRESS
                yield piece
    except BadAudio as error:
        raise service.error(f"sent {error} instead of audio") from None


class _Body:
    def __init__(self, service: Service, response: Response, rate: int) -> None:
        self._service = service
        self._response = response
        headers = response.raw.headers
        stated = parse_mimetype(headers.get("Content-Type", "")).parameters
        self._rate = _number(headers.get("X-Audio-Sample-Rate") or stated.get("rate"), rate)
        self._channels = _number(headers.get("X-Audio-Channels") or stated.get("channels"), 1)
        self._stamps = stamps(_json(headers.get("X-Word-Timestamps", "")))

    async def pieces(self) -> AsyncGenerator[Piece, None]:
        kind = self._response.raw.content_type
        async with AsyncExitStack() as stack:
            body = Peekable(await stack.enter_async_context(aclosing(self._chunks())))
            raw = not _NEVER_RAW.fullmatch(kind)
            if _EVENTS.match(await body.peek()) or kind == "text/event-stream":
                body = Peekable(await stack.enter_async_context(aclosing(self._unwrap(body))))
                raw = True
                await body.peek(1)  # the first event may state the rate
            audio = decode(body, self._rate, self._channels, raw)
            async for piece in await stack.enter_async_context(aclosing(audio)):
                if self._stamps:
                    yield self._stamps
                    self._stamps = []
                yield piece
            yield self._stamps

    async def _chunks(self) -> AsyncGenerator[bytes, None]:
        while chunk := await self._response.receive():
            yield chunk

    async def _unwrap(self, body: AsyncIterator[bytes]) -> AsyncGenerator[bytes, None]:
        done = False
        async with aclosing(self._data(body)) as events:
            async for data in events:
                event = {"type": "speech.audio.done"} if data == b"[DONE]" else _json(data)
                if not isinstance(event, dict):
                    raise BadAudio("an event that is not a JSON object")
                if event.get("error") or str(event.get("type")).endswith("error"):
                    raise self._service.error(f"failed: {error_message(event)}")
                done |= event.get("type") == "speech.audio.done"
                self._rate = _number(event.get("sample_rate"), self._rate)
                self._channels = _number(event.get("channels"), self._channels)
                self._stamps += stamps(event.get("timestamps"))
                try:
                    yield base64.b64decode(event.get("audio") or "", validate=True)
                except (ValueError, TypeError):
                    raise BadAudio("an event that is not base64") from None
        if not done:
            raise self._service.error("ended its audio before finishing it")

    async def _data(self, body: AsyncIterator[bytes]) -> AsyncGenerator[bytes, None]:
        """The data of each event."""
        line, data = bytearray(), bytearray()
        async for chunk in body:
            *ended, rest = chunk.split(b"\n")
            for piece in ended:
                line += piece
                if line.startswith(b"data:"):
                    data += line[5:].strip()
                elif data and not line.strip():
                    yield bytes(data)
                    data.clear()
                line.clear()
            line += rest
            if len(line) + len(data) > _MAX_EVENT:
                raise BadAudio(f"an event of over {_MAX_EVENT} bytes")
        if data := data + line.removeprefix(b"data:").strip():
            yield bytes(data)


def _json(text: str | bytes) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return None


def _number(value: object, default: int) -> int:
    return int(str(value)) if re.fullmatch(r"[0-9]{1,9}", str(value)) else default
