"""The half of VITS that reads a whole sentence: its text encoder and duration predictor.

Tensors are [ids, channels]. Every sentence has a new length, so the convolutions are written as
matrix products, which compile and cache nothing for a shape.
"""

from collections.abc import Mapping

import torch
import torch.nn.functional as F
from torch import Tensor

_SPLINE_BOUND = 5.0
_SPLINE_FLOOR = 1e-3


def count(weights: Mapping[str, object], pattern: str) -> int:
    """How many of the numbered layers that `pattern` names exist."""
    n = 0
    while pattern.format(n) in weights:
        n += 1
    return n


class Encoder:
    def __init__(self, weights: Mapping[str, Tensor], device: torch.device) -> None:
        self.w: dict[str, Tensor] = {}
        for name, weight in weights.items():
            if name.startswith(("enc_p.", "dp.")) and weight.is_floating_point():
                if name.endswith(".weight") and weight.ndim == 3:
                    weight = weight.permute(2, 1, 0).flatten(0, 1)  # [taps * in, out]
                self.w[name] = weight.contiguous().to(device)

    def text(self, ids: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Each id's hidden state, and the mean and log deviation of its sound."""
        table, at = self.w["enc_p.emb.weight"], "enc_p.encoder"
        x = table[ids] * table.shape[1] ** 0.5
        for n in range(count(self.w, at + ".attn_layers.{}.emb_rel_k")):
            x = self._attend(f"{at}.attn_layers.{n}", x).add_(x)
            x = self._norm(f"{at}.norm_layers_1.{n}", x)
            y = self._conv(f"{at}.ffn_layers.{n}.conv_1", x).relu_()
            x = self._conv(f"{at}.ffn_layers.{n}.conv_2", y).add_(x)
            x = self._norm(f"{at}.norm_layers_2.{n}", x)
        mean, log_deviation = self._conv("enc_p.proj", x).chunk(2, 1)
        return x, mean, log_deviation

    def durations(self, hidden: Tensor, noise: Tensor) -> Tensor:
        """Each id's length in frames, unrounded, from noise of shape [2, ids]."""
        text = self._conv("dp.proj", self._separable("dp.convs", self._conv("dp.pre", hidden)))
        a, b = noise
        for flow in ("dp.flows.7", "dp.flows.5", "dp.flows.3"):
            a, b = b, a
            h = self._separable(f"{flow}.convs", self._conv(f"{flow}.pre", a[:, None]) + text)
            b = _unspline(b, self._conv(f"{flow}.proj", h), h.shape[1] ** -0.5)
        return torch.exp((b - self.w["dp.flows.0.m"][0]) / self.w["dp.flows.0.logs"][0].exp())

    def _conv(self, name: str, x: Tensor) -> Tensor:
        weight = self.w[f"{name}.weight"]
        if (taps := len(weight) // x.shape[1]) > 1:
            x = torch.cat(_shifted(x, taps, 1), 1)
        return torch.addmm(self.w[f"{name}.bias"], x, weight)

    def _norm(self, name: str, x: Tensor) -> Tensor:
        return F.layer_norm(x, x.shape[1:], self.w[f"{name}.gamma"], self.w[f"{name}.beta"])

    def _attend(self, name: str, x: Tensor) -> Tensor:
        """Self-attention with learned keys and values for the nearest relative positions."""
        near_k, near_v = self.w[f"{name}.emb_rel_k"], self.w[f"{name}.emb_rel_v"]
        _, span, size = near_k.shape
        q, k, v = (
            self._conv(f"{name}.conv_{part}", x).view(len(x), -1, size).transpose(0, 1)
            for part in "qkv"
        )
        q, reach = q * size**-0.5, span // 2

        def band(padded: Tensor) -> Tensor:
            heads, rows, columns = padded.shape
            return padded.as_strided((heads, rows, span), (rows * columns, columns + 1, 1))

        scores = F.pad(q @ k.mT, (reach, reach), value=-torch.inf)
        band(scores).add_(q @ near_k.mT)
        share = scores.softmax(2)
        y = share[:, :, reach:-reach] @ v + band(share) @ near_v
        return self._conv(f"{name}.conv_o", y.transpose(0, 1).flatten(1))

    def _separable(self, name: str, x: Tensor) -> Tensor:
        for n in range(count(self.w, name + ".convs_sep.{}.bias")):
            taps, y = self.w[f"{name}.convs_sep.{n}.weight"], self.w[f"{name}.convs_sep.{n}.bias"]
            for tap, shifted in zip(taps, _shifted(x, len(taps), len(taps) ** n), strict=True):
                y = torch.addcmul(y, shifted, tap)
            y = self._conv(f"{name}.convs_1x1.{n}", F.gelu(self._norm(f"{name}.norms_1.{n}", y)))
            x = x + F.gelu(self._norm(f"{name}.norms_2.{n}", y))
        return x


def _shifted(x: Tensor, taps: int, dilation: int) -> list[Tensor]:
    """What each tap of a centred convolution sees."""
    reach = taps // 2 * dilation
    padded = F.pad(x, (0, 0, reach, reach))
    return [padded[n * dilation :][: len(x)] for n in range(taps)]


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
