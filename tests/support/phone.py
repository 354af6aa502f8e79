"""An agent, messages and a carrier's API for tests of phone calls."""

import asyncio
from types import SimpleNamespace

import aiohttp
import pytest
from aiohttp import web

KEY = "k" * 32
STORY = "One two three four five six seven eight nine ten eleven twelve."
FORM = {"CallSid": "CA1", "AccountSid": "AC1", "From": "+15550100", "To": "+15550199", "Zip": ""}
START = {"event": "start", "streamSid": "MZ1", "start": {"callSid": "CA1", "accountSid": "AC1"}}


async def agent(call, said):
    if said == "9":
        call.hang_up()
    yield {"1": STORY, "4*2": "Got them.", "9": "Thanks and goodbye."}.get(said, f"Heard {said}")


async def until(condition):
    async with asyncio.timeout(30):
        while not condition():
            await asyncio.sleep(0.01)


def press(caller, keys):
    for key in keys:
        caller.send({"type": "dtmf", "digit": key})


async def keys(stream, digits):
    for digit in digits:
        await stream.send_json({"event": "dtmf", "dtmf": {"digit": digit}})


async def upgrade(http, url, headers=None):
    try:
        async with http.ws_connect(url, headers=headers):
            return 101
    except aiohttp.WSServerHandshakeError as error:
        return error.status


@pytest.fixture
async def api():
    """A carrier's API, which gives one answer to everything."""

    async def handle(request):
        api.requests.append(dict(await request.post()))
        return web.json_response(api.body, status=api.status)

    api, app = SimpleNamespace(requests=[], status=200, body={}), web.Application()
    app.router.add_post("/{path:.*}", handle)
    await (runner := web.AppRunner(app)).setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    url = f"http://127.0.0.1:{runner.addresses[0][1]}"
    api.settings = {"twilio_api_url": url, "telnyx_api_url": url}
    yield api
    await runner.cleanup()
