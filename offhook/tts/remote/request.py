"""What both of a speech service's routes are asked, and the word times that they answer."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from offhook.core.synthesizer import VoiceOptions
from offhook.engines.service import Response
from offhook.tts.word_times import Stamp

_PROGRESS = 0.5  # seconds of audio


@dataclass(frozen=True)
class RemoteVoice:
    voice: str | None = None
    rate: int | None = None
    """Of raw PCM whose rate the service does not state."""
    extra: Mapping[str, Any] = field(default_factory=dict)
    """More fields for every request. A null removes a field."""

    def fields(self, options: VoiceOptions, **defaults: Any) -> dict[str, Any]:
        """A call's own options beat `extra`, which beats the defaults."""
        own = {
            "voice": options.voice,
            "speed": None if options.speed == 1 else options.speed,
            "seed": options.seed,
            "initial_codec_chunk_frames": options.first_window,
        }
        fields = {"voice": self.voice, **defaults, **self.extra}
        return _given(fields) | _given(own)

    def streams(self, options: VoiceOptions) -> bool:
        """Whether vLLM-Omni would stream this. It refuses other speeds and compressed formats."""
        fields = self.fields(options)
        uncompressed = fields.get("response_format", "wav") in ("pcm", "wav")
        return fields.get("speed", 1) == 1 and uncompressed


class Progress:
    """Puts off the stall deadline for every half second of audio, so that a trickle cannot."""

    def __init__(self, response: Response) -> None:
        self.seconds = 0.0
        self._goal = 0.0
        self._response = response

    def add(self, seconds: float) -> None:
        self.seconds += seconds
        if self.seconds > self._goal:
            self._response.progressed()
            self._goal = self.seconds + _PROGRESS


def stamps(timestamps: Any, offset: float = 0.0) -> list[Stamp]:
    """Word times in vLLM-Omni's shape. Those in any other are left to be estimated."""
    found = []
    for entry in timestamps if isinstance(timestamps, list) else ():
        match entry:
            case {"word": str(word), "start_ms": int() | float() as at, "end_ms": until}:
                if isinstance(until, int | float) and 0 <= at <= until < 1e9:
                    found.append(Stamp(word, offset + at / 1000, offset + until / 1000))
    return found


def _given(fields: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}
