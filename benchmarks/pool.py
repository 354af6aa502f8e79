"""What the speech pool adds to first audio and to a transcription, as a call node meets them.

    offhook serve --speech-only --threads 1
    deploy/ray.sh serve run deploy/ray.yaml
    python -m benchmarks.pool http://127.0.0.1:8000/v1 http://127.0.0.1:8100/v1

The servers take turns, a request at a time, with the same texts and clips.
"""

import argparse
import time
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, aclosing

import numpy as np

from benchmarks import entry, tables
from offhook.core.audio import STT_RATE, Samples
from offhook.core.recogniser import RecogniserOptions
from offhook.core.settings import Settings
from offhook.core.synthesizer import VoiceOptions
from offhook.media.resampler import resample
from offhook.server.engine_loader import Engines

TEXTS = (
    "A large coffee with oat milk, please.",
    "What time do you close on Sunday?",
    "I would like to change my order.",
    "Can I pay by card when I get there?",
)
MEASURES = ("First audio", "Whole sentence", "Transcription")


async def turn(engines: Engines, text: str, clips: dict[str, Samples]) -> list[float]:
    async def clauses() -> AsyncIterator[str]:
        yield text

    assert engines.synthesizer and engines.transcriber
    began, arrivals, audio = time.perf_counter(), [], []
    async for delta in engines.synthesizer.stream(clauses(), VoiceOptions()):
        if len(delta.audio):
            arrivals.append(time.perf_counter() - began)
            audio.append(delta.audio)
    clip = clips.setdefault(text, resample(np.concatenate(audio), delta.rate, STT_RATE))
    began = time.perf_counter()
    heard = await engines.transcriber.transcribe(clip, RecogniserOptions("en"))
    assert heard.text
    return [arrivals[0], arrivals[-1], time.perf_counter() - began]


async def measure(urls: list[str], trials: int) -> None:
    async with AsyncExitStack() as stack:
        servers = [await stack.enter_async_context(aclosing(Engines())) for _ in urls]
        for engines, url in zip(servers, urls, strict=True):
            await engines.load(Settings(speech_only=True, tts_url=url, stt_url=url))
        clips: dict[str, Samples] = {}
        texts = [TEXTS[n % len(TEXTS)] for n in range(len(TEXTS) + trials)]
        turns = [[await turn(engines, text, clips) for engines in servers] for text in texts]
    direct, pooled = np.array(turns[len(TEXTS) :]).transpose(1, 2, 0)  # the first round warms up
    rows = [
        [name, *(tables.ms(float(np.median(each))) for each in (near, far, far - near))]
        for name, near, far in zip(MEASURES, direct, pooled, strict=True)
    ]
    print(tables.table([f"Median of {trials}", "`--speech-only`", "Pool", "Difference"], rows))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("urls", nargs=2, metavar="URL", help="the plain server's, then the pool's")
    parser.add_argument("--trials", type=int, default=20)
    options = parser.parse_args()
    entry.run(measure(options.urls, options.trials))
