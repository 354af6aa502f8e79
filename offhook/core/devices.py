"""Where a model runs, and whether the GPU still works: some faults last until the process ends."""

import logging
import re
import sys
from collections.abc import Callable, Sequence
from typing import TypeVar

from offhook.core.errors import OffhookError, first_line

Device = TypeVar("Device")
Model = TypeVar("Model")
log = logging.getLogger(__name__)

_FROM_CUDA = re.compile(r"cuda|cublas|cudnn", re.IGNORECASE)
# CUDA's own words for the errors that leave its context unusable.
_FATAL = re.compile(
    r"illegal (memory access|instruction)|misaligned address|device-side assert"
    r"|unspecified launch failure|launch timed out|hardware stack error|invalid program counter"
    r"|not supported on global/shared address space|uncorrectable \w+ error|context is destroyed",
    re.IGNORECASE,
)

_cause: str | None = None


def to_try(device: str, has_gpu: bool) -> list[str]:
    """What `--device` means. Only `auto` has the CPU behind a GPU."""
    return [device] if device != "auto" else ["cuda", "cpu"] if has_gpu else ["cpu"]


def first_working(load: Callable[[Device], Model], devices: Sequence[Device]) -> Model:
    """`load` must also run the model, since a GPU without cuBLAS, say, fails only then."""
    for device in devices[:-1]:
        try:
            return load(device)
        except OffhookError as error:
            log.warning("%s; using the CPU", str(error))
    return load(devices[-1])


def ruined() -> str | None:
    """Why this process can no longer use its GPU, or None if it can or has none."""
    return _cause


def note_failure(error: BaseException) -> None:
    """Call it with the error of any job of a model, on the job's thread."""
    global _cause
    if _cause is None and (fault := fatal_fault(error)):
        _cause = f"the GPU is unusable until the process restarts ({fault})"
        log.error("%s", _cause)


def fatal_fault(error: BaseException) -> str | None:
    """CUDA's name for the fault behind this error, if it is one that lasts."""
    if not _FROM_CUDA.search(text := str(error)):
        return None
    # cuBLAS and cuDNN hide such a fault behind a status of their own, so CUDA is asked too.
    if (torch := sys.modules.get("torch")) and torch.cuda.is_initialized():
        try:
            torch.cuda.current_stream().synchronize()
        except RuntimeError as again:
            text += first_line(again)
    return fault[0] if (fault := _FATAL.search(text)) else None
