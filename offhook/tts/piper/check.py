"""Check a device against the CPU's audio, and time it.

Given a file of weights, this needs only torch and numpy, so it runs on a bare GPU machine.
"""

import argparse
import math
import statistics
import sys
import time
from pathlib import Path

import numpy as np
import torch

from offhook.core.audio import Samples
from offhook.core.errors import OffhookError
from offhook.tts.piper.scheduler import FIRST, SIZES, fit
from offhook.tts.piper.vits import Style, Vits, fastest_dtype, find_device

# "Sure, what size would you like that in?" in the ids that Piper's espeak voices share.
_PHONEMES = (
    "96 120 100 59 8 3 35 121 52 32 3 31 120 14 74 38 3 35 100 17 3 22"
    " 33 122 3 24 120 14 74 23 3 41 14 32 3 120 74 26 13"
)
IDS = [1, 0, *(n for phoneme in _PHONEMES.split() for n in (int(phoneme), 0)), 2]


def decibels(reference: Samples, audio: Samples) -> float:
    """How far below the reference the difference is."""
    if reference.shape != audio.shape:
        return -math.inf
    error = float(np.square(reference - audio).sum())
    return 10 * math.log10(float(np.square(reference).sum()) / error) if error else math.inf


def _speak(model: Vits) -> tuple[Samples, float, float]:
    """The sentence in windows, and the seconds until its first and its last."""
    began = time.perf_counter()
    sentence = model.encode(IDS, Style(), torch.Generator())
    windows = [model.render(sentence, FIRST)]
    first = time.perf_counter() - began
    while sentence.left:
        windows.append(model.render(sentence, fit(sentence.left, SIZES[-1])))
    return np.concatenate(windows), first, time.perf_counter() - began


def _check(weights: Path, device: torch.device, dtype: torch.dtype, runs: int) -> bool:
    cpu = Vits(weights, torch.device("cpu"))
    sentence = cpu.encode(IDS, Style(), torch.Generator())
    reference = cpu.render(sentence, sentence.left)
    model = Vits(weights, device, dtype)
    match = decibels(reference, _speak(model)[0])
    # bfloat16 keeps 8 bits of each number, and CUDA's convolutions (TF32) keep 11.
    needed = 25 if dtype == torch.bfloat16 else 40 if device.type == "cuda" else 60
    _, first, whole = zip(*(_speak(model) for _ in range(runs)), strict=True)
    speed = len(reference) / model.rate / statistics.median(whole)
    name = torch.cuda.get_device_name(device) if device.type == "cuda" else "CPU"
    print(f"device       {name}, {dtype}, {torch.get_num_threads()} CPU threads")
    print(f"match        {match:.0f} dB against the CPU's whole sentence (needs {needed})")
    print(f"first audio  {statistics.median(first) * 1000:.1f} ms")
    print(f"throughput   {speed:.1f} seconds of audio a second")
    return match >= needed


def _export(weights: Path, target: Path, half: bool) -> None:
    with np.load(weights) as arrays, target.open("wb") as file:
        kept = {k: a.astype(np.float16) if half and a.ndim > 2 else a for k, a in arrays.items()}
        np.savez(file, allow_pickle=False, **kept)
    print(f"wrote {target}, {target.stat().st_size / 1e6:.0f} MB")


def _weights(voice: str | None) -> Path:
    if voice and voice.endswith(".npz"):
        return Path(voice)
    from offhook.tts.piper import voices  # needs the whole installation

    return voices.find(voice or voices.DEFAULT).weights


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser("python -m offhook.tts.piper.check", description=__doc__)
    parser.add_argument("voice", nargs="?", help="an .npz of weights, a Piper name or an .onnx")
    parser.add_argument("--device", default="auto", help="auto, cpu, cuda or cuda:N")
    parser.add_argument("--threads", type=int, default=1, help="CPU threads (default: 1)")
    parser.add_argument("--runs", type=int, default=5, help="timed runs (default: 5)")
    parser.add_argument("--float32", action="store_true", help="never use bfloat16")
    parser.add_argument("--export", type=Path, metavar="FILE.npz", help="only write the weights")
    parser.add_argument("--fp16", action="store_true", help="export at half the size")
    args = parser.parse_args(argv)
    if min(args.threads, args.runs) < 1:
        parser.error("--threads and --runs must be at least 1")
    torch.set_num_threads(args.threads)
    try:
        device, weights = find_device(args.device), _weights(args.voice)
        dtype = torch.float32 if args.float32 else fastest_dtype(device)
        if args.export:
            _export(weights, args.export, args.fp16)
        elif not _check(weights, device, dtype, args.runs):
            sys.exit(f"the audio of {device} does not match the CPU's")
    except (OffhookError, OSError) as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
