"""Whisper's input: a log-mel spectrogram, 100 frames a second."""

import functools

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from offhook.core.audio import STT_RATE, Samples

HOP = 160
_FFT = 400
_HANN = np.hanning(_FFT + 1)[:-1].astype(np.float32)


@functools.cache
def _filters(bands: int) -> Samples:
    """Triangles of equal area on Slaney's scale, which is linear up to 1 kHz (mel 15)."""
    step = np.log(6.4) / 27
    mels = np.linspace(0, 15 + np.log(STT_RATE / 2000) / step, bands + 2)
    edges = np.where(mels < 15, mels * 1000 / 15, 1000 * np.exp((mels - 15) * step))
    hertz = np.fft.rfftfreq(_FFT, 1 / STT_RATE)
    triangles = [np.interp(hertz, edges[n : n + 3], (0, 1, 0)) for n in range(bands)]
    return np.asarray(np.array(triangles) * (2 / (edges[2:] - edges[:-2]))[:, None], np.float32)


def log_mel(audio: Samples, bands: int, frames: int) -> Samples:
    """Shape (1, bands, frames), as if silence followed the audio; the silence costs nothing."""
    padded = np.pad(np.pad(audio, (0, _FFT)), (_FFT // 2, 0), "reflect")
    spectrum = np.fft.rfft(sliding_window_view(padded, _FFT)[::HOP][:frames] * _HANN)
    power = spectrum.real**2 + spectrum.imag**2
    # einsum, because `@` would wake BLAS threads that are outside the workers' budget.
    heard = np.log10(np.maximum(np.einsum("bf,tf->bt", _filters(bands), power), 1e-10))
    mel = np.full((1, bands, frames), -10, np.float32)
    mel[0, :, : heard.shape[1]] = heard
    scaled: Samples = (np.maximum(mel, heard.max() - 8) + 4) / 4
    return scaled
