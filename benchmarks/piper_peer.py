"""piper-tts in process, with its defaults. `benchmarks.voice` runs this in Pipecat's environment.

Each line in is a JSON list of streams, each a list of texts to say in turn. Each line out says how
that went.
"""

import json
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np


def audible_seconds(pcm: bytes, sample_rate: int) -> float:
    """Of the 10 ms stretches that reach -50 dBFS. Both sides are counted by this."""
    size = sample_rate // 100
    stretches = np.frombuffer(pcm, "<i2", len(pcm) // 2 // size * size).reshape(-1, size) / 32768
    return int((np.sqrt(np.mean(stretches**2, axis=1)) >= 0.003).sum()) / 100


def main() -> None:
    from piper import PiperVoice  # which only its own environment has

    voice = PiperVoice.load(sys.argv[1])

    def say(text: str) -> tuple[float, float]:
        """Seconds until the first 200 ms of audible audio, and seconds of audio."""
        began, first, seconds, audible = time.perf_counter(), 0.0, 0.0, 0.0
        for chunk in voice.synthesize(text):
            seconds += len(chunk.audio_int16_bytes) / 2 / chunk.sample_rate
            audible += audible_seconds(chunk.audio_int16_bytes, chunk.sample_rate)
            if not first and audible >= 0.2:
                first = time.perf_counter() - began
        return first, seconds

    for line in sys.stdin:
        streams, began = json.loads(line), time.perf_counter()
        with ThreadPoolExecutor(len(streams)) as threads:
            spoken = threads.map(lambda texts: [say(text) for text in texts], streams)
            said = [one for stream in spoken for one in stream]
        print(json.dumps({"said": said, "took": time.perf_counter() - began}), flush=True)


if __name__ == "__main__":
    main()
