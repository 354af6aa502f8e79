"""Stand-ins for the speech engines, in which every word is a quarter of a second of tone."""

import asyncio
import re
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import asynccontextmanager
from typing import Self

import numpy as np

from offhook.core.audio import Samples
from offhook.core.capabilities import Capabilities
from offhook.core.recogniser import RecogniserOptions, Transcript
from offhook.core.synthesizer import AudioDelta, VoiceOptions, Word

SAMPLE_RATE = 8_000
WORD_SECONDS = 0.25
_TIMES = np.arange(round(SAMPLE_RATE * WORD_SECONDS)) / SAMPLE_RATE
_TONE = (0.3 * np.cos(2 * np.pi * 200 * _TIMES)).astype(np.float32)


class AnySound:
    def feed(self, audio: Samples) -> float:
        return float(audio.any())


class ToldRecogniser:
    """Hears the words that it is told. It serves one call, and is its own stream."""

    capabilities = Capabilities()

    def __init__(self) -> None:
        self.words: list[str] = []
        self.options = RecogniserOptions()
        self.out: asyncio.Queue[Transcript | Exception] = asyncio.Queue()

    @asynccontextmanager
    async def open(self, options: RecogniserOptions) -> AsyncIterator[Self]:
        self.options = options
        yield self

    def push(self, audio: Samples, speech: bool) -> None:
        pass

    def flush(self, mark: int) -> None:
        self.out.put_nowait(Transcript("final", " ".join(self.words), self.options.language, mark))

    def reset(self) -> None:
        self.words.clear()

    async def __aiter__(self) -> AsyncIterator[Transcript]:
        while isinstance(item := await self.out.get(), Transcript):
            yield item
        raise item


class ToneVoice:
    capabilities = Capabilities(word_times=True)

    def __init__(self) -> None:
        self.clauses: list[tuple[str, VoiceOptions]] = []
        self.open_streams = 0

    async def stream(
        self, clauses: AsyncIterator[str], options: VoiceOptions
    ) -> AsyncGenerator[AudioDelta, None]:
        self.open_streams += 1
        try:
            index = 0
            async for clause in clauses:
                self.clauses.append((clause, options))
                for n, word in enumerate(re.finditer(r"\S+", clause)):
                    timed = Word(word.start(), word.end(), n * WORD_SECONDS, (n + 1) * WORD_SECONDS)
                    yield AudioDelta(_TONE, SAMPLE_RATE, index, [timed])
                yield AudioDelta(_TONE[:0], SAMPLE_RATE, index, last=True)
                index += 1
        finally:
            self.open_streams -= 1
