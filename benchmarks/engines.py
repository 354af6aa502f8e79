"""Kokoro beside Piper, and what an adapter adds to its plugin: `python -m benchmarks.engines`."""

import asyncio
import sys
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import aclosing, closing
from statistics import median
from typing import Any

import numpy as np

from benchmarks import entry, report, scoring
from benchmarks.tables import ms, table
from benchmarks.voice import LONG, SHORT
from offhook.core.audio import STT_RATE
from offhook.core.recogniser import RecogniserOptions
from offhook.core.settings import Settings
from offhook.core.synthesizer import VoiceOptions
from offhook.core.workers import Workers
from offhook.engines import registry
from offhook.engines.spec import engine_spec
from offhook.media.resampler import resample
from offhook.stt.default import ENGLISH
from offhook.stt.whisper import Whisper
from tests.support.standin_speech import tone
from tests.support.standin_vendors import KEY, Vendors

HARDER = (
    "Doctor Whitfield can see you at the Leicester clinic, or by video.",
    "We have almond, oat and soy milk, and the caramel syrup is sugar free.",
    "Your deductible was waived, but the orthodontic rider has lapsed.",
    "Take the eastbound shuttle to the quay, then the ferry to the isthmus.",
    "I could not find that serial, so please read it off the chassis again.",
    "The thermostat's firmware is out of date, which explains the drafty rooms.",
    "Yes, we do.",
    "No, sorry.",
)
REPEATS = 40


async def _only(text: str) -> AsyncIterator[str]:
    yield text


async def _create(workers: Workers, kind: Any, name: str, url: str | None = None) -> Any:
    settings = Settings.checked(**{kind: name, f"{kind}_url": url, f"{kind}_key": KEY})
    return await registry.create(engine_spec(settings, kind), workers)


async def voices(workers: Workers) -> str:
    names = "piper:en_US-ljspeech-medium", "kokoro:af_heart"
    engines = {name: await _create(workers, "tts", name) for name in names}
    whisper = Whisper(ENGLISH, workers, "cpu")
    trials: dict[str, list[tuple[float, float, float, int, int]]] = {name: [] for name in names}
    for text in (*SHORT, *LONG, *HARDER):
        for name, voice in engines.items():
            began, first, deltas = time.perf_counter(), 0.0, []
            async for delta in voice.stream(_only(text), VoiceOptions()):
                first = first or time.perf_counter() - began
                deltas.append(delta)
            took, rate = time.perf_counter() - began, deltas[0].rate
            audio = resample(np.concatenate([delta.audio for delta in deltas]), rate, STT_RATE)
            heard = await whisper.transcribe(audio, RecogniserOptions(), live=False)
            errors = scoring.word_errors(text, heard.text)
            trials[name].append((first, took, len(audio) / STT_RATE, *errors))
    rows = []
    for name, own in trials.items():
        _, took, seconds, errors, words = np.sum(own, 0)
        first = median(trial[0] for trial in own[: len(SHORT)])
        rows.append([name, ms(first), f"{seconds / took:.1f}", f"{errors:.0f} in {words:.0f}"])
    return table(
        ["Voice", "First audio, 40 characters", "Audio seconds a second", "Word errors"], rows
    )


async def _compare(name: str, *sides: Callable[[], Awaitable[float]]) -> list[str]:
    times = [[await side() for side in sides] for _ in range(REPEATS)]
    bare, ours = np.median(times[5:], 0) * 1000
    return [name, f"{bare:.2f} ms", f"{ours:.2f} ms", f"{ours - bare:.2f} ms"]


async def _first(stream: Any, wanted: Callable[[Any], object], began: float) -> float:
    """Seconds to the first item wanted. The rest is read, so that its connection is kept."""
    took = 0.0
    async with aclosing(stream):
        async for item in stream:
            took = took or (time.perf_counter() - began if wanted(item) else 0.0)
    return took


