"""A part of a reply that a model has spoken itself, and when each of its words sounds.

Such a model gives no word times, so its words are spread over its audio by their length. It is
usually far ahead of the playout, so the estimate is corrected before most of them have sounded.
"""

import asyncio

from offhook.core.audio import Samples
from offhook.core.speech_model import Utterance, Voiced
from offhook.media.pcm import EMPTY
from offhook.tts.renderer import Cue
from offhook.tts.word_times import PACE, WORD, letters


class VoicedPart:
    def __init__(self, utterance: Utterance, start: int) -> None:
        """`start` is where its words begin in the reply's text."""
        self.utterance, self.start = utterance, start
        self.pieces: asyncio.Queue[tuple[Samples, int] | None] = asyncio.Queue()
        self._text, self._rate = "", 24_000
        self._cues: list[Cue] = []
        self._whole = False

    @property
    def end(self) -> int:
        return self.start + len(self._text)

    def add(self, piece: Voiced) -> None:
        self._text += piece.text
        self.utterance.text += piece.text
        if piece.audio is not None:
            self.utterance.seconds += len(piece.audio) / piece.rate
            self._rate = piece.rate
        self.pieces.put_nowait((EMPTY if piece.audio is None else piece.audio, self._rate))

    def finish(self) -> None:
        self._whole = True
        self.pieces.put_nowait(None)

    def cues(self, origin: float, sound: float, played: float) -> list[Cue]:
        """Its audio starts at `origin` in the reply's, and is first heard at `sound`."""
        cues = self._cues = [cue for cue in self._cues if cue.at < played]  # those stand
        words = list(WORD.finditer(self._text))[: None if self._whole else -1][len(cues) :]
        at, pace = cues[-1].until if cues else sound, PACE
        if self._whole and words:
            pace = max(0.0, origin + self.utterance.seconds - at) / sum(
                letters(w[0]) for w in words
            )
        for word in words:
            cues.append(Cue(at, at := at + letters(word[0]) * pace, self.start + word.end()))
        self.utterance.word_ends = [cue.until - origin for cue in cues]
        return cues
