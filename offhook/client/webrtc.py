"""A WebRTC client that calls an agent, and notes when each packet left and arrived."""

import asyncio
import ipaddress
import json
import re
import time
from collections import deque
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple, Self, TypeVar

import aiohttp
import numpy as np
from aiortc import RTCIceServer, RTCSessionDescription
from yarl import URL

from offhook.core.audio import Samples
from offhook.core.errors import OffhookError
from offhook.core.events import Event
from offhook.core.validation import read_json
from offhook.engines.service import error_message
from offhook.media.codecs import Decoder, Encoder
from offhook.media.metronome import Metronome
from offhook.media.rtp import Packet
from offhook.transports import rtc

T = TypeVar("T")

RATE = 48_000
PACKET = 960
"""Samples in a packet: 20 ms."""
AUDIBLE = 0.003
"""The RMS level, about -50 dBFS, from which a packet counts as sound."""

_CONNECT_SECONDS = 15.0
_CLOSE_SECONDS = 5.0

Signal = Callable[[str], Awaitable[str]]
"""Takes an SDP offer to the server and returns its answer."""


class Spoken(NamedTuple):
    """When the first and the last speech packet of a clip were sent."""

    first: float
    last: float


@dataclass(frozen=True)
class Received:
    """One packet from the agent, as it arrived, before any jitter buffer."""

    at: float
    level: float
    seconds: float

    @property
    def audible(self) -> bool:
        return self.level >= AUDIBLE


def packets_of(samples: Samples) -> Samples:
    """One row a packet, the last filled up with silence."""
    return np.pad(samples, (0, -len(samples) % PACKET)).reshape(-1, PACKET)


def levels_of(samples: Samples) -> Samples:
    """The RMS level of each packet."""
    levels: Samples = np.sqrt(np.mean(np.square(packets_of(samples)), axis=1))
    return levels


