"""What a carrier has played of the audio in its queue, without I/O.

A mark follows the audio into that queue and comes back when its turn comes. It is named after the
count of frames before it, so that each one makes up for any that were lost.
"""

from collections import deque

from offhook.core.audio import FRAME_SECONDS
from offhook.core.clock import Clock
from offhook.transports.limits import Limits

LEAD = 0.08  # seconds of audio kept ahead of the carrier, against jitter
_EVERY = 5  # frames
_NO_PATIENCE = 0.2  # seconds, once marks are known not to come back, which leaves only the clock


class Marks:
    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._sent = self._marked = self._played = self._cleared = 0  # counts of frames
        self._pending: deque[tuple[int, float]] = deque()  # with the time that each is due
        self._runs_out = 0.0  # when the carrier's queue does, if it plays on time
        self._returning: bool | None = None  # whether this carrier returns marks, once known

    @property
    def unplayed(self) -> float:
        return (self._sent - self._played) * FRAME_SECONDS

    @property
    def room(self) -> bool:
        """Whether another frame should be sent now. Only the clock says: marks may be late."""
        return self._runs_out - self._clock.time() < LEAD + FRAME_SECONDS / 2

    def sent(self) -> None:
        self._sent += 1
        self._runs_out = max(self._runs_out, self._clock.time()) + FRAME_SECONDS

    def due(self, sound_ended: bool) -> str | None:
        """The name of a mark to send now, if any."""
        if self._sent - self._marked < (1 if sound_ended else _EVERY):
            return None
        self._marked = self._sent
        self._pending.append((self._sent, self._runs_out))
        return str(self._sent)

    def returned(self, name: str) -> None:
        self._returning = True
        if any(str(count) == name for count, _ in self._pending):
            while str(self._played) != name:
                self._played, _ = self._pending.popleft()

    def expire(self, patience: float = Limits.late_mark) -> None:
        """Stop waiting for the marks that are overdue."""
        waits = {True: patience, None: patience / 2, False: _NO_PATIENCE}
        while self._pending and self._pending[0][1] + waits[self._returning] <= self._clock.time():
            self._played, _ = self._pending.popleft()
            self._returning = False

    def clear(self) -> bool:
        """Write off every mark, since a carrier returns them whether they played or not.

        Returns whether there has been audio since the last time.
        """
        any_sent = self._sent > self._cleared
        self._marked = self._played = self._cleared = self._sent
        self._pending.clear()
        self._runs_out = 0.0
        return any_sent
