"""A convolution over a short stretch of time, as one matrix product."""

import torch
import torch.nn.functional as F
from torch import Tensor

_ROWS = 16  # oneDNN compiles a kernel for each shape, so rows come in multiples of this


class Dense:
    """On an x86 CPU its weights are packed once, where torch would pack them for every call."""

    def __init__(
        self, weight: Tensor, bias: Tensor, device: torch.device, dtype: torch.dtype
    ) -> None:
        """`weight` is [out, in, taps]. Only packed weights take `dtype`; others are float32."""
        self.taps = weight.shape[2]
        self._packed = (
            device.type == "cpu"
            and torch.backends.mkldnn.is_available()  # type: ignore[no-untyped-call]
            and torch.cpu._is_avx2_supported()
        )
        dtype = dtype if self._packed and dtype == torch.bfloat16 else torch.float32
        self._weight = weight.mT.flatten(1).contiguous().to(device, dtype)
        self._bias = bias.to(device, dtype)
        if self._packed:
            self._weight = torch.ops.mkldnn._reorder_linear_weight(self._weight, 4 * _ROWS)

    def __call__(self, x: Tensor) -> Tensor:
        """[batch, time, in] to [batch, time - taps + 1, out], in float32."""
        x, steps = x.to(self._bias.dtype), x.shape[1] - self.taps + 1
        if self.taps > 1:
            x = torch.cat([x.narrow(1, n, steps) for n in range(self.taps)], 2)
        if not self._packed:
            return F.linear(x, self._weight, self._bias)
        rows = F.pad(x.flatten(0, 1), (0, 0, 0, -len(x) * steps % _ROWS))
        y: Tensor = torch.ops.mkldnn._linear_pointwise(
            rows, self._weight, self._bias, "none", [], ""
        )
        return y[: len(x) * steps].view(len(x), steps, -1).float()
