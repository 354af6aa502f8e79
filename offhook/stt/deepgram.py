"""Deepgram's live recogniser, through its SDK."""

import asyncio
import re
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from itertools import accumulate
from typing import Any

from deepgram import AsyncDeepgramClient
from deepgram.core.api_error import ApiError
from deepgram.environment import DeepgramClientEnvironment
from deepgram.listen.v1.socket_client import AsyncV1SocketClient
from deepgram.listen.v1.types import ListenV1Results
from websockets.exceptions import ConnectionClosed, WebSocketException

from offhook.core.audio import STT_RATE, Samples
from offhook.core.capabilities import Capabilities
from offhook.core.coroutines import first
from offhook.core.errors import BackendError, describe
from offhook.core.recogniser import RecogniserOptions, RecogniserStream, Transcript
from offhook.core.workers import Workers
from offhook.engines.service import Service
from offhook.engines.spec import EngineSpec
from offhook.media.pcm import to_pcm16
from offhook.stt.cutting import join
from offhook.stt.languages import deepgram_language

DEFAULT_MODEL = "nova-3"
_KEEP_ALIVE = 4.0  # seconds: Deepgram drops a socket that gets nothing for 10
_GRACE = 0.7  # seconds after which interim words will do, since a Finalize may go unanswered
_BACKLOG = 30.0  # seconds of audio not yet sent
_NEAR = 0.05  # seconds by which its times may fall short of ours
_KEYWORDS = 100  # Deepgram refuses more
_KEYTERM_BYTES = 1_000  # it refuses over 500 tokens, and a token is seldom under two bytes


class Deepgram:
    capabilities = Capabilities(partials=True)

    def __init__(self, spec: EngineSpec, workers: Workers) -> None:
        url, key = re.sub("^ws", "http", spec.url or ""), spec.key or "none"
        # This gives the model, the deadline and the errors. The SDK makes the connections.
        self._service = Service("Deepgram", url, spec.key, spec.model, spec.timeout)
        base = url.rstrip("/").removesuffix("/v1")
        live = "ws" + base.removeprefix("http")
        hosts = DeepgramClientEnvironment(base=base, production=live, agent=live, agent_rest=base)
        self._listen = AsyncDeepgramClient(api_key=key.strip(), environment=hosts).listen.v1

    @asynccontextmanager
    async def open(self, options: RecogniserOptions) -> AsyncIterator[RecogniserStream]:
        stream = _Stream(self._service, options)
        running = asyncio.create_task(self._run(stream, options))
        try:
            await stream.opened()
            yield stream
        finally:
            running.cancel()
            await asyncio.wait([running])

    async def _run(self, stream: "_Stream", options: RecogniserOptions) -> None:
        """Language and hints are fixed for a socket, so a change between turns opens another."""
        service = self._service
        model = service.model or DEFAULT_MODEL
        language = None
        try:
            while True:
                language = deepgram_language(options.language, model)
                asked = options.language, tuple(options.hints)
                async with (
                    asyncio.timeout(service.first_byte) as connecting,
                    self._listen.connect(
                        model=model,
                        language=language,
                        encoding="linear16",
                        sample_rate=STT_RATE,
                        interim_results="true",
                        punctuate="true",
                        endpointing=500,  # our own flush comes sooner; its default cuts up phrases
                        **_hints(options.hints, model),
                    ) as socket,
                ):
                    connecting.reschedule(None)
                    await stream.exchange(socket, asked)
        except BackendError as error:
            stream.fail(error)
        except Exception as error:
            stream.fail(self._explain(error, f"the model {model} and the language {language}"))

    def _explain(self, error: Exception, asked: str) -> BackendError:
        if isinstance(error, ApiError) and error.status_code == 400:  # the SDK drops the reason
            return self._service.error("answered 400", f"it was asked for {asked}")
        if isinstance(error, ApiError):  # its text holds the request's headers
            return self._service.error(f"answered {error.status_code}", str(error.body))
        if isinstance(error, TimeoutError):
            return self._service.error(f"did not answer within {self._service.first_byte:g} s")
        if isinstance(error, ConnectionClosed):
            return self._service.error("dropped the connection", str(error))
        verb = "cannot be reached" if isinstance(error, OSError | WebSocketException) else "failed"
        return self._service.error(verb, describe(error))


def _hints(hints: Sequence[str], model: str) -> dict[str, Any]:
    """The first hints, as many as the model takes, under the name that it knows."""
    if re.match(r"nova(?!-3)|enhanced|base", model):
        return {"keywords": list(hints[:_KEYWORDS]) or None}
    sizes = accumulate(len(hint.encode()) + 1 for hint in hints)
    return {"keyterm": list(hints[: sum(size <= _KEYTERM_BYTES for size in sizes)]) or None}