async def adapters(workers: Workers) -> str:
    """Against a stand-in that answers at once, so the times are all overhead."""
    from livekit import rtc
    from livekit.agents import llm, stt, utils
    from livekit.plugins import anthropic, assemblyai, cartesia

    from offhook.media.pcm import to_pcm16

    now, frames = time.perf_counter, np.pad(tone(0.5, STT_RATE), (0, 1600)).reshape(-1, 320)
    async with Vendors() as vendors, utils.http_context.open():
        where = {"api_key": KEY, "base_url": vendors.url}
        plugins = [assemblyai.STT(**where), anthropic.LLM(**where), cartesia.TTS(**where)]
        kinds = {"stt": "assemblyai", "llm": "anthropic", "tts": "cartesia"}
        ours = [await _create(workers, kind, name, vendors.url) for kind, name in kinds.items()]

        async def bare_words() -> float:
            async with plugins[0].stream() as stream:
                for frame in frames:
                    stream.push_frame(rtc.AudioFrame(to_pcm16(frame), STT_RATE, 1, len(frame)))
                await asyncio.sleep(0.05)
                began = now()
                stream.force_endpoint()
                await anext(
                    e async for e in stream if e.type == stt.SpeechEventType.FINAL_TRANSCRIPT
                )
                return now() - began

        async def our_words() -> float:
            async with ours[0].open(RecogniserOptions()) as stream:
                for frame in frames:
                    stream.push(frame, speech=True)
                await asyncio.sleep(0.05)
                began = now()
                stream.flush(1)
                await anext(each async for each in stream if each.kind == "final")
                return now() - began

        turns = [
            {"role": role, "content": LONG[0]} for role in ["user", "assistant"] * 10 + ["user"]
        ]

        async def bare_chat() -> float:
            history = llm.ChatContext()
            for turn in turns:
                history.add_message(**turn)
            began = now()
            return await _first(
                plugins[1].chat(chat_ctx=history), llm.ChatChunk.has_response, began
            )

        async def bare_voice() -> float:
            began, stream = now(), plugins[2].stream()
            stream.push_text(SHORT[0])
            stream.end_input()
            return await _first(stream, bool, began)

        def our_voice() -> Awaitable[float]:
            stream = ours[2].stream(_only(SHORT[0]), VoiceOptions())
            return _first(stream, lambda delta: len(delta.audio), now())

        rows = [
            await _compare("AssemblyAI, a pause to its words", bare_words, our_words),
            await _compare(
                "Anthropic, 21 messages to the first word",
                bare_chat,
                lambda: _first(ours[1].stream(turns), bool, now()),
            ),
            await _compare("Cartesia, a clause to its first audio", bare_voice, our_voice),
        ]
        for each in (*plugins, *ours):
            await each.aclose()
    return table(["Median", "The plugin", "Through the adapter", "Added"], rows)


async def start_up() -> str:
    rows = []
    async with Vendors() as vendors:
        for title, names in {
            "OpenAI-style services": ("openai", "openai", "openai"),
            "AssemblyAI, Anthropic and Cartesia": ("assemblyai", "anthropic", "cartesia"),
        }.items():
            flags, times = [], []
            for kind, name in zip(("stt", "llm", "tts"), names, strict=True):
                flags += [f"--{kind}={name}", f"--{kind}-url={vendors.url}", f"--{kind}-key={KEY}"]
            for _ in range(5):
                began, command = time.perf_counter(), ("-m", "offhook", "serve", "--port=0", *flags)
                server = await asyncio.create_subprocess_exec(
                    sys.executable, *command, stdout=asyncio.subprocess.PIPE
                )
                assert server.stdout and b"ready" in await server.stdout.readline()
                times.append(time.perf_counter() - began)
                server.terminate()
                await server.wait()
            rows.append([title, f"{median(times):.1f} s"])
    return table(["All engines remote", "From the command to ready"], rows)


async def measure() -> None:
    print(report.machine(), await start_up(), sep="\n\n", end="\n\n", flush=True)
    with closing(Workers()) as workers:
        print(await adapters(workers), await voices(workers), sep="\n\n")


if __name__ == "__main__":
    entry.run(measure())
