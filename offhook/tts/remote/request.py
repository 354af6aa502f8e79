"""What a speech service is asked, and what is known of the raw PCM that it answers."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from offhook.core.synthesizer import VoiceOptions
from offhook.media.streams import Layout

log = logging.getLogger(__name__)

OPENAI_SAMPLE_RATE = 24_000
"""What `pcm` means in OpenAI's API."""
_MAX_VOICES = 256


@dataclass(frozen=True)
class RemoteVoice:
    voice: str | None = None
    sample_rate: int | None = None
    """Of raw PCM whose sample rate the service does not state."""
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
        return {k: v for given in (fields, own) for k, v in given.items() if v is not None}

    def streams(self, options: VoiceOptions) -> bool:
        """Whether vLLM-Omni would stream this. It refuses other speeds and compressed formats."""
        fields = self.fields(options)
        uncompressed = fields.get("response_format", "wav") in ("pcm", "wav")
        return fields.get("speed", 1) == 1 and uncompressed


class Layouts:
    """The layout of raw PCM: as the operator gave it, or as a WAV header of the same voice did."""

    def __init__(self, service: str, sample_rate: int | None) -> None:
        self._service = service
        self._sample_rate = sample_rate
        self._seen: dict[str, Layout | None] = {}
        self._warned = False

    def unknown(self, request: Mapping[str, Any]) -> bool:
        """Whether it is worth asking for a WAV file to find out."""
        return not self._sample_rate and _voice(request) not in self._seen

    def learn(self, request: Mapping[str, Any], layout: Layout | None) -> None:
        """None means that the service was asked for WAV and gave none."""
        self._seen[_voice(request)] = layout
        if len(self._seen) > _MAX_VOICES:
            del self._seen[next(iter(self._seen))]

    def of(self, request: Mapping[str, Any], stated: int | None = None) -> Layout:
        seen = self._seen.get(_voice(request))
        sample_rate = stated or self._sample_rate or (seen.sample_rate if seen else None)
        if not (sample_rate or self._warned):
            self._warned = True
            log.warning(
                "%s sends audio that states no rate, so it plays at OpenAI's 24,000 Hz; "
                "give the true rate with --tts-rate",
                self._service,
            )
        return Layout(sample_rate or OPENAI_SAMPLE_RATE, seen.channels if seen else 1)


def _voice(request: Mapping[str, Any]) -> str:
    return repr([request.get(name) for name in ("model", "voice", "speaker", "sample_rate")])
