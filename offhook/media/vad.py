"""Voice activity: webrtcvad wakes Silero, which says how likely speech is."""

import functools
import importlib.metadata
from collections.abc import Callable

import numpy as np
import onnxruntime
import webrtcvad

from offhook.core.audio import STT_RATE, Samples
from offhook.media.pcm import to_pcm16

FRAME_SAMPLES = STT_RATE // 50
"""Samples in the 20 ms that `VoiceActivity.feed` takes."""

HOP = 512
"""Samples in the 32 ms that Silero takes at a time."""

_CONTEXT = 64  # with each hop it takes a little of the one before
_WINDOW = _CONTEXT + HOP
_LOOK_BACK = 2 * HOP  # what it is given of the time before it woke
_STAY_AWAKE = 15  # frames, after the last sign of speech
_SIGN = 0.2  # a probability that counts as such a sign

_Memory = tuple[Samples, Samples]
_Model = Callable[[Samples, _Memory], tuple[Samples, _Memory]]
_BLANK: _Memory = (np.zeros((1, 1, 128), np.float32),) * 2


@functools.cache
def _silero() -> onnxruntime.InferenceSession:
    # Importing the silero_vad package would import torch; only its file is needed.
    package = importlib.metadata.distribution("silero-vad")
    model = package.locate_file("silero_vad/data/silero_vad_16k_sequence.onnx")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    return onnxruntime.InferenceSession(str(model), options, providers=["CPUExecutionProvider"])


def _run_silero(audio: Samples, memory: _Memory) -> tuple[Samples, _Memory]:
    starts = range(0, len(audio) - _WINDOW + 1, HOP)
    windows = np.array([audio[start : start + _WINDOW] for start in starts], np.float32)
    scores, hidden, cell = _silero().run(None, {"input": windows, "h": memory[0], "c": memory[1]})
    return scores, (hidden, cell)


def probabilities(clip: Samples) -> Samples:
    """The probability of speech in each `HOP` of a whole clip. Too slow for the event loop."""
    return _run_silero(np.pad(clip, (_CONTEXT, HOP - len(clip) % HOP)), _BLANK)[0]


def warm() -> None:
    """Load and run the model, so that the first call does not."""
    probabilities(np.zeros(FRAME_SAMPLES, np.float32))


class VoiceActivity:
    """One call's detector. It is cheap enough to run on the event loop."""

    def __init__(self, model: _Model = _run_silero) -> None:
        self._model = model
        self._gate = webrtcvad.Vad(1)
        self._waiting = np.zeros(_WINDOW + _LOOK_BACK, np.float32)
        self._awake = 0
        self._memory, self._probability = _BLANK, 0.0

    def feed(self, audio: Samples) -> float:
        """Take the next 20 ms at 16 kHz, and return the probability that speech is going on."""
        if len(audio) != FRAME_SAMPLES:
            raise ValueError(
                f"voice activity takes {FRAME_SAMPLES} samples at a time, not {len(audio)}"
            )
        self._waiting = np.concatenate((self._waiting, audio), dtype=np.float32)
        if self._gate.is_speech(to_pcm16(audio), STT_RATE) or self._probability > _SIGN:
            self._awake = _STAY_AWAKE
        if not self._awake:
            self._waiting = self._waiting[-(_WINDOW + _LOOK_BACK) :]
            return 0.0
        if len(self._waiting) >= _WINDOW:
            scores, self._memory = self._model(self._waiting, self._memory)
            self._probability = float(scores[-1])
            self._waiting = self._waiting[len(scores) * HOP :]
        self._awake -= 1
        if not self._awake and self._probability <= _SIGN:
            self._memory, self._probability = _BLANK, 0.0
        return self._probability
