"""The routes that list, store and delete voices: here, or at the remote speech service."""

import io
from pathlib import PureWindowsPath

import aiohttp
from aiohttp import web

from offhook.http.errors import Refusal
from offhook.speech_api import custom_voices, http_io, limits, schemas
from offhook.speech_api.http_io import checked, off_loop
from offhook.speech_api.planning import Planner


async def list_voices(planner: Planner, request: web.Request) -> web.StreamResponse:
    """List the voices."""
    return web.json_response(await planner.voices.listing())


async def upload_voice(planner: Planner, request: web.Request) -> web.StreamResponse:
    """Store a voice, with its speaker's consent."""
    async with http_io.read_form(request, "audio_sample", limits.SAMPLE_BYTES) as form:
        asked = checked(schemas.VoiceUpload, form.fields)
        sample = await off_loop(form.file.read) if form.file else None
    if (sample is None) == (asked.speaker_embedding is None):
        raise Refusal(400, "give one of audio_sample and speaker_embedding", "audio_sample")
    voices, param = planner.voices, "speaker_embedding" if sample is None else "audio_sample"
    if voices.is_built_in(asked.name):
        raise Refusal(400, f"name: {asked.name} is the name of a built-in voice", "name")
    remote = planner.remote_unless("embeddings" if sample is None else "cloning", param)
    reference = (
        None if sample is None else await off_loop(custom_voices.reference_of, sample, param)
    )
    if not remote:
        facts = custom_voices.facts_of(
            asked, len(sample or b""), (sample and form.media_type) or None
        )
        await off_loop(voices.store.add, facts, reference)
        return web.json_response({"success": True, "voice": custom_voices.described(facts)})
    body = aiohttp.FormData(default_to_multipart=True)
    for name in schemas.VoiceUpload.model_fields:
        if name in form.fields:
            body.add_field(name, form.fields[name])
    if sample is not None:
        filename = PureWindowsPath(form.filename or "").name.lstrip(".") or "sample"  # no folders
        body.add_field(param, io.BytesIO(sample), filename=filename, content_type=form.media_type)
    return await remote.change_voices(request, "voices", body())


async def delete_voice(planner: Planner, request: web.Request) -> web.StreamResponse:
    """Delete a stored voice."""
    name = checked(schemas.VoiceName, dict(request.match_info)).name
    if remote := planner.remote_unless("embeddings", "name", "uploaded voices"):
        return await remote.change_voices(request, f"voices/{name}")
    if not await off_loop(planner.voices.store.delete, name):
        raise Refusal(404, f"there is no uploaded voice {name!r}", "name")
    return web.json_response({"success": True, "message": f"the voice {name} is deleted"})
