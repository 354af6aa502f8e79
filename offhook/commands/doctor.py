"""`offhook doctor`: try each configured engine once, and print its latency or why it failed."""

import argparse
import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import aclosing, closing
from typing import TYPE_CHECKING, Any

from offhook.commands.flags import add_settings
from offhook.core.errors import BackendError, describe
from offhook.core.settings import Settings, flag

if TYPE_CHECKING:
    from offhook.core.audio import Samples

_PHRASE = "What time do you open on Sunday?"
_ENGINE_SETTINGS = ("stt", "llm", "tts", "speech_model", "voice", "deepgram", "cloning_model")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    engines = [name for name in Settings.model_fields if name.startswith(_ENGINE_SETTINGS)]
    add_settings(parser, ["language", "device", "threads", "stall_timeout", *engines])


def run(options: argparse.Namespace, settings: Settings) -> int:
    return int(not asyncio.run(examine(settings)))


async def examine(settings: Settings) -> bool:
    """Whether all of them work. The voice goes first, since the recogniser is given its speech."""
    from offhook.core.workers import Workers
    from offhook.engines import registry
    from offhook.engines.spec import engine_spec

    trials, well = _Trials(settings.language), True
    kinds: list[Any] = ["tts", "stt", "speech_model" if settings.speech_model else "llm"]
    with closing(Workers(settings.threads)) as workers:
        for kind, fallback in ((kind, each) for kind in kinds for each in (False, True)):
            name, engine = kind + "_fallback" * fallback, None
            if fallback and not getattr(settings, name, None):
                continue
            title = flag(name)
            try:
                spec = engine_spec(settings, kind, fallback)
                title += f" {spec.name}"
                engine = await registry.create(spec, workers)
                if hasattr(engine, "warm"):
                    await engine.warm([])
                print(f"ok      {title}: {await getattr(trials, kind)(engine)}", flush=True)
            except Exception as error:
                well = False
                print(f"FAILED  {title}: {describe(error)}", flush=True)
            finally:
                if close := getattr(engine, "aclose", None):
                    await close()
    return well


def _since(began: float) -> str:
    return f"{1000 * (time.perf_counter() - began):.0f} ms"


class _Trials:
    """Each is a first request, so its time includes the connecting that a server does early."""

    def __init__(self, language: str) -> None:
        self._language = language
        self._speech: Samples | None = None

    async def tts(self, voice: Any) -> str:
        import numpy as np

        from offhook.core.audio import STT_RATE
        from offhook.core.synthesizer import VoiceOptions
        from offhook.media.resampler import resample

        async def phrase() -> AsyncIterator[str]:
            yield _PHRASE

        began, first, deltas = time.perf_counter(), "", []
        async for delta in voice.stream(phrase(), VoiceOptions(language=self._language)):
            if len(delta.audio):
                first = first or _since(began)
                deltas.append(delta)
        if not deltas:
            raise BackendError("it made no sound")
        audio = np.concatenate([delta.audio for delta in deltas])
        speed = len(audio) / deltas[0].rate / (time.perf_counter() - began)
        if self._speech is None:
            self._speech = resample(audio, deltas[0].rate, STT_RATE)
        return f"first audio in {first}, at {speed:.1f} times real time"

    async def stt(self, engine: Any) -> str:
        import numpy as np

        from offhook.core.audio import FRAME_SECONDS, STT_RATE
        from offhook.core.recogniser import RecogniserOptions
        from offhook.stt.utterances import streaming

        speech = np.zeros(STT_RATE, np.float32) if self._speech is None else self._speech
        step = round(FRAME_SECONDS * STT_RATE)

        async def final() -> str:
            return str(await anext(each.text async for each in stream if each.kind == "final"))

        async with streaming(engine).open(RecogniserOptions(self._language)) as stream:
            answer = asyncio.create_task(final())
            for start in range(0, len(speech), step):  # at its true pace, as vendors insist
                stream.push(speech[start : start + step], speech=True)
                await asyncio.wait([answer], timeout=FRAME_SECONDS)
            began = time.perf_counter()
            stream.flush(1)
            text, took = await answer, _since(began)
        if self._speech is None:
            return f"answered in {took}, to silence, since no voice works"
        if not text:
            raise BackendError("it heard no words in the voice's speech")
        return f"words in {took}: {text!r}"

    async def llm(self, model: Any) -> str:
        began = time.perf_counter()
        async with aclosing(model.stream([{"role": "user", "content": _PHRASE}], ())) as reply:
            async for item in reply:
                if isinstance(item, str) and item:
                    return f"first word in {_since(began)}"
        raise BackendError("it answered with nothing")

    async def speech_model(self, model: Any) -> str:
        from offhook.core.speech_model import Conversation, Entry

        began, asked = time.perf_counter(), Conversation(entries=[Entry("user", _PHRASE)])
        async with (
            aclosing(model.session(lambda tokens: None)) as session,
            aclosing(session.reply(asked)) as reply,
        ):
            async for item in reply:
                if getattr(item, "audio", None) is not None:
                    return f"first audio in {_since(began)}"
        raise BackendError("it made no sound")
