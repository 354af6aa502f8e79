"""offhook: a real-time duplex voice agent runtime.

The names in `__init__.pyi` load on first use, so that one module does not import every dependency.
"""

import os
import re
from importlib import import_module
from pathlib import Path
from typing import Any

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # onnxruntime would report to its makers

_STUB = Path(__file__).with_suffix(".pyi").read_text("utf-8")
_MODULES = {name: module for module, name in re.findall(r"(?m)^from (\S+) import (\w+)", _STUB)}
__all__ = sorted(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'offhook' has no attribute {name!r}")
    return getattr(import_module(_MODULES[name]), name)
