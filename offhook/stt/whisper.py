"""Embedded Whisper: a `WhisperModel` on the workers, with guards against what it gets wrong.

The agent's question is not used as a prompt, since that made no clear difference on real calls.
"""

import asyncio
import math
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeVar

import ctranslate2
import numpy as np

from offhook.core import devices
from offhook.core.audio import STT_RATE, Samples
from offhook.core.capabilities import Capabilities
from offhook.core.errors import BackendError, Failure, first_line
from offhook.core.languages import language as language_table
from offhook.core.recogniser import RecogniserOptions
from offhook.core.transcriber import LONGEST_CLIP, TimedWord, Transcription
from offhook.core.workers import Workers
from offhook.media import vad
from offhook.stt import guard, mel
from offhook.stt.alignment import timed_words
from offhook.stt.convert import model_folder
from offhook.stt.cutting import samples, spaced
from offhook.stt.second_opinion import Reading, second_opinion
from offhook.stt.whisper_model import MOST_TOKENS, WINDOW, Decoded, Encoded, WhisperModel

T = TypeVar("T")

_MARGIN = 100  # frames of real padding after the speech
_SHORTEST = 400  # in a shorter window, a lone word is apt to be written three times
_SHORTEST_RETRY = 800
_LONGEST_SHORTENED = 10.0  # seconds. It saves ever less on a longer clip, and can cost a word
_SLACK = 0.05
_DIGITS = re.compile(r"(?s)(\d\W*){3}.*")
_PEAK = 0.5  # every clip is brought to this level


@dataclass(frozen=True)
class _Clip:
    audio: Samples
    speech: Samples
    """Probabilities, one for each `vad.HOP`."""
    voiced: guard.VoicedSeconds
    encoded: Encoded


