"""Putting packets back in order, without I/O or a clock.

What listens here is a recogniser, not a loudspeaker, and it needs no steady pace. So a packet in
order passes at once, and only a packet behind a hole waits.
"""

from typing import Generic, TypeVar

T = TypeVar("T")

MIN_WAIT = 0.01
MAX_WAIT = 0.2
_RESTART = 100  # a jump of this many packets is a new stream, not loss or lateness
_MAX_CONCEALED = 5  # past 100 ms, made-up audio is worse than none
_FORGET = 0.998  # for each packet: the wait halves in 7 s of good behaviour


class JitterBuffer(Generic[T]):
    """Returns packets in order, with None for each one given up as lost."""

    def __init__(self) -> None:
        self.wait = MIN_WAIT
        """How long a hole is held open: a little more than the lateness lately seen."""
        self._next: int | None = None
        self._held: dict[int, tuple[float, T]] = {}
        self._missed: dict[int, float] = {}  # when each recently lost packet was first overtaken

    @property
    def deadline(self) -> float | None:
        """When to call `expire`."""
        return self._overtaken() + self.wait if self._held else None

    def add(self, sequence: int, packet: T, now: float) -> list[T | None]:
        """Take a packet with its 16-bit sequence number."""
        if self._next is None:
            self._next = sequence
        ahead = (sequence - self._next + 0x8000) % 0x10000 - 0x8000
        number = self._next + ahead
        if abs(ahead) >= _RESTART:
            rest: list[T | None] = [held for _, (_, held) in sorted(self._held.items())]
            self._next, self._held, self._missed = sequence + 1, {}, {}
            return [*rest, packet]
        if ahead < 0:
            if number in self._missed:
                self._learn(now - self._missed.pop(number))
            return []
        self.wait = max(MIN_WAIT, self.wait * _FORGET)
        if ahead == 0 and not self._held:  # nearly every packet
            self._next += 1
            return [packet]
        if ahead == 0:
            self._learn(now - self._overtaken())
        self._held.setdefault(number, (now, packet))
        return self._release() + self.expire(now)

    def expire(self, now: float) -> list[T | None]:
        """Give up on the holes that have been open too long."""
        out: list[T | None] = []
        while (deadline := self.deadline) is not None and deadline <= now + 1e-6:
            assert self._next is not None
            lost = range(self._next, min(self._held))
            self._missed = {n: at for n, at in self._missed.items() if n > lost.stop - _RESTART}
            self._missed.update(dict.fromkeys(lost, self._overtaken()))
            self._next = lost.stop
            out += [None] * min(len(lost), _MAX_CONCEALED)
            out += self._release()
        return out

    def _release(self) -> list[T | None]:
        out: list[T | None] = []
        while self._next in self._held:
            out.append(self._held.pop(self._next)[1])
            self._next += 1
        return out

    def _overtaken(self) -> float:
        return min(arrival for arrival, _ in self._held.values())

    def _learn(self, lateness: float) -> None:
        self.wait = min(MAX_WAIT, max(self.wait, lateness * 1.25 + 0.005))
