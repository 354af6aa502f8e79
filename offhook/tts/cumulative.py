"""A synthesizer made from a model that yields all its audio so far, instead of what is new."""

import asyncio
import inspect
import threading
from collections.abc import AsyncGenerator, Callable, Generator, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing
from typing import Any

import numpy as np

from offhook.core.audio import Samples
from offhook.core.errors import BackendError
from offhook.core.outputs import payload
from offhook.core.synthesizer import VoiceOptions
from offhook.media.pcm import EMPTY
from offhook.media.wav import RATES
from offhook.tts.clauses import ClauseVoice, Piece


class CumulativeVoice(ClauseVoice):
    """`generate(text, options)` is a generator, plain or async, of one clause's audio so far.

    It yields tensors, arrays or lists, bare or in vLLM-Omni's outputs. `rate` is for outputs that
    state none. A plain generator runs off the event loop, one step of one clause at a time.
    """

    def __init__(
        self, generate: Callable[[str, VoiceOptions], Any], rate: int = 24_000, timeout: float = 30
    ) -> None:
        super().__init__(self._say, "the voice", overlap=False)
        self._generate = generate
        self._rate = rate
        self._timeout = timeout
        self._model = threading.Lock()

    async def _say(self, text: str, options: VoiceOptions) -> AsyncGenerator[Piece, None]:
        async with aclosing(self._pieces(text, options)) as pieces:
            while True:
                try:
                    async with asyncio.timeout(self._timeout):
                        piece = await anext(pieces, None)
                except TimeoutError:
                    raise BackendError(f"the voice made nothing for {self._timeout:g} s") from None
                if piece is None:
                    return
                yield piece

    async def _pieces(self, text: str, options: VoiceOptions) -> AsyncGenerator[Piece, None]:
        tail = _Tail(self._rate)
        outputs = self._generate(text, options)  # a generator runs none of its body yet
        if inspect.isasyncgen(outputs):
            async with aclosing(outputs):
                async for output in outputs:
                    yield tail.of(output)
            return
        if not isinstance(outputs, Iterator):
            if inspect.iscoroutine(outputs):
                outputs.close()
            raise BackendError("a cumulative voice must be a function that yields audio")
        steps = self._steps(outputs, tail)
        thread = ThreadPoolExecutor(1, "offhook-voice")  # its own: torch's modes are per thread
        try:
            while piece := await asyncio.wrap_future(thread.submit(next, steps, None)):
                yield piece
        finally:
            thread.submit(steps.close)
            thread.shutdown(wait=False)

    def _steps(self, outputs: Iterable[Any], tail: "_Tail") -> Generator[Piece, None, None]:
        """Holds the model's lock except while it waits for its reader."""
        with self._model:
            try:
                for output in outputs:
                    piece = tail.of(output)
                    self._model.release()
                    try:
                        yield piece
                    finally:
                        self._model.acquire()
            finally:
                if inspect.isgenerator(outputs):
                    outputs.close()


class _Tail:
    """What is new in each output. One shorter than the last is a restart, and is all new."""

    def __init__(self, rate: int) -> None:
        self._rate = rate
        self._offset = 0

    def of(self, output: Any) -> tuple[Samples, int]:
        audio, found = output, payload(output)
        if found or isinstance(output, Mapping) or hasattr(output, "outputs"):
            audio = next(
                (found[k] for k in ("audio", "model_outputs", "latent") if k in found), None
            )
        stated = found.get("sr", found.get("sample_rate_hz"))
        rates = _array(stated).ravel() if stated is not None else EMPTY
        if len(rates) and rates[-1] > 0:
            self._rate = int(rates[-1])
        if self._rate not in RATES:
            raise BackendError(f"the voice made audio at {self._rate} Hz")
        if audio is None or not (frames := _frames(_array(audio))).size:
            return EMPTY, self._rate
        fresh = frames[self._offset if len(frames) >= self._offset else 0 :]
        self._offset = len(frames)
        samples = fresh.mean(axis=1, dtype=np.float32)  # a copy: the model may reuse its buffer
        samples /= 32768 if fresh.dtype == np.int16 else 1
        return np.nan_to_num(samples, posinf=0, neginf=0).clip(-1, 1), self._rate


def _array(value: Any) -> np.ndarray[Any, Any]:
    if isinstance(value, list | tuple) and value and hasattr(value[0], "__len__"):
        if hasattr(value[0], "shape"):  # the chunks so far
            return np.concatenate([_frames(_array(chunk)) for chunk in value])
    elif hasattr(value, "detach"):  # a tensor, on any device
        value = value.detach().cpu()
        value = value.float() if value.is_floating_point() else value
    array = np.asarray(value)
    if array.dtype.kind not in "fiu":
        raise BackendError(f"a cumulative voice must yield audio, not {type(value).__name__}")
    return array


def _frames(array: np.ndarray[Any, Any]) -> np.ndarray[Any, Any]:
    """One row a moment, one column a channel."""
    array = array.squeeze()
    if array.ndim == 2 and 2 in array.shape:
        return array if array.shape[1] == 2 else array.T
    return array.reshape(-1, 1)
