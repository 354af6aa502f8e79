"""The input buffer: the client's audio on its way in, and its turns told as items."""

import asyncio
import binascii
from collections import deque

from offhook.core.audio import FRAME_SECONDS, STT_RATE
from offhook.media.formats import LINEAR
from offhook.transports.leg import Leg
from offhook.transports.realtime.config import FORMATS, Input
from offhook.transports.realtime.items import Item, Items, item_of
from offhook.transports.realtime.requests import MAX_APPEND
from offhook.transports.realtime.wire import Fault, Send, new_id

_SLICE = 64_000  # characters of base64 that the event loop decodes in one go
_LONGEST_GAP = 5.0  # seconds from one append to the next, from a client that sends in real time
_PADDING = 300
_TRANSCRIPTION = "conversation.item.input_audio_transcription"


class InputBuffer:
    def __init__(self, leg: Leg, items: Items, send: Send) -> None:
        self._leg = leg
        self._turn_control = leg.session.turn_control
        self._items = items
        self._send = send
        self._config = Input()
        self._decode = FORMATS[self._config.format.type].decoder(STT_RATE)
        self._start = 0  # of the buffer, in milliseconds of the session's audio
        self._item_id = new_id("item")
        self._speaking = False

    def configure(self, config: Input) -> None:
        if config.format != self._config.format:
            self._decode = FORMATS[config.format.type].decoder(STT_RATE)
        self._config = config

    async def append(self, audio: str) -> None:
        """A frame at a time, so that other calls go on and each turn is judged before the next."""
        format = FORMATS[self._config.format.type]
        second = format.sample_rate * (2 if format.codec == LINEAR else 1)
        size, pieces = round(second * FRAME_SECONDS), await _decoded(audio)
        next_in = min(sum(map(len, pieces)) / second, _LONGEST_GAP)
        while pieces and not self._leg.session.ended.is_set():
            piece = pieces.popleft()
            for start in range(0, len(piece), size):
                await self._turn_control.caught_up()
                self._leg.sink.push_audio(self._decode(piece[start : start + size]), next_in)
                await asyncio.sleep(0)

    async def commit(self) -> None:
        if self._now <= self._start:
            raise Fault("input_audio_buffer_commit_empty", "the input audio buffer is empty")
        item_id = self._item_id
        await self._turn_control.commit()
        if item_id == self._item_id:  # it held no words
            self._committed("")

    def clear(self) -> None:
        self._turn_control.clear()
        self._start = self._now
        self._send("input_audio_buffer.cleared")

    def speech_began(self) -> None:
        if vad := self._config.turn_detection:
            padding = getattr(vad, "prefix_padding_ms", _PADDING) + round(1000 * FRAME_SECONDS)
            self._speaking, self._start = True, max(self._start, self._now - padding)
            self._item_id = new_id("item")
            self._event("speech_started", audio_start_ms=self._start)

    def speech_ended(self, said: str) -> None:
        if self._speaking:
            self._speaking = False
            self._event("speech_stopped", audio_end_ms=self._now)
        if said:
            self._committed(said)

    def speech_lost(self, why: str) -> None:
        error = {"type": "transcription_error", "code": "recogniser_failed", "message": why}
        item = self._enter("")
        self._send(f"{_TRANSCRIPTION}.failed", item_id=item.id, content_index=0, error=error)

    def timed_out(self) -> None:
        self._event("timeout_triggered", audio_start_ms=self._start, audio_end_ms=self._now)
        self._committed("")

    @property
    def _now(self) -> int:
        return round(1000 * self._turn_control.position)

    def _committed(self, said: str) -> None:
        usage = {"type": "duration", "seconds": (self._now - self._start) / 1000}
        item = self._enter(said)
        if self._config.transcription:
            about = {"item_id": item.id, "content_index": 0}
            item.body["content"] = [{"type": "input_audio", "transcript": said}]
            self._send(f"{_TRANSCRIPTION}.delta", **about, delta=said)
            self._send(f"{_TRANSCRIPTION}.completed", **about, transcript=said, usage=usage)

    def _enter(self, said: str) -> Item:
        """The item is announced without its words, since clients add the transcription to it."""
        part = {"type": "input_audio", "transcript": None}
        item = item_of("message", self._item_id, role="user", content=[part])
        if said:
            history = self._leg.session.call.history
            item.messages = [each for each in history if each["role"] == "user"][-1:]
        self._event("committed", previous_item_id=self._items.last_id)
        self._items.add(item)
        self._items.done(item)
        self._start, self._item_id = self._now, new_id("item")
        return item

    def _event(self, name: str, **fields: object) -> None:
        self._send(f"input_audio_buffer.{name}", item_id=self._item_id, **fields)


async def _decoded(audio: str) -> deque[bytes]:
    """All of it before any is used, so that a bad append has no effect."""
    if len(audio) > MAX_APPEND * 4 // 3:
        raise Fault("invalid_value", f"an append may hold at most {MAX_APPEND >> 20} MiB", "audio")
    pieces: deque[bytes] = deque()
    for start in range(0, len(audio), _SLICE):
        if start:
            await asyncio.sleep(0)
        try:
            pieces.append(binascii.a2b_base64(audio[start : start + _SLICE], strict_mode=True))
        except ValueError as error:
            raise Fault("invalid_value", f"it is not base64: {error}", "audio") from None
    return pieces