class Whisper:
    """A `Transcriber`. The constructor blocks: it downloads, converts, loads and warms."""

    capabilities = Capabilities(partials=True, word_times=True, alternatives=True, embedded=True)

    def __init__(self, model: str, workers: Workers, device: str = "auto") -> None:
        self._workers = workers
        has_gpu = device == "auto" and ctranslate2.get_cuda_device_count() > 0
        load = partial(WhisperModel, model, model_folder(model), workers)
        self._model = devices.first_working(load, devices.to_try(device, has_gpu))
        if self._model.batched:
            self._workers = workers.for_device()
        self._text = self._model.tokenizer.decode
        vad.warm()

    async def transcribe(
        self, audio: Samples, options: RecogniserOptions, *, live: bool = True, words: bool = False
    ) -> Transcription:
        if len(audio) > samples(LONGEST_CLIP):
            raise Failure(f"Whisper takes at most {LONGEST_CLIP:.0f} s of audio at a time")
        language = self._model.language(options.language)
        shortened = live and len(audio) <= samples(_LONGEST_SHORTENED)
        if options.early and not (shortened and self._workers.spare):
            return Transcription("", language)

        async def attempt(short: bool) -> tuple[Transcription, bool]:
            # Two jobs, so that a run which has gone out of date stops between them.
            clip = await self._run(
                lambda: self._encode(audio, short, shortened), live, options.early
            )
            if clip is None:
                return Transcription("", language), True
            read = partial(self._read, clip, language, options, words, short)
            return await self._run(read, live, options.early)

        result, trusted = await attempt(short=True)
        if options.early and not trusted:
            return Transcription("", language)
        return result if trusted else (await attempt(short=False))[0]

    async def _run(self, job: Callable[[], T], live: bool, early: bool) -> T:
        """Cancelled, wait for a job that has started, so that a call never holds two workers.

        An `early` one had a worker to spare, and must not hold up the run that replaces it.
        """
        submitted = self._workers.submit(job, _SLACK if live and not early else None)
        run = asyncio.wrap_future(submitted)
        try:
            return await (run if early else asyncio.shield(run))
        except asyncio.CancelledError:
            submitted.cancel()  # which fails if it has started
            await asyncio.gather(run, return_exceptions=True)
            raise
        except (RuntimeError, ValueError) as error:
            raise BackendError("Whisper failed", first_line(error)) from error

    def _encode(self, audio: Samples, short: bool, shortened: bool) -> _Clip | None:
        """None when there is no speech to encode."""
        audio = np.nan_to_num(audio, posinf=0, neginf=0)
        speech = vad.probabilities(audio)
        voiced = guard.VoicedSeconds.of(speech)
        if not audio.any() or not voiced.probable:
            return None
        level = audio * np.float32(_PEAK / np.abs(audio).max())
        frames = len(audio) // mel.HOP + _MARGIN
        frames = max(_SHORTEST, frames) if short else max(_SHORTEST_RETRY, 3 * frames)
        encoded = self._model.encode(level, frames if shortened else WINDOW, timed=not short)
        return _Clip(audio, speech, voiced, encoded)

    def _read(
        self,
        clip: _Clip,
        language: str | None,
        options: RecogniserOptions,
        words: bool,
        first: bool,
    ) -> tuple[Transcription, bool]:
        """The words of a clip, and whether to trust them rather than try a longer window."""
        language = language or self._model.detect_language(clip.encoded)
        # About twice what fast speech needs. Other languages take many more tokens a word.
        per_second = (8 if language == "en" else 24) * (1 if first else 2)
        budget = min(MOST_TOKENS, 10 + math.ceil(per_second * len(clip.audio) / STT_RATE))
        decoded = self._model.decode(
            clip.encoded, language, _prompt(options, language), budget, not first, _draft(options)
        )
        if not decoded.ended:
            decoded = replace(decoded, tokens=guard.without_loop(decoded.tokens))
        text = guard.spoken(self._text(decoded.tokens))
        voiced = clip.voiced
        trusted = not voiced.clear or (decoded.ended and not guard.repeats_itself(text, voiced))
        if not text or guard.is_invented(text, voiced, decoded.log_probability, decoded.no_speech):
            return Transcription("", language), trusted
        if not (words or options.early) and (
            primed := self._second_opinion(clip, decoded, text, options, budget)
        ):
            return Transcription(primed, language), True
        timed = self._align(clip, decoded) if words else ()
        others = [self._text(tokens).strip() for tokens, _ in decoded.beams[1:]]
        return Transcription(text, language, timed, others), trusted

    def _second_opinion(
        self, clip: _Clip, decoded: Decoded, text: str, options: RecogniserOptions, budget: int
    ) -> str | None:
        """The phrase that a short and doubtful sound proves to be, if any."""

        def read(primer: str) -> list[Reading]:
            beams = self._model.decode(clip.encoded, decoded.language, primer, budget).beams
            return [Reading(self._text(ids).strip(), p) for ids, p in beams]

        plain, talk = Reading(text, decoded.beams[0][1]), language_table(decoded.language).talk
        return second_opinion(plain, clip.voiced.probable, talk, options, read)

    def _align(self, clip: _Clip, decoded: Decoded) -> list[TimedWord]:
        path = self._model.align(clip.encoded, decoded, max(2, len(clip.audio) // mel.HOP))
        return timed_words(decoded.tokens, path, self._text, clip.speech, spaced(decoded.language))


def _prompt(options: RecogniserOptions, language: str) -> str:
    """Unprimed, Whisper makes words of letters: "N, G" is "Angie", and "Y, U" is "Why you?"."""
    primers = language_table(language).talk.answer_primers
    spelling = primers.get("letters") if options.expects == "letters" else None
    return ", ".join(filter(None, (*options.hints, spelling)))


def _draft(options: RecogniserOptions) -> str:
    """Up to any string of digits. Each is easy to confirm, so a wrong count of them would stand."""
    return "" if options.expects == "digits" else _DIGITS.sub("", options.draft).rstrip()
