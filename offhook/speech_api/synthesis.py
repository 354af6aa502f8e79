"""`POST /v1/audio/speech` and its batches."""

import asyncio
import json
import math
import secrets
from base64 import b64encode
from collections.abc import AsyncGenerator
from contextlib import AsyncExitStack, aclosing
from functools import partial
from typing import Any

from aiohttp import web

from offhook.media.files import CONTAINERS, endless_wav_header
from offhook.media.pcm import to_pcm16
from offhook.speech_api import limits, wire
from offhook.speech_api.clips import Clip, make_clip
from offhook.speech_api.models import BatchItem, BatchRequest, SpeechRequest
from offhook.speech_api.planning import Plan, Planner
from offhook.speech_api.rendering import speak

_ITEMS_AT_ONCE = 4
_TOKEN = 0.08  # seconds of audio that count as a token
_NOT_IN_A_BATCH = ("stream", "stream_format", "word_timestamps")


async def speech(planner: Planner, request: web.Request) -> web.StreamResponse:
    """Speak a text, as a file or a stream."""
    body = await wire.json_body(request, planner.limits.json_bytes)
    asked = wire.checked(SpeechRequest, body)
    plan = await planner.plan(asked, body)
    if plan.body.pop("stream", None) and asked.delivery:
        plan.body["stream_format"] = asked.delivery  # servers differ on what `stream` means
    return await planner.serve(plan, partial(_respond, planner, request, asked))


async def _respond(
    planner: Planner, request: web.Request, asked: SpeechRequest, plan: Plan
) -> web.StreamResponse:
    if plan.remote and plan.format != "pcm":  # the others state their own rates
        return await plan.remote.relay_audio(request, "audio/speech", plan.body)

    headers = {
        "Content-Type": CONTAINERS[plan.format].media_type,
        **wire.unused_header(plan.unused),
    }
    if asked.delivery == "sse":
        headers |= wire.EVENTS
    if asked.delivery:
        headers["X-Accel-Buffering"] = "no"
        stream = _stream(planner, plan, asked.input, asked.delivery == "sse", headers)
        return await wire.respond(request, headers, stream)
    async with make_clip(plan, asked.input, planner.limits.clip_bytes) as clip:
        headers |= _clip_headers(clip, asked)
        return await wire.respond(request, headers, wire.blocks(clip.file))


def _usage(text: str, seconds: float) -> dict[str, Any]:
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


async def _stream(
    planner: Planner, plan: Plan, text: str, sse: bool, headers: dict[str, str]
) -> AsyncGenerator[bytes, None]:
    """Adds the sample rate to `headers` before its first bytes."""
    begun, seconds = False, 0.0
    try:
        async with aclosing(speak(plan, text)) as pieces:
            async for piece in pieces:
                data = to_pcm16(piece.audio)
                if not begun:
                    headers |= _audio_headers(piece.sample_rate)
                    if plan.format == "wav":
                        data = endless_wav_header(piece.sample_rate) + data
                begun, seconds = True, seconds + piece.seconds
                if sse:
                    data = wire.event(
                        "speech.audio.delta",
                        audio=b64encode(data).decode(),
                        response_format=plan.format,
                        sample_rate=piece.sample_rate,
                        channels=1,
                        **({"timestamps": piece.words} if plan.words else {}),
                    )
                yield data
    except Exception as error:
        if not (sse and begun):
            raise
        failure = {"type": "server_error", "code": 500, "partial_audio": True, "action": "discard"}
        yield wire.event("speech.audio.error", error=planner.refusal(error).body | failure)
    else:
        if sse:
            yield wire.event("speech.audio.done", usage=_usage(text, seconds))


async def batch(planner: Planner, request: web.Request) -> web.StreamResponse:
    """Speak several texts, each of which may fail alone."""
    asked = wire.checked(BatchRequest, await wire.json_body(request, planner.limits.json_bytes))
    turn, unused = asyncio.Semaphore(_ITEMS_AT_ONCE), set[str]()

    async def make(text: str, plan: Plan) -> Clip:
        clip = await clips.enter_async_context(make_clip(plan, text, planner.limits.clip_bytes))
        unused.update(plan.unused)
        return clip

    async def attempt(item: BatchItem) -> tuple[dict[str, Any], Clip | None]:
        try:
            async with turn:
                body = asked.merged(item)
                unused.update(name for name in _NOT_IN_A_BATCH if body.pop(name, None))
                plan = await planner.plan(wire.checked(SpeechRequest, body), body)
                clip = await planner.serve(plan, partial(make, item.input))
        except Exception as error:
            return {"status": "error", "error": str(planner.refusal(error))}, None
        used = {"usage": _usage(item.input, clip.seconds)} if clip.sample_rate else {}
        return {"status": "success", **used, "media_type": clip.media_type}, clip

    async with AsyncExitStack() as clips:
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(attempt(item)) for item in asked.items]
        headers = {"Content-Type": "application/json", **wire.unused_header(sorted(unused))}
        return await wire.respond(request, headers, _batch_json([task.result() for task in tasks]))


async def _batch_json(
    results: list[tuple[dict[str, Any], Clip | None]],
) -> AsyncGenerator[bytes, None]:
    """Written in parts, since its audio may be far too large to hold or to encode at once."""

    def unclosed(fields: dict[str, Any]) -> bytes:
        return json.dumps(fields).encode()[:-1]

    failed = sum(clip is None for _, clip in results)
    counts = {"total": len(results), "succeeded": len(results) - failed, "failed": failed}
    yield unclosed({"id": f"speech-batch-{secrets.token_hex(12)}", **counts}) + b', "results": ['
    for index, (result, clip) in enumerate(results):
        yield b", " * bool(index) + unclosed({"index": index, **result})
        if clip:
            yield b', "audio_data": "'
            async for block in wire.blocks(clip.file):
                yield b64encode(block)
        yield b'"}' if clip else b"}"
    yield b"]}"
