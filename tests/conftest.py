import asyncio
import logging
import os
import signal
import uuid
from pathlib import Path

import aiohttp
import numpy as np
import pytest
from hypothesis import settings

from offhook.core.settings import Settings
from offhook.core.synthesizer import VoiceOptions
from offhook.core.workers import Workers
from offhook.media.resampler import resample
from offhook.server.engine_loader import Engines
from offhook.server.server import Server
from tests.support.light import NeverFull, light_engines, parrot

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")
os.environ["OFFHOOK_WORKERS"] = "1"  # a command behaves alike on any number of cores


@pytest.fixture(autouse=True)
async def no_leaked_tasks():
    """Fail any test that leaves a task running."""
    before = asyncio.all_tasks()
    yield
    if left := asyncio.all_tasks() - before - {asyncio.current_task()}:
        _, left = await asyncio.wait(left, timeout=5)
    assert not left


@pytest.fixture(autouse=True)
def process_defaults():
    """Running the command line in a test would otherwise change these for the tests after."""
    factory, on_term = logging.getLogRecordFactory(), signal.getsignal(signal.SIGTERM)
    yield
    signal.signal(signal.SIGTERM, on_term)
    logging.setLogRecordFactory(factory)
    logging.getLogger("offhook").setLevel(logging.NOTSET)


@pytest.fixture(autouse=True)
def own_voices(tmp_path_factory, monkeypatch):
    """No test may see or change the voices that the user has stored."""
    monkeypatch.setenv("OFFHOOK_VOICE_DIR", str(tmp_path_factory.getbasetemp() / uuid.uuid4().hex))


@pytest.fixture
async def http():
    async with aiohttp.ClientSession() as session:
        yield session


@pytest.fixture(scope="session")
def workers():
    workers = Workers()
    yield workers
    workers.close()


@pytest.fixture(scope="session")
def speech():
    """The folder of real recordings, which is not part of the project."""
    folder = Path(__file__).parents[2] / "shared" / "speech"
    if not folder.is_dir():
        pytest.skip("needs the recordings in ../shared/speech")
    return folder


@pytest.fixture(scope="session")
def voice(workers):
    from offhook.tts.piper.synthesizer import PiperSynthesizer

    return PiperSynthesizer("en_US-ljspeech-medium", workers, "cpu")


@pytest.fixture(scope="session")
def whisper(workers):
    from offhook.stt.whisper import Whisper

    return Whisper("openai/whisper-tiny", workers, "cpu")


@pytest.fixture
def say(voice):
    """Speech made by our own voice, the same on every run."""

    async def say(text, rate=16000):
        async def clauses():
            yield text

        deltas = [delta.audio async for delta in voice.stream(clauses(), VoiceOptions(seed=1))]
        return resample(np.concatenate(deltas), voice.sample_rate, rate)

    return say


@pytest.fixture
async def serve(request, workers):
    """Starts servers on loopback: with the real voice and whisper-tiny, or the engines given."""
    servers = []

    async def serve(agent=None, engines=None, greeting="", gauge=NeverFull, **given):
        """Keywords that are not settings go to `Server`."""
        engines = engines or Engines(
            synthesizer=request.getfixturevalue("voice"),
            transcriber=request.getfixturevalue("whisper"),
            workers=workers,
        )
        own = {name: given.pop(name) for name in given.keys() - Settings.model_fields.keys()}
        settings = Settings(port=0, greeting=greeting, **given)
        servers.append(Server(agent, settings, engines, gauge=gauge, **own))
        await servers[-1].start()
        return servers[-1]

    yield serve
    for server in servers:
        await server.stop()


@pytest.fixture
def light(serve):
    """Starts servers without models."""

    async def light(agent=parrot, **settings):
        return await serve(agent, light_engines(), **settings)

    return light
