"""The audio and word times in a speech service's answer."""

import base64
import re
from collections.abc import AsyncGenerator, AsyncIterator, Mapping
from contextlib import aclosing, suppress
from typing import Any

from aiohttp.helpers import parse_mimetype

from offhook.core.validation import read_json
from offhook.engines.service import Response, Service, error_message
from offhook.engines.sse import DONE, BadEvent, json_events
from offhook.media.streams import BadAudio, Layout, Peekable, decode
from offhook.tts.clauses import Piece
from offhook.tts.remote.request import Layouts
from offhook.tts.word_times import Stamp

MAX_EVENT = 16 * 2**20  # bytes
_PROGRESS = 0.5  # seconds of audio that put off the stall deadline, so that a trickle cannot
_EVENTS = re.compile(rb"(\xef\xbb\xbf)?\s*(data:|event:|id:|retry:|: ?[a-zA-Z]{2})")
_NEVER_RAW = re.compile(r"text/.*|image/.*|application/.*(json|xml)|audio/(mpeg|mp3|ogg|opus|flac)")


class Answer:
    """The answer to one request. The routes differ only in how they wrap its bytes."""

    def __init__(
        self, service: Service, request: Mapping[str, Any], response: Response, layouts: Layouts
    ) -> None:
        self.seconds = 0.0
        self.header: Layout | None = None
        """As a WAV header stated it."""
        self._service = service
        self._request = request
        self._response = response
        self._layouts = layouts
        self._sample_rate = self._channels = 0  # of bare samples, where the answer states them
        self._stamps: list[Stamp] = []
        self._goal = 0.0

    async def _decode(self, body: Peekable, raw: bool = True) -> AsyncGenerator[Piece, None]:
        """`raw` is whether bytes of no known format are samples."""
        try:
            async with aclosing(decode(body, self._raw if raw else None, self._on_header)) as audio:
                async for samples, sample_rate in audio:
                    self.seconds += len(samples) / sample_rate
                    if self.seconds > self._goal:
                        self._response.progressed()
                        self._goal = self.seconds + _PROGRESS
                    if self._stamps:
                        yield self._stamps
                        self._stamps = []
                    yield samples, sample_rate
        except BadAudio as error:
            summary = f"sent {error.summary} instead of audio"
            raise self._service.error(summary, error_message(error.detail)) from None
        yield self._stamps
        self._stamps = []

    def _on_header(self, layout: Layout) -> None:
        self.header = layout

    def _raw(self) -> Layout:
        sample_rate, channels = self._layouts.of(self._request, self._sample_rate)
        return Layout(sample_rate, self._channels or channels)

    def _note(self, sample_rate: object, channels: object) -> None:
        self._sample_rate = _number(sample_rate) or self._sample_rate
        self._channels = _number(channels) or self._channels

    def _note_words(self, timestamps: object, offset: float = 0.0) -> None:
        """Word times in vLLM-Omni's shape. Those in any other are left to be estimated."""
        for entry in timestamps if isinstance(timestamps, list) else ():
            match entry:
                case {"word": str(word), "start_ms": int() | float() as at, "end_ms": until}:
                    if isinstance(until, int | float) and 0 <= at <= until < 1e9:
                        self._stamps.append(Stamp(word, offset + at / 1000, offset + until / 1000))

    def _unpack(self, event: dict[str, Any], field: str, offset: float = 0.0) -> bytes:
        """The audio in an event's `field`. Its word times count from `offset` seconds."""
        self._note(event.get("sample_rate"), event.get("channels"))
        self._note_words(event.get("timestamps"), offset)
        try:
            return base64.b64decode(event.get(field) or "", validate=True)
        except (ValueError, TypeError):
            raise BadAudio("an event that is not base64") from None


class HttpAnswer(Answer):
    """Audio that is bare, or in server-sent events."""

    async def pieces(self) -> AsyncGenerator[Piece, None]:
        headers, kind = self._response.raw.headers, self._response.raw.content_type
        stated = parse_mimetype(headers.get("Content-Type", "")).parameters
        self._note(self._request.get("sample_rate"), None)  # each of these beats the one before
        self._note(stated.get("rate"), stated.get("channels"))
        self._note(headers.get("X-Audio-Sample-Rate"), headers.get("X-Audio-Channels"))
        with suppress(ValueError):
            self._note_words(read_json(headers.get("X-Word-Timestamps", ""), lenient=True))
        body, raw = Peekable(self._response.chunks()), not _NEVER_RAW.fullmatch(kind)
        if _EVENTS.match(await body.peek()) or kind == "text/event-stream":
            body, raw = Peekable(self._unwrap(body)), True
        learning = self._request.get("response_format") == "wav"
        async with aclosing(self._decode(body, raw)) as pieces:
            async for piece in pieces:
                if learning and self.seconds:
                    self._layouts.learn(self._request, self.header)
                    learning = False
                yield piece

    async def _unwrap(self, body: Peekable) -> AsyncIterator[bytes]:
        done = False
        try:
            async for event in json_events(body, MAX_EVENT):
                if event.get("error") or str(event.get("type")).endswith("error"):
                    raise self._service.error("failed", error_message(event))
                done |= event is DONE or event.get("type") == "speech.audio.done"
                yield self._unpack(event, "audio")
        except BadEvent as error:
            raise BadAudio(str(error)) from None
        if not done:
            raise self._service.error("ended its audio before finishing it")


def _number(value: object) -> int:
    number = re.fullmatch(r"([0-9]{1,9})(\.0)?", str(value))
    return int(number[1]) if number else 0
