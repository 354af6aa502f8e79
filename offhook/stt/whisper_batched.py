"""Whisper on a GPU: the clips and searches of all calls, batched and replayed as CUDA graphs.

A launch costs more there than a few dozen tokens do, so each step reads a clip's beams afresh, and
a whole window is encoded, as in training.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from offhook.core.audio import Samples
from offhook.engines.batcher import Batcher
from offhook.engines.cuda_graphs import Runner, Shape, bucket, capture_all, runner_for
from offhook.stt.search import CANDIDATES, Choices, Tokens
from offhook.stt.whisper_torch import WhisperTorch

_WANTED = 8  # texts in a row whose next token is scored: the beams, and the start of the prompt


@dataclass(frozen=True)
class _Row:
    """The beams of a clip as a tree, in which each token is given once."""

    heard: Tensor
    tokens: list[int]
    places: list[int]
    visible: np.ndarray
    wanted: list[int]

    @classmethod
    def of(cls, heard: Tensor, paths: Sequence[Tokens]) -> "_Row":
        nodes: dict[tuple[int, int], int] = {}  # by parent and token
        chains = []
        for path in paths:
            chain = [-1]
            for token in path:
                chain.append(nodes.setdefault((chain[-1], token), len(nodes)))
            chains.append(chain[1:])
        visible = np.zeros((len(nodes), len(nodes)), bool)
        for chain in chains:
            visible[np.ix_(chain, chain)] = np.tri(len(chain), dtype=bool)
        tokens, places = [token for _, token in nodes], (visible.sum(1) - 1).tolist()
        return cls(heard, tokens, places, visible, [chain[-1] for chain in chains])


class BatchedWhisper:
    """Any number of threads may use it, and those that do at once share a batch."""

    @torch.inference_mode()
    def __init__(
        self,
        network: WhisperTorch,
        runner: Runner | None = None,
        rows: Sequence[int] = (1, 4, 16, 32),
        tokens: Sequence[int] = (48, 128, 384),
    ) -> None:
        config, self._network = network.config, network
        self._rows, self._tokens = rows, tokens
        size = (rows[-1], config["max_source_positions"], config["d_model"])
        self._heard = torch.zeros(size, dtype=network.dtype, device=network.device)
        self._runner = runner = runner or runner_for(network.device)
        self._clips = {
            n: Shape(
                partial(_encode, network, self._heard[:n]),
                [torch.zeros(n, config["num_mel_bins"], 2 * size[1])],
                runner,
            )
            for n in rows
        }
        self._steps = {size: self._step(*size) for size in product(rows, tokens)}
        shapes = [*self._steps.values(), *self._clips.values()]
        self.captured = capture_all(shapes, "the recogniser")
        self._encoder = Batcher(self._encode, rows[-1])
        self._decoder = Batcher(self._decode, rows[-1])

    def encode(self, mel: Samples) -> Tensor:
        """A whole window. The result stays on the device."""
        return self._encoder.run(mel)[0]

    def decoding(self, heard: Tensor, prompt: Tokens, start: int) -> "Decoding":
        """`start` is the place in the prompt of the token that starts a transcript."""
        return Decoding(self._decoder, heard, prompt, start)

    def _step(self, rows: int, tokens: int) -> Shape:
        ids = torch.zeros(rows, tokens, dtype=torch.long)
        visible = torch.ones(rows, tokens, tokens, dtype=torch.bool)
        inputs = [ids, ids.clone(), visible, ids.new_zeros(rows, _WANTED)]
        return Shape(partial(self._network.decode, self._heard[:rows]), inputs, self._runner)

    @torch.inference_mode()
    def _encode(self, mels: Sequence[Samples]) -> list[Tensor]:
        shape = self._clips[bucket(self._rows, len(mels))]
        np.concatenate(mels, out=shape.inputs[0].numpy()[: len(mels)])
        with self._runner.step():
            shape.run()
            return [heard.clone() for heard in self._heard[: len(mels)]]

    @torch.inference_mode()
    def _decode(self, rows: Sequence[_Row]) -> list[list[list[float]]]:
        longest = max(len(row.tokens) for row in rows)
        size = bucket(self._rows, len(rows)), bucket(self._tokens, longest)
        shape = self._steps.get(size) or self._step(*size)  # so long a text is rare: no graph
        tokens, places, visible, wanted = (tensor.numpy() for tensor in shape.inputs)
        visible[:] = np.eye(size[1], dtype=bool)  # filler that saw nothing would be NaN
        for n, row in enumerate(rows):
            end = len(row.tokens)
            tokens[n, :end], places[n, :end] = row.tokens, row.places
            visible[n, :end, :end], wanted[n, : len(row.wanted)] = row.visible, row.wanted
        config = self._network.config
        # On a GPU, an index out of range would be fatal to the whole process.
        if tokens.max() >= config["vocab_size"] or places.max() >= config["max_target_positions"]:
            tokens[:] = places[:] = 0
            raise ValueError("a text is too long for the model, or has a token that it lacks")
        with self._runner.step():
            torch.stack([row.heard for row in rows], out=self._heard[: len(rows)])
            results = shape.run().numpy()
        return [results[n, : len(row.wanted)].tolist() for n, row in enumerate(rows)]


def load(config: dict[str, Any], files: list[Path], device: str) -> BatchedWhisper:
    return BatchedWhisper(WhisperTorch(config, files, torch.device(device), torch.float16))


def _encode(network: WhisperTorch, into: Tensor, mel: Tensor) -> Tensor:
    return into.copy_(network.encode(mel))[:, 0, 0]


class Decoding:
    """A `search.Decoder` for one clip and prompt."""

    def __init__(
        self, decoder: Batcher[_Row, list[list[float]]], heard: Tensor, prompt: Tokens, start: int
    ) -> None:
        self.no_speech = 0.0
        """The probability that the clip holds none, once a text has been read."""
        self._decoder, self._heard = decoder, heard
        self._prompt, self._opening = prompt, prompt[: start + 1]
        self._results: dict[Tokens, list[float]] = {}

    def __call__(self, texts: Sequence[Tokens]) -> list[Choices]:
        paths = [self._prompt + text for text in texts]
        if new := [path for path in (self._opening, *paths) if path not in self._results]:
            groups = [new[n : n + _WANTED] for n in range(0, len(new), _WANTED)]
            rows = self._decoder.run(*(_Row.of(self._heard, group) for group in groups))
            self._results.update(zip(new, (result for row in rows for result in row), strict=True))
            self.no_speech = self._results[self._opening][-1]
        found = (self._results[path] for path in paths)
        return [dict(zip(map(int, r[:CANDIDATES]), r[CANDIDATES:-1], strict=True)) for r in found]
