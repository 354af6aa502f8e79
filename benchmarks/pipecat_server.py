"""Pipecat's bot, laid out as its own project template does. Runs in Pipecat's environment."""

import argparse
import asyncio
from pathlib import Path

import aioice.ice
from aiohttp import web
from pipecat.audio.vad.silero import SileroVADAnalyzer
from pipecat.audio.vad.vad_analyzer import VAD_STOP_SECS
from pipecat.pipeline.pipeline import Pipeline
from pipecat.pipeline.worker import PipelineWorker
from pipecat.processors.aggregators.llm_context import LLMContext
from pipecat.processors.aggregators.llm_response_universal import (
    LLMContextAggregatorPair,
    LLMUserAggregatorParams,
)
from pipecat.services.openai.llm import OpenAILLMService
from pipecat.services.openai.stt import OpenAISTTService
from pipecat.services.openai.tts import OpenAITTSService
from pipecat.services.piper.tts import PiperTTSService
from pipecat.services.whisper.stt import WhisperSTTService
from pipecat.transports.base_transport import TransportParams
from pipecat.transports.smallwebrtc.connection import SmallWebRTCConnection
from pipecat.transports.smallwebrtc.request_handler import (
    SmallWebRTCRequest,
    SmallWebRTCRequestHandler,
)
from pipecat.transports.smallwebrtc.transport import SmallWebRTCTransport
from pipecat.turns.user_stop import SpeechTimeoutUserTurnStopStrategy
from pipecat.turns.user_turn_strategies import UserTurnStrategies
from pipecat.workers.runner import WorkerRunner


def build(connection: SmallWebRTCConnection, options: argparse.Namespace) -> PipelineWorker:
    service = {"api_key": "none", "base_url": options.services}
    if options.whisper:
        stt = WhisperSTTService(
            device="cpu",
            compute_type="int8",
            settings=WhisperSTTService.Settings(model=options.whisper),
        )
        tts = PiperTTSService(
            download_dir=options.voice.parent,
            settings=PiperTTSService.Settings(voice=options.voice.stem),
        )
    else:
        # Pipecat asks to be told its recogniser's latency; the default is OpenAI's, 2 s.
        stt = OpenAISTTService(**service, ttfs_p99_latency=VAD_STOP_SECS + 0.2)
        tts = OpenAITTSService(**service)
    llm = OpenAILLMService(**service)

    strategies = None
    if options.silence:
        # Voice activity keeps its short stop, so that recognition runs during the rest.
        stop = SpeechTimeoutUserTurnStopStrategy(
            user_speech_timeout=options.silence - VAD_STOP_SECS
        )
        strategies = UserTurnStrategies(stop=[stop])
    user, assistant = LLMContextAggregatorPair(
        LLMContext(),
        user_params=LLMUserAggregatorParams(
            vad_analyzer=SileroVADAnalyzer(), user_turn_strategies=strategies
        ),
    )
    transport = SmallWebRTCTransport(
        connection, TransportParams(audio_in_enabled=True, audio_out_enabled=True)
    )
    worker = PipelineWorker(
        Pipeline([transport.input(), stt, user, llm, tts, transport.output(), assistant])
    )

    @transport.event_handler("on_client_disconnected")
    async def on_client_disconnected(*_: object) -> None:
        await worker.cancel()

    return worker


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--port", type=int, required=True)
    parser.add_argument("--services", required=True, help="the stand-ins' base URL")
    parser.add_argument("--whisper", help="a CTranslate2 folder; without it, the stand-ins")
    parser.add_argument("--voice", type=Path)
    parser.add_argument("--silence", type=float, help="seconds that end a turn")
    options = parser.parse_args()

    aioice.ice.get_host_addresses = lambda use_ipv4, use_ipv6: ["127.0.0.1"]
    handler = SmallWebRTCRequestHandler(ice_servers=[])
    calls: list[asyncio.Task[None]] = []

    async def connected(connection: SmallWebRTCConnection) -> None:
        runner = WorkerRunner(handle_sigint=False)
        await runner.add_workers(build(connection, options))
        calls.append(asyncio.create_task(runner.run()))

    async def offer(request: web.Request) -> web.Response:
        body = SmallWebRTCRequest.from_dict(await request.json())
        return web.json_response(await handler.handle_web_request(body, connected))

    async def ready(request: web.Request) -> web.Response:
        return web.Response()

    app = web.Application()
    app.add_routes([web.post("/api/offer", offer), web.get("/readyz", ready)])
    web.run_app(app, host="127.0.0.1", port=options.port, print=None, handle_signals=False)


if __name__ == "__main__":
    main()
