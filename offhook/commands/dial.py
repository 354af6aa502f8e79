"""`offhook dial`: have a running server call someone, and show the conversation."""

import argparse
import asyncio
from contextlib import suppress

from offhook.commands.flags import add_parameters, add_settings
from offhook.core.errors import OffhookError
from offhook.core.settings import Settings, secret
from offhook.core.validation import read_object

_LINES = {
    "dial": "{status}",
    "answered_by": "answered by: {who}",
    "transcript": "callee: {text}",
    "reply": "agent: {text}",
    "interruption": "agent, cut off: {heard}",
    "hangup": "ended: {reason}",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("to", metavar="NUMBER", help="such as +14155550123, or sip:USER@HOST:PORT")
    add("--url", help="the server [OFFHOOK_URL, or http://127.0.0.1:8000]")
    add("--from", dest="caller", metavar="NUMBER", help="the number that the callee sees")
    add_parameters(parser, "the call's metadata")
    add("--idempotency-key", metavar="KEY", help="a second command with it does not ring again")
    add_settings(parser, ["api_key"])


def run(options: argparse.Namespace, settings: Settings) -> int:
    return asyncio.run(_dial(options, secret(settings.api_key)))


async def _dial(options: argparse.Namespace, key: str) -> int:
    import aiohttp

    from offhook.client.dial import dial, headers, server_url

    url = server_url(options.url)
    call = await dial(
        options.to,
        from_=options.caller,
        metadata=dict(options.param),
        idempotency_key=options.idempotency_key,
        url=url,
        api_key=key,
    )
    print(call.id, flush=True)
    own = f"{url}/v1/calls/{call.id}"
    async with aiohttp.ClientSession(headers=headers(key), timeout=aiohttp.ClientTimeout()) as http:
        try:
            async with http.get(f"{own}/events") as events:
                async for line in events.content:
                    event = read_object(line[5:], "an event") if line.startswith(b"data:") else {}
                    said = event.get("final", True) and event.get("text", True)
                    if said and event.get("type") in _LINES:
                        print(_LINES[event["type"]].format_map(event), flush=True)
            async with http.get(own) as response:
                outcome = await response.json()
        except aiohttp.ClientError:
            raise OffhookError("the server went away during the call") from None
        except asyncio.CancelledError:  # Ctrl-C hangs up
            with suppress(aiohttp.ClientError):
                (await http.delete(own)).close()
            raise
    if (status := outcome.get("status")) != "answered":
        raise OffhookError(
            f"the call was not answered: {status} ({outcome.get('cause') or 'no cause'})"
        )
    return 0
