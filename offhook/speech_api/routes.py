"""The routes of the speech API, and the OpenAPI document that is made from them."""

import json
from collections.abc import Awaitable, Callable
from functools import cache, partial
from importlib.metadata import version
from typing import Any, NamedTuple

from aiohttp import web
from pydantic import BaseModel
from pydantic.json_schema import models_json_schema

from offhook.core.errors import OffhookError
from offhook.core.settings import Settings
from offhook.engines.loaded import LoadedEngines
from offhook.http import errors, keepalive
from offhook.http.routes import Allow, allow
from offhook.media.files import CONTAINERS
from offhook.speech_api import schemas, speech, voice_routes, websocket
from offhook.speech_api.http_io import off_loop
from offhook.speech_api.limits import IN_PROGRESS, Limits
from offhook.speech_api.planning import Admission, Planner
from offhook.speech_api.transcriptions import capabilities, transcribe
from offhook.speech_api.voices import VoiceCatalog

_JSON = ("application/json",)
_EVENTS = ("text/event-stream",)
_TEXT = (*_JSON, "text/plain", "text/vtt", *_EVENTS)
_AUDIO = tuple(container.media_type for container in CONTAINERS.values())


class _Route(NamedTuple):
    method: str
    name: str
    handler: Callable[[Planner, web.Request], Awaitable[web.StreamResponse]]
    """Its docstring is the route's summary."""
    answers: tuple[str, ...]  # none for a WebSocket
    body: type[BaseModel] | None = None
    file: str | None = None  # the field that makes the body a form

    @property
    def path(self) -> str:
        return f"/v1/audio/{self.name}"


_ROUTES = (
    _Route("POST", "speech", speech.speech, _AUDIO + _EVENTS, schemas.SpeechRequest),
    _Route("POST", "speech/batch", speech.batch, _JSON, schemas.BatchRequest),
    _Route("GET", "speech/stream", websocket.stream, ()),
    _Route("GET", "voices", voice_routes.list_voices, _JSON),
    _Route("POST", "voices", voice_routes.upload_voice, _JSON, schemas.VoiceUpload, "audio_sample"),
    _Route("DELETE", "voices/{name}", voice_routes.delete_voice, _JSON),
    _Route("POST", "generate", speech.generate, _AUDIO, schemas.GenerateRequest),
    _Route("POST", "transcriptions", transcribe, _TEXT, schemas.TranscriptionRequest, "file"),
    _Route("GET", "capabilities", capabilities, _JSON),
)


class Error(BaseModel):
    message: str
    type: str
    param: str | None
    code: int


class Refusal(BaseModel):
    error: Error


def routes(
    engines: LoadedEngines, settings: Settings, admission: Admission, limits: Limits | None = None
) -> list[web.RouteDef]:
    voices = VoiceCatalog(engines, settings)
    planner = Planner(engines, settings, admission, limits or Limits(), voices)
    in_progress = 0

    async def handle(route: _Route, request: web.Request) -> web.StreamResponse:
        nonlocal in_progress
        admission.check_open()
        most = settings.max_calls if settings.speech_only else IN_PROGRESS
        if in_progress >= most:
            raise errors.Refusal(503, f"the server is full: it takes {most} speech requests")
        in_progress += 1
        try:
            with keepalive.watch(request):
                return await route.handler(planner, request)
        except OffhookError as error:
            raise planner.refusal(error) from None
        finally:
            in_progress -= 1

    async def describe(request: web.Request) -> web.Response:
        return web.json_response(text=await off_loop(_document))

    served = [web.route(r.method, r.path, allow(Allow.SPEECH, partial(handle, r))) for r in _ROUTES]
    return [*served, web.get("/openapi.json", describe)]


@cache
def _document() -> str:
    described = [route.body for route in _ROUTES if route.body]
    described += [schemas.SessionConfig, Refusal]
    _, made = models_json_schema(
        [(model, "validation") for model in described], ref_template="#/components/schemas/{model}"
    )
    paths: dict[str, dict[str, Any]] = {}
    for route in _ROUTES:
        paths.setdefault(route.path, {})[route.method.lower()] = _operation(route)
    key = {"key": {"type": "http", "scheme": "bearer"}}
    return json.dumps(
        {
            "openapi": "3.1.0",
            "info": {"title": "offhook speech API", "version": version("offhook")},
            "servers": [{"url": "."}],  # beside this document, wherever the app is mounted
            "paths": paths,
            "components": {"schemas": made["$defs"], "securitySchemes": key},
            "security": [{"key": []}, {}],
        }
    )


def _operation(route: _Route) -> dict[str, Any]:
    refused = {"application/json": {"schema": _reference(Refusal)}}
    done = {"description": "Success", "content": {kind: {} for kind in route.answers}}
    operation: dict[str, Any] = {
        "summary": route.handler.__doc__,
        "responses": {
            "200" if route.answers else "101": done,
            "default": {"description": "A refusal", "content": refused},
        },
    }
    if "{name}" in route.path:
        name = {"name": "name", "in": "path", "required": True, "schema": {"type": "string"}}
        operation["parameters"] = [name]
    if route.body:
        kind, schema = "application/json", _reference(route.body)
        if route.file:
            file = {"properties": {route.file: {"type": "string", "format": "binary"}}}
            kind, schema = "multipart/form-data", {"allOf": [schema, file]}
        operation["requestBody"] = {"required": True, "content": {kind: {"schema": schema}}}
    return operation


def _reference(model: type[BaseModel]) -> dict[str, Any]:
    return {"$ref": f"#/components/schemas/{model.__name__}"}
