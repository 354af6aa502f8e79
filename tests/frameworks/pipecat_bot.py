"""A Pipecat bot on its OpenAI Realtime service. Only the transport is ours."""

import asyncio
import sys

from harness import INSTRUCTIONS, RATE, Microphone, report
from pipecat.frames.frames import InputAudioRawFrame, LLMRunFrame, MetricsFrame
from pipecat.metrics.metrics import LLMUsageMetricsData
from pipecat.pipeline.pipeline import Pipeline
from pipecat.pipeline.worker import PipelineParams, PipelineWorker
from pipecat.processors.aggregators.llm_context import LLMContext
from pipecat.processors.aggregators.llm_response_universal import LLMContextAggregatorPair
from pipecat.services.llm_service import FunctionCallParams
from pipecat.services.openai.realtime import events
from pipecat.services.openai.realtime.llm import OpenAIRealtimeLLMService
from pipecat.transports.base_input import BaseInputTransport
from pipecat.transports.base_output import BaseOutputTransport
from pipecat.transports.base_transport import TransportParams
from pipecat.workers.runner import WorkerRunner


class Input(BaseInputTransport):
    async def start(self, frame):
        await super().start(frame)
        await self.set_transport_ready(frame)

    async def listen(self, microphone):
        while True:
            await self.push_audio_frame(InputAudioRawFrame(await microphone.frame(), RATE, 1))


class Output(BaseOutputTransport):
    async def start(self, frame):
        await super().start(frame)
        await self.set_transport_ready(frame)

    async def process_frame(self, frame, direction):
        await super().process_frame(frame, direction)
        for data in frame.data if isinstance(frame, MetricsFrame) else ():
            if isinstance(data, LLMUsageMetricsData):
                report("tokens", data.value.prompt_tokens)

    async def write_audio_frame(self, frame):
        seconds = frame.num_frames / frame.sample_rate
        await asyncio.sleep(seconds)
        report("played", seconds)
        return True


async def price(params: FunctionCallParams, drink: str):
    """Look up a price.

    Args:
        drink: Its name.
    """
    await params.result_callback(f"{drink} costs 2")


async def main(url):
    heard = events.AudioInput(
        transcription=events.InputAudioTranscription(),
        turn_detection=events.SemanticTurnDetection(),
        noise_reduction=events.InputAudioNoiseReduction(type="near_field"),
    )
    session = events.SessionProperties(
        audio=events.AudioConfiguration(input=heard), reasoning=events.Reasoning(effort="low")
    )
    llm = OpenAIRealtimeLLMService(
        api_key="any",
        base_url=url.replace("http", "ws") + "/v1/realtime",
        settings=OpenAIRealtimeLLMService.Settings(
            system_instruction=INSTRUCTIONS, session_properties=session
        ),
    )
    context = LLMContext([{"role": "developer", "content": "Greet the caller."}], [price])
    user, assistant = LLMContextAggregatorPair(context)
    audio = TransportParams(audio_in_enabled=True, audio_out_enabled=True)
    source, microphone = Input(audio), Microphone()
    worker = PipelineWorker(
        Pipeline([source, user, llm, Output(audio), assistant]),
        params=PipelineParams(enable_metrics=True, enable_usage_metrics=True),
    )
    started = asyncio.Event()
    worker.add_event_handler("on_pipeline_started", lambda *_: started.set())
    worker.add_event_handler("on_pipeline_error", lambda _, frame: report("error", frame.error))
    assistant.add_event_handler(
        "on_assistant_turn_stopped", lambda _, turn: turn.content and report("said", turn.content)
    )
    runner = WorkerRunner()
    await runner.add_workers(worker)
    running = asyncio.create_task(runner.run())
    await started.wait()
    await worker.queue_frame(LLMRunFrame())
    listening = asyncio.create_task(source.listen(microphone))
    await microphone.until_hang_up()
    listening.cancel()
    report("user", [each["content"] for each in context.messages if each["role"] == "user"])
    await worker.cancel()
    await running


asyncio.run(main(sys.argv[1]))
