"""Embedded Whisper on CTranslate2.

Whisper was trained on 30 s windows, and encoding the padding is most of its cost. Given a
shorter window it hears as well but does not stop, because its decoder looks to the padding to
see that the speech is over. So while a caller waits, only the speech is encoded, and a sample of
padding that was encoded once, at start-up, is put after it.
"""

import asyncio
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TypeVar

import ctranslate2
import numpy as np
from ctranslate2 import StorageView
from tokenizers import Tokenizer

from offhook.core import devices
from offhook.core.audio import STT_RATE, Samples
from offhook.core.capabilities import Capabilities
from offhook.core.errors import BackendError, Failure, first_line
from offhook.core.languages import code_of
from offhook.core.languages import language as language_table
from offhook.core.recogniser import RecogniserOptions
from offhook.core.transcriber import LONGEST_CLIP, TimedWord, Transcription
from offhook.core.workers import Workers
from offhook.media import vad
from offhook.stt import cublas, guard, mel
from offhook.stt.alignment import timed_words
from offhook.stt.convert import model_folder
from offhook.stt.cutting import samples, spaced
from offhook.stt.second_opinion import Reading, second_opinion

T = TypeVar("T")

_WINDOW = 3000  # mel frames in 30 s
_MARGIN = 100  # frames of real padding after the speech
_SHORTEST = 400  # in a shorter window, a lone word is apt to be written three times
_SHORTEST_RETRY = 800
_PADDING_FROM = 400  # the position, well clear of the sound that was encoded with the padding
_PADDING_STRIDE = 4
_WIDEST_SHORTENED = 768  # whisper-small. Wider models have not been measured with a short window
_LONGEST_SHORTENED = 10.0  # seconds. It saves ever less on a longer clip, and can cost a word
_MOST_TOKENS = 224  # of text, and of hints: each may fill half of the decoder
_SLACK = 0.05
_BEAM = 5  # costs a third more than greedy search, since the beams share each pass over the weights
_PEAK = 0.5  # every clip is brought to this level


@dataclass(frozen=True)
class _Clip:
    audio: Samples
    speech: Samples
    """Probabilities, one for each `vad.HOP`."""
    voiced: guard.VoicedSeconds
    encoded: StorageView
    memory: Samples | None = None
    """The array that `encoded` borrows, if it does."""


@dataclass(frozen=True)
class _Decoded:
    tokens: list[int]
    language: str
    ended: bool
    log_probability: float
    no_speech: float
    beams: list[tuple[list[int], float]]
    """Every result of the search and its whole log-probability, the best first."""


