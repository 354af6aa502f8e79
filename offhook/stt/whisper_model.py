"""A Whisper model on a device: audio to an encoding, and an encoding to tokens.

Whisper was trained on 30 s windows, and encoding the padding is most of its cost. Given a
shorter window it hears as well but does not stop, because its decoder looks to the padding to
see that the speech is over. So while a caller waits, only the speech is encoded, and a sample of
padding that was encoded once, at start-up, is put after it.

On a CPU, such short windows run on `WhisperInt8`. A GPU has no need of them, and runs
`BatchedWhisper`. Word times, language detection and second attempts run on CTranslate2.
"""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import ctranslate2
import numpy as np
from ctranslate2 import StorageView
from tokenizers import Tokenizer

from offhook.core.audio import STT_RATE, Samples
from offhook.core.errors import Failure, first_line
from offhook.core.languages import code_of
from offhook.core.workers import Workers
from offhook.stt import cublas, guard, mel
from offhook.stt.convert import checkpoint, graph_folder
from offhook.stt.search import BEAM, search
from offhook.stt.whisper_int8 import WhisperInt8

if TYPE_CHECKING:
    from offhook.stt.whisper_batched import BatchedWhisper

WINDOW = 3000  # mel frames in 30 s
MOST_TOKENS = 224  # of text, and of hints: each may fill half of the decoder
_PADDING_FROM = 400  # the position, well clear of the sound that was encoded with the padding
_PADDING_STRIDE = 4
_WIDEST_SHORTENED = 768  # whisper-small. Wider models have not been measured with a short window


@dataclass(frozen=True)
class Encoded:
    view: StorageView
    borrowed: Samples | None = None
    """The array that `view` borrows, if it does."""
    memory: Any = None
    """With this, `WhisperInt8` or `BatchedWhisper` decodes it."""


@dataclass(frozen=True)
class Decoded:
    tokens: list[int]
    language: str
    ended: bool
    log_probability: float
    no_speech: float
    beams: list[tuple[list[int], float]]
    """Every result of the search and its whole log-probability, the best first."""


