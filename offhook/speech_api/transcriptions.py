"""`POST /v1/audio/transcriptions`, and what its recogniser can do."""

import html
import math
import zlib
from collections import Counter
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing, closing
from dataclasses import dataclass
from typing import IO, Any

from aiohttp import web

from offhook.core.audio import STT_RATE, Samples
from offhook.core.capabilities import capabilities_of
from offhook.core.recogniser import RecogniserOptions
from offhook.engines.spec import engine_spec
from offhook.http.errors import Refusal
from offhook.media import uploads
from offhook.speech_api import http_io
from offhook.speech_api.forwarding import OPENAI_MODEL
from offhook.speech_api.http_io import Chunks, event, off_loop, respond
from offhook.speech_api.planning import Planner
from offhook.speech_api.schemas import TranscriptionRequest
from offhook.speech_api.voices import asked_tag
from offhook.stt.cutting import spaced
from offhook.stt.recording import Segment, transcribe_recording


@dataclass
class _Recording:
    file: IO[bytes]
    longest: float
    truncated: bool
    seconds: float = 0.0
    """Decoded so far."""

    async def blocks(self) -> AsyncGenerator[Samples, None]:
        decoder = uploads.decode(self.file, self.longest)
        with closing(decoder), http_io.blaming("file"):
            while (block := await off_loop(next, decoder, None)) is not None:
                self.seconds += len(block) / STT_RATE
                yield block

    @property
    def facts(self) -> dict[str, Any]:
        """What every answer in JSON says of it."""
        usage = {"type": "duration", "seconds": math.ceil(self.seconds)}
        return {"usage": usage, **({"truncated": True} if self.truncated else {})}


async def capabilities(planner: Planner, request: web.Request) -> web.StreamResponse:
    """Say what the recogniser gives besides text."""
    can = capabilities_of(planner.engines.transcriber)
    gives = {"word_times": can.word_times, "alternatives": can.alternatives}
    return web.json_response({"transcription": gives})


async def transcribe(planner: Planner, request: web.Request) -> web.StreamResponse:
    """Transcribe a recording."""
    transcriber = planner.engines.transcriber
    if not transcriber:
        raise Refusal(400, "this server's recogniser takes only live calls, and no files")
    async with http_io.read_form(request, "file", planner.limits.recording_bytes) as form:
        asked = http_io.checked(TranscriptionRequest, form.fields)
        if not form.file:
            raise Refusal(400, "file: Field required", "file")
        language = asked.languages[0] if len(asked.languages) == 1 else asked.language
        hints = [*asked.keywords, *filter(None, [asked.prompt])]
        options = RecogniserOptions(asked_tag(language), hints)
        headers = http_io.unused_header(_unused(asked, engine_spec(planner.settings, "stt").model))
        longest, words = planner.limits.recording_seconds, "word" in asked.timestamp_granularities
        with http_io.blaming("file"):
            truncated = await off_loop(uploads.survey, form.file, longest)
        recording = _Recording(form.file, longest, truncated)
        headers |= {"X-Offhook-Truncated": "true"} if truncated else {}
        async with (
            aclosing(recording.blocks()) as blocks,
            aclosing(transcribe_recording(transcriber, blocks, options, words=words)) as results,
        ):
            if asked.stream:
                headers |= http_io.EVENTS
                return await respond(request, headers, _events(planner, results, recording))
            segments = [segment async for segment in results]
    response = await off_loop(_answer, asked, segments, recording)
    response.headers.update(headers)
    return response


def _unused(asked: TranscriptionRequest, served: str | None) -> list[str]:
    model = asked.model or "default"
    unused = {
        "model": model != served and not OPENAI_MODEL.fullmatch(model),
        "languages": len(asked.languages) > 1,
        "temperature": asked.temperature,
        "include": asked.include,
        "chunking_strategy": asked.chunking_strategy != "auto",
    }
    return [name for name, given in unused.items() if given]


def _following(segment: Segment) -> str:
    return " " * spaced(segment.language or "en") + segment.text


async def _events(planner: Planner, results: AsyncIterator[Segment], audio: _Recording) -> Chunks:
    said: list[str] = []
    try:
        async for segment in results:
            said.append(_following(segment) if said else segment.text)
            yield event("transcript.text.delta", delta=said[-1])
    except Exception as error:
        if not said:
            raise
        yield event("error", error=planner.refusal(error).body)
    else:
        yield event("transcript.text.done", text="".join(said), **audio.facts)


def _answer(
    asked: TranscriptionRequest, segments: list[Segment], recording: _Recording
) -> web.Response:
    text = "".join(map(_following, segments)).strip()
    answer = {"text": text, **recording.facts}
    if segments and segments[-1].alternatives:
        answer["alternatives"] = list(segments[-1].alternatives)
    match asked.response_format:
        case "json":
            return web.json_response(answer)
        case "text":
            return web.Response(text=text + "\n")
        case "srt":
            cues = (f"{n}\n{_span(s, ',')}\n{_caption(s)}\n\n" for n, s in enumerate(segments, 1))
            return web.Response(text="".join(cues))
        case "vtt":
            cues = (f"{_span(s, '.')}\n{html.escape(_caption(s), False)}\n\n" for s in segments)
            return web.Response(text="WEBVTT\n\n" + "".join(cues), content_type="text/vtt")
    spoken = Counter(segment.language for segment in segments if segment.language)
    answer |= {
        "task": "transcribe",
        "language": max(spoken, key=spoken.__getitem__, default=asked.language or ""),
        "duration": round(recording.seconds, 3),
    }
    wanted = asked.timestamp_granularities or ["segment"]
    if "segment" in wanted:
        answer["segments"] = [_verbose(id, segment) for id, segment in enumerate(segments)]
    if "word" in wanted:
        words = (word for segment in segments for word in segment.words)
        answer["words"] = [{"word": w.text, "start": w.start, "end": w.end} for w in words]
    return web.json_response(answer)


def _verbose(id: int, segment: Segment) -> dict[str, Any]:
    """Typed clients need every field. A transcriber gives no tokens or scores: they are zero."""
    data = segment.text.encode()
    return {
        "id": id,
        "seek": round(100 * segment.start),
        "start": segment.start,
        "end": segment.end,
        "text": segment.text,
        "compression_ratio": len(data) / len(zlib.compress(data)),
        "tokens": [],
        **dict.fromkeys(("temperature", "avg_logprob", "no_speech_prob"), 0.0),
    }


def _caption(segment: Segment) -> str:
    return " ".join(segment.text.split())


def _span(segment: Segment, point: str) -> str:
    return " --> ".join(
        f"{ms // 3_600_000:02}:{ms // 60_000 % 60:02}:{ms // 1000 % 60:02}{point}{ms % 1000:03}"
        for ms in (round(1000 * segment.start), round(1000 * segment.end))
    )
