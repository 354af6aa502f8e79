"""Kokoro (82M parameters) on onnxruntime, a short span at a time.

It cannot be rendered in windows as Piper is. Its decoder normalises each channel over the whole
span, so a window gets its own loudness, and one of silence becomes loud noise.
"""

import re
from collections.abc import AsyncGenerator
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import onnxruntime

from offhook.core.audio import Samples
from offhook.core.errors import BackendError, first_line
from offhook.core.synthesizer import AudioDelta, VoiceOptions, Word
from offhook.core.workers import Workers
from offhook.engines import hub
from offhook.engines.onnx_session import onnx_session
from offhook.media.pcm import EMPTY
from offhook.tts.kokoro_voices import REPOSITORY
from offhook.tts.spans import Span, next_span

RATE = 24_000
_HOP = 600  # samples in a frame of its durations
_LONGEST_SPAN = 120  # characters. Nothing of a span is heard until all of it is rendered
_GAIN = 1.2  # to the level of Piper's voices
_ESPEAK = {"en-US": "en-us", "en-GB": "en", "pt-BR": "pt-br"}
# It was trained with one sign for each of these.
_JOINED = {"aɪ": "I", "aʊ": "W", "eɪ": "A", "oʊ": "O", "əʊ": "Q", "ɔɪ": "Y", "dʒ": "ʤ", "tʃ": "ʧ"}
_ENGLISH = _JOINED | {"ɚ": "əɹ", "r": "ɹ", "x": "k", "ɬ": "l", "ʲ": "", "ʔ": "t", "n\u0329": "ᵊn"}
_SIGNS = {
    "en-US": _ENGLISH | {"ɜːɹ": "ɜɹ", "ɜː": "ɜɹ", "ː": "", "ɾ": "T", "o": "ɔ"},
    "en-GB": _ENGLISH | {"eə": "ɛː", "iə": "ɪə"},
}


class Kokoro:
    def __init__(self, workers: Workers) -> None:
        """Blocks: it downloads and loads the model."""
        self._workers = workers
        self._ids = hub.fetch_json(REPOSITORY, "tokenizer.json")["model"]["vocab"]
        published = hub.fetch(REPOSITORY, "onnx/model.onnx").resolve()
        folder = hub.converted("kokoro-1", published, partial(_with_durations, published))
        self._session = onnx_session(folder / "model.onnx", workers.wide)

    async def say(
        self, clause: str, styles: Samples, language: str, options: VoiceOptions
    ) -> AsyncGenerator[AudioDelta, None]:
        start, at = 0, 0.0
        while start < len(clause):
            stop = onnxruntime.RunOptions()
            render = partial(self.render, clause, start, styles, language, options.speed, stop)
            try:
                slack = options.slack() if options.slack else None
                span, audio, times = await self._workers.run(render, slack)
            finally:
                stop.terminate = True  # after a cancel, at its next operation
            words = [Word(a, b, at + times[c], at + times[d]) for a, b, c, d in span.words]
            for offset in range(0, len(audio), RATE):
                yield AudioDelta(audio[offset : offset + RATE], RATE, 0, () if offset else words)
            start, at = span.end, at + len(audio) / RATE
        yield AudioDelta(EMPTY, RATE, 0, last=True)

    def render(
        self,
        clause: str,
        start: int,
        styles: Samples,
        language: str,
        speed: float = 1.0,
        stop: onnxruntime.RunOptions | None = None,
    ) -> tuple[Span, Samples, list[float]]:
        """The span at `start`, its audio, and the second at which each of its phonemes starts."""
        span = next_span(clause, start, _ESPEAK.get(language, language), _LONGEST_SPAN)
        if not span.words:
            return span, EMPTY, []
        ids, starts = [0], list[int]()
        signs = _SIGNS.get(language, _JOINED | {"c\u0327": "ç"})
        for found in re.finditer(
            "|".join([*sorted(signs, key=len, reverse=True), "."]), span.phonemes
        ):
            starts += [len(ids)] * len(found[0])
            ids += [self._ids[sign] for sign in signs.get(found[0], found[0]) if sign in self._ids]
        inputs = {
            "input_ids": np.array([[*ids, 0]], np.int64),
            "style": styles[min(len(ids) - 1, len(styles) - 1), None],
            "speed": np.array([speed], np.float32),
        }
        try:
            audio, durations = self._session.run(None, inputs, stop)
        except Exception as error:  # onnxruntime's errors share no base
            raise BackendError("Kokoro failed", first_line(error)) from error
        if not np.isfinite(audio).all():
            raise BackendError("Kokoro made no sound of that voice")
        times = np.pad(durations[0].cumsum(), (1, 0)) * _HOP / RATE
        return span, (audio[0] * np.float32(_GAIN)).clip(-1, 1), times[[*starts, len(ids)]].tolist()


def _with_durations(published: Path, folder: Path) -> None:
    """The published graph computes each phoneme's length, and does not give it out."""
    model = onnx.load(published)
    [durations] = [node.output[0] for node in model.graph.node if node.op_type == "Clip"]
    model.graph.output.append(onnx.helper.make_tensor_value_info(durations, 1, None))
    onnx.save(model, folder / "model.onnx")
