"""`offhook.dial`: have a server place a call."""

import asyncio
import os
import sys
from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any

import aiohttp

from offhook.core.errors import OffhookError
from offhook.core.settings import Settings, secret
from offhook.core.validation import read_object
from offhook.engines.service import error_message
from offhook.http.listener import local_url


@dataclass(frozen=True)
class Dialled:
    """What `dial` returns: the call's `id`, `status` and `cause`."""

    id: str
    status: str
    """`dialling`, `ringing`, and then `answered`, `busy`, `no_answer`, `failed` or `cancelled`."""
    cause: str | None = None


async def dial(
    to: str,
    *,
    from_: str | None = None,
    metadata: Mapping[str, str] | None = None,
    idempotency_key: str | None = None,
    wait: bool = False,
    url: str | None = None,
    api_key: str | None = None,
) -> Dialled:
    """Call a number or a SIP address. With `wait`, return once it is answered or will not be.

    The server is the one at `url`, or else the one in this process, at OFFHOOK_URL, or on this
    machine. A refusal raises `OffhookError`.
    """
    texts = {str(name): str(value) for name, value in (metadata or {}).items()}
    running = getattr(sys.modules.get("offhook.server.dialer"), "running", ())
    if running and not url:

        async def place() -> dict[str, Any]:
            placed = await running[-1].place(to, from_, texts, idempotency_key)
            if wait:
                await placed.settled.wait()
            return dict(placed.as_json())

        answer = await asyncio.wrap_future(
            asyncio.run_coroutine_threadsafe(place(), running[-1].loop)
        )
    else:
        order = {"to": to, "from": from_, "metadata": texts, "wait": wait}
        answer = await _post(server_url(url), order, headers(api_key), idempotency_key)
    return Dialled(**{each.name: answer.get(each.name) for each in fields(Dialled)})  # type: ignore[arg-type]


def server_url(given: str | None) -> str:
    settings = Settings.checked()
    url = (
        given or os.environ.get("OFFHOOK_URL") or local_url(settings, settings.host, settings.port)
    )
    return (url if "://" in url else f"http://{url}").strip().rstrip("/")


def headers(api_key: str | None) -> dict[str, str]:
    key = api_key or secret(Settings.checked().api_key)
    return {"Authorization": f"Bearer {key}"} if key else {}


async def _post(url: str, order: object, own: dict[str, str], key: str | None) -> dict[str, Any]:
    own |= {"Idempotency-Key": key} if key else {}
    timeout = aiohttp.ClientTimeout(sock_connect=10, total=700)
    try:
        async with aiohttp.request(
            "POST",
            f"{url}/v1/calls",
            json=order,
            headers=own,
            timeout=timeout,
            allow_redirects=False,
        ) as response:
            text = await response.text(errors="replace")
        if response.status != 201:
            why = " ".join(error_message(text).split())[:300]
            raise OffhookError(f"the server refused to dial ({response.status}): {why}")
        return read_object(text, "the server's answer")
    except aiohttp.ClientConnectorError as error:
        raise OffhookError(f"cannot reach the server at {error.host}:{error.port}") from None
    except (aiohttp.ClientError, TimeoutError, ValueError) as error:
        raise OffhookError(f"the call may not have been placed: {type(error).__name__}") from None
