"""What every caller shares: it plays clips, and notes when each packet left and arrived."""

import asyncio
import time
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Coroutine, Mapping
from contextlib import suppress
from typing import Any, NamedTuple, Self, TypeVar

import aiohttp
import numpy as np
from yarl import URL

from offhook.core.audio import Samples
from offhook.core.errors import OffhookError
from offhook.core.events import Event
from offhook.core.validation import read_object
from offhook.engines.service import error_message
from offhook.media.metronome import Metronome

T = TypeVar("T")

SAMPLE_RATE = 48_000
PACKET_SAMPLES = 960  # 20 ms
AUDIBLE = 0.003
"""The RMS level, about -50 dBFS, from which a packet counts as sound."""


class Spoken(NamedTuple):
    """When the first and the last speech packet of a clip were sent."""

    first: float
    last: float


class Received(NamedTuple):
    """One packet from the agent, as it arrived, before any jitter buffer."""

    at: float
    level: float
    seconds: float

    @property
    def audible(self) -> bool:
        return self.level >= AUDIBLE


def packets_of(samples: Samples) -> Samples:
    """One row a packet, the last filled up with silence."""
    return np.pad(samples, (0, -len(samples) % PACKET_SAMPLES)).reshape(-1, PACKET_SAMPLES)


def levels_of(samples: Samples) -> Samples:
    """The RMS level of each packet."""
    levels: Samples = np.sqrt(np.mean(np.square(packets_of(samples)), axis=1))
    return levels


class BaseCaller(ABC):
    """`async with caller` is one call. Times are those of `time.monotonic`.

    A wait raises `OffhookError` if the call ends first, and has no deadline of its own.
    """

    connect_timeout = 15.0

    def __init__(self, url: str, key: str | None = None, *, record: bool = False) -> None:
        self.events: list[Event] = []
        self.on_event: Callable[[Event], None] = lambda event: None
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
        self._if_stuck = "did not answer"
        self._recorded: list[Samples] | None = [] if record else None
        self._unread: list[Event] = []
        self._last_sound: float | None = None
        self._changed = asyncio.Event()
        self._playing = asyncio.Lock()
        self._outgoing: deque[Samples] = deque()  # the packets that are left of a clip
        self._sent_at: list[float] = []  # of those before them
        self._tasks: list[asyncio.Task[None]] = []

    @abstractmethod
    async def _connect(self) -> None:
        """Set the call up, and add `_beat` to the metronome once audio can be sent."""

    @abstractmethod
    def _transmit(self, frame: Samples | None) -> None:
        """Send the next 20 ms. None is silence."""

    async def __aenter__(self) -> Self:
        self._metronome = Metronome(asyncio.get_running_loop())
        self._http = aiohttp.ClientSession(timeout=aiohttp.ClientTimeout())
        try:
            async with asyncio.timeout(self.connect_timeout):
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
            raise ValueError("this caller was made without record=True")
        return np.concatenate([np.zeros(0, np.float32), *self._recorded])

    async def play(self, samples: Samples, speech_level: float = 1e-4) -> Spoken:
        """Send 48 kHz audio in real time. Packets under `speech_level` are sent but not timed."""
        async with self._playing:
            self._outgoing.extend(packets_of(samples))
            sent = self._sent_at = []
            try:
                await self._until(lambda: not self._outgoing or None)
            finally:
                self._outgoing.clear()
        speech = np.flatnonzero(levels_of(samples) >= speech_level)
        times = [sent[n] for n in speech] or sent or [time.monotonic()]
        return Spoken(times[0], times[-1])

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

    def _spawn(self, work: Coroutine[Any, Any, None]) -> "asyncio.Task[None]":
        self._tasks.append(asyncio.create_task(work))
        return self._tasks[-1]

    async def _close(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        await self._http.close()

    @property
    def _server(self) -> str:
        return f"the server at {self._url.host}:{self._url.port}"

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
                what = f"{self._if_stuck} within {self.connect_timeout:g} s"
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
        frame = self._outgoing.popleft() if self._outgoing else None
        self._transmit(frame)
        if frame is not None:
            self._sent_at.append(time.monotonic())
            if not self._outgoing:
                self._changed.set()

    def _note_audio(self, audio: Samples) -> None:
        if not len(audio):
            return
        at, level = time.monotonic(), float(np.sqrt(audio @ audio / len(audio)))
        self.packets.append(Received(at, level, len(audio) / SAMPLE_RATE))
        if self._recorded is not None:
            self._recorded.append(audio)
        if level >= AUDIBLE:
            self._last_sound = at
            self._changed.set()

    def _on_message(self, message: str | bytes) -> None:
        with suppress(ValueError):
            self.events.append(event := read_object(message, "an event", lenient=True))
            self._unread.append(event)
            self._changed.set()
            self.on_event(event)

    def _end(self, why: str) -> None:
        reasons = [f" ({e.get('reason')})" for e in self.events if e.get("type") == "hangup"]
        self.ended = self.ended or why + "".join(reasons[-1:])
        self._metronome.remove(self._beat)
        self._changed.set()


def _server_url(text: str) -> URL:
    with suppress(ValueError):
        url = URL(text if "://" in text else f"http://{text}")
        if url.scheme in ("http", "https") and url.host:
            return url.with_user(None).with_path(url.path.rstrip("/").removesuffix("/v1/calls"))
    raise OffhookError("the server's URL must look like http://HOST:PORT")
