"""The audio in a speech service's response, bare or in server-sent events."""

import base64
import json
import re
from collections.abc import AsyncGenerator, AsyncIterator, Mapping
from contextlib import AsyncExitStack, aclosing
from typing import Any

from aiohttp.helpers import parse_mimetype

from offhook.core.audio import Samples
from offhook.engines.service import Response, Service, error_message
from offhook.media.streams import Peekable, decode, is_raw
from offhook.media.wav import BadAudio, Layout, WavReader
from offhook.tts.clauses import Piece
from offhook.tts.remote.layouts import OPENAI_RATE, Layouts
from offhook.tts.remote.request import Progress, stamps

_MAX_EVENT = 16 * 2**20  # bytes
_EVENTS = re.compile(rb"(\xef\xbb\xbf)?\s*(data:|event:|id:|retry:|: ?[a-zA-Z]{2})")
_NEVER_RAW = re.compile(r"text/.*|image/.*|application/.*(json|xml)|audio/(mpeg|mp3|ogg|opus|flac)")


class Body:
    def __init__(
        self, service: Service, request: Mapping[str, Any], response: Response, layouts: Layouts
    ) -> None:
        self._service = service
        self._request = request
        self._response = response
        self._layouts = layouts
        headers = response.raw.headers
        stated = parse_mimetype(headers.get("Content-Type", "")).parameters
        self._rate = _number(headers.get("X-Audio-Sample-Rate") or stated.get("rate"))
        self._channels = _number(headers.get("X-Audio-Channels") or stated.get("channels"))
        self._stamps = stamps(_json(headers.get("X-Word-Timestamps", "")))

    async def pieces(self) -> AsyncGenerator[Piece, None]:
        progress, wav = Progress(self._response), WavReader()
        try:
            async with aclosing(self._audio(wav)) as audio:
                async for samples, rate in audio:
                    if not progress.seconds and self._request.get("response_format") == "wav":
                        self._layouts.learn(self._request, wav.layout)
                    progress.add(len(samples) / rate)
                    if self._stamps:
                        yield self._stamps
                        self._stamps = []
                    yield samples, rate
        except BadAudio as error:
            raise self._service.error(f"sent {error} instead of audio") from None
        yield self._stamps

    async def _audio(self, wav: WavReader) -> AsyncGenerator[tuple[Samples, int], None]:
        kind = self._response.raw.content_type
        async with AsyncExitStack() as stack:
            body = Peekable(await stack.enter_async_context(aclosing(self._chunks())))
            raw = not _NEVER_RAW.fullmatch(kind)
            if _EVENTS.match(await body.peek()) or kind == "text/event-stream":
                body = Peekable(await stack.enter_async_context(aclosing(self._unwrap(body))))
                raw = True
            layout = Layout(OPENAI_RATE)
            if raw and await is_raw(body):  # by now the first event may have stated the rate
                asked = _number(self._request.get("sample_rate"))
                layout = self._layouts.of(self._request, self._rate or asked)
            audio = decode(body, layout.rate, self._channels or layout.channels, raw, wav)
            async for piece in await stack.enter_async_context(aclosing(audio)):
                yield piece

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
                self._rate = _number(event.get("sample_rate")) or self._rate
                self._channels = _number(event.get("channels")) or self._channels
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


def _number(value: object) -> int | None:
    return int(str(value)) if re.fullmatch(r"[0-9]{1,9}", str(value)) else None
