"""Gives a call's transcripts their probability of being a whole turn."""

import asyncio
from collections import deque
from dataclasses import replace

import numpy as np

from offhook.core.audio import FRAME_SECONDS, Samples
from offhook.core.call import Call, Expectation
from offhook.core.errors import Failure
from offhook.core.recogniser import Transcript
from offhook.core.turn_model import TurnModel, TurnSoFar
from offhook.media.pcm import EMPTY
from offhook.runtime.endpointing import built_in
from offhook.runtime.event_bus import EventBus

DEADLINE = 2.0  # seconds for a user's model
_KEPT = round(8 / FRAME_SECONDS)


class Endpointer:
    """It asks `call.ask`, the call's own model, the recogniser and the built-in model, in order."""

    def __init__(self, call: Call, bus: EventBus) -> None:
        self._call = call
        self._bus = bus
        self._frames: deque[Samples] = deque(maxlen=_KEPT)
        self._silent = 0  # frames at the end of those

    def push(self, frame: Samples, speech: bool) -> None:
        if self._call.turn_model:  # the built-in one does not listen
            self._frames.append(frame)
            self._silent = 0 if speech else self._silent + 1

    def reset(self) -> None:
        self._frames.clear()

    async def judge(
        self, transcript: Transcript, prompt: str, expected: Expectation | None
    ) -> Transcript:
        turn = TurnSoFar(transcript.text, prompt, self._call.language, transcript.alternatives)
        probability = expected.judge(turn.text) if expected else None
        if probability is None and (model := self._call.turn_model):
            probability = await self._predict(model, turn)
        if probability is None:
            probability = transcript.end_probability
        if probability is None:
            probability = built_in.end_probability(turn)
        return replace(transcript, end_probability=probability)

    def judge_partial(self, transcript: Transcript, prompt: str) -> Transcript:
        """Only the built-in model is quick enough to be asked of every partial."""
        if transcript.stable is False or transcript.end_probability is not None:
            return transcript
        turn = TurnSoFar(transcript.text, prompt, self._call.language)
        return replace(transcript, end_probability=built_in.end_probability(turn))

    async def _predict(self, model: TurnModel, turn: TurnSoFar) -> float | None:
        audio = np.concatenate([EMPTY, *list(self._frames)[: -self._silent or None]])
        try:
            async with asyncio.timeout(DEADLINE):
                probability = float(await model.predict(replace(turn, audio=audio)))
            if not 0 <= probability <= 1:
                raise Failure("a turn model must return a probability from 0 to 1")
        except Exception as error:
            self._bus.report("turn model", error)
            return None
        return probability
