"""A Piper voice: found, converted, loaded, warmed and measured."""

import hashlib
import json
import logging
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from pathlib import Path

import torch

from offhook.core.errors import Failure, OffhookError, first_line
from offhook.core.workers import Workers
from offhook.engines import hub
from offhook.tts.piper import languages, parity, weights
from offhook.tts.piper.fixed import FixedVits
from offhook.tts.piper.pieces import next_piece
from offhook.tts.piper.renderer import Renderer, load_model
from offhook.tts.piper.scheduler import Scheduler
from offhook.tts.piper.vits import Style, Text, Vits, fastest_dtype, find_device

log = logging.getLogger(__name__)

DEFAULT = languages.default_voice("en")
NAME = re.compile(r"(([a-z]{2,3})_[A-Z]{2})-(\w{1,64})-(x_low|low|medium|high)")

_REPOSITORY = "rhasspy/piper-voices"
_FORMAT = 1  # of converted weights
_WARM_UP = "127, 58, 3469."  # speech in every language


@dataclass(frozen=True)
class Files:
    """A voice on disk, and what its .json says."""

    onnx: Path
    weights: Path
    language: str
    """espeak's name for it."""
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
            raise Failure("cannot get the voice", f"{voice}: {error}") from error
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
            raise Failure(f"the voice {voice} needs {kind} phonemes; only espeak's are built")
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
    reason = f"it has no {error}" if isinstance(error, KeyError) else first_line(error)
    return Failure(f"cannot load {voice} as a Piper voice", reason)


@dataclass(frozen=True)
class Spelled:
    """A piece of a clause, as the model reads it."""

    ids: list[int]
    words: list[tuple[int, int, int, int]]
    """Each word's start and end in the clause, then in `ids`. No words: nothing to say."""
    end: int


@dataclass(frozen=True)
class Place:
    """A device, with the way that voices are loaded and scheduled there."""

    name: str
    load: Callable[[Path], Vits]
    scheduler: Scheduler


def places(device: str, workers: Workers, float32: bool = False) -> list[Place]:
    """Where to try a voice, in order. Only `auto` has the CPU behind a GPU."""

    def place(found: torch.device) -> Place:
        dtype = torch.float32 if float32 else fastest_dtype(found)
        load = partial(load_model, device=found, dtype=dtype)
        return Place(str(found), load, Scheduler(workers, batching=found.type == "cuda"))

    first = find_device(device)
    spare = [torch.device("cpu")] if device == "auto" and first.type != "cpu" else []
    return [place(each) for each in (first, *spare)]


def load_voice(source: str, where: Sequence[Place]) -> "Voice":
    """In the first place where it runs, and gives the right audio."""
    files = find(source)
    for place, then in pairwise(where):
        try:
            return Voice(files, place)
        except OffhookError as error:
            log.warning("%s; using the %s", str(error), then.name.upper())
    return Voice(files, where[-1])


class Voice:
    """Every method blocks, and may run on any thread."""

    def __init__(self, files: Files, place: Place) -> None:
        self.files, self.scheduler = files, place.scheduler
        try:
            self.model = place.load(files.weights)
            self.renderer = Renderer(self.model, place.scheduler)
            if not (piece := self.read(_WARM_UP, 0)).words:
                raise ValueError(f"espeak-ng says nothing in the language {self.files.language!r}")
            if isinstance(self.model, FixedVits):
                parity.verify(self.model, files.weights, piece.ids)
            seeded = torch.Generator().manual_seed(0)
            self.renderer.warm_up(Text(piece.ids, self.files.style, seeded))
        except Exception as error:
            raise Failure(
                f"cannot run the voice {files.onnx.stem} on {place.name}", first_line(error)
            ) from error

    def speaks(self, language: str) -> bool:
        return languages.family(language) == languages.family(self.files.language)

    def spell(self, phonemes: str) -> tuple[list[int], list[int]]:
        """The model's ids for phonemes, and the index at which each phoneme, then the end, is."""
        table = self.files.ids
        ids, places = table["^"] + table["_"], []
        for phoneme in phonemes:
            places.append(len(ids))
            if phoneme in table:
                ids += table[phoneme] + table["_"]
        return ids + table["$"], [*places, len(ids)]

    def read(self, clause: str, start: int) -> Spelled:
        """The piece of a clause at offset `start`."""
        piece = next_piece(clause, start, self.files.language)
        ids, places = self.spell(piece.phonemes)
        return Spelled(ids, [(a, b, places[c], places[d]) for a, b, c, d in piece.words], piece.end)
