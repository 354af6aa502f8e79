"""Whisper on onnxruntime, for a caller who waits on a CPU.

Its decoder reads a whole draft in one pass, and its beams share their keys and values.
"""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from onnxruntime import InferenceSession

from offhook.core.audio import Samples
from offhook.engines.onnx_session import onnx_session
from offhook.stt.search import Choices, Tokens


class WhisperInt8:
    """It holds no state of a clip, so any number of threads can share it."""

    def __init__(self, folder: Path, threads: int) -> None:
        self._encoder, self._memory, self._decoder = (
            onnx_session(folder / f"{name}.onnx", threads)
            for name in ("encoder", "memory", "decoder")
        )

    def encode(self, mel: Samples) -> Samples:
        encoded: Samples = self._encoder.run(None, {"mel": mel})[0]
        return encoded

    def memory(self, encoded: Samples) -> dict[str, Samples]:
        """The keys and values by which the decoder attends to a clip."""
        names = [each.name for each in self._memory.get_outputs()]
        return dict(zip(names, self._memory.run(names, {"encoded": encoded}), strict=True))

    def decoding(self, memory: dict[str, Samples], prompt: Tokens, start: int) -> "Decoding":
        """`start` is the place in the prompt of the token that starts a transcript."""
        return Decoding(self._decoder, memory, prompt, start)


class Decoding:
    """A `search.Decoder` for one clip and prompt. No token is read twice."""

    def __init__(
        self, session: InferenceSession, memory: dict[str, Samples], prompt: Tokens, start: int
    ) -> None:
        self.no_speech = 0.0
        """The probability that the clip holds none, once a text has been read."""
        self._session, self._memory, self._prompt, self._start = session, memory, prompt, start
        self._past = {
            name.removeprefix("heard_"): array[:, :, :0] if "keys" in name else array[:, :0]
            for name, array in memory.items()
        }
        self._seen: dict[Tokens, list[int]] = {(): []}  # the places in `_past` of each text
        self._choices: dict[Tokens, Choices] = {}

    def __call__(self, texts: Sequence[Tokens]) -> list[Choices]:
        paths = [self._prompt + text for text in texts]
        if wanted := [path for path in paths if path not in self._choices]:
            self._read(wanted)
        return [self._choices[path] for path in paths]

    def _read(self, wanted: list[Tokens]) -> None:
        first, new = len(self._seen) - 1, list[Tokens]()
        if not first:
            wanted = [self._prompt[: self._start + 1], *wanted]
        for path in wanted:
            known = next(n for n in range(len(path), -1, -1) if path[:n] in self._seen)
            for n in range(known, len(path)):
                self._seen[path[: n + 1]] = [*self._seen[path[:n]], first + len(new)]
                new.append(path[: n + 1])
        mask = np.full((len(new), first + len(new)), -np.inf, np.float32)
        for row, path in enumerate(new):
            mask[row, self._seen[path]] = 0
        inputs = {
            "tokens": np.array([[path[-1] for path in new]], np.int64),
            "places": np.array([[len(path) - 1 for path in new]], np.int64),
            "wanted": np.array([self._seen[path][-1] - first for path in wanted], np.int64),
            "mask": mask,
        }
        names = ["no_speech", "best", "best_scores", *(f"new_{name}" for name in self._past)]
        no_speech, best, best_scores, *past = self._session.run(
            names, inputs | self._memory | self._past
        )
        self._past = dict(zip(self._past, past, strict=True))
        for path, tokens, own in zip(
            wanted, best[0].tolist(), best_scores[0].tolist(), strict=True
        ):
            self._choices[path] = dict(zip(tokens, own, strict=True))
        if not first:
            self.no_speech = math.exp(no_speech[0, 0])