class _Stream:
    """Results are placed by their times, in seconds of the call's audio, not by their order."""

    def __init__(self, service: Service, options: RecogniserOptions) -> None:
        self._service = service
        self._options = options
        self._outbox: asyncio.Queue[bytes | None] = asyncio.Queue()  # None is a Finalize
        self._pushed = self._sent = self._speech_end = self._turn_start = 0.0
        self._reached = self._settled = 0.0  # how far any results, and final ones, reach
        self._finals: list[str] = []
        self._interim = ""
        self._flush: tuple[int, float, float] | None = None  # mark, end of speech, when
        self._open = False
        self._error: BackendError | None = None
        self._changed = asyncio.Event()

    def push(self, audio: Samples, speech: bool) -> None:
        if self._pushed - self._sent > _BACKLOG:
            self.fail(self._service.error(f"is over {_BACKLOG:g} s behind the caller"))
        elif len(audio):  # an empty message would close the stream
            self._outbox.put_nowait(to_pcm16(audio))
            self._pushed += len(audio) / STT_RATE
            self._speech_end = self._pushed if speech else self._speech_end

    def flush(self, mark: int) -> None:
        self._flush = mark, self._speech_end, asyncio.get_running_loop().time()
        self._outbox.put_nowait(None)
        self._changed.set()

    def reset(self) -> None:
        self._turn_start = self._speech_end
        self._finals, self._interim, self._flush = [], "", None

    async def __aiter__(self) -> AsyncIterator[Transcript]:
        told, loop, timeout = "", asyncio.get_running_loop(), self._service.first_byte
        while True:
            if self._error:
                raise self._error
            language, wake = self._options.language, None
            text = join([*self._finals, self._interim], language)
            if self._flush:
                mark, end, at = self._flush
                late = loop.time() >= at + _GRACE
                if max(self._turn_start, self._reached if late else self._settled) >= end - _NEAR:
                    self._flush, told = None, text
                    yield Transcript("final", text, language, mark)
                    continue
                if loop.time() >= at + timeout:
                    raise self._service.error(f"did not answer within {timeout:g} s")
                wake = at + (timeout if late else min(timeout, _GRACE))
            if text != told and (told := text):
                yield Transcript("partial", text, language)
                continue
            self._changed.clear()
            with suppress(TimeoutError):
                async with asyncio.timeout_at(wake):
                    await self._changed.wait()

    async def opened(self) -> None:
        while not (self._open or self._error):
            self._changed.clear()
            await self._changed.wait()
        if self._error:
            raise self._error

    def fail(self, error: BackendError) -> None:
        self._error = self._error or error
        self._changed.set()

    async def exchange(self, socket: AsyncV1SocketClient, asked: object) -> None:
        """Returns when the options are no longer those `asked` for."""
        self._open = True
        self._changed.set()
        await first(self._receive(socket, self._sent), self._send(socket, asked))

    async def _send(self, socket: AsyncV1SocketClient, asked: object) -> None:
        options = self._options
        while asked == (options.language, tuple(options.hints)) or (
            self._speech_end > self._turn_start
        ):
            try:
                async with asyncio.timeout(_KEEP_ALIVE):
                    audio = await self._outbox.get()
            except TimeoutError:
                await socket.send_keep_alive()
                continue
            if audio is None:
                await socket.send_finalize()
            else:
                await socket.send_media(audio)
                self._sent += len(audio) / 2 / STT_RATE

    async def _receive(self, socket: AsyncV1SocketClient, origin: float) -> None:
        async for message in socket:
            if getattr(message, "type", None) == "Results":
                self._take(message, origin)
            elif getattr(message, "type", None) == "Error":
                why = getattr(message, "description", None) or "no reason given"
                raise self._service.error("failed", str(why))
        raise self._service.error("closed the connection")

    def _take(self, result: ListenV1Results, origin: float) -> None:
        start = origin + result.start
        end, best = start + result.duration, result.channel.alternatives[0]
        text = best.transcript
        if start < self._turn_start - _NEAR:  # it reaches back into a turn that is over
            since = self._turn_start - origin
            fresh = [word for word in best.words or () if (word.start + word.end) / 2 > since]
            text = join((w.punctuated_word or w.word for w in fresh), self._options.language)
        self._reached, self._interim = max(self._reached, end), "" if result.is_final else text
        if result.is_final:
            self._settled = max(self._settled, end)
            self._finals += [text] if text else []
        self._changed.set()
