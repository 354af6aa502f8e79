"""The two ways to reach an agent: by text on a virtual clock, and by audio in real time."""

import asyncio
import json
import re
import time
from typing import Any

import numpy as np

from offhook.agents.speech import SpeechAgent
from offhook.core.audio import FRAME_SECONDS, Samples
from offhook.engines.directory import Directory
from offhook.engines.spec import Kind
from offhook.media import vad
from offhook.testing.conversation import Conversation
from offhook.testing.scripted_caller import ScriptedCaller

_PAUSE = re.compile(r"\(pause (\d{1,3}(?:\.\d+)?|\.\d+) ?s?\)", re.I)
_MOST_LAG = 0.2  # seconds that are made up for; a longer gap is the caller's own thinking


class Borrowed(Directory):
    """One call's use of the run's engines, which outlive it."""

    def __init__(self, shared: Directory) -> None:
        super().__init__()
        self._shared = shared

    async def get(self, kind: Kind, wanted: object) -> Any:
        """Its `own` take the place of any of their kind that the call names."""
        return self.own.get(kind) or await self._shared.get(kind, wanted)

    def chat(self, wanted: Any) -> Any:
        return self._shared.chat(wanted)


class TextCaller(Conversation):
    def __init__(self, *given: Any, **options: Any) -> None:
        super().__init__(*given, **options)
        self.session.call.engines.own |= {"stt": self.recogniser, "tts": self.synthesizer}

    async def utter(self, line: str | Samples) -> None:
        assert isinstance(line, str)
        if isinstance(self.call.agent, SpeechAgent):  # it would be sent the stand-in's sound
            return self.session.receive(json.dumps({"type": "text", "text": _PAUSE.sub("", line)}))
        for part in _parts(line):
            await (self.speak(part) if isinstance(part, str) else self.wait(part))


class PhoneCaller(ScriptedCaller):
    """Its clock keeps to the real one, so that the models' time is that of a real call."""

    _due = 0.0

    async def utter(self, line: str | Samples) -> None:
        """Returns as the last word ends, which is where the wait for an answer begins."""
        await (self.speak(*_parts(line)) if isinstance(line, str) else self.speak(_trimmed(line)))

    async def tick(self, sound: Samples) -> Samples | None:
        now = time.monotonic()
        self._due = max(self._due + FRAME_SECONDS, now - _MOST_LAG)
        await asyncio.sleep(self._due - now)
        return await super().tick(sound)


def _parts(line: str) -> list[str | float]:
    """Its words, and the seconds of the pauses between them."""
    pieces = enumerate(_PAUSE.split(line))
    return [float(piece) if n % 2 else piece.strip() for n, piece in pieces if piece.strip()]


def _trimmed(clip: Samples) -> Samples:
    speech = np.flatnonzero(vad.probabilities(clip) > 0.5)
    return clip[: (speech[-1] + 1) * vad.HOP] if len(speech) else clip
