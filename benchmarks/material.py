"""What the caller says: recordings, and synthetic sounds for what nobody has recorded.

Every set is the same on each run, and splits into a `tune` half and a `report` half. All audio is
at `SAMPLE_RATE`. The makers that need a model are coroutines, and load it while they run.
"""

import asyncio
import hashlib
import json
import random
import subprocess
import sys
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from typing import Literal, TypeVar

import numpy as np
import platformdirs

from benchmarks.scoring import words
from offhook.client.caller import PACKET_SAMPLES, SAMPLE_RATE, levels_of, packets_of
from offhook.core.audio import STT_RATE, Samples
from offhook.core.coroutines import only
from offhook.core.errors import OffhookError
from offhook.core.recogniser import RecogniserOptions
from offhook.core.settings import Settings
from offhook.core.synthesizer import Synthesizer, VoiceOptions
from offhook.core.transcriber import Transcriber
from offhook.core.workers import Workers
from offhook.engines.spec import engine_spec
from offhook.media import files
from offhook.media.formats import FORMATS
from offhook.media.pcm import fade_in, fade_out, from_pcm16, silence
from offhook.media.resampler import resample
from offhook.tts import kokoro_voices

T = TypeVar("T")
Half = Literal["tune", "report", "all"]
Recipe = tuple[str, str, float] | int
"""A phrase with its voice and speed, or the seed of a cough."""

SPEECH_LEVEL = 0.085
"""The median RMS level of the recorded orders."""
PAUSE = 1.5

# Whisper's primer holds most of the phrases for tuning, and none of those that are reported.
BACKCHANNELS = (
    "Yeah.", "Mm-hm.", "Uh-huh.", "Okay.", "Right.", "I see.", "Sure.", "Yep.", "Got it.", "Hmm.",
    "Oh, okay.", "Yeah, yeah.",
)  # fmt: skip
UNSEEN_BACKCHANNELS = (
    "Alright.", "Exactly.", "Of course.", "Oh wow.", "That makes sense.", "Sounds good.", "Great.",
    "Understood.", "Gotcha.", "Go on.", "Very true.", "Fair enough.", "Oh, nice.", "Absolutely.",
)  # fmt: skip
INTERRUPTIONS = (
    "No.", "Stop.", "Wait.", "Hold on.", "No, no.", "Hang on.", "Excuse me.", "What?",
    "That's wrong.", "Yeah, but how much?", "Okay, stop.", "Make it large.", "Cancel that.",
    "Sorry, say that again.",
)  # fmt: skip
UNSEEN_INTERRUPTIONS = (
    "Just a second.", "Not that one.", "Go back.", "Slow down.", "Pardon?", "Too expensive.",
    "Friday instead.", "Never mind.", "Louder, please.", "Which one?",
)  # fmt: skip

_ESPEAK = ("en-us", "en+f3")
_VOICES = {
    "tune": ("en_US-ljspeech-medium", "en-us"),
    "report": ("en_US-john-medium", "en_GB-cori-high", "en+f3"),
}
_SPEEDS = (0.8, 1.0, 1.25)
_COUGHS = 20


@dataclass(frozen=True)
class Clip:
    """It starts and ends with its speech."""

    name: str
    samples: Samples
    text: str = ""
    """What is said, where that is known."""
    slots: tuple[str, ...] = ()
    prompt: str = ""
    """What the agent has said before it."""
    pauses: tuple[tuple[float, float], ...] = ()
    """When each begins, and how long it lasts."""

    @property
    def seconds(self) -> float:
        return len(self.samples) / SAMPLE_RATE


def orders(speech: Path, half: Half, count: int | None = None) -> list[Clip]:
    try:
        labels = json.loads((speech / "orders.json").read_bytes())
    except OSError as error:
        raise OffhookError(f"{speech} has no orders.json; name the folder with --speech") from error
    return [
        Clip(
            name,
            files.read(speech / "orders" / name, SAMPLE_RATE),
            "",
            (*labels[name]["slots"].values(),),
        )
        for name in _half(sorted(labels), half)[:count]
    ]


def digits(speech: Path, half: Half, count: int | None = None) -> list[Clip]:
    paths = _half(sorted((speech / "digits").glob("*.wav")), half)[:count]
    return [
        Clip(path.name, files.read(path, SAMPLE_RATE), path.name[0], (path.name[0],))
        for path in paths
    ]


