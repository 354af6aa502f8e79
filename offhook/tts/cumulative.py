"""A synthesizer made from a model that yields all its audio so far, instead of what is new.

Sound that repeats exactly adds nothing, unless it is silence.
"""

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
from offhook.media.pcm import EMPTY, SAMPLE_RATES, mix
from offhook.tts.clauses import ClauseVoice, Piece

Frames = np.ndarray[Any, Any]

_SKETCH = 4_096  # samples that are compared, so that a long output costs no more than a short one
# How far the same audio may differ, as a share of its power. Unrelated audio differs by about 2.
_ROUNDING = 1e-4
_REVISION = 0.25  # a vocoder that decodes everything again changes what it had made a little


class CumulativeVoice(ClauseVoice):
    """`generate(text, options)` is a generator, plain or async, of one clause's audio so far.

    It yields tensors, arrays or lists, bare or in vLLM-Omni's outputs. An output that does not
    begin with the last one plays whole, so it may also yield only what is new. `rate` is for
    outputs that state none. A plain generator runs off the event loop, one step of one clause at
    a time.
    """

    def __init__(
        self, generate: Callable[[str, VoiceOptions], Any], rate: int = 24_000, timeout: float = 30
    ) -> None:
        super().__init__(self._say, "the voice", overlap=False)
        self._generate = generate
        self._sample_rate = rate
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
        tail = _Tail(self._sample_rate)
        outputs = self._generate(text, options)  # a generator runs none of its body yet
        if inspect.isasyncgen(outputs):
            async with aclosing(outputs):
                async for output in outputs:
                    yield tail.of(output)
        elif isinstance(outputs, Iterator):
            steps = self._steps(outputs, tail)
            thread = ThreadPoolExecutor(1, "offhook-voice")  # its own: torch's modes are per thread
            try:
                while piece := await asyncio.wrap_future(thread.submit(next, steps, None)):
                    yield piece
            finally:
                thread.submit(steps.close)
                thread.shutdown(wait=False)
        else:
            if inspect.iscoroutine(outputs):
                outputs.close()
            raise BackendError("a cumulative voice must be a function that yields audio")
        yield tail.rest()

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
    """What is new in each output: all of it, unless it begins with the output before.

    Silence matches silence whatever the model meant, so there the earlier outputs decide.
    """

    def __init__(self, sample_rate: int) -> None:
        self._sample_rate = sample_rate
        self._length = 0  # of the last output
        self._sketch = EMPTY  # evenly spaced samples of it
        self._grows = False  # whether an output has extended one that had sound
        self._deltas = False  # whether outputs have only ever followed each other
        self._undecided: list[Samples] = []  # opening silences, which may be repeats or deltas

    def of(self, output: Any) -> tuple[Samples, int]:
        frames = self._read(output)
        if not frames.size:
            return EMPTY, self._sample_rate
        fresh = self._fresh(frames)
        self._length, self._sketch = len(frames), _sketch(frames)
        return fresh, self._sample_rate

    def rest(self) -> tuple[Samples, int]:
        """The silences that no later output showed to be repeats."""
        undecided, self._undecided = self._undecided, []
        return np.concatenate([EMPTY, *undecided]), self._sample_rate

    def _fresh(self, frames: Frames) -> Samples:
        if not self._length:
            return _mono(frames)
        silent = not np.ptp(self._sketch)
        if (silent and self._deltas) or not self._extends(frames):
            self._deltas = not self._grows
            return np.concatenate([self.rest()[0], _mono(frames)])
        if len(frames) > self._length:
            self._grows, self._deltas, self._undecided = self._grows or not silent, False, []
        elif silent and not self._grows:
            self._undecided.append(_mono(frames))
        return _mono(frames[self._length :])

    def _extends(self, frames: Frames) -> bool:
        if len(frames) < self._length:
            return False
        change = np.mean((_sketch(frames[: self._length]) - self._sketch) ** 2)
        revised = not self._deltas and (self._grows or len(frames) > self._length)
        return bool(change <= (_REVISION if revised else _ROUNDING) * self._sketch.var())

    def _read(self, output: Any) -> Frames:
        audio, found = output, payload(output)
        if found or isinstance(output, Mapping) or hasattr(output, "outputs"):
            audio = next(
                (found[k] for k in ("audio", "model_outputs", "latent") if k in found), None
            )
        stated = found.get("sr", found.get("sample_rate_hz"))
        rates = _array(stated).ravel() if stated is not None else EMPTY
        if len(rates) and rates[-1] > 0:
            self._sample_rate = int(rates[-1])
        if self._sample_rate not in SAMPLE_RATES:
            raise BackendError(f"the voice made audio at {self._sample_rate} Hz")
        return EMPTY if audio is None else _frames(_array(audio))


def _mono(frames: Frames) -> Samples:
    return mix(frames, 32768 if frames.dtype == np.int16 else 1)  # a copy: buffers get reused


def _sketch(frames: Frames) -> Samples:
    return _mono(frames[:: 1 + len(frames) // _SKETCH])


def _array(value: Any) -> Frames:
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


def _frames(array: Frames) -> Frames:
    """One row a moment, one column a channel."""
    array = array.squeeze()
    if array.ndim == 2 and 2 in array.shape:
        return array if array.shape[1] == 2 else array.T
    return array.reshape(-1, 1)
