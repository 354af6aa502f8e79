"""The list of voices, and the routes that only a remote model can serve."""

import io
from pathlib import PureWindowsPath

import aiohttp
from aiohttp import web

from offhook.core.audio import STT_RATE
from offhook.core.errors import OffhookError
from offhook.http.errors import Refusal
from offhook.media import uploads
from offhook.speech_api import limits, wire
from offhook.speech_api.models import GenerateRequest, VoiceName, VoiceUpload
from offhook.speech_api.planning import Planner


async def listing(planner: Planner, request: web.Request) -> web.StreamResponse:
    """List the voices."""
    return web.json_response(await planner.voices.listing())


async def upload(planner: Planner, request: web.Request) -> web.StreamResponse:
    """Store a voice at the remote speech service."""
    async with wire.read_form(request, "audio_sample", limits.SAMPLE_BYTES) as form:
        asked = wire.checked(VoiceUpload, form.fields)
        sample = await wire.off_loop(form.file.read) if form.file else None
    if (sample is None) == (asked.speaker_embedding is None):
        raise Refusal(400, "give one of audio_sample and speaker_embedding", "audio_sample")
    if asked.name.lower() == "default":
        raise Refusal(400, "name: default is the name of a built-in voice", "name")
    param = "speaker_embedding" if sample is None else "audio_sample"
    remote = planner.remote_for("voice cloning", param)
    body = aiohttp.FormData(default_to_multipart=True)
    for name in VoiceUpload.model_fields:
        if name in form.fields:
            body.add_field(name, form.fields[name])
    if sample is not None:
        await wire.off_loop(_check_sample, sample)
        filename = PureWindowsPath(form.filename or "").name.lstrip(".") or "sample"  # no folders
        body.add_field(param, io.BytesIO(sample), filename=filename, content_type=form.media_type)
    return await remote.change_voices(request, "audio/voices", body())


def _check_sample(sample: bytes) -> None:
    with wire.blaming("audio_sample"):
        if uploads.survey(io.BytesIO(sample), 30):
            raise OffhookError("the file was cut short")
        if sum(map(len, uploads.decode(io.BytesIO(sample), 30))) < STT_RATE:
            raise OffhookError("the audio must last at least 1 s")


async def delete(planner: Planner, request: web.Request) -> web.StreamResponse:
    """Delete a stored voice."""
    name = wire.checked(VoiceName, dict(request.match_info)).name
    remote = planner.remote_for("uploaded voices", "name")
    return await remote.change_voices(request, f"audio/voices/{name}")


async def generate(planner: Planner, request: web.Request) -> web.StreamResponse:
    """Have the remote speech service make a sound or music."""
    body = await wire.json_body(request, planner.limits.json_bytes)
    wire.checked(GenerateRequest, body)
    remote = planner.remote_for("the sounds and music of /v1/audio/generate", None)
    await remote.check(body)
    return await remote.relay_audio(request, "audio/generate", body)
