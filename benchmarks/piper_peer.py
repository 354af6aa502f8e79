"""piper-tts in process, with its defaults. `benchmarks.voice` runs this in Pipecat's environment.

Each line in is a JSON list of streams, each a list of texts to say in turn. Each line out says how
that went.
"""

import json
import sys
import time
from concurrent.futures import ThreadPoolExecutor

from piper import PiperVoice


def main() -> None:
    voice = PiperVoice.load(sys.argv[1])

    def say(text: str) -> tuple[float, float]:
        """Seconds until the first 200 ms of audio, and seconds of audio."""
        began, first, seconds = time.perf_counter(), 0.0, 0.0
        for chunk in voice.synthesize(text):
            seconds += len(chunk.audio_int16_bytes) / 2 / chunk.sample_rate
            if not first and seconds >= 0.2:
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
