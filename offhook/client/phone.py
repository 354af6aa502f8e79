"""A caller on the phone: what the stand-ins for every carrier share."""

import asyncio
import secrets
from abc import abstractmethod
from collections.abc import Mapping
from contextlib import suppress
from typing import Self

import aiohttp

from offhook.client.caller import PACKET_SAMPLES, SAMPLE_RATE, BaseCaller
from offhook.core.audio import Samples
from offhook.core.errors import OffhookError
from offhook.core.events import Event
from offhook.core.settings import Settings, secret
from offhook.core.validation import read_json
from offhook.media.formats import Format
from offhook.media.pcm import silence

_NUMBERS = {"from": "+15550100", "to": "+15550199"}


class PhoneCaller(BaseCaller):
    """Its `packets` are timed as they play. `settings` holds the keys, as the server has them.

    A phone call carries no events. These are read from the server's own routes, where its key
    allows, and may miss the call's first moments.
    """

    def __init__(
        self,
        url: str,
        settings: Settings,
        parameters: Mapping[str, str] | None = None,
        *,
        record: bool = False,
    ) -> None:
        super().__init__(url, secret(settings.api_key), record=record)
        self._settings = settings
        self._parameters = _NUMBERS | dict(parameters or {})
        self._id = f"CA{secrets.token_hex(16)}"

    async def __aenter__(self) -> Self:
        await super().__aenter__()
        self._metronome.add(self._beat)
        self._watching = self._spawn(self._watch())
        self._spawn(self._follow())
        return self

    async def __aexit__(self, *_: object) -> None:
        if not self.ended:
            self._end("the caller hung up")
            with suppress(OSError):
                await self._hang_up()
        await self._close()

    def send(self, message: Event | str) -> None:
        match message:
            case {"type": "dtmf", "digit": digit}:
                self._press(str(digit))
            case _:
                raise OffhookError("a phone can send only keys")

    @abstractmethod
    def drop(self) -> None:
        """Lose the connection, with no word to the server."""

    @abstractmethod
    def _send_audio(self, payload: bytes) -> None: ...
    @abstractmethod
    def _press(self, digit: str) -> None: ...
    @abstractmethod
    async def _listen(self) -> None: ...
    @abstractmethod
    async def _hang_up(self) -> None: ...

    def _use(self, sent: Format, received: Format) -> None:
        self._encode, self._decode = sent.encoder(SAMPLE_RATE), received.decoder(SAMPLE_RATE)

    def _transmit(self, frame: Samples | None) -> None:
        self._send_audio(self._encode(silence(PACKET_SAMPLES) if frame is None else frame))

    def _sound(self, payload: bytes) -> float:
        """Play audio to the caller. Returns how long it lasts."""
        self._note_audio(audio := self._decode(payload))
        return len(audio) / SAMPLE_RATE

    async def _follow(self) -> None:
        with suppress(OSError, EOFError):
            await self._listen()
        if self.location:  # for the reason
            await asyncio.wait([self._watching], timeout=1.0)
        self._end("the server ended the call")

    async def _watch(self) -> None:
        with suppress(aiohttp.ClientError):
            while not (call := await self._listed()):
                await asyncio.sleep(0.1)
            url = self._url / "v1/calls" / call["id"]
            self.location = url.raw_path
            async with self._http.get(url / "events", headers=self._headers) as events:
                # In place of the events that were missed. Behind a balancer, ask the call's node.
                if call := await self._listed(call["id"].partition("_")[2].rpartition("_")[0]):
                    self.events.append({"type": "state", "state": call["state"] or "listening"})
                async for line in events.content:
                    self._on_message(line.removeprefix(b"data:"))

    async def _listed(self, node: str = "") -> Event | None:
        url = (self._url / "v1/calls").with_query(node=node)
        async with self._http.get(url, headers=self._headers, raise_for_status=True) as reply:
            calls = read_json(await reply.read(), lenient=True)["data"]
        return next((call for call in calls if call["metadata"].get("call_id") == self._id), None)
