"""Transcribes a recording of any length, a clip at a time."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from offhook.core.audio import STT_RATE, Samples
from offhook.core.recogniser import RecogniserOptions
from offhook.core.transcriber import TimedWord, Transcriber
from offhook.media import vad
from offhook.stt.cutting import best_cut, samples

_LOOK_AHEAD = samples(20)  # audio held at a time, and so the longest segment
_SHORTEST_PIECE = samples(8)  # when speech has to be cut for want of a silence
_SILENCE = samples(1)  # this long, it ends a segment
_MARGIN = samples(0.4)  # heard on either side of the speech


@dataclass(frozen=True)
class Segment:
    """Times, the words' too, are seconds from the start of the recording."""

    text: str
    start: float
    end: float
    language: str | None
    words: Sequence[TimedWord] = ()
    alternatives: Sequence[str] = ()


async def transcribe_recording(
    transcriber: Transcriber,
    blocks: AsyncIterable[Samples],
    options: RecogniserOptions,
    *,
    words: bool = False,
) -> AsyncGenerator[Segment, None]:
    """Yield the segments of 16 kHz audio, skipping silence. Live calls go first."""
    async for offset, clip, speech in _clips(blocks):
        heard = await transcriber.transcribe(clip, options, live=False, words=words)
        if heard.text:
            at = offset / STT_RATE
            timed = [
                replace(word, start=round(at + word.start, 3), end=round(at + word.end, 3))
                for word in heard.words
            ]
            start, end = (round(at + edge / STT_RATE, 3) for edge in speech)
            if timed:
                start, end = min(start, timed[0].start), max(end, timed[-1].end)
            yield Segment(heard.text, start, end, heard.language, timed, heard.alternatives)


async def _clips(
    blocks: AsyncIterable[Samples],
) -> AsyncGenerator[tuple[int, Samples, tuple[int, int]], None]:
    """Each clip's position, its audio, and where in it the speech starts and ends."""
    source = aiter(blocks)
    held, offset, more = np.zeros(0, np.float32), 0, True
    while True:
        parts, length = [held], len(held)
        while more and length <= _LOOK_AHEAD:
            if (block := await anext(source, None)) is None:
                more = False
            else:
                parts.append(block)
                length += len(block)
        if not length:
            return
        held, spans, used = await asyncio.to_thread(_survey, parts)
        for start, end in spans:
            first = max(0, start - _MARGIN)
            clip = held[first : min(used, end + _MARGIN)]
            yield offset + first, clip, (start - first, end - first)
        held, offset = held[used:], offset + used


def _survey(parts: list[Samples]) -> tuple[Samples, list[tuple[int, int]], int]:
    """The audio joined, the spans of speech that are ready, and how much of it is done with."""
    held = np.concatenate(parts) if len(parts) > 1 else parts[0]
    audio = held[:_LOOK_AHEAD]
    spans = list(_speech_spans(audio))
    if len(held) == len(audio):  # the recording ends here
        return held, spans, len(audio)
    if not spans or spans[-1][1] <= len(audio) - _SILENCE:
        return held, spans, len(audio) - _MARGIN
    start, end = spans.pop()  # it may go on
    if start >= _SILENCE:
        return held, spans, start - _MARGIN
    cut = best_cut(audio, _SHORTEST_PIECE, len(audio) - 2 * _SILENCE)
    return held, [*spans, (start, min(cut, end))], cut


def _speech_spans(audio: Samples) -> Iterator[tuple[int, int]]:
    voiced = np.flatnonzero(vad.probabilities(audio) > 0.35) * vad.HOP
    for run in np.split(voiced, np.flatnonzero(np.diff(voiced) > _SILENCE + vad.HOP) + 1):
        if len(run) and run[0] < len(audio):
            yield int(run[0]), min(len(audio), int(run[-1]) + vad.HOP)
