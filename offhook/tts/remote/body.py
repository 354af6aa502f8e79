"""The audio in a speech service's response, bare or in server-sent events."""

import base64
import re
from collections.abc import AsyncGenerator, AsyncIterator, Mapping
from contextlib import AsyncExitStack, aclosing, suppress
from typing import Any

from aiohttp.helpers import parse_mimetype

from offhook.core.audio import Samples
from offhook.core.validation import read_json
from offhook.engines.service import Response, Service, error_message
from offhook.engines.sse import DONE, BadEvent, json_events
from offhook.media.streams import Peekable, decode
from offhook.media.wav import BadAudio, Layout, WavReader
from offhook.tts.clauses import Piece
from offhook.tts.remote.layouts import Layouts
from offhook.tts.remote.request import Progress, stamps
from offhook.tts.word_times import Stamp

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
        self._sample_rate = _number(headers.get("X-Audio-Sample-Rate") or stated.get("rate"))
        self._channels = _number(headers.get("X-Audio-Channels") or stated.get("channels"))
        self._stamps: list[Stamp] = []
        with suppress(ValueError):
            self._stamps = stamps(read_json(headers.get("X-Word-Timestamps", ""), lenient=True))

    async def pieces(self) -> AsyncGenerator[Piece, None]:
        progress, wav = Progress(self._response), WavReader()
        try:
            async with aclosing(self._audio(wav)) as audio:
                async for samples, sample_rate in audio:
                    if not progress.seconds and self._request.get("response_format") == "wav":
                        self._layouts.learn(self._request, wav.layout)
                    progress.add(len(samples) / sample_rate)
                    if self._stamps:
                        yield self._stamps
                        self._stamps = []
                    yield samples, sample_rate
        except BadAudio as error:
            summary = f"sent {error.summary} instead of audio"
            raise self._service.error(summary, error_message(error.detail)) from None
        except BadEvent as error:
            raise self._service.error(f"sent {error} instead of audio") from None
        yield self._stamps

    async def _audio(self, wav: WavReader) -> AsyncGenerator[tuple[Samples, int], None]:
        kind = self._response.raw.content_type
        async with AsyncExitStack() as stack:
            body = Peekable(await stack.enter_async_context(aclosing(self._chunks())))
            raw = None if _NEVER_RAW.fullmatch(kind) else self._layout
            if _EVENTS.match(await body.peek()) or kind == "text/event-stream":
                body = Peekable(await stack.enter_async_context(aclosing(self._unwrap(body))))
                raw = self._layout
            async for piece in await stack.enter_async_context(aclosing(decode(body, raw, wav))):
                yield piece

    def _layout(self) -> Layout:
        """Of bare samples. When this is asked, the first event may have stated it."""
        asked = _number(self._request.get("sample_rate"))
        sample_rate, channels = self._layouts.of(self._request, self._sample_rate or asked)
        return Layout(sample_rate, self._channels or channels)

    async def _chunks(self) -> AsyncGenerator[bytes, None]:
        while chunk := await self._response.receive():
            yield chunk

    async def _unwrap(self, body: AsyncIterator[bytes]) -> AsyncGenerator[bytes, None]:
        done = False
        async with aclosing(json_events(body, _MAX_EVENT)) as events:
            async for event in events:
                if event.get("error") or str(event.get("type")).endswith("error"):
                    raise self._service.error("failed", error_message(event))
                done |= event is DONE or event.get("type") == "speech.audio.done"
                self._sample_rate = _number(event.get("sample_rate")) or self._sample_rate
                self._channels = _number(event.get("channels")) or self._channels
                self._stamps += stamps(event.get("timestamps"))
                try:
                    yield base64.b64decode(event.get("audio") or "", validate=True)
                except (ValueError, TypeError):
                    raise BadAudio("an event that is not base64") from None
        if not done:
            raise self._service.error("ended its audio before finishing it")


def _number(value: object) -> int | None:
    return int(str(value)) if re.fullmatch(r"[0-9]{1,9}", str(value)) else None