def kitchen(speech: Path, half: Half, under_db: float = 10.0) -> Samples:
    """The first or the second half of the noise, so far under the level of speech."""
    noise = _at_level(
        files.read(speech / "kitchen.flac", SAMPLE_RATE), SPEECH_LEVEL / 10 ** (under_db / 20)
    )
    middle = len(noise) // 2
    return {"tune": noise[:middle], "report": noise[middle:], "all": noise}[half]


async def transcribed_orders(speech: Path, half: Half, count: int | None = None) -> list[Clip]:
    """Orders with their `text`, as whisper-base hears it."""
    clips = orders(speech, half, count)
    texts = await _studied(clips, "texts", _text)
    return [replace(clip, text=text) for clip, text in zip(clips, texts, strict=True)]


async def paused_orders(speech: Path, half: Half, count: int | None = None) -> list[Clip]:
    """The orders that have a "with" or an "and", with 1.5 s of silence put after it."""
    clips = orders(speech, half, count and 3 * count + 4)  # over half have such a word
    cuts = await _studied(clips, "cuts", _after_joining_word)
    return [_with_pause(clip, cut) for clip, cut in zip(clips, cuts, strict=True) if cut][:count]


async def _after_joining_word(whisper: Transcriber, audio: Samples) -> float | None:
    """Whisper's word times run early, often by the whole word. So move the cut on until what
    follows it no longer starts with that word. What comes before the cut has no say."""
    timed = (await whisper.transcribe(audio, RecogniserOptions(), words=True)).words
    for word in timed[1:-1]:
        if (joining := words(word.text)) in (["with"], ["and"]):
            for cut in (word.end + 0.04 * step for step in range(1, 6)):
                rest = audio[round(cut * STT_RATE) :]
                heard = await whisper.transcribe(rest, RecogniserOptions())
                if words(heard.text)[:1] != joining:
                    return cut
            break
    return None


