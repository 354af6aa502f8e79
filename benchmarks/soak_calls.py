"""What a soak puts a server through: callers who misbehave, and services that fail."""

import asyncio
import random
import subprocess
import sys
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import aiohttp
import numpy as np
from aiohttp import web
from aiohttp.typedefs import Handler

from benchmarks.material import Clip
from benchmarks.realtime import RealtimeCaller
from benchmarks.standins import StandIns
from offhook.client.caller import SAMPLE_RATE
from offhook.client.carriers import AsteriskCaller, TwilioCaller
from offhook.client.phone import PhoneCaller
from offhook.client.webrtc import Caller
from offhook.core.errors import OffhookError
from offhook.core.settings import Settings
from offhook.media.pcm import from_pcm16
from offhook.media.resampler import resample

TIMEOUT = 2.0
"""The seconds that the server gives a service, so that a stall fits into a short call."""
TRANSPORTS = ["webrtc"] * 7 + ["twilio", "audiosocket", "realtime"]
ENDINGS = ["hang-up"] * 4 + ["hang-up mid-turn"] * 2 + ["drop", "drop mid-turn"]
FAULTS = ["500", "stall", "cut", "garbage"]
_WORDS = "I would like a large coffee."
_NEVER_CONNECTS = 0.07
_BARGES_IN = 0.5
_PATIENCE = 3 * TIMEOUT + 2
_STARTS = {  # of the answers that stall or are cut
    "completions": ("text/event-stream", b'data: {"choices":[{"delta":{"content":"So, "}}]}\n\n'),
    "transcriptions": ("application/json", b'{"text": "I wo'),
    "speech": ("audio/pcm", b"\x00\x10\x00\xf0" * 3000),
}


def spoken() -> Clip:
    """By espeak-ng, so that a soak needs no download."""
    command = [sys.executable, str(Path(__file__).with_name("espeak.py")), "en-us", "175", _WORDS]
    samples = np.trim_zeros(from_pcm16(subprocess.check_output(command)))
    return Clip("order", resample(samples, 22_050, SAMPLE_RATE), _WORDS)


class Services(StandIns):
    """They fail this share of their requests."""

    def __init__(self, chance: random.Random, share: float, counts: Counter[str]) -> None:
        super().__init__()
        self._chance, self._share, self._counts = chance, share, counts

    @web.middleware
    async def fail(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        if request.method != "POST" or self._chance.random() >= self._share:
            return await handler(request)
        await request.read()
        fault, route = self._chance.choice(FAULTS), request.path.rpartition("/")[2]
        self._counts[f"fault: {fault}"] += 1
        if fault == "500":
            return web.json_response({"error": {"message": "on fire"}}, status=500)
        if fault == "garbage":
            return web.Response(body=self._chance.randbytes(2000), content_type="application/json")
        kind, start = _STARTS[route]
        response = web.StreamResponse(headers={"Content-Type": kind})
        with suppress(ConnectionError):
            await response.prepare(request)
            await response.write(start)
        if fault == "cut" and request.transport:
            request.transport.close()
        return await asyncio.Future()  # until the connection closes


class _WebCaller(Caller):
    async def vanish(self) -> None:
        await self._peer.getSenders()[0].transport.transport.stop()


class _SocketCaller(RealtimeCaller):
    async def vanish(self) -> None:
        self._end("the line dropped")
        await self._http.close()


class Callers:
    def __init__(self, url: str, audiosocket_port: int, clip: Clip, counts: Counter[str]) -> None:
        self._url, self._clip, self._counts = url, clip, counts
        self._settings = Settings.model_construct(audiosocket_port=audiosocket_port)
        self.failures: Counter[str] = Counter()
        """Why calls were refused or were ended by the server, and which turns met silence."""

    async def short(self, number: int, chance: random.Random) -> None:
        """Calls take the transports and the endings in turn, so that a few hold every kind."""
        transport, ending = (
            TRANSPORTS[number % len(TRANSPORTS)],
            ENDINGS[number // 3 % len(ENDINGS)],
        )
        try:
            await self._room()
            if transport == "webrtc" and (number == 0 or chance.random() < _NEVER_CONNECTS):
                return await self._offer_and_leave()
            async with self._caller(transport) as caller:
                self._counts[f"call: {transport}"] += 1
                await asyncio.sleep(chance.uniform(0, 1))
                answered = await self._turn(caller)
                if answered and chance.random() < _BARGES_IN:
                    await asyncio.sleep(chance.uniform(0.1, 0.8))
                    await self._turn(caller)
                if ending.endswith("mid-turn"):  # while it hears, recognises, thinks or renders
                    await caller.play(
                        self._clip.samples[: int(chance.uniform(0.8, 2.5) * SAMPLE_RATE)]
                    )
                await asyncio.sleep(chance.uniform(0, 0.8))
                if ending.startswith("drop"):
                    await _drop(caller)
                self._counts[f"left by: {ending}"] += 1
        except OffhookError as error:
            self.failures[f"{transport}: {error}"] += 1

    async def long(self, seconds: float) -> list[float]:
        """Take turns for so long. Returns the wait of each turn that met no failing service."""
        waits, end = [], time.monotonic() + seconds
        try:
            await self._room()
            async with self._caller("webrtc") as caller:
                while time.monotonic() < end:
                    await asyncio.sleep(0.5)
                    await caller.quiet(1.0)
                    caller.packets.clear()
                    caller.events.clear()
                    wait = await self._turn(caller)
                    if wait and not any(event["type"] == "error" for event in caller.events):
                        waits.append(wait)
        except OffhookError as error:
            self.failures[f"the long call: {error}"] += 1
        return waits

    async def _room(self) -> None:
        """As a balancer would, hold a call back while the server says that it is too busy."""
        for _ in range(30):
            async with aiohttp.request("GET", f"{self._url}/readyz") as response:
                if response.ok:
                    return
            self._counts["seconds held back"] += 1
            await asyncio.sleep(1)

    def _caller(self, transport: str) -> Caller:
        if phone := {"twilio": TwilioCaller, "audiosocket": AsteriskCaller}.get(transport):
            return phone(self._url, self._settings)
        return (_WebCaller if transport == "webrtc" else _SocketCaller)(self._url)

    async def _turn(self, caller: Caller) -> float | None:
        """Speak, and return the wait for the next sound, be it an answer or an apology."""
        said = await caller.play(self._clip.samples)
        try:
            wait = await asyncio.wait_for(caller.audible(said.last), _PATIENCE) - said.last
        except TimeoutError:
            wait = None
            self.failures[f"{type(caller).__name__}: a turn got no sound"] += 1
        self._counts["turns answered" if wait else "turns unanswered"] += 1
        return wait

    async def _offer_and_leave(self) -> None:
        class Left(Exception):
            pass

        async def signal(offer: str) -> str:
            sdp = {"Content-Type": "application/sdp"}
            async with aiohttp.request(
                "POST", f"{self._url}/v1/calls", data=offer, headers=sdp
            ) as r:
                raise Left if r.status == 201 else OffhookError(f"an offer got {r.status}")

        with suppress(Left):
            await Caller(self._url, signal=signal).__aenter__()
        self._counts["call: never connects"] += 1


async def _drop(caller: Caller) -> None:
    if isinstance(caller, _WebCaller | _SocketCaller):
        await caller.vanish()
    elif isinstance(caller, PhoneCaller):
        caller.drop()
        await asyncio.sleep(0.05)