class WhisperModel:
    """Every method blocks, and may run on any thread."""

    def __init__(self, name: str, folder: Path, workers: Workers, device: str) -> None:
        self._name = name
        self._padding: Samples | None = None
        self._int8: WhisperInt8 | None = None
        self.batched: BatchedWhisper | None = None
        kind, _, index = device.partition(":")
        advice = ""
        try:
            if kind == "cuda" and not cublas.preload():
                advice = "; for CUDA 12's cuBLAS, run pip install '.[cuda]' in offhook's folder"
            self.tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
            self._model = ctranslate2.models.Whisper(
                str(folder),
                kind,
                device_index=int(index or 0),
                compute_type="int8" if kind == "cpu" else "auto",
                inter_threads=workers.count,
                intra_threads=workers.width,
            )
            self._vocabulary: dict[str, int] = self.tokenizer.get_vocab()
            self._end = self._vocabulary["<|endoftext|>"]  # from here on, all are control tokens
            noise = np.random.default_rng(0).normal(0, 0.1, STT_RATE).astype(np.float32)
            whole = self.encode(noise, WINDOW)
            if kind == "cpu" and whole.view.shape[2] <= _WIDEST_SHORTENED:
                self._padding = np.array(whole.view)
                if found := checkpoint(name):
                    self._int8 = WhisperInt8(graph_folder(*found), workers.wide)
            elif kind == "cuda" and (found := checkpoint(name)):
                from offhook.stt import whisper_batched  # it imports torch

                self.batched = whisper_batched.load(*found, device)
            for encoded in (whole, self.encode(noise, _PADDING_FROM, timed=False)):
                if not math.isfinite(self.decode(encoded, "en", "", 2).log_probability):
                    raise ValueError("its results are NaN")
        except Exception as error:  # tokenizers raises nothing narrower
            reason = first_line(error) + advice
            raise Failure(f"cannot run {name} on {device}", reason) from error

    def language(self, code: str | None) -> str | None:
        """Whisper's name for a language; a region, as in "en-GB", makes no difference."""
        if not code:
            return None if self._model.is_multilingual else "en"
        base = code_of(code)
        base = {"jv": "jw", "nb": "no"}.get(base, base)
        if not self._model.is_multilingual and base != "en":
            raise Failure(f"{self._name} hears only English, not the language", repr(code))
        if len(base) > 3 or f"<|{base}|>" not in self._vocabulary:
            raise Failure(f"{self._name} does not know the language", repr(code))
        return base

    def detect_language(self, encoded: Encoded) -> str:
        return str(self._model.detect_language(encoded.view)[0][0][0].strip("<|>"))

    def encode(self, audio: Samples, frames: int, timed: bool = True) -> Encoded:
        """In a window of so many frames, if it can. `timed`: it may be decoded with times."""
        frames = WINDOW if self._padding is None else min(frames // 2 * 2, WINDOW)
        features = mel.log_mel(audio, self._model.n_mels, frames)
        if self.batched and not timed:  # CTranslate2 takes features in place of an encoding
            memory = self.batched.encode(features)
            return Encoded(StorageView.from_array(features), features, memory)
        if self._padding is None or frames == WINDOW:
            return Encoded(self._model.encode(StorageView.from_array(features)))
        if self._int8:
            own = self._int8.encode(features)
        else:
            own = np.array(self._model.encode(StorageView.from_array(features)))
        padding = self._padding[:, : max(frames // 2, _PADDING_FROM) : -_PADDING_STRIDE]
        joined = np.concatenate((own, padding), axis=1)
        keys = self._int8.memory(joined) if self._int8 and not timed else None
        return Encoded(StorageView.from_array(joined), joined, keys)

    def decode(
        self,
        encoded: Encoded,
        language: str,
        hints: str,
        budget: int,
        timed: bool = False,
        draft: str = "",
    ) -> Decoded:
        """Made to write when the speech ends, it is slower, but it repeats itself less."""
        start = self._start(language) + ([] if timed else [self._vocabulary["<|notimestamps|>"]])
        before = []
        if hints:
            text = self._tokens(f"{hints[:2000]}.")[: MOST_TOKENS - len(start) - 1]
            before = [self._vocabulary["<|startofprev|>"], *text]
        if encoded.memory is not None and (network := self.batched or self._int8):
            decoding = network.decoding(encoded.memory, (*before, *start), len(before))
            guess, blank = self._tokens(draft) if draft else (), (self._end, *self._tokens(""))
            totals = [
                (list(ids), p) for ids, p in search(decoding, self._end, budget, guess, blank)
            ]
            no_speech = decoding.no_speech
        else:
            totals, no_speech = self._generate(encoded, before + start, budget)
        ranked = guard.ranked(totals)
        beams = [([token for token in ids if token < self._end], total) for ids, total in ranked]
        written, total = ranked[0]
        mean = total / (len(written) + 1)  # the end token counts too
        return Decoded(beams[0][0], language, len(written) < budget, mean, no_speech, beams)

    def align(self, encoded: Encoded, decoded: Decoded, frames: int) -> list[tuple[int, int]]:
        """The path of its attention, as pairs of a token's index and a position."""
        start = self._start(decoded.language)
        (found,) = self._model.align(encoded.view, start, [decoded.tokens], frames)
        return list(found.alignments)

    def _generate(
        self, encoded: Encoded, prompt: list[int], budget: int
    ) -> tuple[list[tuple[list[int], float]], float]:
        (result,) = self._model.generate(
            encoded.view,
            [prompt],
            beam_size=BEAM,
            num_hypotheses=BEAM,
            max_length=budget + max(budget, len(prompt)),  # it writes at most half of this
            return_scores=True,
            return_no_speech_prob=True,
        )
        means = zip(result.sequences_ids, result.scores, strict=True)
        return [(ids, mean * len(ids)) for ids, mean in means], result.no_speech_prob

    def _tokens(self, text: str) -> tuple[int, ...]:
        ids = self.tokenizer.encode(f" {text}", add_special_tokens=False).ids
        return tuple(token for token in ids if token < self._end)

    def _start(self, language: str) -> list[int]:
        task = [f"<|{language}|>", "<|transcribe|>"] if self._model.is_multilingual else []
        return [self._vocabulary[token] for token in ("<|startoftranscript|>", *task)]
