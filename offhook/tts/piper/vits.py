"""VITS (Kim et al. 2021) as Piper trains it: phoneme ids in, audio out, a window at a time.

This module and those that it imports need only torch and numpy.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from zipfile import BadZipFile

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from offhook.core.audio import Samples
from offhook.core.errors import OffhookError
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


def find_device(name: str) -> torch.device:
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    present = ["cpu", *(f"cuda:{n}" for n in range(torch.cuda.device_count()))]
    if ("cuda:0" if name == "cuda" else name) not in present:
        raise OffhookError(f"there is no device {name!r}; this machine has {', '.join(present)}")
    return torch.device(name)


def fastest_dtype(device: torch.device) -> torch.dtype:
    """bfloat16 on a CPU with instructions for it. Emulated, it is slower than float32."""
    native = device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()
    return torch.bfloat16 if native else torch.float32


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
            self.encoder = Encoder(weights, device)
            self.decoder = Decoder(weights, device, dtype)
            self.rate, self.hop = int(weights["rate"]), self.decoder.hop
        except (ValueError, KeyError, ZeroDivisionError, EOFError, BadZipFile) as error:
            raise OffhookError(f"{file} does not hold the weights of a Piper voice") from error

    @torch.inference_mode()
    def encode(
        self, ids: Sequence[int], style: Style, generator: torch.Generator, speed: float = 1.0
    ) -> Sentence:
        """`generator` is on the CPU, so that a seed means the same on every device."""

        def noise(scale: float, *shape: int) -> Tensor:
            return (torch.randn(shape, generator=generator) * scale).to(self.device)

        hidden, mean, log_deviation = self.encoder.text(torch.tensor(ids, device=self.device))
        durations = self.encoder.durations(hidden, noise(style.duration_noise, 2, len(ids)))
        durations = (durations * style.length).ceil().clamp(1, _LONGEST_SOUND).cpu()
        # Most ids last a frame or two, so speed applies after rounding, or it would barely show.
        starts = F.pad((durations.cumsum(0) / speed).ceil().long(), (1, 0))
        source = torch.repeat_interleave(starts.diff()).to(self.device)
        deviation = log_deviation.exp()[source]
        latent = mean[source] + deviation * noise(style.noise, *deviation.shape)
        return Sentence(latent, starts.tolist(), Carry([len(latent)]))

    @torch.inference_mode()
    def render(self, sentence: Sentence, frames: int) -> Samples:
        """The next `frames` of audio: under a frame more at the start, and less at the end."""
        lag = self.decoder.lag
        start = sentence.rendered + lag if sentence.rendered else 0
        sentence.rendered += frames
        end = sentence.rendered + lag
        latent = sentence.latent[start:end]
        latent = F.pad(latent, (0, 0, 0, end - start - len(latent)))
        audio = self.decoder(latent[None], sentence.carry)[0]
        audio = audio[: len(sentence.latent) * self.hop - sentence.samples]
        sentence.samples += len(audio)
        return audio.cpu().numpy()
