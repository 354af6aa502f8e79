"""Loads a graph for the CPU, within the workers' budget of threads."""

from pathlib import Path

import onnxruntime


def onnx_session(file: Path, threads: int) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.add_session_config_entry("session.force_spinning_stop", "1")
    return onnxruntime.InferenceSession(file, options, ["CPUExecutionProvider"])