def _with_pause(clip: Clip, seconds: float) -> Clip:
    before, after = np.split(clip.samples, [round(seconds * SAMPLE_RATE)])
    pieces = (
        fade_out(before, SAMPLE_RATE // 200),
        silence(round(PAUSE * SAMPLE_RATE)),
        fade_in(after, SAMPLE_RATE // 200),
    )
    return replace(clip, samples=np.concatenate(pieces), pauses=((seconds, PAUSE),))


async def backchannels(half: Half, count: int | None = None) -> list[Clip]:
    """Synthetic sounds that should not end a reply. About one in ten is a cough."""
    phrases = {"tune": BACKCHANNELS, "report": UNSEEN_BACKCHANNELS}
    return await _synthetic(phrases, _COUGHS, half, count)


async def interruptions(half: Half, count: int | None = None) -> list[Clip]:
    """Synthetic short phrases that should end a reply."""
    return await _synthetic({"tune": INTERRUPTIONS, "report": UNSEEN_INTERRUPTIONS}, 0, half, count)


async def voiced(phrases: Sequence[str], half: Half) -> list[Clip]:
    """Each phrase in each of that half's voices."""
    return await spoken([*product(phrases, _of_half(_VOICES, half), [1.0])])


async def in_one_voice(phrases: Sequence[str], half: Half, n: int) -> list[Clip]:
    """The voices and the speeds take turns by `n`."""
    voice, speed = (
        choices[n % len(choices)] for choices in (_of_half(_VOICES, half), (0.9, 1.0, 1.0, 1.15))
    )
    return await spoken([(phrase, voice, speed) for phrase in phrases])


def at_16k(clip: Clip) -> Samples:
    return resample(clip.samples, SAMPLE_RATE, STT_RATE)


def through_phone(samples: Samples) -> Samples:
    """As a call's recogniser gets it from a mu-law line, at 16 kHz."""
    encode, decode = FORMATS["pcmu"].encoder(SAMPLE_RATE), FORMATS["pcmu"].decoder(STT_RATE)
    return np.concatenate([decode(encode(packet)) for packet in packets_of(samples)])


def cough(seed: int) -> Clip:
    """One to three bursts of noise, each with a sharp attack and a few broad resonances."""
    rng = np.random.default_rng(seed)
    bursts = []
    for _ in range(rng.integers(1, 4)):
        seconds = np.arange(round(rng.uniform(0.18, 0.35) * SAMPLE_RATE)) / SAMPLE_RATE
        hertz = np.fft.rfftfreq(len(seconds), 1 / SAMPLE_RATE)
        peaks = rng.uniform((250, 1000, 2200), (700, 1800, 3800))
        shape = sum(np.exp(-(((hertz - f) / (0.35 * f)) ** 2)) / n for n, f in enumerate(peaks, 1))
        noise = np.fft.irfft(np.fft.rfft(rng.standard_normal(len(seconds))) * shape, len(seconds))
        bursts.append(noise * np.minimum(seconds / 0.01, 1) * np.exp(-3.5 * seconds / seconds[-1]))
    return Clip(f"cough {seed}", _at_level(np.concatenate(bursts), SPEECH_LEVEL))


def _of_half(sets: Mapping[str, Sequence[str]], half: Half) -> list[str]:
    return [each for name, given in sets.items() if half in (name, "all") for each in given]


async def _synthetic(
    phrases: Mapping[str, Sequence[str]], coughs: int, half: Half, count: int | None
) -> list[Clip]:
    recipes: list[Recipe] = [*product(_of_half(phrases, half), _of_half(_VOICES, half), _SPEEDS)]
    recipes += _half(list(range(coughs)), half)
    random.Random(0).shuffle(recipes)
    return await spoken(recipes[:count])


async def spoken(recipes: Sequence[Recipe]) -> list[Clip]:
    """Made once, and kept in the user's cache."""
    from offhook.tts.local import LocalVoices
    from offhook.tts.piper.synthesizer import PiperSynthesizer  # imports torch

    folder = platformdirs.user_cache_path("offhook") / "benchmark-phrases"
    folder.mkdir(parents=True, exist_ok=True)
    clips, voices = [], dict[str, Synthesizer]()
    with closing(Workers()) as workers:
        for recipe in recipes:
            if isinstance(recipe, int):
                clips.append(cough(recipe))
                continue
            text, voice, speed = recipe
            path = folder / f"{hashlib.sha256(repr(recipe).encode()).hexdigest()}.npy"
            if not path.exists() and voice in _ESPEAK:
                np.save(path, await asyncio.to_thread(_espeak, text, voice, speed))
            elif not path.exists():
                if voice in kokoro_voices.NAMES:
                    voices[voice] = LocalVoices(engine_spec(Settings(), "tts"), workers)
                elif voice not in voices:
                    voices[voice] = PiperSynthesizer(voice, workers, "cpu", float32=True)
                options = VoiceOptions(voice=voice, speed=speed, seed=0)
                np.save(path, await _rendered(voices[voice], text, options))
            samples = _at_level(_trimmed(np.load(path)), SPEECH_LEVEL)
            clips.append(Clip(f"{text} ({voice}, x{speed})", samples, text))
    return clips


async def _rendered(voice: Synthesizer, text: str, options: VoiceOptions) -> Samples:
    deltas = [delta async for delta in voice.stream(only(text), options)]
    return resample(np.concatenate([delta.audio for delta in deltas]), deltas[0].rate, SAMPLE_RATE)


def _espeak(text: str, voice: str, speed: float) -> Samples:
    program = Path(__file__).with_name("espeak.py")
    pcm = subprocess.check_output([sys.executable, program, voice, f"{165 * speed:.0f}", text])
    return resample(from_pcm16(pcm), 22_050, SAMPLE_RATE)


async def _text(whisper: Transcriber, audio: Samples) -> str:
    return (await whisper.transcribe(audio, RecogniserOptions())).text


async def _studied(
    clips: Sequence[Clip], what: str, study: Callable[[Transcriber, Samples], Awaitable[T]]
) -> list[T]:
    """What whisper-base finds in each recording: found once, and kept in the user's cache."""
    from offhook.stt.whisper import Whisper

    folder = platformdirs.user_cache_path("offhook") / f"benchmark-{what}"
    folder.mkdir(parents=True, exist_ok=True)
    paths = [
        folder / f"{hashlib.sha256(clip.samples.tobytes()).hexdigest()}.json" for clip in clips
    ]
    with closing(Workers()) as workers:
        whisper = None
        for clip, path in zip(clips, paths, strict=True):
            if not path.exists():
                whisper = whisper or Whisper("openai/whisper-base", workers)
                found = await study(whisper, resample(clip.samples, SAMPLE_RATE, STT_RATE))
                path.write_text(json.dumps(found))
    return [json.loads(path.read_bytes()) for path in paths]


def _half(items: list[T], half: Half) -> list[T]:
    return {"tune": items[::2], "report": items[1::2], "all": items}[half]


def _trimmed(samples: Samples) -> Samples:
    levels = levels_of(samples)
    loud = np.flatnonzero(levels > levels.max() / 50)
    return samples[loud[0] * PACKET_SAMPLES : (loud[-1] + 1) * PACKET_SAMPLES]


def _at_level(samples: Samples, level: float) -> Samples:
    scaled: Samples = np.clip(samples * level / samples.std(), -1, 1).astype(np.float32)
    return scaled
