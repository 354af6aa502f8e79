"""A call on Asterisk's AudioSocket. It has no queue and no marks: what is sent is played."""

import asyncio
import uuid
from collections.abc import Callable, Mapping

from offhook.core.audio import FRAME_SECONDS, STT_RATE, Samples
from offhook.core.errors import OffhookError
from offhook.media.formats import FORMATS, LINEAR, Format
from offhook.media.pcm import silence, to_pcm16
from offhook.runtime.session import Session
from offhook.server.call_manager import CallManager
from offhook.signaling.phone.tickets import Tickets
from offhook.transports.phone.bridge import Bridge

HANG_UP, ID, DIGIT, AUDIO, ERROR = 0x00, 0x01, 0x03, 0x10, 0xFF
RATES = dict(
    enumerate([8_000, 12_000, 16_000, 24_000, 32_000, 44_100, 48_000, 96_000, 192_000], AUDIO)
)
"""Of each kind of audio."""
_FIRST_AUDIO = 0.1  # seconds that the call waits to learn the rate of its line


def pack(kind: int, payload: bytes = b"") -> bytes:
    return bytes([kind]) + len(payload).to_bytes(2, "big") + payload


async def unpack(reader: asyncio.StreamReader) -> tuple[int, bytes]:
    """A socket that closes between two messages has hung up."""
    if not (kind := await reader.read(1)):
        return HANG_UP, b""
    return kind[0], await reader.readexactly(int.from_bytes(await reader.readexactly(2), "big"))


class AudioSocket(Bridge):
    def __init__(
        self,
        manager: CallManager,
        reader: asyncio.StreamReader,
        writer: asyncio.StreamWriter,
        tickets: Tickets[dict[str, str]],
        strict: bool,
    ) -> None:
        """A `strict` one takes only a UUID that is among the tickets."""
        assert isinstance(writer.transport, asyncio.Transport)
        super().__init__(manager, writer.transport, "asterisk")
        self._reader = reader
        self._writer = writer  # it would close the socket if it were collected
        self._tickets = tickets
        self._strict = strict
        self._kind = AUDIO
        self._first: asyncio.Task[tuple[int, bytes]] | None = None
        self._decoders: dict[int, Callable[[bytes], Samples]] = {}

    async def transfer(self, number: str) -> str:
        raise OffhookError("AudioSocket cannot transfer: hang up, and let the dialplan go on")

    async def _introduction(self) -> tuple[Mapping[str, str], int]:
        kind, payload = await unpack(self._reader)
        if kind == HANG_UP:
            raise EOFError
        if kind != ID or len(payload) != 16:
            raise OffhookError("an AudioSocket call must start with its UUID")
        id = str(uuid.UUID(bytes=payload))
        if (details := self._tickets.redeem(id)) is not None:
            self.promised = True
        elif self._strict:
            raise OffhookError("its UUID did not come from /v1/asterisk/calls")
        self._first = asyncio.create_task(unpack(self._reader))
        await asyncio.wait([self._first], timeout=_FIRST_AUDIO)
        if self._first.done() and (kind := self._first.result()[0]) in RATES:
            self._kind = kind
        return {**(details or {}), "call_id": id}, RATES[self._kind]

    async def _listen(self, session: Session) -> None:
        assert self._first
        kind, payload = await self._first
        while kind != HANG_UP:
            await self._count()
            if kind in RATES:
                await self._hear(session, self._decoder(kind)(payload))
            elif kind == DIGIT:
                self._press(session, payload.decode(errors="replace"))
            elif kind == ERROR:
                raise OffhookError(f"Asterisk reported an error (code {payload[:4].hex() or 0})")
            else:
                self._warn("ignored an unknown kind of message", hex(kind))
            try:
                kind, payload = await unpack(self._reader)
            except ConnectionResetError:  # how a close looks when our audio lay unread
                return

    def _decoder(self, kind: int) -> Callable[[bytes], Samples]:
        if kind not in self._decoders:
            # Asterisk gives the first kind to any audio that has none of its own.
            labelled = FORMATS[self._manager.settings.audiosocket_format]
            format = labelled if kind == AUDIO else Format(LINEAR, RATES[kind])
            self._decoders[kind] = format.decoder(STT_RATE)
        return self._decoders[kind]

    def _speak(self) -> None:
        """Silence is sent too, since Asterisk gives up on a line that is quiet both ways."""
        frame = self._session.frame() if self._session else None
        if frame is None:
            frame = silence(round(RATES[self._kind] * FRAME_SECONDS))
        self._writer.write(pack(self._kind, to_pcm16(frame)))

    async def _hang_up(self) -> None:
        if self._first:
            self._first.cancel()
            await asyncio.gather(self._first, return_exceptions=True)
        if not self._transport.is_closing():
            self._writer.write(pack(HANG_UP))
