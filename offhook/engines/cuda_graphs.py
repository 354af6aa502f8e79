"""Work as a GPU likes it: batches in a few fixed shapes, each replayed as one CUDA graph.

A step is one copy in, one launch, one copy out and one wait. All but `CudaRunner` is tested on a
CPU. This module needs only torch.
"""

import logging
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import ClassVar

import torch
from torch import Tensor

from offhook.core.errors import first_line

log = logging.getLogger(__name__)

Launch = Callable[[], None]


class Runner:
    """A device that runs each operation as it is called."""

    pinned = False

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self._turn = threading.RLock()

    @contextmanager
    def step(self) -> Iterator[None]:
        """No other step of this runner overlaps it, and its work has finished by the end."""
        with self._turn:
            yield

    def capture(self, launch: Launch) -> Launch:
        return launch


class CudaRunner(Runner):
    pinned = True
    # Models may be given the same stream, since torch deals them from a small pool. A step during
    # the other's capture would then be recorded into that graph, and not run.
    _turns: ClassVar = defaultdict[int, threading.RLock](threading.RLock)
    _capturing = threading.Lock()  # waiting for the whole device would spoil a capture

    def __init__(self, device: torch.device) -> None:
        self.device = device
        with self._capturing:
            torch.cuda.synchronize(device)  # the weights were written on another stream
            self._stream = torch.cuda.Stream(device, priority=-1)  # type: ignore[no-untyped-call]
            self._turn = self._turns[self._stream.cuda_stream]
        # Graphs may share memory, since each one's result is copied out before the next runs.
        self._pool = torch.cuda.graph_pool_handle()

    @contextmanager
    def step(self) -> Iterator[None]:
        with self._turn, torch.cuda.device(self.device), torch.cuda.stream(self._stream):
            yield
            self._stream.synchronize()

    def capture(self, launch: Launch) -> Launch:
        with self.step():
            for _ in range(3):  # cuDNN and cuBLAS set themselves up on first use
                launch()
        graph = torch.cuda.CUDAGraph()
        # "thread_local": other models go on using the device meanwhile.
        with (
            self._capturing,
            self.step(),
            torch.cuda.graph(graph, self._pool, self._stream, capture_error_mode="thread_local"),
        ):
            launch()
        return graph.replay


def runner_for(device: torch.device) -> Runner:
    """Call it once the weights are on the device."""
    return (CudaRunner if device.type == "cuda" else Runner)(device)


class Shape:
    """A function of tensors whose sizes and addresses never change."""

    def __init__(self, work: Callable[..., Tensor], inputs: list[Tensor], runner: Runner) -> None:
        self.inputs = [tensor.pin_memory() if runner.pinned else tensor for tensor in inputs]
        """To fill before each `run`."""
        self._work, self._runner = work, runner
        self._result: Tensor | None = None
        with runner.step():
            self._on_device = [tensor.to(runner.device, copy=True) for tensor in inputs]
        self.replay: Launch | None = None

    def capture(self) -> None:
        self.replay = self._runner.capture(self._launch)

    def run(self) -> Tensor:
        """The result in float32, which the next run overwrites."""
        with self._runner.step():
            for there, here in zip(self._on_device, self.inputs, strict=True):
                there.copy_(here, non_blocking=True)
            (self.replay or self._launch)()
            if self._result is None:
                self._result = torch.empty(self._output.shape, pin_memory=self._runner.pinned)
            return self._result.copy_(self._output, non_blocking=True)

    def _launch(self) -> None:
        self._output = self._work(*self._on_device).float().contiguous()


def capture_all(shapes: Sequence[Shape], model: str) -> bool:
    """Returns whether they run as graphs. Give them from the smallest to the largest."""
    captured = True
    try:
        for shape in reversed(shapes):  # so that the others reuse the memory of the largest
            shape.capture()
    except RuntimeError as error:
        captured = False
        for shape in shapes:  # a failed capture can leave torch unable to replay the others
            shape.replay = None
        reason = first_line(error)
        log.warning("cannot capture %s as CUDA graphs, so it runs eagerly: %s", model, reason)
    for shape in shapes:
        if shape._runner.pinned:  # allocating pinned memory is slow, so no caller should meet it
            shape.run()
    return captured


def bucket(sizes: Sequence[int], needed: int) -> int:
    """The smallest of `sizes` that holds the work, or `needed` itself if none does."""
    return min((size for size in sizes if size >= needed), default=needed)
