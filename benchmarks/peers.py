"""Other projects' parts, run in the environment that `make frameworks` builds.

As a program it takes the part's name and an .npz file of inputs, and writes its results there.
"""

import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np

_PYTHON = Path(__file__).parents[1] / ".venv/frameworks/bin/python"
_RATE, _FRAME = 16_000, 160


def run(part: str, inputs: Sequence[np.ndarray]) -> tuple[list[np.ndarray], float]:
    """The part's result for each input, and the CPU seconds that they took together."""
    if not _PYTHON.exists():
        sys.exit("benchmarks: run `make frameworks` first")
    with tempfile.TemporaryDirectory() as folder:
        np.savez(path := Path(folder) / "data.npz", *inputs)
        subprocess.run([_PYTHON, "-I", __file__, part, path], check=True, stderr=subprocess.DEVNULL)
        with np.load(path) as results:
            return [results[f"arr_{n}"] for n in range(len(inputs))], float(results["cpu"])


def _smart_turn():
    """Audio up to a pause, to the probability that the turn is over."""
    from pipecat.audio.turn.smart_turn.local_smart_turn_v3 import LocalSmartTurnAnalyzerV3

    model = LocalSmartTurnAnalyzerV3(sample_rate=_RATE)
    model.set_sample_rate(_RATE)
    return lambda audio: np.float32(model._predict_endpoint(audio)["probability"])


def _webrtc(echo: bool, noise: bool):
    """What was played and what came back, as two rows, to the cleaned audio."""
    from livekit import rtc

    def clean(both: np.ndarray) -> np.ndarray:
        module = rtc.AudioProcessingModule(echo_cancellation=echo, noise_suppression=noise)
        pcm = (both.clip(-1, 1) * 32767).astype(np.int16)
        cleaned = []
        for start in range(0, pcm.shape[1] - _FRAME + 1, _FRAME):
            played, heard = (
                rtc.AudioFrame(row[start : start + _FRAME].tobytes(), _RATE, 1, _FRAME)
                for row in pcm
            )
            if echo:
                module.process_reverse_stream(played)
            module.process_stream(heard)
            cleaned.append(np.frombuffer(heard.data, np.int16))
        return (np.concatenate(cleaned) / 32768).astype(np.float32)

    return clean


_PARTS = {
    "smart-turn": _smart_turn,
    "canceller": lambda: _webrtc(echo=True, noise=False),
    "suppressor": lambda: _webrtc(echo=False, noise=True),
}

if __name__ == "__main__":
    process, began = _PARTS[sys.argv[1]](), time.process_time()
    with np.load(sys.argv[2]) as given:
        outputs = [process(given[f"arr_{n}"]) for n in range(len(given))]
    np.savez(sys.argv[2], *outputs, cpu=time.process_time() - began)
