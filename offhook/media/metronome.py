"""The 20 ms beat of outgoing audio."""

from collections.abc import Callable

from offhook.core.audio import FRAME_SECONDS
from offhook.core.clock import Clock, Timer

_MAX_CATCH_UP = 0.2  # later than this, a burst would only swell the receiver's buffer


class Metronome:
    """One timer for any number of calls, running only while it has some.

    Beats are counted from the first, never from the last wake-up, so stalls do not add up.
    """

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._players: dict[Callable[[], None], None] = {}  # a set that keeps its order
        self._timer: Timer | None = None
        self._due = 0.0

    def add(self, player: Callable[[], None]) -> None:
        """Call `player` on every beat. It must not raise, or those after it miss the beat."""
        self._players[player] = None
        if self._timer is None:
            self._due = self._clock.time()
            self._timer = self._clock.call_at(self._due, self._beat)

    def remove(self, player: Callable[[], None]) -> None:
        self._players.pop(player, None)
        if self._timer and not self._players:
            self._timer.cancel()
            self._timer = None

    def _beat(self) -> None:
        now = self._clock.time()
        self._due = (now if now - self._due > _MAX_CATCH_UP else self._due) + FRAME_SECONDS
        self._timer = self._clock.call_at(self._due, self._beat)
        for player in tuple(self._players):
            player()
