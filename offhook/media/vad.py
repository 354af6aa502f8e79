"""Voice activity: webrtcvad wakes Silero, which says how likely speech is."""

import functools
import importlib.metadata

import numpy as np
import onnxruntime
import webrtcvad

from offhook.core.audio import HEARING_RATE, Samples

FRAME = HEARING_RATE // 50
"""Samples in the 20 ms that `VoiceActivity.feed` takes."""

_HOP = 512  # Silero hears 32 ms at a time,
_WINDOW = 64 + _HOP  # and a little of what came before
_LOOK_BACK = 2 * _HOP  # what it is given of the time before it woke
_STAY_AWAKE = 15  # frames, after the last sign of speech


@functools.cache
def _silero() -> onnxruntime.InferenceSession:
    # Importing the silero_vad package would import torch; only its file is needed.
    package = importlib.metadata.distribution("silero-vad")
    model = package.locate_file("silero_vad/data/silero_vad_16k_sequence.onnx")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    return onnxruntime.InferenceSession(str(model), options, providers=["CPUExecutionProvider"])


def warm() -> None:
    """Load and run the model, so that the first call does not."""
    VoiceActivity().feed(np.sin(np.arange(FRAME, dtype=np.float32) / 8) / 2)


class VoiceActivity:
    """One call's detector. It is cheap enough to run on the event loop."""

    def __init__(self) -> None:
        self._model = _silero()
        self._gate = webrtcvad.Vad(1)
        self._unheard = np.zeros(_WINDOW + _LOOK_BACK, np.float32)
        self._awake = 0
        self._forget()

    def feed(self, audio: Samples) -> float:
        """Take the next 20 ms at 16 kHz, and return the probability that speech is going on."""
        if len(audio) != FRAME:
            raise ValueError(f"voice activity takes {FRAME} samples at a time, not {len(audio)}")
        self._unheard = np.concatenate((self._unheard, audio), dtype=np.float32)
        pcm = (audio.clip(-1, 1) * 32767).astype(np.int16).tobytes()
        if self._gate.is_speech(pcm, HEARING_RATE) or self._probability > 0.2:
            self._awake = _STAY_AWAKE
        if not self._awake:
            self._unheard = self._unheard[-(_WINDOW + _LOOK_BACK) :]
            return 0.0
        self._listen()
        self._awake -= 1
        if not self._awake and self._probability <= 0.2:
            self._forget()
        return self._probability

    def _listen(self) -> None:
        starts = range(0, len(self._unheard) - _WINDOW + 1, _HOP)
        if starts:
            windows = np.stack([self._unheard[at : at + _WINDOW] for at in starts])
            inputs = {"input": windows, "h": self._hidden, "c": self._cell}
            probabilities, self._hidden, self._cell = self._model.run(None, inputs)
            self._probability = float(probabilities[-1])
            self._unheard = self._unheard[len(starts) * _HOP :]

    def _forget(self) -> None:
        self._hidden = self._cell = np.zeros((1, 1, 128), np.float32)
        self._probability = 0.0
