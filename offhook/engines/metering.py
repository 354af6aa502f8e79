"""Counts what each engine is given, in the usage of the call on whose behalf it works.

Work that is begun early and thrown away counts too, since a vendor bills it. A phrase that
is replayed from the cache does not.
"""

import json
import math
from collections.abc import AsyncGenerator, AsyncIterator, Sequence
from contextlib import aclosing, asynccontextmanager
from typing import Any

from offhook.core.audio import STT_RATE, Samples
from offhook.core.call import EngineUsage, Usage
from offhook.core.chat import Message, Tokens, ToolCall
from offhook.core.observer import current_call
from offhook.core.recogniser import RecogniserOptions, RecogniserStream, Transcript
from offhook.core.synthesizer import AudioDelta, VoiceOptions
from offhook.engines.failover import Failover

_BYTES_PER_TOKEN = 4  # bytes follow tokens across scripts better than characters do


def metered(engine: Any, kind: str, name: str = "") -> Any:
    """The two engines of a `Failover` each have their own meter."""
    if isinstance(engine, Failover) or hasattr(engine, "metered_as"):
        return engine
    stt = _Recogniser if hasattr(engine, "open") else _Transcriber
    wrapper = {"stt": stt, "llm": _Chat, "tts": _Synthesizer}.get(kind, Metered)
    return wrapper(engine, f"{kind} {name or type(engine).__name__}")


class Metered:
    def __init__(self, engine: Any, label: str) -> None:
        self.engine, self.metered_as = engine, label

    def __getattr__(self, name: str) -> Any:
        return getattr(self.engine, name)

    @property
    def used(self) -> EngineUsage:
        """By the present call. Outside a call, the counts go nowhere."""
        usage: Usage = getattr(current_call.get(), "usage", None) or Usage()
        return usage.engines.setdefault(self.metered_as, EngineUsage())


class _Transcriber(Metered):
    async def transcribe(self, audio: Samples, options: RecogniserOptions, **how: bool) -> Any:
        used = self.used
        used.requests += 1
        used.seconds += len(audio) / STT_RATE
        return await self.engine.transcribe(audio, options, **how)


class _Recogniser(Metered):
    @asynccontextmanager
    async def open(self, options: RecogniserOptions) -> AsyncIterator[RecogniserStream]:
        async with self.engine.open(options) as stream:
            yield _Stream(stream, self.used)


class _Stream:
    def __init__(self, stream: RecogniserStream, used: EngineUsage) -> None:
        self._stream, self._used = stream, used
        used.requests += 1

    def push(self, audio: Samples, speech: bool) -> None:
        self._used.seconds += len(audio) / STT_RATE
        self._stream.push(audio, speech)

    def flush(self, mark: int) -> None:
        self._stream.flush(mark)

    def reset(self) -> None:
        self._stream.reset()

    def __aiter__(self) -> AsyncIterator[Transcript]:
        return aiter(self._stream)


class _Synthesizer(Metered):
    def __init__(self, engine: Any, label: str) -> None:
        super().__init__(engine, label)
        self._tells = hasattr(engine, "on_request")  # it knows which clauses came from its cache
        if self._tells:
            engine.on_request = self._count

    def _count(self, text: str) -> None:
        used = self.used
        used.requests += 1
        used.characters += len(text)

    async def stream(
        self, clauses: AsyncIterator[str], options: VoiceOptions
    ) -> AsyncGenerator[AudioDelta, None]:
        async def counted() -> AsyncIterator[str]:
            async for clause in clauses:
                self._count(clause)
                yield clause

        used, given = self.used, clauses if self._tells else counted()
        async with aclosing(self.engine.stream(given, options)) as deltas:
            async for delta in deltas:
                used.seconds += len(delta.audio) / delta.rate
                yield delta


class _Chat(Metered):
    def stream(
        self, messages: Sequence[Message], tools: Sequence[dict[str, Any]] = ()
    ) -> AsyncGenerator[str | ToolCall | Tokens, None]:
        used = self.used
        used.requests += 1
        return counting_tokens(self.engine.stream(messages, tools), [*messages, *tools], used)


async def counting_tokens(
    reply: AsyncGenerator[str | ToolCall | Tokens, None],
    sent: Sequence[object],
    usage: Usage | EngineUsage,
) -> AsyncGenerator[str | ToolCall | Tokens, None]:
    """Passes a reply on. Its tokens are estimated from its start, until the service reports."""
    counted, written, estimated = Tokens(0, 0), 0, True

    def count(tokens: Tokens, sure: bool = False) -> None:
        nonlocal counted, estimated
        usage.prompt_tokens += tokens.prompt - counted.prompt
        usage.completion_tokens += tokens.completion - counted.completion
        usage.estimated_requests -= sure and estimated
        counted, estimated = tokens, estimated and not sure

    usage.estimated_requests += 1
    size = len(json.dumps(sent, ensure_ascii=False, default=str).encode(errors="replace"))
    count(Tokens(math.ceil(size / _BYTES_PER_TOKEN), 0))
    try:
        async with aclosing(reply):
            async for item in reply:
                if isinstance(item, Tokens):
                    count(item, sure=True)
                elif estimated:
                    text = item.name + item.arguments if isinstance(item, ToolCall) else item
                    written += len(text.encode(errors="replace"))
                    count(Tokens(counted.prompt, math.ceil(written / _BYTES_PER_TOKEN)))
                yield item
    except Exception:
        if estimated and not written:
            count(Tokens(0, 0), sure=True)  # a refusal costs nothing
        raise
