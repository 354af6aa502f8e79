"""The rate and channels of a service's raw PCM, which its answers seldom state."""

import logging
from collections.abc import Mapping
from typing import Any

from offhook.media.wav import Layout

log = logging.getLogger(__name__)

OPENAI_RATE = 24_000
"""What `pcm` means in OpenAI's API."""
_MAX_VOICES = 256


class Layouts:
    """Takes the operator's word, or else that of a WAV header that came for the same voice."""

    def __init__(self, service: str, rate: int | None) -> None:
        self._service = service
        self._rate = rate
        self._seen: dict[str, Layout | None] = {}
        self._warned = False

    def unknown(self, request: Mapping[str, Any]) -> bool:
        """Whether it is worth asking for a WAV file to find out."""
        return not self._rate and _voice(request) not in self._seen

    def learn(self, request: Mapping[str, Any], layout: Layout | None) -> None:
        """None means that the service was asked for WAV and gave none."""
        self._seen[_voice(request)] = layout
        if len(self._seen) > _MAX_VOICES:
            del self._seen[next(iter(self._seen))]

    def of(self, request: Mapping[str, Any], stated: int | None = None) -> Layout:
        seen = self._seen.get(_voice(request))
        rate = stated or self._rate or (seen.rate if seen else None)
        if not (rate or self._warned):
            self._warned = True
            log.warning(
                "%s sends audio that states no rate, so it plays at OpenAI's 24,000 Hz; "
                "give the true rate with --tts-rate",
                self._service,
            )
        return Layout(rate or OPENAI_RATE, seen.channels if seen else 1)


def _voice(request: Mapping[str, Any]) -> str:
    return repr([request.get(name) for name in ("model", "voice", "speaker", "sample_rate")])
