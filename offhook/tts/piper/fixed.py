"""The model as a GPU likes it: batches in a few fixed shapes, each replayed as one CUDA graph.

Sentences stay in the host's memory and the device keeps nothing between steps. A step is one copy
in, one launch, one copy out and one wait. All but `CudaRunner` is tested on a CPU.
"""

import logging
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import product
from pathlib import Path

import torch
from torch import Tensor

from offhook.core.audio import Samples
from offhook.core.errors import first_line
from offhook.tts.piper.decoder import Decoder, Excerpt
from offhook.tts.piper.pace import FIRST, SIZES
from offhook.tts.piper.vits import Sentence, Text, Vits, Window

log = logging.getLogger(__name__)

Launch = Callable[[], None]


@dataclass(frozen=True)
class Buckets:
    """Work is padded up to the smallest of these that holds it."""

    rows: tuple[int, ...] = (1, 8, 32)
    ids: tuple[int, ...] = (128, 256, 704)
    frames: tuple[int, ...] = (FIRST, SIZES[-1])


class Runner:
    """A device that runs each operation as it is called."""

    pinned = False

    @contextmanager
    def step(self) -> Iterator[None]:
        """The work launched inside has finished by the end."""
        yield

    def capture(self, launch: Launch) -> Launch:
        return launch


class CudaRunner(Runner):
    pinned = True
    # Voices may be given the same stream, since torch deals them from a small pool. A step during
    # another voice's capture would then be recorded into that graph, and not run.
    _turn = threading.Lock()

    def __init__(self, device: torch.device) -> None:
        torch.cuda.synchronize(device)  # the weights were written on another stream
        self._stream = torch.cuda.Stream(device, priority=-1)  # type: ignore[no-untyped-call]
        # Graphs may share memory, since each one's result is copied out before the next runs.
        self._pool = torch.cuda.graph_pool_handle()

    @contextmanager
    def step(self) -> Iterator[None]:
        with self._turn, self._on_stream():
            yield

    def capture(self, launch: Launch) -> Launch:
        with self._on_stream():
            for _ in range(3):  # cuDNN and cuBLAS set themselves up on first use
                launch()
        graph = torch.cuda.CUDAGraph()
        # "thread_local": the recogniser and the chat model go on using the device meanwhile.
        with (
            self.step(),
            torch.cuda.graph(graph, self._pool, self._stream, capture_error_mode="thread_local"),
        ):
            launch()
        return graph.replay

    @contextmanager
    def _on_stream(self) -> Iterator[None]:
        with torch.cuda.device(self._stream.device), torch.cuda.stream(self._stream):
            yield
            self._stream.synchronize()


class _Shape:
    """A function of tensors whose sizes and addresses never change."""

    def __init__(
        self, work: Callable[..., Tensor], inputs: list[Tensor], runner: Runner, to: torch.device
    ) -> None:
        self.inputs = [tensor.pin_memory() if runner.pinned else tensor for tensor in inputs]
        """To fill before each `run`."""
        self._work, self._runner = work, runner
        self._result: Tensor | None = None
        with runner.step():
            self._on_device = [tensor.to(to, copy=True) for tensor in inputs]
        self.replay: Launch | None = None

    def capture(self) -> None:
        self.replay = self._runner.capture(self._launch)

    def run(self) -> Tensor:
        """The result, which the next run overwrites."""
        with self._runner.step():
            for there, here in zip(self._on_device, self.inputs, strict=True):
                there.copy_(here, non_blocking=True)
            (self.replay or self._launch)()
            if self._result is None:
                self._result = torch.empty(self._output.shape, pin_memory=self._runner.pinned)
            return self._result.copy_(self._output, non_blocking=True)

    def _launch(self) -> None:
        self._output = self._work(*self._on_device).contiguous()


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
        runner = runner or (CudaRunner(device) if device.type == "cuda" else Runner())
        channels = len(self.encoder.w["enc_p.proj.bias"]) // 2
        self._texts: dict[tuple[int, int], _Shape] = {}
        self._windows: dict[tuple[int, int], _Shape] = {}
        for size in product(buckets.rows, buckets.ids):
            ids, filler = torch.zeros(size, dtype=torch.long), torch.zeros(size, dtype=torch.bool)
            inputs = [ids, torch.zeros(*size, 2), filler]
            self._texts[size] = _Shape(self.encoder, inputs, runner, device)
        decode = partial(_decode, self.decoder)  # no cycle, so a voice's graphs go when it does
        for rows, frames in product(buckets.rows, buckets.frames):
            size = (rows, frames + 2 * self.decoder.lag)
            inputs = [torch.zeros(*size, channels), torch.zeros(size, dtype=torch.bool)]
            self._windows[rows, frames] = _Shape(decode, inputs, runner, device)
        shapes = [*self._texts.values(), *self._windows.values()]
        self.captured = True
        try:
            for shape in reversed(shapes):  # the largest first, so that others reuse its memory
                shape.capture()
        except RuntimeError as error:
            self.captured = False
            for shape in shapes:  # a failed capture can leave torch unable to replay the others
                shape.replay = None
            reason = first_line(error)
            log.warning("cannot capture the voice as CUDA graphs, so it runs eagerly: %s", reason)
        if runner.pinned:  # allocating pinned memory is slow, so no caller should meet it
            for shape in shapes:
                shape.run()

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
        enough_rows = min(n for n in self._buckets.rows if n >= rows)
        return enough_rows, min(n for n in lengths if n >= length)


def _decode(decoder: Decoder, latent: Tensor, outside: Tensor) -> Tensor:
    context = decoder.lag * decoder.hop
    audio = decoder(latent, Excerpt(outside))
    return audio[:, context : latent.shape[1] * decoder.hop - context]
