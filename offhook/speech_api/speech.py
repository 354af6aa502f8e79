"""The HTTP routes that make audio: speech, batches and sounds."""

import asyncio
import json
import math
import secrets
from base64 import b64encode
from contextlib import AsyncExitStack, aclosing
from functools import partial

from aiohttp import web

from offhook.media.files import CONTAINERS, wav_header
from offhook.media.pcm import to_pcm16
from offhook.speech_api import http_io, limits, schemas
from offhook.speech_api.http_io import Chunks, Fields, checked, event, read_json_body
from offhook.speech_api.planning import Plan, Planner
from offhook.speech_api.rendering import Clip, make_clip, speak
from offhook.speech_api.schemas import SpeechRequest

_ITEMS_AT_ONCE = 4
_TOKEN = 0.08  # seconds of audio that count as a token
_NOT_IN_A_BATCH = ("stream", "stream_format", "word_timestamps")


async def speech(planner: Planner, request: web.Request) -> web.StreamResponse:
    """Speak a text, as a file or a stream."""
    asked, body = await read_json_body(request, SpeechRequest, planner.limits.json_bytes)
    plan = await planner.plan(asked, body)
    if plan.body.pop("stream", None) and asked.delivery:
        plan.body["stream_format"] = asked.delivery  # servers differ on what `stream` means

    async def respond(plan: Plan) -> web.StreamResponse:
        if plan.remote and asked.format != "pcm":  # the others state their own sample rates
            async with plan.remote.audio(plan.body) as response:
                return await plan.remote.relay(request, response)
        headers = http_io.unused_header(plan.unused)
        headers["Content-Type"] = CONTAINERS[asked.format].media_type
        if asked.delivery:
            headers["X-Accel-Buffering"] = "no"
            headers |= http_io.EVENTS if asked.delivery == "sse" else {}
            return await http_io.respond(request, headers, _stream(planner, plan, asked, headers))
        async with make_clip(plan, asked.input, planner.limits.clip_bytes) as clip:
            headers |= _clip_headers(clip, asked)
            return await http_io.respond(request, headers, http_io.blocks(clip.file))

    return await planner.serve(plan, respond)


def _usage(text: str, seconds: float) -> Fields:
    read, made = len(text), math.ceil(seconds / _TOKEN)
    return {
        "input_tokens": read,
        "output_tokens": made,
        "total_tokens": read + made,
        "input_token_details": {"text_tokens": read, "audio_tokens": 0},
    }


def _audio_headers(sample_rate: int | None) -> dict[str, str]:
    return {"X-Audio-Sample-Rate": str(sample_rate), "X-Audio-Channels": "1"}


def _clip_headers(clip: Clip, asked: SpeechRequest) -> dict[str, str]:
    used = _usage(asked.input, clip.seconds)
    counts = {name: used[f"{name.lower()}_tokens"] for name in ("INPUT", "OUTPUT", "TOTAL")}
    counts |= {"INPUT-TEXT": used["input_tokens"], "INPUT-AUDIO": 0}
    headers = {f"X-VLLM-OMNI-{name}-TOKENS": str(count) for name, count in counts.items()}
    if asked.word_timestamps:
        most = limits.TIMESTAMPS_HEADER
        words = json.dumps(clip.words[: most // 32], separators=(",", ":"))  # each takes more
        if len(words) <= most:
            headers["X-Word-Timestamps"] = words
        else:
            headers["X-Word-Timestamps-Omitted"] = f"over {most} bytes; use stream_format sse"
    return headers | _audio_headers(clip.sample_rate) | {"Content-Length": str(clip.size)}


async def _stream(planner: Planner, plan: Plan, asked: SpeechRequest, headers: Fields) -> Chunks:
    """Adds the sample rate to `headers` before its first bytes."""
    begun, seconds, sse = False, 0.0, asked.delivery == "sse"
    try:
        async with aclosing(speak(plan, asked.input)) as pieces:
            async for piece in pieces:
                data = to_pcm16(piece.audio)
                if not begun:
                    headers |= _audio_headers(piece.sample_rate)
                    if asked.format == "wav":
                        data = wav_header(piece.sample_rate) + data
                begun, seconds = True, seconds + piece.seconds
                if sse:
                    data = event(
                        "speech.audio.delta",
                        audio=b64encode(data).decode(),
                        response_format=asked.format,
                        sample_rate=piece.sample_rate,
                        channels=1,
                        **({"timestamps": piece.words} if asked.word_timestamps else {}),
                    )
                yield data
    except Exception as error:
        if not (sse and begun):
            raise
        failure = {"type": "server_error", "code": 500, "partial_audio": True, "action": "discard"}
        yield event("speech.audio.error", error=planner.refusal(error).body | failure)
    else:
        if sse:
            yield event("speech.audio.done", usage=_usage(asked.input, seconds))


async def batch(planner: Planner, request: web.Request) -> web.StreamResponse:
    """Speak several texts, each of which may fail alone."""
    asked, _ = await read_json_body(request, schemas.BatchRequest, planner.limits.json_bytes)
    turn, unused = asyncio.Semaphore(_ITEMS_AT_ONCE), set[str]()

    async def make(text: str, plan: Plan) -> Clip:
        clip = await clips.enter_async_context(make_clip(plan, text, planner.limits.clip_bytes))
        unused.update(plan.unused)
        return clip

    async def attempt(item: schemas.BatchItem) -> tuple[Fields, Clip | None]:
        try:
            async with turn:
                body = asked.merged(item)
                unused.update(name for name in _NOT_IN_A_BATCH if body.pop(name, None))
                plan = await planner.plan(checked(SpeechRequest, body), body)
                clip = await planner.serve(plan, partial(make, item.input))
        except Exception as error:
            return {"status": "error", "error": str(planner.refusal(error))}, None
        used = {"usage": _usage(item.input, clip.seconds)} if clip.sample_rate else {}
        return {"status": "success", **used, "media_type": clip.media_type}, clip

    async with AsyncExitStack() as clips:
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(attempt(item)) for item in asked.items]
        headers = {"Content-Type": "application/json", **http_io.unused_header(sorted(unused))}
        results = [task.result() for task in tasks]
        return await http_io.respond(request, headers, _batch_json(results))


async def _batch_json(results: list[tuple[Fields, Clip | None]]) -> Chunks:
    """Written in parts, since its audio may be far too large to hold or to encode at once."""

    def unclosed(fields: Fields) -> bytes:
        return json.dumps(fields).encode()[:-1]

    failed = sum(clip is None for _, clip in results)
    counts = {"total": len(results), "succeeded": len(results) - failed, "failed": failed}
    yield unclosed({"id": f"speech-batch-{secrets.token_hex(12)}", **counts}) + b', "results": ['
    for index, (result, clip) in enumerate(results):
        yield b", " * bool(index) + unclosed({"index": index, **result})
        if clip:
            yield b', "audio_data": "'
            async for block in http_io.blocks(clip.file):
                yield b64encode(block)
        yield b'"}' if clip else b"}"
    yield b"]}"


async def generate(planner: Planner, request: web.Request) -> web.StreamResponse:
    """Have the remote speech service make a sound or music."""
    _, body = await read_json_body(request, schemas.GenerateRequest, planner.limits.json_bytes)
    remote = planner.remote_for("the sounds and music of /v1/audio/generate", None)
    await remote.check(body)
    async with remote.audio(body, "generate") as response:
        return await remote.relay(request, response)
