"""Dialling through Twilio and Telnyx, against stand-ins for their APIs."""

import asyncio
from types import SimpleNamespace
from xml.etree import ElementTree

import pytest
from aiohttp import web
from twilio.request_validator import RequestValidator

import offhook
from offhook.runtime.answering import verdict
from tests.support.light import parrot
from tests.support.phone import FORM, KEY, START, until

PUBLIC = "https://agent.example.com"
TWILIO = {"To", "From", "Url", "Timeout", "TimeLimit", "StatusCallback", "StatusCallbackEvent"}
TELNYX = {"connection_id", "to", "from", "timeout_secs", "time_limit_secs", "webhook_url"}


@pytest.fixture(params=["twilio", "telnyx"])
async def line(request, light, http, monkeypatch):
    monkeypatch.setattr(verdict, "SILENT", 0.6)
    line = SimpleNamespace(orders=[], commands=[], ended=[], refuses=False)
    twilio = request.param == "twilio"

    async def place(request):
        order = await (request.post() if twilio else request.json())
        assert set(order) == (TWILIO if twilio else TELNYX) and request.headers["Authorization"]
        line.orders.append(order)
        if line.refuses:
            return web.json_response({"message": "unverified number"}, status=400)
        return web.json_response({"sid": "CA1"} if twilio else {"data": {"call_control_id": "CA1"}})

    async def command(request):
        order = await (request.post() if twilio else request.json())
        line.commands.append((request.match_info.get("action") or order["Status"], order))
        return web.json_response({})

    def signed(url, form):
        return {"X-Twilio-Signature": RequestValidator(KEY).compute_signature(url, form)}

    async def tell(status, cause=None):
        await until(lambda: line.orders)
        if twilio:
            url = line.orders[0]["Url" if status == "in-progress" else "StatusCallback"]
            form = FORM | {"CallStatus": status, "AnsweredBy": "human"}
            body = {"data": form, "headers": signed(url, form)}
        else:
            url, kinds = (
                line.orders[0]["webhook_url"],
                {"ringing": "initiated", "in-progress": "answered"},
            )
            payload = {"call_control_id": "CA1", "hangup_cause": cause}
            body = {
                "json": {
                    "data": {
                        "event_type": f"call.{kinds.get(status, 'hangup')}",
                        "payload": payload,
                    }
                }
            }
        response = await http.post(url.replace(PUBLIC, server.url), raise_for_status=True, **body)
        return await response.text()

    async def answer():
        markup = await tell("in-progress")
        await until(lambda: twilio or line.commands)
        url = (
            ElementTree.fromstring(markup).find("*/Stream").get("url")
            if twilio
            else line.commands[0][1]["stream_url"]
        )
        socket = await http.ws_connect(
            server.url + url.partition(".com")[2], headers=signed(url, {})
        )
        await socket.send_json(START | {"start": START["start"] | {"call_control_id": "CA1"}})
        return socket

    app = web.Application()
    app.router.add_post("/2010-04-01/Accounts/AC1/Calls.json" if twilio else "/v2/calls", place)
    app.router.add_post("/2010-04-01/Accounts/AC1/Calls/CA1.json", command)
    app.router.add_post("/v2/calls/CA1/actions/{action}", command)
    await (runner := web.AppRunner(app)).setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    own = (
        {"twilio_account_sid": "AC1", "twilio_auth_token": KEY}
        if twilio
        else {"telnyx_connection_id": "7", "telnyx_api_key": KEY}
    )
    own[f"{request.param}_api_url"] = f"http://127.0.0.1:{runner.addresses[0][1]}"
    agent = offhook.App(parrot, on_end=line.ended.append)
    server = await light(
        agent, greeting="Hi.", public_url=PUBLIC, dial_allow="+1", dial_from="+15550100", **own
    )
    line.server, line.tell, line.answer, line.twilio = server, tell, answer, twilio
    yield line
    await server.stop()
    await runner.cleanup()


async def test_a_call_rings_and_is_answered(line):
    session = line.server.calls[(await offhook.dial("+15550199")).id]
    await line.tell("ringing")
    socket = await line.answer()
    assert (await socket.receive_json())["event"] == "media"
    await socket.send_json({"event": "stop"})
    await socket.close()
    await session.finished.wait()
    assert [event["status"] for event in session.dial_events] == ["dialling", "ringing", "answered"]
    assert session.call.end_reason == "caller" and session.call.metadata["call_id"] == "CA1"
    assert session.call.metadata.get("answered_by") == ("human" if line.twilio else None)


@pytest.mark.parametrize(
    ("status", "cause"), [("busy", "user_busy"), ("no-answer", "timeout"), ("failed", "not_found")]
)
async def test_the_outcome_reaches_the_end_hook(line, status, cause):
    await offhook.dial("+15550199")
    await line.tell(status, cause)
    await until(lambda: line.ended)
    assert line.ended[0].end_reason == status.replace("-", "_") and not line.commands


async def test_a_refusal_by_the_carrier_says_why(line):
    line.refuses = True
    call = await offhook.dial("+15550199", wait=True)
    assert call.status == "failed" and "unverified number" in call.cause


async def test_a_hang_up_stops_the_ringing(line):
    call = await offhook.dial("+15550199")
    await asyncio.sleep(0)
    line.server.calls[call.id].end("api")
    await until(lambda: line.commands)
    assert line.commands[0][0] in ("completed", "hangup")
    assert "Stream" not in await line.tell("in-progress") and not line.server.calls


async def test_a_webhooks_verdict_and_direction_are_passed_on(light, http):
    server = await light()
    form = FORM | {"AnsweredBy": "machine_end_beep", "Direction": "outbound-api"}
    markup = await (await http.post(server.url + "/v1/twilio/voice", data=form)).text()
    async with http.ws_connect(
        ElementTree.fromstring(markup).find("*/Stream").get("url")
    ) as socket:
        await socket.send_json(START)
        await until(lambda: server.calls)
        (session,) = server.calls.values()
    assert (session.call.answered_by, session.call.metadata["direction"]) == (
        "voicemail",
        "outbound-api",
    )
