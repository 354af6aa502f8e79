"""Where each side's audio belongs on a call's one timeline. No I/O; positions are samples."""

from collections import deque
from typing import NamedTuple

from offhook.core.audio import FRAME_SECONDS, Samples
from offhook.core.clock import Clock
from offhook.records.format import AGENT, CALLER, SAMPLE_RATE

_FRAME_SAMPLES = round(FRAME_SECONDS * SAMPLE_RATE)
_JITTER = round(0.12 * SAMPLE_RATE)  # the caller's audio joins on if this early or late at most
_LATE = 3 * _FRAME_SAMPLES  # a frame of the agent's that is later than this leaves a gap
_BURST = SAMPLE_RATE // 4  # for this long after a gap, more audio may show that it was a stall
_CHUNK = round(1.5 * SAMPLE_RATE)  # the longest gap that an unpaced client leaves while it streams


class Run(NamedTuple):
    """Unbroken audio, at the sample rate at which it came."""

    channel: int
    end: int
    pieces: list[Samples]


class Aligner:
    """The agent's frames queue up and play in real time. The caller's audio ends as it arrives.

    A burst from the caller goes back into the silence before it. What does not fit there moves
    the timeline ahead of the clock, so that no audio is lost and no answer precedes its question.
    """

    def __init__(self, clock: Clock, paced: bool) -> None:
        self.ahead = 0
        self._clock = clock
        self._paced = paced
        self._began = clock.time()
        self._caller: list[Run] = []
        self._caller_end = 0
        self._room = 0  # the silence before the last run, while that can still be moved
        self._gap_at = 0.0
        self._agent: deque[tuple[int, Samples]] = deque()  # frames, by where they end
        self.agent_end = 0

    @property
    def now(self) -> int:
        return round((self._clock.time() - self._began) * SAMPLE_RATE) + self.ahead

    @property
    def length(self) -> int:
        return max(self.now, self._caller_end)

    def add_caller(self, samples: Samples) -> None:
        now = self.now
        gap = now - len(samples) - self._caller_end
        broken = gap > (_JITTER if self._caller_end else 0)
        if broken:
            self._room, self._gap_at = gap, self._clock.time()
            streaming = gap <= _CHUNK and self.agent_end > now + _LATE
            if not (self._paced or streaming):  # a clip, which was not said over the last reply
                self._room = max(0, min(gap, now - len(samples) - self.agent_end))
            self._caller_end += gap
        self._caller_end += len(samples)
        early = max(0, self._caller_end - now)
        back = min(early, self._room)
        self._room -= back
        self._caller_end -= back
        self.ahead += max(0, early - back - _JITTER)
        pieces = self._caller.pop().pieces if self._caller and not broken else []
        pieces.append(samples.copy())
        self._caller.append(Run(CALLER, self._caller_end, pieces))

    def add_agent(self, frame: Samples) -> None:
        if not self.agent_end or self.now - self.agent_end > _LATE:
            self.agent_end = self.now
        self.agent_end += _FRAME_SAMPLES
        self._agent.append((self.agent_end, frame.copy()))

    def cut(self) -> None:
        """What was sent ahead and has not begun to play never will."""
        while self._agent and self._agent[-1][0] - _FRAME_SAMPLES > self.now:
            self.agent_end = self._agent.pop()[0] - _FRAME_SAMPLES

    def take(self, last: bool = False) -> list[Run]:
        """The caller's and the agent's audio whose place is settled."""
        caller, self._caller = self._caller, []
        if self._room and not last and (self._clock.time() - self._gap_at) * SAMPLE_RATE < _BURST:
            self._caller = [caller.pop()]
        else:
            self._room = 0
        agent: list[Run] = []
        length = self.length
        while self._agent and (last or self._agent[0][0] <= length):
            end, frame = self._agent.popleft()
            pieces = agent.pop().pieces if agent and agent[-1].end == end - _FRAME_SAMPLES else []
            pieces.append(frame)
            agent.append(Run(AGENT, end, pieces))
        return caller + agent
