"""The half of VITS that streams: its flow and vocoder, latent frames in and samples out.

Tensors are [batch, time, channels]. Every convolution keeps the end of its input for the next
window and gives only the outputs whose inputs have all come. So nothing is computed twice, the
audio does not depend on where windows are cut, and it trails the input by `Decoder.lag` frames.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

from offhook.tts.piper.dense import Dense
from offhook.tts.piper.encoder import count


@dataclass(frozen=True)
class _Conv:
    apply: Callable[[Tensor], Tensor]
    context: int
    """How many more steps go in than come out."""
    before: int
    """How much of that context precedes an output."""
    scale: int
    """Steps of its input in a frame."""

    def __call__(self, x: Tensor) -> Tensor:
        return self.apply(x)


def _convolve(weight: Tensor, bias: Tensor | None, dilation: int, x: Tensor) -> Tensor:
    """As a channels-last image one row high: the only layout that oneDNN does not copy."""
    image = x.unsqueeze(1).permute(0, 3, 1, 2)
    return F.conv2d(image, weight, bias, dilation=(1, dilation)).squeeze(2).mT


@dataclass
class Carry:
    """What a batch of sentences keeps between windows. After the first, its shapes are fixed."""

    frames: list[int]
    """Each row's true length. Input past it is filler, which lets windows keep a few shapes."""
    kept: dict[str, Tensor] = field(default_factory=dict)
    seen: dict[str, int] = field(default_factory=dict)

    def extend(self, name: str, x: Tensor, conv: _Conv) -> Tensor:
        """`x` behind its context, with silence outside the sentence."""
        if name not in self.kept:
            self.kept[name], self.seen[name] = x.new_zeros(len(x), conv.before, x.shape[2]), 0
        self.seen[name] += x.shape[1]
        x = torch.cat([self.kept[name], x], 1)
        for row, frames in enumerate(self.frames):
            if (filler := self.seen[name] - frames * conv.scale) > 0:
                x[row, -filler:] = 0
        self.kept[name] = x[:, -conv.context :].clone()
        return x

    def delay(self, name: str, x: Tensor, steps: int) -> Tensor:
        """The next `steps` of a path that runs ahead of the one that it joins."""
        if name in self.kept:
            x = torch.cat([self.kept[name], x], 1)
        if x.shape[1] > steps:
            self.kept[name] = x[:, steps:].clone()
        return x[:, :steps]


class Excerpt(Carry):
    """Carries nothing: each row brings `Decoder.lag` frames of context on both sides.

    That repeats work, but any windows of any sentences can then share one fixed computation.
    """

    def __init__(self, outside: Tensor) -> None:
        """`outside`, [batch, frames], is true before each row's sentence and after it."""
        super().__init__([])
        self._masks = {1: outside[:, :, None]}

    def extend(self, name: str, x: Tensor, conv: _Conv) -> Tensor:
        if conv.scale not in self._masks:
            self._masks[conv.scale] = (
                self._masks[1].expand(-1, -1, conv.scale).reshape(len(x), -1, 1)
            )
        x = x.masked_fill(self._masks[conv.scale][:, : x.shape[1]], 0)
        return F.pad(x, (0, 0, conv.before, 0))

    def delay(self, name: str, x: Tensor, steps: int) -> Tensor:
        return x[:, :steps]


