"""How audio is held everywhere inside offhook."""

import numpy as np
from numpy.typing import NDArray

Samples = NDArray[np.float32]
"""Mono, one dimension, full scale at 1.0."""

STT_RATE = 16_000
"""The sample rate of everything that voice activity and recognisers receive."""

FRAME_SECONDS = 0.02
"""Seconds in one frame of a call, in either direction."""
