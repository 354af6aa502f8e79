"""CTranslate2 computes on a GPU with CUDA 12's cuBLAS, while torch brings CUDA 13's."""

import ctypes
from importlib import metadata

_LIBRARIES = ("libcublasLt.so.12", "libcublas.so.12", "cublasLt64_12.dll", "cublas64_12.dll")


def preload() -> bool:
    """Load it from NVIDIA's wheel, where no loader looks. Returns whether that is installed."""
    try:
        files = {file.name: file for file in metadata.files("nvidia-cublas-cu12") or ()}
    except metadata.PackageNotFoundError:
        return False
    for name in _LIBRARIES:  # in this order, since each needs the one before
        if name in files:
            ctypes.CDLL(str(files[name].locate()), ctypes.RTLD_GLOBAL)
    return True
