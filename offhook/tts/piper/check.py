"""Check a device against the CPU's audio, and time it under load.

Given a file of weights, this needs only torch and numpy, so it runs on a bare GPU machine.
"""

import argparse
import asyncio
import sys
import time
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from offhook.core.audio import Samples
from offhook.core.errors import OffhookError
from offhook.core.synthesizer import VoiceOptions
from offhook.core.workers import Workers
from offhook.tts.piper.fixed import FixedVits
from offhook.tts.piper.inference import Inference, limit, load_model
from offhook.tts.piper.parity import decibels, needed_match, same_sounds
from offhook.tts.piper.scheduler import Scheduler, use_threads
from offhook.tts.piper.vits import Text, Vits, fastest_dtype, find_device

# "Sure, what size would you like that in?" in the ids that Piper's espeak voices share.
_PHONEMES = (
    "96 120 100 59 8 3 35 121 52 32 3 31 120 14 74 38 3 35 100 17 3 22"
    " 33 122 3 24 120 14 74 23 3 41 14 32 3 120 74 26 13"
)
IDS = [1, 0, *(n for phoneme in _PHONEMES.split() for n in (int(phoneme), 0)), 2]

_AHEAD = 2.0  # seconds of audio in hand at which a listener stops asking
_MOST_STREAMS = 1024
_ROW = "{:>7}{:>13}{:>13}{:>12}{:>6}{:>12}"


@dataclass
class _Listener:
    """Plays a stream in real time, as a call does."""

    dry: float = 0.0
    """When its audio runs out."""
    first: float | None = None
    gaps: int = 0

    def slack(self) -> float:
        return max(0.0, self.dry - time.monotonic())

    async def listen(self, inference: Inference, delay: float, sentences: int) -> list[Samples]:
        await asyncio.sleep(delay)
        began, options, heard = time.monotonic(), VoiceOptions(slack=self.slack), []
        for _ in range(sentences):
            windows = []
            sentence = await inference.encode(Text(IDS), options)
            async for audio, _ in inference.play(sentence, options):
                now = time.monotonic()
                if self.first is None:
                    self.first = now - began
                elif now > self.dry:
                    self.gaps += 1
                self.dry = max(self.dry, now) + len(audio) / inference.model.sample_rate
                windows.append(audio)
                await asyncio.sleep(max(0.0, self.slack() - _AHEAD))
            heard.append(np.concatenate(windows))
        return heard


async def _speak(inference: Inference) -> Samples:
    """The sentence, as fast as it comes."""
    sentence = await inference.encode(Text(IDS), VoiceOptions())
    return np.concatenate([audio async for audio, _ in inference.play(sentence, VoiceOptions())])


async def _measure(inference: Inference, reference: Samples, streams: int, sentences: int) -> float:
    """Print a row of the table, and return the worst match in it."""
    began = time.perf_counter()
    heard = await asyncio.gather(*(_speak(inference) for _ in range(streams)))
    speed = sum(map(len, heard)) / inference.model.sample_rate / (time.perf_counter() - began)
    listeners = [_Listener() for _ in range(streams)]
    calls = (one.listen(inference, n / streams, sentences) for n, one in enumerate(listeners))
    heard += [audio for call in await asyncio.gather(*calls) for audio in call]
    match = min(decibels(reference, audio) for audio in heard)
    median, p95 = np.percentile([1000 * (one.first or 0) for one in listeners], (50, 95))
    gaps = sum(one.gaps for one in listeners)
    row = (streams, f"{match:.0f} dB", f"{median:.1f} ms", f"{p95:.1f} ms", gaps, f"{speed:.1f}x")
    print(_ROW.format(*row), flush=True)
    return match


async def check(
    model: Vits, weights: Path, workers: Workers, streams: Sequence[int], sentences: int
) -> bool:
    """Whether every stream's audio is that of the CPU's whole sentence in float32.

    The vocoder's phase follows the least change in its input, so a model that encodes in half
    precision has its sounds compared first, and the reference is rendered from those.
    """
    use_threads(workers.width)
    device, dtype = model.device, model.decoder.dtype
    cpu = Vits(weights, torch.device("cpu"))
    [sentence] = cpu.encode([Text(IDS)])
    if device.type == "cpu" and dtype != torch.float32:
        wanted, [sentence] = sentence, model.encode([Text(IDS)])
        if not same_sounds(wanted, sentence):
            return False
    reference = limit(cpu.render([(sentence, sentence.left)])[0])
    needed = needed_match(model)
    name = torch.cuda.get_device_name(device) if device.type == "cuda" else "CPU"
    graphs = isinstance(model, FixedVits) and model.captured and device.type == "cuda"
    print(f"{name}, {dtype}, {'CUDA graphs' if graphs else 'eager'}; a match needs {needed} dB")
    print(_ROW.format("streams", "worst match", "first audio", "p95", "gaps", "throughput"))
    with closing(Scheduler(workers, batching=isinstance(model, FixedVits))) as scheduler:
        inference = Inference(model, scheduler)
        inference.warm_up(Text(IDS))
        inference.gain = 1.0
        await _speak(inference)  # the threads start
        matches = [await _measure(inference, reference, n, sentences) for n in streams]
    return all(match >= needed for match in matches)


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
    parser.add_argument("--threads", type=int, help="CPU threads (default: one a core)")
    parser.add_argument(
        "--streams", type=int, nargs="+", help="default: 1 8 64 256 on a GPU, 1 8 on a CPU"
    )
    parser.add_argument("--sentences", type=int, default=3, help="in each stream (default: 3)")
    parser.add_argument("--float32", action="store_true", help="never use half precision")
    parser.add_argument("--export", type=Path, metavar="FILE.npz", help="only write the weights")
    parser.add_argument("--fp16", action="store_true", help="export at half the size")
    args = parser.parse_args(argv)
    counts = [args.sentences, 1 if args.threads is None else args.threads, *(args.streams or ())]
    if not all(1 <= count <= _MOST_STREAMS for count in counts):
        parser.error(f"--threads, --streams and --sentences must be from 1 to {_MOST_STREAMS}")
    try:
        device, weights = find_device(args.device), _weights(args.voice)
        dtype = torch.float32 if args.float32 else fastest_dtype(device)
        if args.export:
            _export(weights, args.export, args.fp16)
            return
        streams = args.streams or ((1, 8, 64, 256) if device.type == "cuda" else (1, 8))
        with closing(Workers(args.threads)) as workers:
            use_threads(workers.width)
            model = load_model(weights, device, dtype)
            if not asyncio.run(check(model, weights, workers, streams, args.sentences)):
                sys.exit(f"the audio of {device} does not match the CPU's")
    except (OffhookError, OSError) as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
