"""Finds the incoming audio in what was just played, by the fine structure of the waveform."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Spectrum = NDArray[np.complexfloating]
"""Of 40 ms, so 25 Hz a bin at any sample rate."""

REACH = 48
"""Played frames that are searched: the longest delay, and a stall on top of it."""

_BINS = slice(12, 140)  # 300 to 3,500 Hz, which every telephone and loudspeaker carries
_STEPS = 128  # delays tried within a frame
_MEMORY = 0.93
_WHITENING_BIAS = 0.05


class Match(NamedTuple):
    offset: int
    """Add it to the number of an incoming frame to get that of the played frame it echoes."""
    lasting: float
    """The correlation there, summed over the last few frames."""
    now: float
    """The correlation there in this frame alone, from 0 to 1."""


class Matcher:
    """Cross-correlates whitened spectra, so that neither loudness nor colouring matters.

    Sums are kept by offset, not by age, so frames that arrive in a bunch still add up.
    """

    def __init__(self) -> None:
        self._played = np.zeros((REACH, _BINS.stop - _BINS.start), np.complex64)
        self._sums = np.zeros((REACH, _STEPS), np.complex64)
        self._newest = self._last_received = 0

    def played(self, number: int, spectrum: Spectrum | None) -> None:
        """The spectrum is of this frame and the one before."""
        self._newest = number
        self._played[number % REACH] = 0 if spectrum is None else _whitened(spectrum)

    def find(self, number: int, spectrum: Spectrum) -> Match:
        """The spectrum is of this frame, followed by silence."""
        cross = np.roll(self._played, -number, 0) * _whitened(spectrum).conj()
        now = np.fft.ifft(cross, 2 * _STEPS, norm="forward")[:, :_STEPS]
        self._sums *= _MEMORY ** (number - self._last_received)
        self._sums += now
        self._last_received = number
        strength = np.abs(self._sums)
        row, step = divmod(int(strength.argmax()), _STEPS)
        source = self._newest - (self._newest - number - row) % REACH
        return Match(source - number, float(strength[row, step]), float(abs(now[row, step])))


def _whitened(spectrum: Spectrum) -> Spectrum:
    size = np.abs(spectrum[_BINS])
    white = spectrum[_BINS] / (size + _WHITENING_BIAS * size.mean() + 1e-9)
    unit: Spectrum = white / (np.sqrt(np.vdot(white, white).real) + 1e-9)
    return unit
