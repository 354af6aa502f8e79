"""The voice on a GPU. Sentences stay in the host's memory, and the device keeps none of them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import product
from pathlib import Path

import torch
from torch import Tensor

from offhook.core.audio import Samples
from offhook.engines.cuda_graphs import Runner, Shape, bucket, capture_all, runner_for
from offhook.tts.piper.decoder import Decoder, Excerpt
from offhook.tts.piper.pace import FIRST, SIZES
from offhook.tts.piper.vits import Sentence, Text, Vits, Window


@dataclass(frozen=True)
class Buckets:
    """Work is padded up to the smallest of these that holds it."""

    rows: tuple[int, ...] = (1, 8, 32)
    ids: tuple[int, ...] = (128, 256, 704)
    frames: tuple[int, ...] = (FIRST, SIZES[-1])


class FixedVits(Vits):
    """Its buffers are shared, so it takes one step at a time. A step that fails can be repeated."""

    @torch.inference_mode()
    def __init__(
        self,
        file: Path,
        device: torch.device,
        dtype: torch.dtype = torch.float32,
        buckets: Buckets | None = None,
        runner: Runner | None = None,
    ) -> None:
        super().__init__(file, device, dtype)
        self._buckets = buckets = buckets or Buckets()
        runner = runner or runner_for(device)
        channels = len(self.encoder.w["enc_p.proj.bias"]) // 2
        self._texts: dict[tuple[int, int], Shape] = {}
        self._windows: dict[tuple[int, int], Shape] = {}
        for size in product(buckets.rows, buckets.ids):
            ids, filler = torch.zeros(size, dtype=torch.long), torch.zeros(size, dtype=torch.bool)
            inputs = [ids, torch.zeros(*size, 2), filler]
            self._texts[size] = Shape(self.encoder, inputs, runner)
        decode = partial(_decode, self.decoder)  # no cycle, so a voice's graphs go when it does
        for rows, frames in product(buckets.rows, buckets.frames):
            size = (rows, frames + 2 * self.decoder.lag)
            inputs = [torch.zeros(*size, channels), torch.zeros(size, dtype=torch.bool)]
            self._windows[rows, frames] = Shape(decode, inputs, runner)
        self.captured = capture_all([*self._texts.values(), *self._windows.values()], "the voice")

    def rows(self, item: Text | Window) -> int:
        return self._buckets.rows[-1]

    @torch.inference_mode()
    def encode(self, texts: Sequence[Text]) -> list[Sentence]:
        longest = max(len(text.ids) for text in texts)
        if longest > self._buckets.ids[-1]:
            return super().encode(texts)
        shape = self._texts[self._bucket(len(texts), self._buckets.ids, longest)]
        ids, noise, filler = (tensor.zero_() for tensor in shape.inputs)
        for row, text in enumerate(texts):
            end = len(text.ids)
            # On a GPU, an id out of range would be fatal to the whole process.
            if not 0 <= min(text.ids) <= max(text.ids) < len(self.encoder.w["enc_p.emb.weight"]):
                raise IndexError("the voice has no sound for a phoneme id")
            ids[row, :end], noise[row, :end] = torch.tensor(text.ids), text.duration_noise()
            filler[row, end:] = True
        sounds = shape.run()
        return [text.sentence(sounds[row, : len(text.ids)]) for row, text in enumerate(texts)]

    @torch.inference_mode()
    def render(self, windows: Sequence[Window]) -> list[Samples]:
        longest = max(frames for _, frames in windows)
        shape = self._windows[self._bucket(len(windows), self._buckets.frames, longest)]
        latent, outside = shape.inputs[0].zero_(), shape.inputs[1].fill_(True)
        for row, (sentence, _) in enumerate(windows):
            start = sentence.rendered - self.decoder.lag
            part = sentence.latent[max(start, 0) : start + latent.shape[1]]
            inside = slice(max(-start, 0), max(-start, 0) + len(part))
            latent[row, inside], outside[row, inside] = part, False
        audio = shape.run().numpy()
        return [
            sentence.advance(frames, audio[row, : frames * self.hop].copy(), self.hop)
            for row, (sentence, frames) in enumerate(windows)
        ]

    def _bucket(self, rows: int, lengths: Sequence[int], length: int) -> tuple[int, int]:
        return bucket(self._buckets.rows, rows), bucket(lengths, length)


def _decode(decoder: Decoder, latent: Tensor, outside: Tensor) -> Tensor:
    context = decoder.lag * decoder.hop
    audio = decoder(latent, Excerpt(outside))
    return audio[:, context : latent.shape[1] * decoder.hop - context]
