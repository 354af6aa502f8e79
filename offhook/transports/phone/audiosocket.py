"""A call on Asterisk's AudioSocket. It has no queue and no marks: what is sent is played."""

import asyncio
import functools
import socket
import sys
import uuid
from collections.abc import Callable, Mapping
from contextlib import suppress

from offhook.core.audio import FRAME_SECONDS, STT_RATE, Samples
from offhook.core.errors import Failure
from offhook.media.formats import FORMATS, LINEAR, Format
from offhook.media.pcm import silence, to_pcm16
from offhook.transports.phone.bridge import Bridge

HANG_UP, ID, DIGIT, AUDIO, ERROR = 0x00, 0x01, 0x03, 0x10, 0xFF
SAMPLE_RATES = dict(
    enumerate([8_000, 12_000, 16_000, 24_000, 32_000, 44_100, 48_000, 96_000, 192_000], AUDIO)
)
"""Of each kind of audio."""
_FIRST_AUDIO = 0.1  # seconds that the call waits to learn its sample rate
_UNACKNOWLEDGED = 10_000  # milliseconds, after which the peer has vanished


def pack(kind: int, payload: bytes = b"") -> bytes:
    return bytes([kind]) + len(payload).to_bytes(2, "big") + payload


async def unpack(reader: asyncio.StreamReader, kind: bytes = b"") -> tuple[int, bytes]:
    """`kind` is its first byte, if that has been read. A close between two is a hang-up."""
    if not (kind := kind or await reader.read(1)):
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
        super().__init__("asterisk", promised)
        self._reader, self._writer = reader, writer
        self._redeem = redeem
        self._kind = AUDIO  # of the audio that is sent, which is that of the first to come
        sock = writer.get_extra_info("socket")
        if sock.family in (socket.AF_INET, socket.AF_INET6):  # our balancer uses Unix sockets
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # asyncio does only its own
            if sys.platform == "linux":
                sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, _UNACKNOWLEDGED)

    async def _receive(self) -> None:
        kind, payload = await unpack(self._reader)
        if kind == HANG_UP:
            raise EOFError
        if kind != ID or len(payload) != 16:
            raise Failure("an AudioSocket call must start with its UUID")
        id = str(uuid.UUID(bytes=payload))
        details = self._redeem(id)
        self._promised |= details is not None
        first = b""
        with suppress(TimeoutError):
            first = await asyncio.wait_for(self._reader.read(1), _FIRST_AUDIO)
        self._kind = first[0] if first and first[0] in SAMPLE_RATES else AUDIO
        self.leg.start_audio()
        await self._open({**(details or {}), "call_id": id}, SAMPLE_RATES[self._kind])
        decoder = functools.cache(self._new_decoder)
        kind, payload = await unpack(self._reader, first)
        while kind != HANG_UP:
            await self._charge()
            if kind in SAMPLE_RATES:
                await self._push_audio(decoder(kind)(payload))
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

    def _new_decoder(self, kind: int) -> Callable[[bytes], Samples]:
        """Asterisk gives the first kind to any audio that has none of its own."""
        labelled = FORMATS[self.leg.host.settings.audiosocket_format]
        return (labelled if kind == AUDIO else Format(LINEAR, SAMPLE_RATES[kind])).decoder(STT_RATE)

    def send_audio(self) -> None:
        """Silence is sent too, since Asterisk gives up on a call that is quiet both ways."""
        if self._can_send():
            if not self.leg.opened or (frame := self.leg.sink.pull_frame()) is None:
                frame = silence(round(SAMPLE_RATES[self._kind] * FRAME_SECONDS))
            self._writer.write(pack(self._kind, to_pcm16(frame)))

    async def transfer(self, number: str) -> str:
        raise Failure("AudioSocket cannot transfer: hang up, and let the dialplan go on")

    async def hang_up(self) -> None:
        if not self._writer.is_closing():
            self._writer.write(pack(HANG_UP))
        self.close()
