"""offhook: a real-time duplex voice agent runtime.

The names in `__init__.pyi` load on first use, so that one module does not import every dependency.
"""

import os

import lazy_loader

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # onnxruntime would report to its makers

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
