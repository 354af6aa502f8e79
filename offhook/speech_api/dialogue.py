"""Two speakers in one text, whose turns begin with `[S1]` and `[S2]`."""

import re

from offhook.tts import kokoro_voices

_TAG = re.compile(r"\[S([12])\]")


def turns(text: str, speaker: int = 1) -> list[tuple[int, str]]:
    """Each turn's speaker and words. `speaker` has whatever comes before the first tag."""
    first, *rest = _TAG.split(text)
    return [(speaker, first), *zip(map(int, rest[::2]), rest[1::2], strict=True)]


def partner(voice: str | None) -> str:
    """An English voice that is easy to tell from this one, and needs no other model if it can."""
    if blend := kokoro_voices.blend_of(voice or ""):
        return "af_heart" if next(iter(blend))[1] == "m" else "am_michael"
    return "en_US-ljspeech-medium" if voice == "en_US-john-medium" else "en_US-john-medium"
