"""The speech engines as a Ray Serve application: `serve run deploy/ray.yaml`.

The front is a `--speech-only` server whose engines are the other two deployments, so the speech
API's rules, key and limits are written once. It listens for itself: Ray's HTTP proxy would add a
hop to each window of audio, and holds a body or an unread response of any size in memory.
"""

import asyncio
import logging
import math
import re
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from contextlib import aclosing
from dataclasses import replace
from typing import Any, cast

import ray
from ray import serve
from ray._common.tls_utils import add_port_to_grpc_server
from ray.exceptions import RayActorError, RayError
from ray.serve._private import replica
from ray.serve.exceptions import RayServeException
from ray.serve.handle import DeploymentHandle
from yarl import URL

from offhook.core import devices
from offhook.core.audio import Samples
from offhook.core.capabilities import Capabilities, capabilities_of
from offhook.core.coroutines import only
from offhook.core.errors import BackendError, Failure, OffhookError, own_words
from offhook.core.recogniser import RecogniserOptions
from offhook.core.settings import Settings
from offhook.core.synthesizer import AudioDelta, VoiceOptions
from offhook.core.transcriber import Transcription
from offhook.observing import logs
from offhook.server import gc_tuning
from offhook.server.engine_loader import Engines
from offhook.server.server import Server

log = logging.getLogger(__name__)

_FEWEST = 4  # replicas, two of each engine. They fit on one GPU, and on any number of cores
_ELSEWHERE = ("tts_url", "tts_fallback", "stt_url", "stt_fallback")
_FIXED = {"speech_only": True, "deepgram": False, **dict.fromkeys(_ELSEWHERE)}  # not a call node's
_UNNAMED = {"stt": None, "tts": None}  # these two come from `args`, and never from a variable
_DEVICE_FAULT = re.compile(r"out of memory|MemoryError|bad_alloc|CUDA|cuBLAS|cuDNN", re.IGNORECASE)


def application(args: dict[str, Any]) -> serve.Application:
    """Ray Serve's builder. `args` are settings of `offhook serve`, such as `stt_model`."""
    return bind(args, Engines)


def bind(args: dict[str, Any], engines: Callable[[], Engines]) -> serve.Application:
    """Each replica calls `engines`, and loads what that does not give."""
    _refuse_secrets(args)
    args = _UNNAMED | args
    settings = Settings.checked(**args | _FIXED)
    cluster, threads = ray.cluster_resources(), settings.threads or 1
    gpu = settings.device.startswith("cuda") or (settings.device == "auto" and "GPU" in cluster)
    cores = min(threads, cluster.get("CPU", math.inf) / _FEWEST)
    share = {"num_cpus": cores, "num_gpus": gpu / _FEWEST}
    device = settings.device.partition(":")[0] if gpu else "cpu"  # Ray chooses which GPU
    args = args | _FIXED | {"threads": threads, "device": device}
    voice, recogniser = (
        serve.deployment(ray_actor_options=share)(kind).bind(args, engines)
        for kind in (Voice, Recogniser)
    )
    return serve.deployment(Front).bind(args | _UNNAMED, voice, recogniser)


def _refuse_secrets(args: dict[str, Any]) -> None:
    """Ray logs and shows its `args` and `runtime_env`, and would copy them to every replica."""
    runtime_env = ray.get_runtime_context().runtime_env if ray.is_initialized() else {}
    shown = {name.upper() for name in runtime_env.get("env_vars", ())}
    for name, field in Settings.model_fields.items():
        variable = f"OFFHOOK_{name.upper()}"
        if "SecretStr" in repr(field.annotation) and (args.get(name) or variable in shown):
            raise OffhookError(
                f"{name} is a secret, and Ray logs and shows its args and runtime_env: choose a "
                f"new one, and give it as {variable} in the environment that starts Ray"
            )


def _set_up(args: dict[str, Any]) -> Settings:
    """Prepare a replica's process."""
    # Once a replica is built, Serve opens a port that takes pickles on every interface, and has no
    # setting for it. This keeps it on the node's own address, like the rest of Ray's ports.
    host = ray.util.get_node_ip_address()  # type: ignore[no-untyped-call]
    own, add = URL.build(host=host, port=0).raw_authority, cast(Any, add_port_to_grpc_server)
    vars(replica)["add_port_to_grpc_server"] = lambda server, _: add(server, own)
    settings = Settings.checked(**args)
    logs.configure(settings)
    return settings


