"""Samples to and from bytes and PyAV frames, and small operations on them."""

from collections.abc import Sequence
from fractions import Fraction

import av
import numpy as np

from offhook.core.audio import Samples

EMPTY: Samples = np.zeros(0, np.float32)
SAMPLE_RATES = range(4_000, 384_001)  # those that are taken from outside


def silence(count: int) -> Samples:
    return np.zeros(count, np.float32)


def to_pcm16(samples: Samples) -> bytes:
    scaled: Samples = np.minimum(np.maximum(samples * 32768, -32768), 32767)  # quicker than `clip`
    return np.rint(scaled).astype("<i2").tobytes()


def from_pcm16(data: bytes) -> Samples:
    return np.frombuffer(data, "<i2").astype(np.float32) / np.float32(32768)


def mix(rows: np.ndarray, full_scale: float) -> Samples:
    """A mono copy of audio that has one column a channel, finite and between -1 and 1."""
    samples = rows.mean(axis=1, dtype=np.float32) / np.float32(full_scale)
    clean: Samples = np.nan_to_num(samples, posinf=0, neginf=0).clip(-1, 1)
    return clean


def to_frame(samples: Samples, sample_rate: int, pts: int | None = None) -> av.AudioFrame:
    planes = np.ascontiguousarray(samples, np.float32)[None]
    frame = av.AudioFrame.from_ndarray(planes, format="flt", layout="mono")
    frame.sample_rate = sample_rate
    frame.time_base = Fraction(1, sample_rate)
    frame.pts = pts
    return frame


def from_frames(frames: Sequence[av.AudioFrame]) -> Samples:
    """The samples of mono frames of floats."""
    planes = [np.frombuffer(f.planes[0], np.float32, f.samples) for f in frames]  # type: ignore[call-overload]
    return np.concatenate(planes) if planes else EMPTY


def fade_in(samples: Samples, count: int) -> Samples:
    """A copy whose first `count` samples rise from nothing."""
    count = min(count, len(samples))
    faded = samples.copy()
    faded[:count] *= np.sin(np.linspace(0, np.pi / 2, count, dtype=np.float32)) ** 2
    return faded


def fade_out(samples: Samples, count: int) -> Samples:
    return fade_in(samples[::-1], count)[::-1]
