"""VITS (Kim et al. 2021) as Piper trains it: phoneme ids in, audio out, a window at a time.

This module and those that it imports need only torch and numpy.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from zipfile import BadZipFile

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from offhook.core.audio import Samples
from offhook.core.errors import Failure
from offhook.tts.piper.decoder import Carry, Decoder
from offhook.tts.piper.encoder import Encoder

_LONGEST_SOUND = 200  # frames; the duration predictor has no bound of its own


@dataclass(frozen=True)
class Style:
    """A voice's own settings. The defaults have no noise, and so no randomness."""

    noise: float = 0.0
    duration_noise: float = 0.0
    length: float = 1.0


@dataclass
class Sentence:
    """A sentence that is encoded, and partly rendered."""

    latent: Tensor
    starts: list[int]
    """The frame at which each id starts, and then the sentence's length."""
    carry: Carry
    rendered: int = 0
    samples: int = 0

    @property
    def left(self) -> int:
        """Frames still to render."""
        return max(0, self.starts[-1] - self.rendered)

    def advance(self, frames: int, audio: Samples, hop: int) -> Samples:
        """Count a window as rendered, and return the part of it that is inside the sentence."""
        audio = audio[: len(self.latent) * hop - self.samples]
        self.rendered += frames
        self.samples += len(audio)
        return audio


Window = tuple[Sentence, int]
"""A sentence, and how many more frames of it to render."""


@dataclass(frozen=True)
class Text:
    """A sentence to encode. Noise is drawn on the CPU, so a seed means the same on any device."""

    ids: Sequence[int]
    style: Style = Style()
    generator: torch.Generator = field(default_factory=torch.Generator)
    speed: float = 1.0

    def duration_noise(self) -> Tensor:
        return torch.randn(2, len(self.ids), generator=self.generator).T * self.style.duration_noise

    def sentence(self, sounds: Tensor) -> Sentence:
        """Spread the encoder's output over frames."""
        mean, log_deviation = sounds[:, :-1].chunk(2, 1)
        durations = (sounds[:, -1] * self.style.length).ceil().clamp(1, _LONGEST_SOUND)
        # Most ids last a frame or two, so speed applies after rounding, or it would barely show.
        starts = F.pad((durations.cumsum(0) / self.speed).ceil().long(), (1, 0))
        source = torch.repeat_interleave(starts.diff())
        deviation = log_deviation.exp().index_select(0, source)
        noise = torch.randn(deviation.shape, generator=self.generator) * self.style.noise
        latent = mean.index_select(0, source) + deviation * noise
        return Sentence(latent, starts.tolist(), Carry([len(latent)]))


def find_device(name: str) -> torch.device:
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    present = ["cpu", *(f"cuda:{n}" for n in range(torch.cuda.device_count()))]
    if ("cuda:0" if name == "cuda" else name) not in present:
        raise Failure(f"there is no device {name!r}; this machine has {', '.join(present)}")
    return torch.device(name)


def fastest_dtype(device: torch.device) -> torch.dtype:
    """Half precision where the hardware has it. Emulated, it is slower than float32."""
    if device.type == "cuda":
        return torch.float16
    return torch.bfloat16 if torch.cpu._is_avx512_bf16_supported() else torch.float32


class Vits:
    """It holds no state of a sentence, so any number of threads can share it."""

    def __init__(
        self, file: Path, device: torch.device, dtype: torch.dtype = torch.float32
    ) -> None:
        self.device = device
        try:
            with np.load(file) as arrays:
                weights = {name: torch.from_numpy(array) for name, array in arrays.items()}
            weights = {k: w.float() if w.is_floating_point() else w for k, w in weights.items()}
            self.encoder = Encoder(weights, device, dtype)
            self.decoder = Decoder(weights, device, dtype)
            self.sample_rate, self.hop = int(weights["rate"]), self.decoder.hop
        except (ValueError, KeyError, ZeroDivisionError, EOFError, BadZipFile) as error:
            raise Failure(f"{file} does not hold the weights of a Piper voice") from error

    @torch.inference_mode()
    def encode(self, texts: Sequence[Text]) -> list[Sentence]:
        sentences = []
        for text in texts:
            ids, noise = torch.tensor([text.ids]), text.duration_noise()[None]
            sounds = self.encoder(ids.to(self.device), noise.to(self.device))
            sentences.append(text.sentence(sounds[0].cpu()))
        return sentences

    def rows(self, item: Text | Window) -> int:
        """How many such items are worth giving at once.

        A short window spends much of its time reading weights, which a batch reads once.
        """
        return 4 if not isinstance(item, Text) and item[0].rendered and item[1] == 16 else 1

    @torch.inference_mode()
    def render(self, windows: Sequence[Window]) -> list[Samples]:
        """Each one's next frames of audio: under a frame more at the start, less at the end.

        Several must be of one size, and none its sentence's first.
        """
        (lead, frames), lag = windows[0], self.decoder.lag
        sentences, latents = [sentence for sentence, _ in windows], []
        for sentence in sentences:
            start = sentence.rendered + lag if sentence.rendered else 0
            end = sentence.rendered + frames + lag
            latent = sentence.latent[start:end]
            latents.append(F.pad(latent, (0, 0, 0, end - start - len(latent))))
        carry = lead.carry if len(sentences) == 1 else self._join(sentences)
        audio = self.decoder(torch.stack(latents).to(self.device), carry).cpu().numpy()
        if carry is not lead.carry:
            moved = {name: seen - lead.carry.seen[name] for name, seen in carry.seen.items()}
            for row, sentence in enumerate(sentences):
                sentence.carry.kept = {k: kept[row : row + 1] for k, kept in carry.kept.items()}
                sentence.carry.seen = {k: n + moved[k] for k, n in sentence.carry.seen.items()}
        return [one.advance(frames, audio[row], self.hop) for row, one in enumerate(sentences)]

    def _join(self, sentences: Sequence[Sentence]) -> Carry:
        """One carry for all, in which every sentence is shifted to where the first one is."""
        lead = sentences[0]
        return Carry(
            [len(one.latent) - one.rendered + lead.rendered for one in sentences],
            {k: torch.cat([one.carry.kept[k] for one in sentences]) for k in lead.carry.kept},
            dict(lead.carry.seen),
        )
