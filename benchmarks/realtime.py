"""The wait for a reply on the Realtime WebSocket, beside the native route of the same server."""

import argparse
import asyncio
import base64
import json
import statistics
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks import entry, material, report, servers, tables
from benchmarks.conversation import Dial, Turn
from benchmarks.standins import StandIns
from offhook.client.caller import PACKET_SAMPLES, SAMPLE_RATE, Received
from offhook.client.webrtc import Caller
from offhook.core.audio import FRAME_SECONDS, Samples
from offhook.media.pcm import from_pcm16, silence, to_pcm16
from offhook.media.resampler import Resampler
from offhook.transports.realtime.config import SAMPLE_RATE as PCM_RATE

_SESSION = {"type": "realtime", "audio": {"input": {"turn_detection": {"type": "semantic_vad"}}}}
_FRAME_SAMPLES = round(PCM_RATE * FRAME_SECONDS)


class RealtimeCaller(Caller):
    """Sends 20 ms at a time in real time. Audio counts as received when its turn to play comes."""

    async def _connect(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._tasks: list[asyncio.Task[None]] = []
        self._outbox: asyncio.Queue[bytes] = asyncio.Queue()
        self._resampler = Resampler(SAMPLE_RATE, PCM_RATE)
        self._plays_until = 0.0
        self._socket = await self._http.ws_connect(self._url / "v1/realtime")
        await self._socket.send_json({"type": "session.update", "session": _SESSION})
        self._tasks += map(asyncio.create_task, (self._read(), self._write()))
        await self.next("session.updated")
        self._metronome.add(self._beat)

    async def __aexit__(self, *_: object) -> None:
        for task in self._tasks:
            task.cancel()
        await super().__aexit__()

    def _transmit(self, frame: Samples | None) -> None:
        audio = self._resampler.feed(silence(PACKET_SAMPLES) if frame is None else frame)
        self._outbox.put_nowait(to_pcm16(audio))

    async def _write(self) -> None:
        while True:
            audio = base64.b64encode(await self._outbox.get()).decode()
            await self._socket.send_json({"type": "input_audio_buffer.append", "audio": audio})

    async def _read(self) -> None:
        async for message in self._socket:
            event = json.loads(message.data)
            if event["type"] == "response.output_audio.delta":
                self._queue(from_pcm16(base64.b64decode(event["delta"])))
            else:
                self._on_message(message.data)
        self._end("the server ended the call")

    def _queue(self, audio: Samples) -> None:
        for frame in audio.reshape(-1, _FRAME_SAMPLES):
            at = max(self._plays_until, self._loop.time())
            self._plays_until = at + FRAME_SECONDS
            level = float(np.sqrt(frame @ frame / len(frame)))
            self._loop.call_at(at, self._play, Received(at, level, FRAME_SECONDS))

    def _play(self, packet: Received) -> None:
        self.packets.append(packet)
        if packet.audible:
            self._last_sound = packet.at
            self._changed.set()


async def measure(options: argparse.Namespace) -> None:
    shortest = min(material.orders(options.speech, "tune", 20), key=lambda c: abs(c.seconds - 1.5))
    opener = replace(shortest, text="A coffee, please.")
    clips = material.orders(options.speech, "report", options.clips)
    routes = {"Native (WebRTC)": Caller, "Realtime (WebSocket)": RealtimeCaller}
    turns: dict[str, list[Turn]] = {}
    services = StandIns()
    async with (
        services.serve() as url,
        servers.serve(servers.OFFHOOK, "embedded", url, options.stt_model) as server,
    ):
        for name, kind in routes.items():
            async with Dial(server, services, opener)(kind) as call:
                await call.warm_up()
                turns[name] = [await call.turn(c, _reply(n)) for n, c in enumerate(clips, 1)]
    rows = []
    for name, taken in turns.items():
        waits = [turn.wait for turn in taken if turn.wait is not None]
        print(name, *(tables.ms(turn.wait) for turn in taken), sep="; ", file=sys.stderr)
        median = tables.ms(statistics.median(waits) if waits else None)
        rows.append([name, median, f"{len(waits)} of {len(taken)}"])
    print(tables.table(["Route", "Median wait", "Turns timed"], rows))
    print(f"\n{report.machine()}; {options.stt_model}.")


def _reply(number: int) -> str:
    return f"Order {number} is noted."


if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m benchmarks.realtime", description=__doc__)
    add = parser.add_argument
    add("--clips", type=int, metavar="N", default=9, help="orders on each route")
    add("--speech", type=Path, metavar="DIR", default=Path(__file__).parents[2] / "shared/speech")
    add("--stt-model", default="openai/whisper-tiny")
    entry.run(measure(parser.parse_args()))
