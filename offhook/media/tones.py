"""The sounds of a phone line: keys, hold music, and the beep of a voicemail."""

from collections.abc import Iterator
from functools import cache
from itertools import cycle

import numpy as np

from offhook.core.audio import FRAME_SECONDS, STT_RATE, Samples
from offhook.media.pcm import silence

_PAD = ("123A", "456B", "789C", "*0#D")
_ROWS, _COLUMNS = (697, 770, 852, 941), (1209, 1336, 1477, 1633)
KEY_FRAMES = 6  # of a key's tone, and again of the gap after it

_CHORDS = ((60, 64, 67, 72), (57, 60, 64, 69), (53, 57, 60, 65), (55, 59, 62, 67))  # MIDI notes
_NOTE = 0.4  # seconds

_BEEP_FRAMES = range(6, 126)  # 0.12 to 2.5 s
_BEEP_HERTZ = (380, 2600)
_PURE = 0.9  # of a frame's energy, at one pitch
_DRIFT = 12.0  # hertz. A sung vowel can be as pure, but it is never this steady
_AUDIBLE = 0.005
_BINS = 4096


def key_tone(key: str, sample_rate: int) -> list[Samples]:
    """The frames of one key, with the gap after it."""
    row = next(n for n, keys in enumerate(_PAD) if key in keys)
    times = np.arange(round(sample_rate * FRAME_SECONDS) * KEY_FRAMES) / sample_rate
    pitches = _ROWS[row], _COLUMNS[_PAD[row].index(key)]
    tone = np.sum([0.25 * np.sin(2 * np.pi * pitch * times) for pitch in pitches], axis=0)
    return np.split(np.concatenate([tone.astype(np.float32), silence(len(tone))]), 2 * KEY_FRAMES)


def hold_music(sample_rate: int) -> Iterator[Samples]:
    return cycle(_tune(sample_rate))


@cache
def _tune(sample_rate: int) -> list[Samples]:
    times = np.arange(round(sample_rate * _NOTE)) / sample_rate
    shape = 0.12 * np.minimum(times / 0.01, 1) * np.exp(-5 * times) * (1 - times / _NOTE)
    notes = [note for chord in _CHORDS for note in (*chord, *chord[2:0:-1])]
    turns = [2 * np.pi * 440 * 2 ** ((note - 69) / 12) * times for note in notes]
    tune = np.concatenate([shape * (np.sin(each) + 0.4 * np.sin(2 * each)) for each in turns])
    return list(tune.astype(np.float32).reshape(-1, round(sample_rate * FRAME_SECONDS)))


class BeepDetector:
    def __init__(self) -> None:
        self._pitch, self._frames = 0.0, 0

    @property
    def sounding(self) -> bool:
        return self._frames >= 3

    def feed(self, frame: Samples) -> bool:
        """Takes 20 ms at 16 kHz. Returns whether a beep has just ended."""
        pitch = _pure_pitch(frame)
        if pitch and abs(pitch - self._pitch) <= _DRIFT:
            self._frames += 1
            return False
        lasted, self._pitch, self._frames = self._frames, pitch, int(bool(pitch))
        return lasted in _BEEP_FRAMES


def _pure_pitch(frame: Samples) -> float:
    if frame.std() < _AUDIBLE:
        return 0.0
    power = np.abs(np.fft.rfft(frame * np.hanning(len(frame)), _BINS)) ** 2
    peak, lobe = int(power.argmax()), 2 * _BINS // len(frame)
    pure = power[max(0, peak - lobe) : peak + lobe].sum() >= _PURE * power.sum()
    pitch = peak * STT_RATE / _BINS
    return pitch if pure and _BEEP_HERTZ[0] <= pitch <= _BEEP_HERTZ[1] else 0.0
