"""Keeps the agent's own voice, coming back, from being heard as the caller.

Audio passes untouched until it is found to hold what was played. From then on the echo's power
is predicted for each frequency: a frame that it explains is silenced, and from any other only
the frequencies that it dominates are taken out. Power, unlike a waveform, survives codecs,
clipping and a drifting clock.
"""

from collections import deque

import numpy as np

from offhook.core.audio import FRAME_SECONDS, STT_RATE, Samples
from offhook.media.echo_match import REACH, Match, Matcher
from offhook.media.pcm import silence

_SIZE = round(FRAME_SECONDS * STT_RATE)
_BINS = _SIZE + 1
_VOICE = slice(4, 140)  # 100 to 3,500 Hz
_BANDS = np.array([0, 6, 10, 14, 20, 28, 38, 50, 66, 86, 110, 136, 160, 200, 250])
_WIDTHS = np.diff(_BANDS, append=_BINS)

# Counted in frames.
_KEPT = 150  # of played power, for incoming frames that were held up
_RINGING = REACH + 12  # after the last played sound, until its echo has died away
_FIRST = 36  # after the call's first sound, until its echo would have shown
_KEEN = 150  # after it, in which even a frame at the level of the noise is searched
_SOFT_START = 8  # of the first word, whose echo may be lost in noise
_UNMATCHED = 150  # of played sound without a match, after which the echo is gone
_NEAR = (-1, 0, 1, 2)  # around the delay, which may jump
_HANGOVER = 20  # that stay open after a sign of the caller

# Correlations with what was played.
_SURE = 1.7  # a lasting one that another voice does not reach
_LIKELY = 1.15  # a lasting one that is enough where an echo is expected
_PRESENT = 0.15  # of a frame with some echo in it
_PURE = 0.4  # of a frame that is mostly echo

# Ratios of power.
_SILENT = 1e-7  # to full scale
_AUDIBLE = 1e-5  # played. A hum under this would match at any delay
_OVER_NOISE = 2.5
_NOISE_RISE = 1.02  # in a frame
_DECAY = 0.6  # of a room's sound in a frame: 60 dB in 0.54 s
_PEAK_DECAY = 0.93
_LEARNING = 0.97
_DISTORTION = 0.003  # that clipping and codecs spread over all frequencies
_SMEAR = np.array([0.03] * 6 + [0.3, 1, 0.3] + [0.03] * 6, np.float32)  # and over near ones
_LOUDEST = 0.3  # echo, over what was played
_MARGIN = 32.0  # over the predicted echo: a room's resonances stay under it
_SHARE = 0.4  # of a frame that must be beyond the margin for it to hold the caller
_STRAY = 0.3  # of the echo's recent peak: less than this may be a tail that was not predicted
_MASK = 2.0  # a frequency under this many times the echo is taken out
_NEGLIGIBLE = 0.01


