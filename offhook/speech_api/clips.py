"""Speech as a whole file. One that will be too large is refused before the work is done."""

from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager
from dataclasses import dataclass, field
from typing import IO, Any

from offhook.http.errors import Refusal
from offhook.media.files import CONTAINERS, Writer
from offhook.speech_api import wire
from offhook.speech_api.planning import Plan
from offhook.speech_api.remote import Remote
from offhook.speech_api.rendering import Timestamp, clauses, speak, usual_seconds

_QUICKEST = 0.7  # the time that a quick voice takes, as a share of the usual
_LOWEST_SAMPLE_RATE = 16_000  # of a voice
_FLAC = 0.3  # the least that FLAC leaves of speech
_ENOUGH = 60.0  # seconds of speech that show a voice's pace


@dataclass
class Clip:
    file: IO[bytes]
    media_type: str
    size: int = 0
    sample_rate: int | None = None
    """None when another server made it; the seconds and words are then unknown too."""
    seconds: float = 0.0
    words: list[Timestamp] = field(default_factory=list)


@asynccontextmanager
async def make_clip(plan: Plan, text: str, most: int) -> AsyncIterator[Clip]:
    """A file of at most `most` bytes."""
    container = CONTAINERS[plan.format]
    usual = sum([usual_seconds(clause, plan) async for clause in clauses(plan, text)])
    raw = 2 * (plan.sample_rate or _LOWEST_SAMPLE_RATE) * (_FLAC if plan.format == "flac" else 1)
    _check_size(_QUICKEST * usual * (container.bit_rate / 8 or raw), most)  # no voice could fit
    with wire.spool() as file:
        clip = Clip(file, container.media_type)
        if plan.remote and plan.format != "pcm":
            await _fetch(plan.remote, plan.body | {"input": text}, clip, most)
        else:
            await _encode(plan, text, clip, most, usual)
        clip.size = file.seek(0, 2)
        yield clip


async def _encode(plan: Plan, text: str, clip: Clip, most: int, usual: float) -> None:
    """`usual` is how long the whole text takes at the usual pace."""
    writer: Writer | None = None
    try:
        async with aclosing(speak(plan, text)) as pieces:
            async for piece in pieces:
                if writer is None:
                    writer = await wire.off_loop(Writer, clip.file, plan.format, piece.sample_rate)
                await wire.off_loop(writer.write, piece.audio)
                clip.sample_rate = piece.sample_rate
                clip.seconds += piece.seconds
                clip.words += piece.words
                share = piece.said / usual if piece.said >= _ENOUGH else 1
                _check_size(clip.file.tell() / share, most)
    finally:
        if writer:
            await wire.off_loop(writer.close)


async def _fetch(remote: Remote, body: dict[str, Any], clip: Clip, most: int) -> None:
    async with remote.audio("audio/speech", body) as response:
        _check_size(response.raw.content_length or 0, most)
        if response.raw.content_type.startswith("audio/"):
            clip.media_type = response.raw.content_type
        async for chunk in remote.chunks(response):
            await wire.off_loop(clip.file.write, chunk)
            _check_size(clip.file.tell(), most)


def _check_size(size: float, most: int) -> None:
    if size > most:
        message = (
            f"a whole clip may have at most {most:,} bytes, and this one would have more; "
            "stream it, shorten it or ask for mp3"
        )
        raise Refusal(413, message, "input")
