"""How large each window of a sentence is, and when its audio is safe to start playing."""

FIRST = 20
"""Frames in a first window: over 200 ms at 22,050 Hz, even with its silence trimmed."""
SHORTEST_FIRST = 4
SIZES = (8, 16, 24, 32, 48, 64)
"""Frames in later windows. They are few, since every new shape compiles and caches kernels."""

_LONGEST_JOB = 0.15  # seconds; what a cancel, or a more urgent call, may have to wait
_MARGIN = 1.25


class Pace:
    """A voice's measured speed on this machine, under its present load."""

    def __init__(self, frame_seconds: float) -> None:
        self.frame_seconds = frame_seconds
        self.cost = 0.0
        """Seconds of work for a frame."""

    def record(self, frames: int, seconds: float) -> None:
        """Follow a lasting change within a few windows, and one stall hardly at all."""
        cost = seconds / frames
        self.cost += 0.25 * (min(cost, 2 * self.cost) - self.cost) if self.cost else cost

    def window(self, left: int, slack: float | None) -> int:
        """The largest window that is ready well before the listener runs out."""
        budget = _LONGEST_JOB if slack is None else min(_LONGEST_JOB, slack / 2)
        # Short windows cost more a frame, so a late listener is not helped by the shortest.
        return fit(left, max(n for n in SIZES if n <= 16 or n * self.cost <= budget))

    def head_start(self, left: int) -> float:
        """Seconds of audio that a listener needs in hand to hear `left` more frames unbroken."""
        cost = self.cost * _MARGIN
        return min(left, 16) * cost + left * max(0.0, cost - self.frame_seconds)


def fit(left: int, size: int) -> int:
    """`size`, or a smaller window if that finishes the sentence."""
    return next(n for n in SIZES if n >= min(left, size))