class _Replica:
    """It returns its errors, since Ray logs those that are raised, and they may quote speech."""

    _engine: Any
    _fault: str | None = None

    async def ready(self) -> Capabilities:
        return capabilities_of(self._engine)

    def check_health(self) -> None:
        if fault := self._fault or devices.ruined():
            raise BackendError(fault)

    def _failed(self, error: Exception) -> OffhookError:
        if fault := _DEVICE_FAULT.search(f"{error!r} {error.__cause__!r}"):
            self._fault = f"the device failed ({fault[0]})"
        elif isinstance(error, OffhookError) and type(error) in (OffhookError, Failure):
            return error  # the request's own fault
        log.error("a speech request failed", exc_info=error)
        return BackendError("a speech replica failed", self._fault or own_words(error))


class Voice(_Replica):
    """All its requests share one scheduler, which batches them as it does a server's calls."""

    async def __init__(self, args: dict[str, Any], engines: Callable[[], Engines]) -> None:  # type: ignore[misc]
        self._engine = await engines().load_voice(_set_up(args))
        gc_tuning.freeze()

    async def __call__(
        self, clause: str, options: VoiceOptions
    ) -> AsyncGenerator[AudioDelta | OffhookError, None]:
        try:
            async with aclosing(self._engine.stream(only(clause), options)) as deltas:
                async for delta in deltas:
                    yield delta
        except Exception as error:
            yield self._failed(error)


class Recogniser(_Replica):
    async def __init__(self, args: dict[str, Any], engines: Callable[[], Engines]) -> None:  # type: ignore[misc]
        self._engine = await engines().load_recogniser(_set_up(args))
        if not self._engine:
            raise OffhookError("a pool needs a recogniser that takes whole clips")
        gc_tuning.freeze()

    async def __call__(
        self, audio: Samples, options: RecogniserOptions, live: bool, words: bool
    ) -> AsyncGenerator[Transcription | OffhookError, None]:
        try:  # Ray lends its arrays read-only
            yield await self._engine.transcribe(audio.copy(), options, live=live, words=words)
        except Exception as error:
            yield self._failed(error)


class Front:
    async def __init__(  # type: ignore[misc]
        self, args: dict[str, Any], voice: DeploymentHandle[Any], recogniser: DeploymentHandle[Any]
    ) -> None:
        tts, stt = await asyncio.gather(voice.ready.remote(), recogniser.ready.remote())
        engines = Engines(_PooledSynthesizer(voice, tts), _PooledTranscriber(recogniser, stt))
        self._server = Server(None, _set_up(args), engines)
        await self._server.start()
        gc_tuning.freeze()

    async def __del__(self) -> None:
        """Ray calls this to stop a replica. It does not know of the requests in progress."""
        if server := getattr(self, "_server", None):
            del self._server
            await server.drain()
            await server.stop()


class _Pooled:
    """The front's stand-in for the engine that these replicas run."""

    def __init__(self, replicas: DeploymentHandle[Any], capabilities: Capabilities) -> None:
        self._replicas = replicas.options(stream=True)
        self.capabilities = replace(capabilities, embedded=False, partials=False)


class _PooledSynthesizer(_Pooled):
    async def stream(
        self, clauses: AsyncIterator[str], options: VoiceOptions
    ) -> AsyncGenerator[AudioDelta, None]:
        """A request a clause: Ray reads a replica's stream ahead, and this bounds how far."""
        index = 0
        async for clause in clauses:
            async with aclosing(_ask(self._replicas, clause, options)) as deltas:
                async for delta in deltas:
                    yield replace(delta, clause=index, audio=delta.audio.copy())
            index, options = index + 1, replace(options, first_window=None)


class _PooledTranscriber(_Pooled):
    async def transcribe(
        self, audio: Samples, options: RecogniserOptions, *, live: bool = True, words: bool = False
    ) -> Transcription:
        answers: list[Transcription] = [
            answer async for answer in _ask(self._replicas, audio, options, live, words)
        ]
        return answers[0]


async def _ask(handle: DeploymentHandle[Any], *args: Any) -> AsyncGenerator[Any, None]:
    """A replica's answers. If it dies before the first, another is asked."""
    for may_retry in (True, False):
        response: Any = handle.remote(*args)
        try:
            async for answer in response:
                if isinstance(answer, OffhookError):
                    raise answer
                may_retry = False
                yield answer
            return
        except (RayError, RayServeException) as error:
            if not (may_retry and isinstance(error, RayActorError)):
                raise BackendError("a speech replica failed", type(error).__name__) from None
        except (asyncio.CancelledError, GeneratorExit):
            response.cancel()
            raise
