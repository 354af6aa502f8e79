"""A Piper voice: found, converted, loaded, warmed and measured."""

import hashlib
import json
import re
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from offhook.core import hub
from offhook.core.audio import Samples
from offhook.core.errors import OffhookError
from offhook.core.synthesizer import Word
from offhook.tts.piper import weights
from offhook.tts.piper.pieces import next_piece
from offhook.tts.piper.scheduler import FIRST, SIZES, Pace
from offhook.tts.piper.vits import Sentence, Style, Vits

DEFAULT = "en_US-ljspeech-medium"
NAME = re.compile(r"(([a-z]{2,3})_[A-Z]{2})-(\w{1,64})-(x_low|low|medium|high)")

_REPOSITORY = "rhasspy/piper-voices"
_FORMAT = 1  # of converted weights
_WARM_UP = "127, 58, 3469."  # speech in every language
_LEVEL = 0.08  # the RMS that voices are brought to
_KNEE = 0.8


@dataclass(frozen=True)
class Files:
    """A voice on disk, and what its .json says."""

    onnx: Path
    weights: Path
    language: str
    ids: dict[str, list[int]]
    style: Style


def find(voice: str) -> Files:
    """A Piper name or an .onnx file, downloaded and converted if this is its first use."""
    if name := NAME.fullmatch(voice):
        locale, family, speaker, quality = name.groups()
        stem = f"{family}/{locale}/{speaker}/{quality}/{voice}"
        try:
            about, onnx = (hub.fetch(_REPOSITORY, stem + end) for end in (".onnx.json", ".onnx"))
        except OffhookError as error:
            raise OffhookError(f"cannot get the voice {voice}: {error}") from error
    elif voice.endswith(".onnx"):
        onnx, about = Path(voice).expanduser(), Path(f"{voice}.json").expanduser()
    else:
        raise OffhookError(
            f"the voice {voice[:80]!r} is neither a Piper name, like {DEFAULT}, nor an .onnx file"
        )
    try:
        stat = onnx.stat()
        config = json.loads(about.read_bytes())
        if (kind := config.get("phoneme_type", "espeak")) != "espeak":
            raise OffhookError(f"the voice {voice} needs {kind} phonemes; only espeak's are built")
        rate, scales = int(config["audio"]["sample_rate"]), config["inference"]
        style = Style(scales["noise_scale"], scales["noise_w"], scales["length_scale"])
        language, ids = config["espeak"]["voice"], config["phoneme_id_map"]
        identity = repr((_FORMAT, onnx.resolve(), stat.st_size, stat.st_mtime_ns, rate))
        folder = hub.converted(
            f"piper-{hashlib.sha256(identity.encode()).hexdigest()[:16]}",
            lambda draft: weights.convert(onnx, draft / "weights.npz", rate),
        )
    except OffhookError:
        raise
    except Exception as error:
        raise _unusable(voice, error) from error
    return Files(onnx, folder / "weights.npz", language, ids, style)


def _unusable(voice: str, error: Exception) -> OffhookError:
    reason = f"it has no {error}" if isinstance(error, KeyError) else str(error).partition("\n")[0]
    return OffhookError(f"cannot load {voice} as a Piper voice: {reason}")


class Voice:
    """Every method blocks, and may run on any thread."""

    def __init__(self, voice: str, device: torch.device, dtype: torch.dtype) -> None:
        self.files = find(voice)
        try:
            self.model = Vits(self.files.weights, device, dtype)
            self.pace = Pace(self.model.hop / self.model.rate)
            self.gain = self._warm_up()
        except Exception as error:
            raise _unusable(voice, error) from error

    def spell(self, phonemes: str) -> tuple[list[int], list[int]]:
        """The model's ids for phonemes, and the index at which each phoneme, then the end, is."""
        table = self.files.ids
        ids, places = table["^"] + table["_"], []
        for phoneme in phonemes:
            places.append(len(ids))
            if phoneme in table:
                ids += table[phoneme] + table["_"]
        return ids + table["$"], [*places, len(ids)]

    def encode(
        self, clause: str, start: int, at: float, generator: torch.Generator, speed: float
    ) -> tuple[Sentence | None, list[Word], int]:
        """The piece of a clause at offset `start` and time `at`, its words, and its end."""
        piece = next_piece(clause, start, self.files.language)
        if not piece.words:
            return None, [], piece.end
        ids, places = self.spell(piece.phonemes)
        sentence = self.model.encode(ids, self.files.style, generator, speed)
        times = [at + sentence.starts[place] * self.pace.frame_seconds for place in places]
        return sentence, [Word(a, b, times[c], times[d]) for a, b, c, d in piece.words], piece.end

    def render(self, sentence: Sentence, frames: int) -> Samples:
        """The next window, at the common level, with peaks bent so that they never clip."""
        steady, began = sentence.rendered and frames > SIZES[0], time.perf_counter()
        audio = self.model.render(sentence, frames) * np.float32(self.gain)
        if steady:
            self.pace.record(frames, time.perf_counter() - began)
        inside = audio.clip(-_KNEE, _KNEE)
        limited: Samples = inside + (0.99 - _KNEE) * np.tanh((audio - inside) / (0.99 - _KNEE))
        return limited

    def _warm_up(self) -> float:
        """Compile each window's kernels, time one, and return the gain that the voice needs.

        Piper scales each finished sentence by its peak, which a stream cannot know in time.
        """
        sentence, _, _ = self.encode(_WARM_UP, 0, 0, torch.Generator().manual_seed(0), 1)
        if sentence is None:
            raise ValueError(f"espeak-ng says nothing in the language {self.files.language!r}")
        audio = np.concatenate([self.model.render(sentence, n) for n in (FIRST, *SIZES)])
        began = time.perf_counter()
        self.model.render(sentence, 24)
        self.pace.record(24, time.perf_counter() - began)
        return _LEVEL / max(float(audio.std()), _LEVEL / 10)