class Caller:
    """`async with Caller(url) as caller` is one call. Times are those of `time.monotonic`.

    A wait raises `OffhookError` if the call ends first, and has no deadline of its own.
    """

    def __init__(
        self,
        url: str,
        key: str | None = None,
        *,
        record: bool = False,
        signal: Signal | None = None,
    ) -> None:
        self.events: list[Event] = []
        self.packets: list[Received] = []
        self.location: str | None = None
        """The call's address on the server."""
        self.ended: str | None = None
        """Why the call is over, once it is."""
        self._url = _server_url(url)
        self._headers: dict[str, str] = {}
        if key := (key or "").strip():
            if not key.isprintable():
                raise OffhookError("the key holds a control character")
            self._headers["Authorization"] = f"Bearer {key}"
        self._signal = signal
        self._if_stuck = "did not answer"
        self._recorded: list[Samples] | None = [] if record else None
        self._unread: list[Event] = []
        self._last_sound: float | None = None
        self._changed = asyncio.Event()
        self._decoder = Decoder("opus", RATE)
        self._encoder = Encoder("opus")
        self._clips: deque[_Clip] = deque()

    async def __aenter__(self) -> Self:
        self._metronome = Metronome(asyncio.get_running_loop())
        self._http = aiohttp.ClientSession(timeout=aiohttp.ClientTimeout())
        try:
            async with asyncio.timeout(_CONNECT_SECONDS):
                await self._connect()
        except BaseException as error:
            self._end("the call did not connect")
            await self._close()
            raise self._explained(error) from None
        return self

    async def __aexit__(self, *_: object) -> None:
        self._end("the caller hung up")
        await self._close()

    @property
    def audio(self) -> Samples:
        """All that the agent has sent, at 48 kHz. Needs `record=True`."""
        if self._recorded is None:
            raise ValueError("this Caller was made without record=True")
        return np.concatenate([np.zeros(0, np.float32), *self._recorded])

    async def play(self, samples: Samples, speech_level: float = 1e-4) -> Spoken:
        """Send 48 kHz audio in real time. Packets under `speech_level` are sent but not timed."""
        clip = _Clip(packets_of(samples), [])
        self._clips.append(clip)
        try:
            await self._until(lambda: len(clip.sent) == len(clip.packets) or None)
        finally:
            self._clips.remove(clip)
        speech = np.flatnonzero(levels_of(samples) >= speech_level)
        times = [clip.sent[n] for n in speech] or clip.sent or [time.monotonic()]
        return Spoken(times[0], times[-1])

    def send(self, message: Event | str) -> None:
        """Send on the `events` channel: a dict as JSON, a string as it is."""
        if self._channel.readyState != "open":
            raise OffhookError(self.ended or "the call has ended")
        self._channel.send(message if isinstance(message, str) else json.dumps(message))

    async def next(self, type: str, /, **fields: Any) -> Event:
        """The oldest event of this type and these fields that `next` has not yet returned."""
        wanted = {"type": type, **fields}.items()
        event = await self._until(
            lambda: next((e for e in self._unread if wanted <= e.items()), None)
        )
        self._unread.remove(event)
        return event

    async def audible(self, since: float | None = None) -> float:
        """When the first audible packet arrived after `since`, which by default is now."""
        start = time.monotonic() if since is None else since
        await self._until(lambda: (self._last_sound or 0.0) > start or None)
        return next(packet.at for packet in self.packets if packet.at > start and packet.audible)

    async def quiet(self, seconds: float = 0.5) -> float | None:
        """Wait until nothing has sounded for `seconds`. Returns when something last did."""
        while True:
            last = self._last_sound
            left = 0.0 if last is None else last + seconds - time.monotonic()
            if left <= 0:
                return last
            await asyncio.sleep(left)

    async def closed(self) -> str:
        """Wait for the call to end, and say why it did."""
        return await self._until(lambda: self.ended)

    async def _connect(self) -> None:
        home = _loopback(self._url)
        servers = [] if self._signal else await self._ice_servers()
        peer = self._peer = rtc.Peer([home] if home else rtc.host_addresses(), servers)
        self._sender = peer.add_audio("opus", self._on_packet)
        self._channel = peer.createDataChannel("events")
        self._channel.on("open", self._changed.set)
        self._channel.on("message", self._on_message)
        self._channel.on("close", lambda: self._end("the server ended the call"))
        peer.on("connectionstatechange", self._on_state)
        await peer.setLocalDescription(await peer.createOffer())
        offer = peer.localDescription.sdp
        answer = await (self._signal or self._post_offer)(offer)
        if home and set(re.findall(r"(\S+) \d+ typ ", answer)) - {home}:
            await peer.bind_more(rtc.host_addresses())  # a balancer may have led elsewhere
        try:
            await peer.setRemoteDescription(RTCSessionDescription(answer, "answer"))
        except Exception as error:  # aiortc's parser raises many kinds
            raise OffhookError(f"{self._server} did not answer with valid SDP") from error
        self._if_stuck = "answered, but no media connection (UDP) came up"
        if any(server.credential for server in servers) and " typ relay" not in offer:
            self._if_stuck = (
                "answered, but its TURN server gave no relay and no direct path came up"
            )
        await self._until(lambda: self._channel.readyState == "open" or None)

    async def _close(self) -> None:
        await self._http.close()
        if hasattr(self, "_peer"):
            with suppress(TimeoutError):  # aioice takes a minute to give up on a dead relay
                await asyncio.wait_for(self._peer.close(), _CLOSE_SECONDS)

    @property
    def _server(self) -> str:
        return f"the server at {self._url.host}:{self._url.port}"

    async def _ice_servers(self) -> list[RTCIceServer]:
        """A refusal is left for the offer to meet, and to report."""
        url = self._url / "v1/ice"
        async with self._http.get(url, headers=self._headers, allow_redirects=False) as reply:
            listed = (await reply.json())["iceServers"] if reply.status == 200 else []
        return [RTCIceServer(s["urls"], s.get("username"), s.get("credential")) for s in listed]

    async def _post_offer(self, offer: str) -> str:
        headers = {**self._headers, "Content-Type": "application/sdp"}
        async with self._http:  # a call needs no more HTTP, so it holds no connection
            return await self._post(self._url / "v1/calls", offer, headers)

    async def _post(self, url: URL, data: object, headers: Mapping[str, str]) -> str:
        async with self._http.post(url, data=data, headers=headers, allow_redirects=False) as reply:
            body = await reply.text(errors="replace")
        if reply.status >= 300:
            is_json = reply.content_type == "application/json"
            why = " ".join(error_message(body).split())[:300] if is_json else reply.reason or ""
            raise OffhookError(f"{self._server} refused the call ({reply.status}): {why}")
        self.location = reply.headers.get("Location")
        return body

    def _explained(self, error: BaseException) -> BaseException:
        match error:
            case TimeoutError():
                what = f"{self._if_stuck} within {_CONNECT_SECONDS:g} s"
            case aiohttp.WSServerHandshakeError(status=status):
                what = f"refused the stream ({status})"
            case aiohttp.ClientConnectorCertificateError(certificate_error=cause):
                why = getattr(cause, "verify_message", cause)
                what = f"has a certificate that is not trusted ({why}); see SSL_CERT_FILE"
            case aiohttp.ClientConnectorError(os_error=cause) | (OSError() as cause):
                refused = isinstance(cause, ConnectionRefusedError)
                why = "connection refused" if refused else cause.strerror or cause
                return OffhookError(f"cannot reach {self._server}: {why}")
            case aiohttp.ClientError() | ValueError() | LookupError() | SyntaxError():
                what = "did not answer as offhook would"
            case _:
                return error
        return OffhookError(f"{self._server} {what}")

    async def _until(self, found: Callable[[], T | None]) -> T:
        while (result := found()) is None:
            if self.ended:
                raise OffhookError(self.ended)
            self._changed.clear()
            await self._changed.wait()
        return result

    def _beat(self) -> None:
        clip = next((clip for clip in self._clips if len(clip.sent) < len(clip.packets)), None)
        self._transmit(clip.packets[len(clip.sent)] if clip else None)
        if clip:
            clip.sent.append(time.monotonic())
            if len(clip.sent) == len(clip.packets):
                self._changed.set()

    def _transmit(self, frame: Samples | None) -> None:
        self._sender.send(self._encoder.encode(frame))

    def _on_packet(self, packet: Packet) -> None:
        self._note_audio(self._decoder.decode(packet.payload))

    def _note_audio(self, audio: Samples) -> None:
        if not len(audio):
            return
        at, level = time.monotonic(), float(np.sqrt(audio @ audio / len(audio)))
        self.packets.append(Received(at, level, len(audio) / RATE))
        if self._recorded is not None:
            self._recorded.append(audio)
        if level >= AUDIBLE:
            self._last_sound = at
            self._changed.set()

    def _on_message(self, message: str | bytes) -> None:
        with suppress(ValueError):
            if isinstance(event := read_json(message, lenient=True), dict):
                self.events.append(event)
                self._unread.append(event)
                self._changed.set()

    def _on_state(self) -> None:
        if self._peer.connectionState == "connected" and not self.ended:
            self._metronome.add(self._beat)
        elif self._peer.connectionState == "failed":
            self._end("the connection failed")
        elif self._peer.connectionState == "closed":
            self._end("the server ended the call")

    def _end(self, why: str) -> None:
        reasons = [f" ({e.get('reason')})" for e in self.events if e.get("type") == "hangup"]
        self.ended = self.ended or why + "".join(reasons[-1:])
        self._metronome.remove(self._beat)
        self._changed.set()


@dataclass(eq=False)
class _Clip:
    packets: Samples
    sent: list[float]


def _server_url(text: str) -> URL:
    with suppress(ValueError):
        url = URL(text if "://" in text else f"http://{text}")
        if url.scheme in ("http", "https") and url.host:
            return url.with_user(None).with_path(url.path.rstrip("/").removesuffix("/v1/calls"))
    raise OffhookError("the server's URL must look like http://HOST:PORT")


def _loopback(url: URL) -> str | None:
    """A call to this machine stays on loopback."""
    host = "127.0.0.1" if url.host == "localhost" else str(url.host)
    with suppress(ValueError):
        address = ipaddress.ip_address(host)
        if address.is_loopback or address.is_unspecified:
            return "127.0.0.1" if address.version == 4 else "::1"
    return None
