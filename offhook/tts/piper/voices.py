"""A Piper voice: found, converted, loaded, warmed and measured."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import torch

from offhook.core import devices
from offhook.core.errors import Failure, OffhookError, first_line
from offhook.core.validation import read_json
from offhook.core.workers import Workers
from offhook.engines import hub
from offhook.tts.piper import languages, parity, weights
from offhook.tts.piper.fixed import FixedVits
from offhook.tts.piper.inference import Inference, load_model
from offhook.tts.piper.scheduler import Scheduler
from offhook.tts.piper.vits import Style, Text, Vits, fastest_dtype, find_device
from offhook.tts.spans import Span, next_span

DEFAULT = languages.default_voice("en")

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
    if name := languages.NAME.fullmatch(voice):
        locale, family, speaker, quality = name.groups()
        stem = f"{family}/{locale}/{speaker}/{quality}/{voice}"
        try:
            about, onnx = (hub.fetch(_REPOSITORY, stem + end) for end in (".onnx.json", ".onnx"))
        except OffhookError as error:
            raise Failure("cannot get the voice", f"{voice}: {error}") from error
    elif voice.endswith(".onnx"):
        onnx, about = Path(voice).expanduser(), Path(f"{voice}.json").expanduser()
    else:
        problem = f"the voice is neither a Piper name, like {DEFAULT}, nor an .onnx file"
        raise Failure(problem, repr(voice[:80]))
    try:
        stat = onnx.stat()
        config = read_json(about.read_bytes(), lenient=True)
        if (kind := config.get("phoneme_type", "espeak")) != "espeak":
            raise Failure(f"the voice {voice} needs {kind} phonemes; only espeak's are built")
        sample_rate, scales = int(config["audio"]["sample_rate"]), config["inference"]
        style = Style(scales["noise_scale"], scales["noise_w"], scales["length_scale"])
        language, ids = config["espeak"]["voice"], config["phoneme_id_map"]
        source = _FORMAT, onnx.resolve(), stat.st_size, stat.st_mtime_ns, sample_rate
        folder = hub.converted("piper", source, partial(weights.convert, onnx, sample_rate))
    except OffhookError:
        raise
    except Exception as error:
        reason = f"it has no {error}" if isinstance(error, KeyError) else first_line(error)
        raise Failure(f"cannot load {voice} as a Piper voice", reason) from error
    return Files(onnx, folder / weights.FILE, language, ids, style)


@dataclass(frozen=True)
class Place:
    """A device, with the way that voices are loaded and scheduled there."""

    name: str
    load: Callable[[Path], Vits]
    scheduler: Scheduler


def places(device: str, workers: Workers, float32: bool = False) -> list[Place]:
    """Where to try a voice, in order."""

    def place(found: torch.device) -> Place:
        dtype = torch.float32 if float32 else fastest_dtype(found)
        load = partial(load_model, device=found, dtype=dtype)
        return Place(str(found), load, Scheduler(workers, batching=found.type == "cuda"))

    return [place(find_device(each)) for each in devices.to_try(device, torch.cuda.is_available())]


def load_voice(source: str, where: Sequence[Place]) -> "Voice":
    """In the first place where it runs, and gives the right audio."""
    return devices.first_working(partial(Voice, find(source)), where)


class Voice:
    """Every method blocks, and may run on any thread."""

    def __init__(self, files: Files, place: Place) -> None:
        self.files, self.scheduler = files, place.scheduler
        try:
            self.model = place.load(files.weights)
            self.inference = Inference(self.model, place.scheduler)
            span, ids = self.read(_WARM_UP, 0)
            if not span.words:
                raise ValueError(f"espeak-ng says nothing in the language {self.files.language!r}")
            if isinstance(self.model, FixedVits):
                parity.verify(self.model, files.weights, ids)
            seeded = torch.Generator().manual_seed(0)
            self.inference.warm_up(Text(ids, self.files.style, seeded))
        except Exception as error:
            raise Failure(
                f"cannot run the voice {files.onnx.stem} on {place.name}", first_line(error)
            ) from error

    def speaks(self, language: str) -> bool:
        return languages.family(language) == languages.family(self.files.language)

    def read(self, clause: str, start: int) -> tuple[Span, list[int]]:
        """The span of a clause at `start`, and the model's ids, to which its words then point."""
        span, table = next_span(clause, start, self.files.language), self.files.ids
        ids, starts = table["^"] + table["_"], []
        for phoneme in span.phonemes:
            starts.append(len(ids))
            if phoneme in table:
                ids += table[phoneme] + table["_"]
        starts.append(len(ids))
        words = [(a, b, starts[c], starts[d]) for a, b, c, d in span.words]
        return replace(span, words=words), ids + table["$"]
