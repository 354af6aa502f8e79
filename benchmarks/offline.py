"""Turn-taking on whole sets of clips, which would take an hour in real time.

The real call, voice activity, echo guard and Whisper hear the clips through Opus, on a virtual
clock. Recognition counts as 200 ms and the way from there to the first audio as 450 ms, so the
rates do not depend on the machine. Run it with `python -m benchmarks.offline`.
"""

import argparse
import asyncio
from collections.abc import AsyncIterator
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import material
from benchmarks.material import Clip
from offhook.client.caller import SAMPLE_RATE, packets_of
from offhook.core.app import App
from offhook.core.audio import FRAME_SECONDS, STT_RATE, Samples
from offhook.core.call import Call, speculative
from offhook.core.clock import sleep_until
from offhook.core.recogniser import RecogniserOptions
from offhook.core.transcriber import Transcription
from offhook.core.workers import Workers
from offhook.media.codecs import Decoder, Encoder
from offhook.media.pcm import silence
from offhook.media.vad import VoiceActivity
from offhook.runtime.live_call import LiveCall
from offhook.runtime.session import CallEngines, Session
from offhook.stt.utterances import Utterances
from offhook.stt.whisper import Whisper
from offhook.testing import ScriptedChat
from offhook.testing.clock import VirtualClock
from offhook.testing.speech import SAMPLE_RATE as VOICE_RATE
from offhook.testing.speech import ToneVoice

_RECOGNISER, _REPLY = 0.2, 0.45
_BEFORE, _AFTER = 1.2, 3.5  # seconds of silence around a clip
_STORY = "This is a long story that goes on and on for a while. " * 12


class _Trial:
    """One clip, said to a silent agent or over its greeting."""

    def __init__(self, whisper: Whisper) -> None:
        self._whisper = whisper
        self._clock = VirtualClock()
        self._idle = asyncio.Event()
        self._idle.set()
        self.sounding: list[bool] = []
        """For each frame from the start of the clip, whether the agent sounded."""
        self.interrupted = False

    async def transcribe(
        self, audio: Samples, options: RecogniserOptions, **how: Any
    ) -> Transcription:
        due = self._clock.time() + _RECOGNISER
        self._idle.clear()
        try:
            heard = await self._whisper.transcribe(audio, options, **how)
        finally:
            self._idle.set()
        await sleep_until(self._clock, due)
        return heard

    async def run(self, clip: Clip, greeting: str = "") -> "_Trial":
        @speculative
        async def agent(call: Call, said: str) -> AsyncIterator[str]:
            await sleep_until(self._clock, self._clock.time() + _REPLY)
            yield _STORY

        call = LiveCall("offline", agent, ScriptedChat(), greeting=greeting)
        call_engines = CallEngines(Utterances(self), ToneVoice(), VoiceActivity)
        session = Session(call, App(agent), call_engines, self._clock, VOICE_RATE)
        running = asyncio.create_task(session.run())
        session.connect()
        encoder, decoder = Encoder(), Decoder("opus", STT_RATE)
        around = (
            silence(round(_BEFORE * SAMPLE_RATE)),
            clip.samples,
            silence(round(_AFTER * SAMPLE_RATE)),
        )
        for packet in packets_of(np.concatenate(around)):
            self._clock.advance(FRAME_SECONDS)
            session.push_audio(decoder.decode(encoder.encode(packet)))
            for _ in range(6):
                await asyncio.sleep(0)
            await self._idle.wait()
            self.sounding.append(session.pull_frame() is not None)
        del self.sounding[: round(_BEFORE / FRAME_SECONDS)]
        self.interrupted = call.usage.interruptions > 0
        session.end("caller")
        await running
        return self


async def _measure(speech: Path, half: material.Half, model: str) -> None:
    plain, paused = material.orders(speech, half), await material.paused_orders(speech, half)
    sounds, words = await material.backchannels(half), await material.interruptions(half)

    def talks_over(trial: _Trial, clip: Clip) -> bool:
        return any(trial.sounding[: round(clip.seconds / FRAME_SECONDS)])

    rows = [
        ("Talks over a caller, plain orders", plain, "", talks_over),
        ('Talks over 1.5 s of silence after "with" or "and"', paused, "", talks_over),
        ("The reply survives a backchannel", sounds, _STORY, lambda t, _: not t.interrupted),
        (
            "An interruption is taken for a backchannel",
            words,
            _STORY,
            lambda t, _: not t.interrupted,
        ),
        (
            "Digits that become a turn",
            material.digits(speech, half),
            "",
            lambda t, _: any(t.sounding),
        ),
    ]
    print(f"| Measure | {model} |\n|---|---|")
    with closing(Workers()) as workers:
        whisper = Whisper(model, workers)
        for name, clips, greeting, counts in rows:
            found = [counts(await _Trial(whisper).run(clip, greeting), clip) for clip in clips]
            print(f"| {name} | {sum(found)} of {len(found)} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks.offline", description=__doc__)
    parser.add_argument("--speech", type=Path, default=Path("../shared/speech"))
    parser.add_argument("--half", choices=["report", "tune", "all"], default="report")
    parser.add_argument("--stt-model", default="openai/whisper-base")
    options = parser.parse_args()
    asyncio.run(_measure(options.speech, options.half, options.stt_model))