class EchoGuard:
    """One call's guard. It adds no delay, and is cheap enough to run on the event loop."""

    def __init__(self, sample_rate: int) -> None:
        size = round(sample_rate * FRAME_SECONDS)
        self._matcher = Matcher()
        self._window = _taper(2 * size, 0.12) * np.float32(_SIZE / size)
        self._blank = self._last_out = silence(size)
        self._last_in = silence(_SIZE)
        self._powers = np.zeros((_KEPT, _BINS), np.float32)
        self._unread: deque[tuple[int, int, Samples, Samples]] = deque(maxlen=_RINGING)
        self._played = self._received = 0  # the numbers of the newest frames
        self._sounded = -_KEPT - _RINGING
        self._began = 0  # the first played frame with sound
        self._waited = self._suspected = 0  # incoming frames since: all, and those with sound
        self._offset: int | None = None  # None while there is no echo
        self._age = 0.0  # the usual delay in frames, which outlasts a mute as the offset does not
        self._unmatched = self._open = 0
        self._echoed, self._sent = _no_evidence()
        self._noise = 1.0  # the lowest recent level
        self._peak = 0.0  # the highest recent power of the echo

    def played(self, frame: Samples | None) -> None:
        """Every 20 ms that goes out. None is silence."""
        self._played += 1
        if frame is not None and _level(frame) > _AUDIBLE:
            self._sounded, self._began = self._played, self._began or self._played
            self._unmatched += 1
        frame = self._blank if frame is None else frame
        before, self._last_out = self._last_out, frame
        self._unread.append((self._played, self._played - self._sounded, before, frame))
        if self._offset is not None or self._waited < _KEEN:
            self._catch_up()

    def _catch_up(self) -> None:
        """On a call without echo, what was played is analysed only once a sound comes in."""
        while self._unread:
            self._analyse(*self._unread.popleft())

    def _analyse(self, number: int, quiet: int, before: Samples, frame: Samples) -> None:
        power, previous = self._powers[number % _KEPT], self._powers[(number - 1) % _KEPT]
        if quiet > 1:
            power[:] = previous * _DECAY if quiet < _RINGING else 0
            self._matcher.played(number, None)
            return
        spectrum = np.fft.rfft(np.concatenate((before, frame)) * self._window)[:_BINS]
        self._matcher.played(number, spectrum)
        fresh = np.abs(spectrum) ** 2
        power[:] = _DISTORTION * fresh.mean()
        power[: len(fresh)] += np.convolve(fresh, _SMEAR, "same")
        np.maximum(power, previous * _DECAY, out=power)

    def clean(self, frame: Samples) -> Samples:
        """Every 20 ms that comes in, at 16 kHz."""
        self._received += 1
        before, self._last_in = self._last_in, frame
        self._open = max(0, self._open - 1)
        self._peak *= _PEAK_DECAY
        level = _level(frame)
        rise = _NOISE_RISE if self._waited > 1 else 2  # a codec starts out silent
        self._noise = max(_SILENT, min(level, self._noise * rise))
        if self._played - self._sounded > _RINGING:
            return frame
        self._waited += 1
        loud = level > _OVER_NOISE * self._noise
        if level < _SILENT or not (loud or self._offset is not None or self._waited < _KEEN):
            return frame
        self._catch_up()
        match = self._matcher.find(self._received, np.fft.rfft(frame * _FRAME_WINDOW, 2 * _SIZE))
        matched = self._follow(match)
        both = np.concatenate((before, frame))
        if self._offset is not None:
            return self._without_echo(
                both, self._source(self._offset), matched and match.now > _PURE
            )
        if loud and self._unsure and (self._may_be_echo(both) or match.now > _PURE):
            return silence(_SIZE)
        return frame

    @property
    def _unsure(self) -> bool:
        """Whether the call is too young to tell that it has no echo."""
        return self._waited < _FIRST + self._suspected and self._suspected < _FIRST

    def _may_be_echo(self, both: Samples) -> bool:
        """Whether a sound could be the start of the first words, at the loudest that echo gets."""
        self._suspected += 1
        last = min(self._played, self._began + self._suspected + _SOFT_START)
        sent = self._powers[np.arange(self._began, last + 1) % _KEPT]
        power = _power(both)
        too_loud = power.sum() > _LOUDEST * sent.sum(1).max()
        if too_loud or self._holds_caller(power, sent.max(0) * _LOUDEST / _MARGIN):
            self._open = _HANGOVER
        return not self._open

    def _follow(self, match: Match) -> bool:
        """Keep track of the delay, and say whether this frame bears it out."""
        if match.lasting < (_LIKELY if self._unsure or self._offset is not None else _SURE):
            if self._unmatched > _UNMATCHED:
                self._offset = None
            return False
        age = self._played - self._received - match.offset
        if self._offset is None:
            self._age, self._open = age, 0
            self._echoed, self._sent = _no_evidence()
        if match.now > _PRESENT or self._offset is None:
            self._offset, self._age, self._unmatched = match.offset, min(age, self._age + 0.2), 0
        return True

    def _source(self, offset: int) -> Samples:
        """The played power that this frame may echo, whether frames were held up or left out."""
        counted, usual = self._received + offset, self._played - int(self._age)
        numbers = {n + near for n in (counted, usual) for near in _NEAR}
        rows = [n % _KEPT for n in numbers if 0 <= self._played - n < _KEPT]
        source: Samples = self._powers[rows].max(0, initial=0)
        return source

    def _without_echo(self, both: Samples, sent: Samples, pure: bool) -> Samples:
        power = _power(both)
        echo = sent * np.repeat(self._echoed / self._sent, _WIDTHS)
        self._peak = max(self._peak, float(echo.sum()))
        doubt = 0.25 if self._open else 1  # it takes less to go on than to start
        if not pure and self._holds_caller(power, echo * doubt, _STRAY * self._peak * doubt):
            self._open = _HANGOVER
        if not pure and max(echo.sum(), _STRAY * self._peak) < _NEGLIGIBLE * power.sum():
            return both[_SIZE:]
        if pure or not self._open:
            self._echoed = self._echoed * _LEARNING + np.add.reduceat(power, _BANDS)
            self._sent = self._sent * _LEARNING + np.add.reduceat(sent, _BANDS) + 1e-6
        if not self._open:
            return silence(_SIZE)
        keep = (1 - _MASK * echo / (power + 1e-12)).clip(0, 1)
        return np.fft.irfft(np.fft.rfft(both * _RISE) * keep)[_SIZE:].astype(np.float32)

    def _holds_caller(self, power: Samples, echo: Samples, stray: float = 0.0) -> bool:
        voice = power[_VOICE]
        beyond = voice[voice > _MARGIN * echo[_VOICE]].sum()
        return bool(
            beyond > max(_SHARE * voice.sum(), stray, _OVER_NOISE * self._noise * _FULL_SCALE)
        )


def _power(both: Samples) -> Samples:
    power: Samples = np.abs(np.fft.rfft(both * _WINDOW)) ** 2
    return power


def _level(frame: Samples) -> float:
    return float(frame @ frame) / len(frame)


def _no_evidence() -> tuple[Samples, Samples]:
    """Sums of echoed and of sent power that assume the worst until a band has been heard."""
    return np.full(len(_BANDS), 1.0, np.float32), np.full(len(_BANDS), 4.0, np.float32)


def _taper(size: int, share: float) -> Samples:
    """A window that rises and falls over this share of its length."""
    place = (np.arange(size, dtype=np.float32) + 0.5) / size
    window: Samples = np.sin(np.pi / 2 * (np.minimum(place, 1 - place) / share).clip(0, 1)) ** 2
    return window


_FRAME_WINDOW = _taper(_SIZE, 0.25)
_WINDOW = _taper(2 * _SIZE, 0.25)
_RISE = np.maximum(_WINDOW, np.arange(2 * _SIZE) >= _SIZE)
_FULL_SCALE = _SIZE * float(_WINDOW @ _WINDOW)  # the summed power of a level of 1