class Whisper:
    """A `Transcriber`. The constructor blocks: it downloads, converts, loads and warms."""

    capabilities = Capabilities(word_times=True, alternatives=True, embedded=True)

    def __init__(self, model: str, workers: Workers, device: str = "auto") -> None:
        self._name = model
        self._workers = workers
        has_gpu = device == "auto" and ctranslate2.get_cuda_device_count() > 0
        load = partial(self._load, model_folder(model))
        devices.first_working(load, devices.to_try(device, has_gpu))

    async def transcribe(
        self, audio: Samples, options: RecogniserOptions, *, live: bool = True, words: bool = False
    ) -> Transcription:
        if len(audio) > samples(LONGEST_CLIP):
            raise Failure(f"Whisper takes at most {LONGEST_CLIP:.0f} s of audio at a time")
        language, options = self._language(options.language), replace(options)  # it may change
        shortened = live and len(audio) <= samples(_LONGEST_SHORTENED)

        async def attempt(short: bool) -> tuple[Transcription, bool]:
            # Two jobs, so that a run which has gone out of date stops between them.
            clip = await self._run(lambda: self._encode(audio, short, shortened), live)
            if clip is None:
                return Transcription("", language), True
            return await self._run(lambda: self._read(clip, language, options, words, short), live)

        result, trusted = await attempt(short=True)
        return result if trusted else (await attempt(short=False))[0]

    async def _run(self, job: Callable[[], T], live: bool) -> T:
        """Cancelled, wait for a job that has started, so that a call never holds two workers."""
        submitted = self._workers.submit(job, _SLACK if live else None)
        run = asyncio.wrap_future(submitted)
        try:
            return await asyncio.shield(run)
        except asyncio.CancelledError:
            submitted.cancel()  # which fails if it has started
            await asyncio.gather(run, return_exceptions=True)
            raise
        except (RuntimeError, ValueError) as error:
            raise BackendError("Whisper failed", first_line(error)) from error

    def _load(self, folder: Path, device: str) -> None:
        kind, _, index = device.partition(":")
        advice = ""
        try:
            if kind == "cuda" and not cublas.preload():
                advice = "; for CUDA 12's cuBLAS, run pip install '.[cuda]' in offhook's folder"
            self._tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json")).compile()
            self._model = ctranslate2.models.Whisper(
                str(folder),
                kind,
                device_index=int(index or 0),
                compute_type="int8" if kind == "cpu" else "auto",
                inter_threads=self._workers.count,
                intra_threads=self._workers.width,
            )
            self._vocabulary: dict[str, int] = self._tokenizer.get_vocab()
            noise = np.random.default_rng(0).normal(0, 0.1, STT_RATE).astype(np.float32)
            encoded = self._encode_frames(noise, _WINDOW)
            self._padding: Samples | None = None
            if kind == "cpu" and encoded.shape[2] <= _WIDEST_SHORTENED:
                self._padding = np.array(encoded)
            if not math.isfinite(self._decode(encoded, "en", "", 2).log_probability):
                raise ValueError("its results are NaN")
        except Exception as error:  # tokenizers raises nothing narrower
            reason = first_line(error) + advice
            raise Failure(f"cannot run {self._name} on {device}", reason) from error
        vad.warm()

    def _language(self, code: str | None) -> str | None:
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

    def _encode(self, audio: Samples, short: bool, shortened: bool) -> _Clip | None:
        """None when there is no speech to encode."""
        audio = np.nan_to_num(audio, posinf=0, neginf=0)
        speech = vad.probabilities(audio)
        voiced = guard.VoicedSeconds.of(speech)
        if not audio.any() or not voiced.probable:
            return None
        level = audio * np.float32(_PEAK / np.abs(audio).max())
        frames = len(audio) // mel.HOP + _MARGIN
        positions = (max(_SHORTEST, frames) if short else max(_SHORTEST_RETRY, 3 * frames)) // 2
        if self._padding is None or not shortened or 2 * positions >= _WINDOW:
            return _Clip(audio, speech, voiced, self._encode_frames(level, _WINDOW))
        own = np.array(self._encode_frames(level, 2 * positions))
        padding = self._padding[:, : max(positions, _PADDING_FROM) : -_PADDING_STRIDE]
        joined = np.concatenate((own, padding), axis=1)
        return _Clip(audio, speech, voiced, StorageView.from_array(joined), joined)

    def _encode_frames(self, audio: Samples, frames: int) -> StorageView:
        features = mel.log_mel(audio, self._model.n_mels, frames)
        return self._model.encode(StorageView.from_array(features))

    def _read(
        self,
        clip: _Clip,
        language: str | None,
        options: RecogniserOptions,
        words: bool,
        first: bool,
    ) -> tuple[Transcription, bool]:
        """The words of a clip, and whether to trust them rather than try a longer window."""
        language = language or self._model.detect_language(clip.encoded)[0][0][0].strip("<|>")
        # About twice what fast speech needs. Other languages take many more tokens a word.
        per_second = (8 if language == "en" else 24) * (1 if first else 2)
        budget = min(_MOST_TOKENS, 10 + math.ceil(per_second * len(clip.audio) / STT_RATE))
        decoded = self._decode(clip.encoded, language, ", ".join(options.hints), budget, not first)
        if not decoded.ended:
            decoded = replace(decoded, tokens=guard.without_loop(decoded.tokens))
        text = guard.spoken(self._tokenizer.decode(decoded.tokens))
        voiced = clip.voiced
        trusted = not voiced.clear or (decoded.ended and not guard.repeats_itself(text, voiced))
        if not text or guard.is_invented(text, voiced, decoded.log_probability, decoded.no_speech):
            return Transcription("", language), trusted
        if not words and (primed := self._second_opinion(clip, decoded, text, options, budget)):
            return Transcription(primed, language), True
        timed = self._align(clip, decoded) if words else ()
        others = [self._tokenizer.decode(tokens).strip() for tokens, _ in decoded.beams[1:]]
        return Transcription(text, language, timed, others), trusted

    def _second_opinion(
        self, clip: _Clip, decoded: _Decoded, text: str, options: RecogniserOptions, budget: int
    ) -> str | None:
        """The phrase that a short and doubtful sound proves to be, if any."""

        def read(primer: str) -> list[Reading]:
            beams = self._decode(clip.encoded, decoded.language, primer, budget).beams
            return [Reading(self._tokenizer.decode(ids).strip(), p) for ids, p in beams]

        plain, talk = Reading(text, decoded.beams[0][1]), language_table(decoded.language).talk
        return second_opinion(plain, clip.voiced.probable, talk, options, read)

    def _decode(
        self, encoded: StorageView, language: str, hints: str, budget: int, timed: bool = False
    ) -> _Decoded:
        """Made to write when the speech ends, it is slower, but it repeats itself less."""
        end = self._vocabulary["<|endoftext|>"]  # every token from here on is a control token
        prompt = self._start(language) + ([] if timed else [self._vocabulary["<|notimestamps|>"]])
        if hints:
            ids = self._tokenizer.encode(f" {hints[:2000]}.", add_special_tokens=False).ids
            text = [token for token in ids if token < end][: _MOST_TOKENS - len(prompt) - 1]
            prompt = [self._vocabulary["<|startofprev|>"], *text, *prompt]
        (result,) = self._model.generate(
            encoded,
            [prompt],
            beam_size=_BEAM,
            num_hypotheses=_BEAM,
            max_length=budget + max(budget, len(prompt)),  # it writes at most half of this
            return_scores=True,
            return_no_speech_prob=True,
        )
        ranked = guard.ranked(result.sequences_ids, result.scores)
        beams = [([token for token in ids if token < end], total) for ids, total in ranked]
        written, total = ranked[0]
        mean = total / (len(written) + 1)  # the end token counts too
        ended = len(written) < budget
        return _Decoded(beams[0][0], language, ended, mean, result.no_speech_prob, beams)

    def _start(self, language: str) -> list[int]:
        task = [f"<|{language}|>", "<|transcribe|>"] if self._model.is_multilingual else []
        return [self._vocabulary[token] for token in ("<|startoftranscript|>", *task)]

    def _align(self, clip: _Clip, decoded: _Decoded) -> list[TimedWord]:
        tokens, language = decoded.tokens, decoded.language
        frames = max(2, len(clip.audio) // mel.HOP)
        (found,) = self._model.align(clip.encoded, self._start(language), [tokens], frames)
        decode = self._tokenizer.decode
        return timed_words(tokens, found.alignments, decode, clip.speech, spaced(language))
