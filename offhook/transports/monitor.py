"""`GET /v1/calls/{id}/audio`: a backend listens to a call, and may take the agent's place."""

import asyncio
import json
from collections import Counter
from contextlib import ExitStack, suppress

import numpy as np
from aiohttp import WSMsgType, web

from offhook.core import events
from offhook.core.audio import FRAME_SECONDS, STT_RATE, Samples
from offhook.core.coroutines import first
from offhook.core.observer import CallObserver
from offhook.core.validation import read_object
from offhook.http import clients
from offhook.http.errors import Refusal
from offhook.media.pcm import from_pcm16, silence, to_pcm16
from offhook.media.relay import Relay
from offhook.transports.leg import CallHost

MAX_MONITORS = 4  # of one call
MAX_QUEUED = 30.0  # seconds of a backend's audio. Beyond that its socket is not read
MAX_MESSAGE = 1024 * 1024  # bytes
_UNSENT = 250  # frames
_QUIET = silence(round(STT_RATE * FRAME_SECONDS))


class _Monitor(CallObserver):
    def __init__(self, sample_rate: int) -> None:
        self.unsent: asyncio.Queue[bytes | str] = asyncio.Queue()
        self._sides = Relay(STT_RATE, STT_RATE), Relay(sample_rate, STT_RATE)
        self._sample_rate = sample_rate
        self.clear()

    def clear(self) -> None:
        self.spoken = Relay(STT_RATE, self._sample_rate, most=3 * MAX_QUEUED)

    def on_caller_audio(self, samples: Samples) -> None:
        self._sides[0].write(samples)

    def on_agent_audio(self, frame: Samples | None) -> None:
        if frame is not None:
            self._sides[1].write(frame)

    def beat(self) -> None:
        frames = [_QUIET if (frame := side.read()) is None else frame for side in self._sides]
        if self.unsent.qsize() < _UNSENT:
            self.unsent.put_nowait(to_pcm16(np.stack(frames, axis=1)))

    # As the caller's sink

    def push_audio(self, samples: Samples, next_in: float = 0.0) -> None:
        pass

    def pull_frame(self) -> Samples | None:
        return self.spoken.read()

    def press_key(self, digit: str) -> None:
        if self.unsent.qsize() < _UNSENT:
            self.unsent.put_nowait(json.dumps({"type": "dtmf", "digit": digit}))


class MonitorRoutes:
    def __init__(self, host: CallHost) -> None:
        self._host = host
        self._open = Counter[str]()

    def routes(self) -> list[web.RouteDef]:
        return [web.get("/v1/calls/{id}/audio", self._serve)]

    async def _serve(self, request: web.Request) -> web.StreamResponse:
        host = self._host
        if not (host.settings.api_key or clients.current().local):
            raise Refusal(403, "listening to a call needs the server's own key, from --api-key")
        session = host.find(id := request.match_info["id"])
        if self._open[id] >= MAX_MONITORS:
            raise Refusal(429, f"a call may have at most {MAX_MONITORS} listeners to its audio")
        monitor = _Monitor(session.line.sample_rate)
        heartbeat = host.limits.stream_heartbeat
        socket = web.WebSocketResponse(
            timeout=1.0, heartbeat=heartbeat, compress=False, max_msg_size=MAX_MESSAGE
        )
        self._open[id] += 1
        try:
            await socket.prepare(request)
            host.metronome.add(monitor.beat)
            with session.observed(monitor), ExitStack() as taken:

                def take_over() -> None:
                    taken.close()
                    session.turn_control.cancel()
                    taken.enter_context(session.line.diverted(monitor))
                    taken.callback(session.emit, {"type": "takeover", "active": False})
                    session.emit({"type": "takeover", "active": True})

                async def read() -> None:
                    async for message in socket:
                        if message.type is WSMsgType.BINARY and len(message.data) % 2 == 0:
                            if session.line.sink is monitor:
                                monitor.spoken.write(from_pcm16(message.data))
                            while monitor.spoken.queued > MAX_QUEUED:
                                await asyncio.sleep(FRAME_SECONDS)
                        elif (kind := _kind(message.data)) in ("take_over", "release", "clear"):
                            monitor.clear()
                            {"take_over": take_over, "release": taken.close}.get(kind, list)()
                        else:
                            wanted = "16-bit samples, or a type of take_over, clear or release"
                            await socket.send_json(events.error(f"send {wanted}"))
                        await asyncio.sleep(0)

                async def write() -> None:
                    while True:
                        if isinstance(item := await monitor.unsent.get(), str):
                            await socket.send_str(item)
                        else:
                            await socket.send_bytes(item)

                with suppress(OSError):  # the backend has gone
                    await first(read(), write(), session.ended.wait())
        finally:
            host.metronome.remove(monitor.beat)
            self._open -= Counter([id])
        await socket.close()
        return socket


def _kind(message: object) -> object:
    with suppress(ValueError):
        return read_object(message, "a message").get("type") if isinstance(message, str) else None
    return None
