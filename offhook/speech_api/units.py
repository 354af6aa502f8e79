"""One unit of a speech socket, from its `audio.start` to its `audio.done`."""

from base64 import b64encode
from collections.abc import Sequence
from contextlib import aclosing, suppress
from dataclasses import replace
from typing import Any

from offhook.core.errors import BackendError
from offhook.media.pcm import to_pcm16
from offhook.speech_api import wire
from offhook.speech_api.clips import make_clip
from offhook.speech_api.models import SessionConfig
from offhook.speech_api.outbox import Outbox
from offhook.speech_api.planning import PCM_SAMPLE_RATE, Plan, Planner
from offhook.speech_api.rendering import NothingToSay, Timestamp, speak


class Unit:
    def __init__(
        self, text: str, config: SessionConfig, plan: Plan, planner: Planner, outbox: Outbox
    ) -> None:
        self.text = text
        self._config = config
        self._plan = plan
        self._planner = planner
        self._outbox = outbox
        self._started = False
        self._sample_rate = config.sample_rate or PCM_SAMPLE_RATE
        self._bytes = 0
        self._chunks = 0

    async def say(self) -> None:
        if self._config.word_timestamps and not self._config.stream_audio:
            message = "word_timestamps needs stream_audio and response_format pcm"
            return await self._outbox.put({"type": "error", "message": message})
        failure: dict[str, Any] | None = None
        try:
            with suppress(NothingToSay):  # such as an emoji: a unit with no audio
                await self._planner.serve(self._plan, self._attempt)
        except Exception as error:
            failure = {"type": "error", "message": str(self._planner.refusal(error))}
            failure |= {"partial_audio": True, "action": "discard"} if self._bytes else {}
        await self._start(self._sample_rate if self._config.stream_audio else None)
        if failure:
            await self._outbox.put(failure)
        await self._outbox.put({"type": "audio.done", "error": bool(failure)})

    async def _attempt(self, plan: Plan) -> None:
        self._plan = plan
        try:
            await (self._stream if self._config.stream_audio else self._whole)()
        except BackendError as error:
            if self._started:  # too late for another voice, which would repeat words
                raise self._planner.refusal(error) from None
            raise

    async def _start(self, sample_rate: int | None) -> None:
        """Put off until there is audio, when its true sample rate is known."""
        if not self._started:
            self._started = True
            extras = {
                "sample_rate": sample_rate,
                "word_timestamps": self._config.word_timestamps,
                "unused": self._plan.unused,
            }
            start = {"type": "audio.start", "sentence_text": self.text, "format": self._plan.format}
            await self._outbox.put(start | {name: value for name, value in extras.items() if value})

    async def _whole(self) -> None:
        async with make_clip(self._plan, self.text, self._planner.limits.unit_bytes) as clip:
            clip.file.seek(0)
            data = await wire.off_loop(clip.file.read)
        await self._start(clip.sample_rate)
        await self._outbox.put(data)

    async def _stream(self) -> None:
        plan = self._plan
        if plan.remote:  # `audio.start` states the rate, so any will do
            body = plan.body | {"stream_format": "audio"}
            plan = replace(plan, body=body, sample_rate=self._config.sample_rate)
        async with aclosing(speak(plan, self.text)) as pieces:
            async for piece in pieces:
                data, self._sample_rate = to_pcm16(piece.audio), piece.sample_rate
                await self._start(self._sample_rate)
                if self._config.word_timestamps:
                    await self._outbox.put(self._chunk(data, piece.words or None), len(data))
                else:
                    await self._outbox.put(data)
                self._bytes += len(data)
        if self._config.word_timestamps and self._started:
            # vLLM-Omni's last chunk. Its client joins the lists of all chunks, so no word repeats.
            await self._outbox.put(self._chunk(b"", None if plan.remote else []))

    def _chunk(self, data: bytes, words: Sequence[Timestamp] | None) -> dict[str, Any]:
        self._chunks += 1
        return {
            "type": "audio.chunk",
            "chunk_id": self._chunks - 1,
            "chunk_start_ms": self._bytes * 500 // self._sample_rate,
            "chunk_end_ms": (self._bytes + len(data)) * 500 // self._sample_rate,
            "sample_rate": self._sample_rate,
            "audio_b64": b64encode(data).decode(),
            "timestamps": words,
        }
