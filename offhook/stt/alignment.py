"""Word times from the path that Whisper's attention takes through the audio."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from offhook.core.audio import STT_RATE, Samples
from offhook.core.transcriber import TimedWord
from offhook.media import vad

_STEP = 0.02  # seconds in one of the encoder's positions
_VAD_STEP = vad.HOP / STT_RATE


def timed_words(
    tokens: Sequence[int],
    path: Sequence[tuple[int, int]],
    decode: Callable[[Sequence[int]], str],
    speech: Samples,
    spaced: bool,
) -> list[TimedWord]:
    """`path` pairs tokens with positions. It has no gaps, so `speech` takes the pauses out."""
    reached = {token: position * _STEP for token, position in reversed(path)}
    last = path[-1][1] * _STEP
    words = []
    for first, after in _word_spans(tokens, decode, spaced):
        start, end = reached.get(first, last), reached.get(after, last)
        at = int(start / _VAD_STEP)
        voiced = at + np.flatnonzero(speech[at : int(end / _VAD_STEP) + 1] > 0.35)
        if len(voiced):
            longest = max(np.split(voiced, np.flatnonzero(np.diff(voiced) > 5) + 1), key=len)
            start = max(start, float(longest[0] - 1) * _VAD_STEP)
            end = min(end, float(longest[-1] + 1) * _VAD_STEP)
        words.append(TimedWord(decode(tokens[first:after]).strip(), round(start, 3), round(end, 3)))
    return [word for word in words if word.text]


def _word_spans(
    tokens: Sequence[int], decode: Callable[[Sequence[int]], str], spaced: bool
) -> Iterator[tuple[int, int]]:
    """Without spaces, a word is the fewest tokens that make whole characters."""
    first = 0
    for index in range(1, len(tokens)):
        whole = not decode(tokens[first:index]).endswith("\N{REPLACEMENT CHARACTER}")
        following = decode(tokens[index : index + 4])[:1]
        if whole and (following == " " or (not spaced and following.isalnum())):
            yield first, index
            first = index
    yield first, len(tokens)
