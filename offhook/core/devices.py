"""Whether the GPU can still be used. After some faults, CUDA fails until the process ends."""

import logging
import re
import sys

from offhook.core.errors import first_line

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
