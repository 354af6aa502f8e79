"""Tells the caller from a television or another talker, by how much quieter those are.

Short quiet speech is let through only if no other talker has lately been heard.
"""

import statistics
from collections import deque

from offhook.core.audio import FRAME_SECONDS, Samples

# Of the mean power of the caller's speech. A voice peaks some 8 dB over its own mean, so one that
# never reaches this is 16 dB quieter or more.
_UNDER = 10**-0.8
# Frames for which speech stays the caller's after it last reached that level.
_HANGOVER = round(1 / FRAME_SECONDS)
_HANGOVER_BESIDE_A_TALKER = round(0.3 / FRAME_SECONDS)
_LONG = round(0.4 / FRAME_SECONDS)  # of quiet speech: more than the soft start of a word
_MUTTERED = round(1.2 / FRAME_SECONDS)  # callers do say a word or two that quietly
_REMEMBERED = round(10 / FRAME_SECONDS)


class BackgroundFilter:
    """It lets all speech through until the caller has taken a turn, which shows their level."""

    def __init__(self) -> None:
        self._powers: deque[float] = deque(maxlen=_REMEMBERED)  # of the speech in progress
        self._levels: deque[float] = deque(maxlen=3)  # of the last turns, so a shout is outvoted
        self._least = 0.0
        self.disowned = False
        """With the last frame, the speech that it had let through proved to be someone else's."""
        self._on_trial = 0  # frames of it
        self._open = 0  # frames of hangover that are left
        self._refused = 0  # frames of speech since the caller's
        self._talker = 0  # frames for which another talker is still taken to be there

    def is_caller(self, frame: Samples, speech: bool, listening: bool) -> bool:
        """While the agent is `listening`, quiet speech is let through if it is short."""
        self._open, self._talker = max(0, self._open - 1), max(0, self._talker - 1)
        self.disowned = False
        if not speech:
            return False
        if (power := float(frame @ frame)) >= self._least:
            self._open = _HANGOVER_BESIDE_A_TALKER if self._talker else _HANGOVER
        if self._open:
            self._powers.append(power)
            self._refused = 0
            return True
        if listening and not (self._talker or self._powers):
            self._on_trial += 1
            if self._on_trial <= _MUTTERED:
                return True
            self.disowned = True
        self._refused += 1
        if self.disowned or self._refused > _LONG:
            self._talker = _REMEMBERED
        return False

    def end_speech(self, was_turn: bool) -> None:
        if was_turn and self._powers:
            self._levels.append(statistics.fmean(self._powers))
            self._least = _UNDER * statistics.median_low(self._levels)
        self._powers.clear()
        self._on_trial = 0
