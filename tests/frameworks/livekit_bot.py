"""A LiveKit agent on its OpenAI realtime plugin. Only the audio's input and output are ours."""

import asyncio
import logging
import sys
import time

from harness import FRAME, INSTRUCTIONS, RATE, Microphone, report
from livekit import rtc
from livekit.agents import Agent, AgentSession, function_tool
from livekit.agents.metrics import RealtimeModelMetrics
from livekit.agents.voice import io
from livekit.plugins import openai


class Input(io.AudioInput):
    def __init__(self, microphone):
        super().__init__(label="microphone")
        self._microphone = microphone

    async def __anext__(self):
        return rtc.AudioFrame(await self._microphone.frame(), RATE, 1, FRAME // 2)


class Output(io.AudioOutput):
    """Plays one segment at a time, in real time."""

    def __init__(self):
        capabilities = io.AudioOutputCapabilities(pause=False)
        super().__init__(label="speaker", capabilities=capabilities, sample_rate=RATE)
        self._playing = None

    async def capture_frame(self, frame):
        await super().capture_frame(frame)
        if not self._playing:
            self._played = self._queued = 0.0
            self._whole = False
            self._playing = asyncio.create_task(self._play())
            self.on_playback_started(created_at=time.time())
        self._queued += frame.duration

    def flush(self):
        super().flush()
        self._whole = True

    def clear_buffer(self):
        if self._playing:
            self._playing.cancel()
            self._finish(interrupted=True)

    async def _play(self):
        while not (self._whole and self._played >= self._queued):
            await asyncio.sleep(0.04)
            report("played", step := min(0.04, self._queued - self._played))
            self._played += step
        self._finish(interrupted=False)

    def _finish(self, interrupted):
        self._playing = None
        self.on_playback_finished(playback_position=self._played, interrupted=interrupted)


class Complaints(logging.Handler):
    def emit(self, record):
        report("error", record.getMessage())


@function_tool
async def price(drink: str) -> str:
    """Look up a price."""
    return f"{drink} costs 2"


def on_item(event):
    if getattr(event.item, "role", None) == "assistant":
        report("said", event.item.text_content)


def on_metrics(metrics):
    if isinstance(metrics, RealtimeModelMetrics) and metrics.request_id:
        report("tokens", metrics.input_token_details.text_tokens)


async def main(url):
    logging.getLogger("livekit").addHandler(Complaints(logging.ERROR))
    model = openai.realtime.RealtimeModel(
        base_url=url + "/v1", api_key="any", input_audio_noise_reduction="near_field"
    )
    # The server decides the turns, so LiveKit's own local models stay unused.
    session = AgentSession(
        llm=model,
        vad=None,
        turn_handling={"turn_detection": "realtime_llm"},
        aec_warmup_duration=0,  # it would mute the caller for 3 s, and this call has no echo
    )
    microphone = Microphone()
    session.input.audio, session.output.audio = Input(microphone), Output()
    session.on("conversation_item_added", on_item)
    session.on("error", lambda event: report("error", str(event.error.error)))
    await session.start(agent := Agent(instructions=INSTRUCTIONS, tools=[price]))
    agent.realtime_llm_session.on("metrics_collected", on_metrics)
    session.generate_reply(instructions="Greet the caller.")
    await microphone.until_hang_up()
    messages = agent.realtime_llm_session.chat_ctx.messages()
    report("user", [text for each in messages if each.role == "user" for text in each.content])
    await session.aclose()
    await model.aclose()


asyncio.run(main(sys.argv[1]))
