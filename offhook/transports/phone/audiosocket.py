"""A call on Asterisk's AudioSocket. It has no queue and no marks: what is sent is played."""

import asyncio
import socket
import sys
import uuid
from collections.abc import Callable, Mapping

from offhook.core.audio import FRAME_SECONDS, STT_RATE, Samples
from offhook.core.errors import Failure
from offhook.media.formats import FORMATS, LINEAR, Format
from offhook.media.pcm import silence, to_pcm16
from offhook.transports.phone.bridge import Bridge
from offhook.transports.phone.connection import TcpConnection

HANG_UP, ID, DIGIT, AUDIO, ERROR = 0x00, 0x01, 0x03, 0x10, 0xFF
SAMPLE_RATES = dict(
    enumerate([8_000, 12_000, 16_000, 24_000, 32_000, 44_100, 48_000, 96_000, 192_000], AUDIO)
)
"""Of each kind of audio."""
_FIRST_AUDIO = 0.1  # seconds that the call waits to learn its sample rate
_UNACKNOWLEDGED = 10_000  # milliseconds, after which the peer has vanished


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
        reader: asyncio.StreamReader,
        writer: asyncio.StreamWriter,
        promised: bool,
        redeem: Callable[[str], Mapping[str, str] | None],
    ) -> None:
        """`redeem` gives the details that were announced for a UUID, or raises a `Failure`."""
        super().__init__("asterisk", TcpConnection(writer.transport), promised)
        self._reader = reader
        self._writer = writer
        self._redeem = redeem
        self._kind = AUDIO
        self._first: asyncio.Task[tuple[int, bytes]] | None = None
        self._decoders: dict[int, Callable[[bytes], Samples]] = {}
        sock = writer.get_extra_info("socket")
        if sock.family in (socket.AF_INET, socket.AF_INET6):  # our balancer uses Unix sockets
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # asyncio does only its own
            if sys.platform == "linux":
                sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, _UNACKNOWLEDGED)

    async def transfer(self, number: str) -> str:
        raise Failure("AudioSocket cannot transfer: hang up, and let the dialplan go on")

    async def _read_start(self) -> None:
        kind, payload = await unpack(self._reader)
        if kind == HANG_UP:
            raise EOFError
        if kind != ID or len(payload) != 16:
            raise Failure("an AudioSocket call must start with its UUID")
        id = str(uuid.UUID(bytes=payload))
        details = self._redeem(id)
        self._promised |= details is not None
        first = self._first = asyncio.create_task(unpack(self._reader))
        await asyncio.wait([first], timeout=_FIRST_AUDIO)
        if first.done() and (kind := first.result()[0]) in SAMPLE_RATES:
            self._kind = kind
        await self._open({**(details or {}), "call_id": id}, SAMPLE_RATES[self._kind])

    async def _read_messages(self) -> None:
        assert self._first
        kind, payload = await self._first
        while kind != HANG_UP:
            await self._charge()
            if kind in SAMPLE_RATES:
                await self._push_audio(self._decoder(kind)(payload))
            elif kind == DIGIT:
                self.leg.sink.press_key(payload.decode(errors="replace").upper())
            elif kind == ERROR:
                raise Failure(f"Asterisk reported an error (code {payload[:4].hex() or 0})")
            else:
                self.leg.warn("ignored an unknown kind of message", hex(kind))
            try:
                kind, payload = await unpack(self._reader)
            except ConnectionResetError:  # how a close looks when our audio lay unread
                return

    def _decoder(self, kind: int) -> Callable[[bytes], Samples]:
        if kind not in self._decoders:
            # Asterisk gives the first kind to any audio that has none of its own.
            labelled = FORMATS[self.leg.host.settings.audiosocket_format]
            format = labelled if kind == AUDIO else Format(LINEAR, SAMPLE_RATES[kind])
            self._decoders[kind] = format.decoder(STT_RATE)
        return self._decoders[kind]

    def _write_audio(self) -> None:
        """Silence is sent too, since Asterisk gives up on a call that is quiet both ways."""
        if (frame := self.leg.sink.pull_frame()) is None:
            frame = silence(round(SAMPLE_RATES[self._kind] * FRAME_SECONDS))
        self._writer.write(pack(self._kind, to_pcm16(frame)))

    async def _write_hang_up(self) -> None:
        if self._first:
            self._first.cancel()
            await asyncio.gather(self._first, return_exceptions=True)
        if not self._connection.closing:
            self._writer.write(pack(HANG_UP))
