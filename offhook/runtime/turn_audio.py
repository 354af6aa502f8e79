"""The caller's audio of the present turn, for an agent that listens to it."""

from collections import deque

from offhook.core.audio import FRAME_SECONDS, Samples

_PRE_ROLL = round(0.5 / FRAME_SECONDS)  # speech is confirmed some time after it starts
_MOST = round(300 / FRAME_SECONDS)


class TurnAudio:
    def __init__(self) -> None:
        self.frames: deque[Samples] = deque(maxlen=_MOST)

    def push(self, frame: Samples, in_turn: bool) -> None:
        self.frames.append(frame)
        while not in_turn and len(self.frames) > _PRE_ROLL:
            self.frames.popleft()
