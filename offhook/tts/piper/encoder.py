"""The half of VITS that reads a whole sentence: its text encoder and duration predictor.

Tensors are [batch, ids, channels].
"""

from collections.abc import Mapping

import torch
import torch.nn.functional as F
from torch import Tensor

from offhook.tts.piper.dense import Dense

_SPLINE_BOUND = 5.0
_SPLINE_FLOOR = 1e-3


def count(weights: Mapping[str, object], pattern: str) -> int:
    """How many of the numbered layers that `pattern` names exist."""
    n = 0
    while pattern.format(n) in weights:
        n += 1
    return n


class Encoder:
    def __init__(
        self, weights: Mapping[str, Tensor], device: torch.device, dtype: torch.dtype
    ) -> None:
        """`dtype` is that of the feed-forward layers, where `Dense` takes it."""
        self.w: dict[str, Tensor] = {}
        self._dense: dict[str, Dense] = {}
        for name, weight in weights.items():
            if not (name.startswith(("enc_p.", "dp.")) and weight.is_floating_point()):
                continue
            layer = name.removesuffix(".weight")
            if layer == name or weight.ndim != 3:
                self.w[name] = weight.to(device)
            elif ".convs_sep." in name:
                self.w[name] = weight[:, 0].T.contiguous().to(device)  # [taps, channels]
            else:
                kind = dtype if ".ffn_layers." in name else torch.float32
                self._dense[layer] = Dense(weight, weights[f"{layer}.bias"], device, kind)

    def __call__(self, ids: Tensor, noise: Tensor, filler: Tensor | None = None) -> Tensor:
        """For each id: its sound's mean and log deviation, then its unrounded length in frames.

        `noise` has two channels. `filler` is true past the end of each row that is padded.
        """
        table, at = self.w["enc_p.emb.weight"], "enc_p.encoder"
        x = F.embedding(ids, table) * table.shape[1] ** 0.5
        for n in range(count(self.w, at + ".attn_layers.{}.emb_rel_k")):
            x = self._attend(f"{at}.attn_layers.{n}", x, filler).add_(x)
            x = self._norm(f"{at}.norm_layers_1.{n}", x)
            y = self._conv(f"{at}.ffn_layers.{n}.conv_1", x, filler).relu_()
            x = self._conv(f"{at}.ffn_layers.{n}.conv_2", y, filler).add_(x)
            x = self._norm(f"{at}.norm_layers_2.{n}", x)
        return torch.cat([self._conv("enc_p.proj", x), self._durations(x, noise, filler)], 2)

    def _durations(self, hidden: Tensor, noise: Tensor, filler: Tensor | None) -> Tensor:
        text = self._separable("dp.convs", self._conv("dp.pre", hidden), filler)
        text = self._conv("dp.proj", text)
        a, b = noise.chunk(2, 2)
        for flow in ("dp.flows.7", "dp.flows.5", "dp.flows.3"):
            a, b = b, a
            h = self._separable(f"{flow}.convs", self._conv(f"{flow}.pre", a) + text, filler)
            shape = self._conv(f"{flow}.proj", h).flatten(0, 1)
            b = _unspline(b.flatten(), shape, h.shape[2] ** -0.5).view(b.shape)
        return torch.exp((b - self.w["dp.flows.0.m"][0]) / self.w["dp.flows.0.logs"][0].exp())

    def _conv(self, name: str, x: Tensor, filler: Tensor | None = None) -> Tensor:
        dense = self._dense[name]
        return dense(_padded(x, dense.taps // 2, filler) if dense.taps > 1 else x)

    def _norm(self, name: str, x: Tensor) -> Tensor:
        return F.layer_norm(x, x.shape[2:], self.w[f"{name}.gamma"], self.w[f"{name}.beta"])

    def _attend(self, name: str, x: Tensor, filler: Tensor | None) -> Tensor:
        """Self-attention with learned keys and values for the nearest relative positions."""
        near_k, near_v = self.w[f"{name}.emb_rel_k"], self.w[f"{name}.emb_rel_v"]
        _, span, size = near_k.shape
        q, k, v = (
            self._conv(f"{name}.conv_{part}", x).view(*x.shape[:2], -1, size).transpose(1, 2)
            for part in "qkv"
        )
        q, reach = q * size**-0.5, span // 2

        def band(padded: Tensor) -> Tensor:
            batch, head, row, _ = padded.stride()
            return padded.as_strided((*padded.shape[:3], span), (batch, head, row + 1, 1))

        scores = q @ k.mT
        if filler is not None:
            scores.masked_fill_(filler[:, None, None], -torch.inf)
        scores = F.pad(scores, (reach, reach), value=-torch.inf)
        band(scores).add_(q @ near_k.mT)
        share = scores.softmax(3)
        y = share[..., reach:-reach] @ v + band(share) @ near_v
        return self._conv(f"{name}.conv_o", y.transpose(1, 2).flatten(2))

    def _separable(self, name: str, x: Tensor, filler: Tensor | None) -> Tensor:
        for n in range(count(self.w, name + ".convs_sep.{}.bias")):
            taps, y = self.w[f"{name}.convs_sep.{n}.weight"], self.w[f"{name}.convs_sep.{n}.bias"]
            for tap, seen in zip(taps, _shifted(x, len(taps), len(taps) ** n, filler), strict=True):
                y = torch.addcmul(y, seen, tap)
            y = self._conv(f"{name}.convs_1x1.{n}", F.gelu(self._norm(f"{name}.norms_1.{n}", y)))
            x = x + F.gelu(self._norm(f"{name}.norms_2.{n}", y))
        return x


def _shifted(x: Tensor, taps: int, dilation: int, filler: Tensor | None) -> list[Tensor]:
    """What each tap of a centred convolution sees."""
    padded = _padded(x, taps // 2 * dilation, filler)
    return [padded.narrow(1, n * dilation, x.shape[1]) for n in range(taps)]


def _padded(x: Tensor, reach: int, filler: Tensor | None) -> Tensor:
    if filler is not None:
        x = x.masked_fill(filler[:, :, None], 0)
    return F.pad(x, (0, 0, reach, reach))


def _unspline(y: Tensor, shape: Tensor, scale: float) -> Tensor:
    """Invert a rational-quadratic spline (Durkan et al. 2019), the identity outside its bounds."""
    bins = (shape.shape[1] + 1) // 3
    sizes = (shape[:, : 2 * bins] * scale).view(-1, 2, bins).softmax(2)
    sizes = _SPLINE_FLOOR + (1 - _SPLINE_FLOOR * bins) * sizes
    xs, ys = ((F.pad(sizes.cumsum(2), (1, 0)) * 2 - 1) * _SPLINE_BOUND).unbind(1)
    slopes = F.pad(_SPLINE_FLOOR + F.softplus(shape[:, 2 * bins :]), (1, 1), value=1.0)
    low = (y[:, None] >= ys[:, 1:-1]).sum(1, keepdim=True)
    ends = torch.cat([low, low + 1], 1)
    (x0, x1), (y0, y1), (d0, d1) = (knots.gather(1, ends).T for knots in (xs, ys, slopes))
    slope, rise = (y1 - y0) / (x1 - x0), y - y0
    bend = rise * (d0 + d1 - 2 * slope)
    a, b, c = bend + (y1 - y0) * (slope - d0), (y1 - y0) * d0 - bend, -slope * rise
    root = 2 * c / (-b - (b * b - 4 * a * c).clamp(min=0).sqrt())
    return torch.where(y.abs() <= _SPLINE_BOUND, x0 + root * (x1 - x0), y)
