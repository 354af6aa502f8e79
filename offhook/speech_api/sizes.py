"""Refuses a clip that will be too large before the work of making it is done."""

from offhook.http.handlers import Refusal
from offhook.media.files import CONTAINERS, Format

_QUICKEST = 0.7  # the time that a quick voice takes, as a share of the usual
_LOWEST_RATE = 16_000  # of a voice
_FLAC = 0.3  # the least that FLAC leaves of speech
_SAMPLE = 60.0  # seconds of speech that show a voice's pace


class Allowance:
    """`seconds` is how long the text takes at the usual pace, and `most` is in bytes."""

    def __init__(self, seconds: float, most: int) -> None:
        self._seconds = seconds
        self._most = most

    def check_ahead(self, format: Format, rate: int | None) -> None:
        """Refuse what no voice could fit."""
        raw = 2 * (rate or _LOWEST_RATE) * (_FLAC if format == "flac" else 1)
        self.check(_QUICKEST * self._seconds * (CONTAINERS[format].bit_rate / 8 or raw))

    def check(self, size: float, said: float = 0.0) -> None:
        """`size` bytes hold the part of the text that takes `said` seconds at the usual pace."""
        if said >= _SAMPLE:
            size *= self._seconds / said
        if size > self._most:
            message = (
                f"a whole clip may have at most {self._most:,} bytes, and this one would have "
                "more; stream it, shorten it or ask for mp3"
            )
            raise Refusal(413, message, "input")