class Decoder:
    def __init__(
        self, weights: Mapping[str, Tensor], device: torch.device, dtype: torch.dtype
    ) -> None:
        """`dtype` is the vocoder's, and where `Dense` takes it, that of the flow's WaveNet."""
        self.dtype = dtype
        self.convs: dict[str, _Conv] = {}

        def add(name: str, scale: int, gain: float = 1.0) -> float:
            """Load a convolution, and return how many frames it looks ahead."""
            weight, bias = weights[f"{name}.weight"] * gain, weights.get(f"{name}.bias")
            dilation, pad = int(weights[f"{name}.dilation"]), int(weights[f"{name}.pad"])
            before, ahead = pad, float(pad)
            if ".ups." in name:
                # A transposed convolution is a plain one that gives `stride` steps as channels.
                stride = int(weights[f"{name}.stride"])
                taps = torch.unflatten(weight, 2, (-1, stride)).flip(2)
                weight = taps.permute(3, 1, 0, 2).flatten(0, 1)
                bias = weights[f"{name}.bias"].repeat(stride)
                before, ahead = weight.shape[2] - 1, pad / stride
                self.ups.append((stride, pad))
            apply: Callable[[Tensor], Tensor]
            if name.startswith("flow."):
                if bias is None or dilation > 1:
                    raise ValueError("the flow is not Piper's")
                apply = Dense(weight, bias, device, dtype if ".enc." in name else torch.float32)
            else:
                kernel = weight.unsqueeze(2).to(device, dtype)
                kernel = kernel.contiguous(memory_format=torch.channels_last)
                apply = partial(
                    _convolve, kernel, bias if bias is None else bias.to(kernel), dilation
                )
            self.convs[name] = _Conv(apply, (weight.shape[2] - 1) * dilation, before, scale)
            return ahead / scale

        def layers(prefix: str) -> list[str]:
            return [k[:-4] for k in weights if k.startswith(prefix) and k.endswith(".pad")]

        self.flows = [name[:-4] for name in sorted(layers("flow.")) if name.endswith(".pre")][::-1]
        self.depth = count(weights, "flow.flows.0.enc.in_layers.{}.bias")
        self.ups: list[tuple[int, int]] = []
        self.blocks: list[list[list[str]]] = []
        for block in map("dec.resblocks.{}.".format, range(len(weights))):
            if pairs := count(weights, block + "convs1.{}.bias"):
                self.blocks.append([[f"{block}convs{k}.{n}" for k in "12"] for n in range(pairs)])
            elif singles := count(weights, block + "convs.{}.bias"):
                self.blocks.append([[f"{block}convs.{n}"] for n in range(singles)])
        upsamplers = count(weights, "dec.ups.{}.bias")
        self.branches = len(self.blocks) // upsamplers

        self.hop = 1
        lag = sum(add(name, 1) for name in [*layers("flow."), "dec.conv_pre"] if "cond" not in name)
        for n in range(upsamplers):
            # Branches are averaged. The division is folded into the convolution that follows.
            lag += add(f"dec.ups.{n}", self.hop, 1 / self.branches if n else 1)
            self.hop *= self.ups[n][0]
            lag += max(
                sum(add(name, self.hop) for step in block for name in step)
                for block in self._blocks_after(n)
            )
        self.lag = math.ceil(lag + add("dec.conv_post", self.hop, 1 / self.branches))

    def __call__(self, latent: Tensor, carry: Carry) -> Tensor:
        """The next samples, [batch, time]. The first window must be longer than `lag`."""
        for flow in self.flows:
            latent = self._uncouple(flow, latent.flip(2), carry)
        x = self._conv("dec.conv_pre", latent.to(self.dtype), carry)
        for n, (stride, pad) in enumerate(self.ups):
            first = f"dec.ups.{n}" not in carry.kept
            x = self._conv(f"dec.ups.{n}", F.leaky_relu_(x, 0.1), carry)
            x = x.reshape(len(x), x.shape[1] * stride, -1)[:, pad if first else 0 :]
            total = None
            for block in self._blocks_after(n):  # each looks further ahead than the last
                y = self._residual(block, x, carry)
                if total is not None:
                    y += carry.delay(f"{block[0][0]}.sum", total, y.shape[1])
                total = y
            x = y
        return self._conv("dec.conv_post", F.leaky_relu_(x), carry).squeeze(2).float().tanh()

    def _blocks_after(self, n: int) -> list[list[list[str]]]:
        return self.blocks[n * self.branches :][: self.branches]

    def _conv(self, name: str, x: Tensor, carry: Carry) -> Tensor:
        conv = self.convs[name]
        return conv(carry.extend(name, x, conv))

    def _uncouple(self, flow: str, x: Tensor, carry: Carry) -> Tensor:
        """Undo a coupling layer: a WaveNet on half of the channels shifts the other half."""
        half = x.shape[2] // 2
        h = self.convs[f"{flow}.pre"](x[:, :, :half])
        width, skip = h.shape[2], torch.zeros_like(h)
        for n in range(self.depth):
            name = f"{flow}.enc.in_layers.{n}"
            conv = self.convs[name]
            h = carry.extend(name, h, conv)
            signal, gate = conv(h).chunk(2, 2)
            y = self.convs[f"{flow}.enc.res_skip_layers.{n}"](signal.tanh() * gate.sigmoid())
            h = h[:, conv.before : -conv.before] + y[:, :, :width]
            skip = carry.delay(f"{name}.skip", skip, y.shape[1]) + y[:, :, -width:]
        x = carry.delay(flow, x, skip.shape[1])
        return torch.cat([x[:, :, :half], x[:, :, half:] - self.convs[f"{flow}.post"](skip)], 2)

    def _residual(self, block: list[list[str]], x: Tensor, carry: Carry) -> Tensor:
        """A HiFi-GAN block, whose steps have one convolution (medium voices) or two (high)."""
        for name, *second in block:
            conv = self.convs[name]
            x = carry.extend(name, x, conv)
            y, x = conv(F.leaky_relu(x, 0.1)), x[:, conv.before : -conv.before]
            for name in second:
                y = self._conv(name, F.leaky_relu_(y, 0.1), carry)
                x = carry.delay(f"{name}.input", x, y.shape[1])
            x = y.add_(x)
        return x
