"""Lift a Piper voice's weights out of its ONNX file, into an .npz that needs only numpy."""

from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

Arrays = dict[str, NDArray[Any]]
FILE = "weights.npz"


def convert(source: Path, sample_rate: int, folder: Path) -> None:
    """Weights keep VITS's names. Each convolution adds its `.dilation`, `.stride` and `.pad`."""
    graph = onnx.load(source, load_external_data=False).graph
    stored = {
        tensor.name: onnx.numpy_helper.to_array(tensor)
        for tensor in graph.initializer
        if tensor.data_location != onnx.TensorProto.EXTERNAL
    }
    arrays = {k: v for k, v in stored.items() if k.startswith(("enc_p.", "dp.", "flow.", "dec."))}
    for node in graph.node:
        # The exporter renames what it folds, so those weights are found through their users.
        given = [name for name in node.input if name in stored]
        if not given:
            continue
        if node.op_type in ("Conv", "ConvTranspose"):
            layer = given[-1].rpartition(".")[0]
            shape = {attribute.name: attribute.ints for attribute in node.attribute}
            arrays[f"{layer}.weight"] = stored[given[0]]
            for key in ("dilation", "stride", "pad"):
                arrays[f"{layer}.{key}"] = np.array(shape[f"{key}s"][0])
        elif node.op_type == "Exp":
            arrays["dp.flows.0.logs"] = -stored[given[0]]
        elif node.op_type == "Gather" and given[0] == "sid":
            arrays["enc_p.emb.weight"] = stored["sid"]
    if "emb_g.weight" in stored:
        fix_speaker(arrays, stored["emb_g.weight"][0])
    arrays["rate"] = np.array(sample_rate)
    np.savez(folder / FILE, allow_pickle=False, **arrays)


def fix_speaker(arrays: Arrays, speaker: NDArray[Any]) -> None:
    """A speaker only adds constants to some layers, so one speaker folds into their biases."""

    def shift(layer: str) -> Any:
        return arrays.pop(f"{layer}.weight")[:, :, 0] @ speaker + arrays.pop(f"{layer}.bias")

    shifts = {"dp.pre.bias": shift("dp.cond"), "dec.conv_pre.bias": shift("dec.cond")}
    for net in [k.removesuffix(".cond_layer.bias") for k in arrays if "cond_layer.bias" in k]:
        width = len(arrays[f"{net}.in_layers.0.bias"])
        for n, part in enumerate(shift(f"{net}.cond_layer").reshape(-1, width)):
            shifts[f"{net}.in_layers.{n}.bias"] = part
    for name, part in shifts.items():
        arrays[name] = arrays[name] + part
