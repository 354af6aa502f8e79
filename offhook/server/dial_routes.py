"""`POST /v1/calls` with JSON, which dials, and `GET /v1/calls/{id}`, which says how that went."""

from functools import partial
from typing import Annotated

from aiohttp import web
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from offhook.core.validation import problems, read_object
from offhook.http import access, bodies, clients
from offhook.http.errors import Refusal
from offhook.server.call_manager import CallManager
from offhook.server.dialer import Dialer

MAX_BODY, MAX_KEY = 128 * 1024, 255


class Order(BaseModel):
    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)

    to: Annotated[str, Field(strict=True)]
    caller: str | None = Field(None, alias="from")
    metadata: dict[str, str] | None = None
    wait: bool = False


def routes(manager: CallManager, dialer: Dialer) -> list[web.RouteDef]:
    return [web.get("/v1/calls/{id}", partial(_show, manager, dialer))]


async def create(manager: CallManager, dialer: Dialer, request: web.Request) -> web.Response:
    if access.GRANT in request or not (manager.settings.api_key or clients.current().local):
        raise Refusal(403, "dialling needs the server's own key, from --api-key")
    try:
        order = Order.model_validate(read_object(await bodies.read(request, MAX_BODY), "the body"))
    except ValidationError as error:
        first = problems(error)[0]
        raise Refusal(400, f"{first.path[0]}: {first.message}", str(first.path[0])) from None
    except ValueError as error:
        raise Refusal(400, str(error)) from None
    if len(key := request.headers.get("Idempotency-Key", "")) > MAX_KEY:
        raise Refusal(400, f"an Idempotency-Key may have at most {MAX_KEY} characters")
    placed = await dialer.place(order.to, order.caller, order.metadata or {}, key)
    if order.wait:
        await placed.settled.wait()
    location = {"Location": f"{request.rel_url.raw_path}/{placed.id}"}
    return web.json_response(placed.as_json(), status=201, headers=location)


async def _show(manager: CallManager, dialer: Dialer, request: web.Request) -> web.Response:
    placed = dialer.placed.get(id := request.match_info["id"])
    shown = placed.as_json() if placed else {"id": id}
    if id in manager.calls or not placed:
        session = manager.find(id)
        shown |= {"state": session.state, "metadata": session.call.metadata}
    return web.json_response(shown)
