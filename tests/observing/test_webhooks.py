"""Webhooks, checked by the specification's own library."""

import base64

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer
from standardwebhooks import Webhook

import offhook
from offhook.client.webrtc import Caller
from offhook.observing import webhooks
from tests.support.light import parrot
from tests.support.phone import until

SECRET = "whsec_" + base64.b64encode(bytes(range(32))).decode()


@pytest.fixture
async def backend():
    async def receive(request):
        event = Webhook(SECRET).verify(await request.read(), dict(request.headers))
        server.got.append((request.headers["webhook-id"], event))
        return web.Response(status=server.statuses.pop(0) if server.statuses else 204)

    (app := web.Application()).router.add_post("/hook", receive)
    async with TestServer(app) as server:
        server.got, server.statuses = [], []
        server.settings = {
            "webhook_url": str(server.make_url("/hook?a=1")),
            "webhook_secret": SECRET,
        }
        yield server


async def test_a_start_and_an_end_come_in_order_through_failures(light, backend, monkeypatch):
    monkeypatch.setattr(webhooks, "WAITS", (0.2, 0.2))
    backend.statuses += [500, 302]
    async with Caller((await light(**backend.settings)).url):
        pass
    await until(lambda: len(backend.got) == 4)
    ids, events = zip(*backend.got, strict=True)
    assert [event["type"] for event in events] == ["call.started"] * 3 + ["call.ended"]
    assert len(set(ids)) == 2 and events[-1]["data"]["end_reason"] == "caller"


async def test_a_stop_tries_once_more_and_a_refused_call_is_not_told(light, backend, caplog):
    def on_start(call):
        if refusing:
            raise offhook.Rejected

    refusing, server = True, await light(offhook.App(parrot, on_start=on_start), **backend.settings)
    with pytest.raises(offhook.OffhookError):
        await Caller(server.url).__aenter__()
    refusing, backend.statuses = False, [500]
    async with Caller(server.url):
        await until(lambda: "sent again" in caplog.text)
        await server.stop()
    assert [event["data"].get("end_reason") for _, event in backend.got] == [None, None, "shutdown"]


@pytest.mark.parametrize("secret", [None, "short", "whsec_c2hvcnQ=", "ü" * 40])
async def test_it_needs_a_strong_secret(light, secret):
    with pytest.raises(offhook.OffhookError, match="--webhook-secret"):
        await light(webhook_url="http://127.0.0.1:1/", webhook_secret=secret)
