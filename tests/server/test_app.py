"""`create_app`, mounted in a user's own aiohttp application."""

import asyncio
import logging
import signal
import threading
from contextlib import AsyncExitStack
from types import SimpleNamespace

import aiohttp
import pytest
from aiohttp import web
from playwright.async_api import expect

import offhook
from offhook.client.webrtc import Caller
from offhook.core.errors import OffhookError
from offhook.testing import ScriptedChat
from offhook.testing.speech import ToldRecogniser, ToneVoice
from tests.support import browser
from tests.support.access import KEY, bearer, dial, issued  # noqa: F401
from tests.support.browser import visit  # noqa: F401
from tests.support.light import parrot
from tests.support.phone import until
from tests.support.standin_carrier import Carrier

# ruff: noqa: F811

PREFIX = "/api/v1/voice"
STRANGER = {"X-Forwarded-For": "203.0.113.7"}


def light_app(agent=parrot, **more):
    fakes = {"synthesizer": ToneVoice(), "recogniser": ToldRecogniser(), "chat": ScriptedChat()}
    return offhook.create_app(agent, **fakes | {"greeting": ""} | more)


@pytest.fixture
async def host(tmp_path, monkeypatch):
    """Runs an application with aiohttp's defaults. `url` is offhook's, and `root` the site's."""
    monkeypatch.setenv("OFFHOOK_TOKEN_DIR", str(tmp_path))

    async def host(app, prefix=""):
        runner = web.AppRunner(app)
        await runner.setup()
        running.push_async_callback(runner.cleanup)
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        root = f"http://127.0.0.1:{runner.addresses[0][1]}"
        return SimpleNamespace(root=root, url=root + prefix, stop=running.aclose)

    async with AsyncExitStack() as running:
        yield host


@pytest.fixture
def mount(host):
    async def home(request):
        return web.Response(text="the site's own")

    async def mount(agent=parrot, **more):
        site = web.Application()
        site.add_routes([web.get("/", home), web.get("/v1/calls", home)])
        site.add_subapp(PREFIX, light_app(agent, **more))
        return await host(site, PREFIX)

    return mount


async def test_it_takes_a_spoken_call_with_the_embedded_models(host, say, monkeypatch):
    monkeypatch.setenv("OFFHOOK_STT_MODEL", "openai/whisper-tiny")
    app = web.Application()
    app.add_subapp("/voice", offhook.create_app(parrot, greeting=""))
    site = await host(app, "/voice")
    async with Caller(site.url) as caller:
        await caller.play(await say("Can you tell me about tomorrow morning?", rate=48000))
        assert "tomorrow morning" in (await caller.next("reply"))["text"].lower()
        await caller.audible()


async def test_it_runs_as_the_only_application(host):
    async with Caller((await host(light_app())).url) as caller:
        caller.send({"type": "text", "text": "hello"})
        assert (await caller.next("reply"))["text"] == "You said hello"


@pytest.mark.skipif(not browser.CHROMIUM, reason="needs Chromium on PATH")
@pytest.mark.parametrize("slash", ["/", ""])
async def test_the_page_calls_with_a_token_and_hangs_up(mount, http, visit, slash):
    calls = []
    site = await mount(offhook.App(parrot, on_start=calls.append), api_key=KEY)
    page = await browser.quiet_call(visit, f"{site.url}{slash}#token={await issued(http, site)}")
    await browser.write(page, "hello")
    await expect(page.locator(".agent:not(.live) .heard")).to_have_text("You said hello")
    assert await page.evaluate(browser.ENERGY) > 0.01
    await browser.press(page, "Hang up")
    await until(lambda: calls[0].end_reason == "caller")


async def test_the_key_guards_offhooks_routes_and_no_others(mount, http):
    site = await mount(api_key=KEY)
    for path in ("/", "/v1/calls"):
        assert await (await http.get(site.root + path)).text() == "the site's own"
    assert (await http.get(site.root + "/nowhere")).status == 404
    for path, status in {"/": 200, "/readyz": 200, "/v1/calls": 401, "/metrics": 401}.items():
        assert (await http.get(site.url + path, headers=STRANGER)).status == status
        assert (await http.get(site.url + path, headers=STRANGER | bearer(KEY))).status == 200


async def test_a_route_that_declares_nothing_needs_the_key(host, http):
    async def added(request):
        return web.Response()

    app = light_app(api_key=KEY)
    app.router.add_get("/added", added)
    site = await host(app)
    for given, status in {"": 401, await issued(http, site): 401, KEY: 200}.items():
        assert (await http.get(site.url + "/added", headers=bearer(given))).status == status


async def test_the_speech_api_speaks_over_http_and_a_socket(mount, http):
    url = (await mount(api_key=KEY)).url + "/v1/audio/speech"
    assert (await http.post(url, json={"input": "Hello."})).status == 401
    spoken = await http.post(url, json={"input": "Hello."}, headers=bearer(KEY))
    assert (await spoken.read()).startswith(b"RIFF")
    async with http.ws_connect(url + "/stream", headers=bearer(KEY)) as socket:
        await socket.send_json({"type": "session.config"})
        await socket.send_json({"type": "input.text", "text": "Hello."})
        await socket.send_json({"type": "input.done"})
        assert (await socket.receive_json())["type"] == "audio.start"
        assert await socket.receive_bytes()


async def test_a_token_starts_one_call_and_hangs_up_at_its_location(mount, http, dial):
    site = await mount(api_key=KEY)
    token = await issued(http, site)
    location = (await dial(site, token)).headers["Location"]
    assert location.startswith(f"{PREFIX}/v1/calls/call_")
    assert (await dial(site, token)).status == 401
    assert (await http.delete(site.root + location, headers=bearer(token))).status == 204


async def test_realtime_takes_a_client_secret_from_any_site(mount, http, dial):
    site, origin = await mount(api_key=KEY), {"Origin": "https://a.example"}
    url = site.url + "/v1/realtime"
    made = await http.post(f"{url}/client_secrets", headers=bearer(KEY))
    secret = (await made.json())["value"]
    preflight = await http.options(f"{url}/calls", headers=origin)
    assert preflight.headers["Access-Control-Allow-Origin"] == "https://a.example"
    location = (await dial(site, secret, "/v1/realtime/calls", origin)).headers["Location"]
    assert (await http.post(f"{site.root}{location}/hangup", headers=bearer(secret))).ok
    async with http.ws_connect(url, headers=bearer(KEY)) as socket:
        assert (await socket.receive_json())["type"] == "session.created"


@pytest.mark.parametrize("kind", ["twilio", "texml"])
async def test_a_carriers_signed_urls_and_its_way_back_from_a_transfer(mount, http, kind):
    async def operator(call, said):
        await call.transfer("+15550111")
        yield "Sorry."

    async with Carrier(kind, http) as carrier:
        site = await mount(operator, **carrier.settings)
        await carrier.call(site)
        await carrier.press("0#")
        carrier.outcomes.put_nowait("busy")
        await until(lambda: carrier.streams == 2 and carrier.frames)
        assert carrier.dialled == ["+15550111"]


@pytest.mark.parametrize("path", ["/", "/readyz", "/v1/calls", "/v1/twilio/stream", "/nowhere"])
async def test_with_no_key_only_this_machine_is_served(mount, http, path):
    site = await mount()
    for headers in (STRANGER, {"Host": "203.0.113.1"}, {"Host": "a.example"}):
        refused = await http.get(site.url + path, headers=headers)
        assert refused.status == 403 and "--api-key" in await refused.text()
        assert (await http.get(site.root, headers=headers)).status == 200


async def test_strangers_need_a_long_key_or_an_invitation(mount, http):
    short, public = await mount(api_key="short"), await mount(public_without_key=True)
    refused = await http.get(short.url + "/v1/calls", headers=STRANGER | bearer("short"))
    assert refused.status == 403 and "too short" in await refused.text()
    assert (await http.get(public.url + "/v1/calls", headers=STRANGER)).status == 200


@pytest.mark.parametrize("setting", [{"port": 80}, {"tls_cert": "cert.pem"}, {"nodes": 2}])
def test_the_settings_of_a_listener_are_refused(setting):
    with pytest.raises(OffhookError, match=f"create_app takes no {next(iter(setting))}"):
        light_app(**setting)


async def test_a_listeners_variables_are_not_for_it(mount, http, monkeypatch):
    monkeypatch.setenv("OFFHOOK_HOST", "0.0.0.0")
    assert (await http.get((await mount()).url + "/readyz")).ok


async def test_the_hosts_shutdown_ends_calls_and_sockets_and_frees_the_threads(mount, http):
    ended, threads = [], set(threading.enumerate())
    site = await mount(offhook.App(parrot, on_end=ended.append))
    async with (
        Caller(site.url) as caller,
        http.ws_connect(site.url + "/v1/audio/speech/stream") as idle,
    ):
        await asyncio.wait_for(site.stop(), 30)  # aiohttp would wait a minute for the socket
        assert (await caller.next("hangup"))["reason"] == "shutdown"
        assert (await idle.receive()).type is not aiohttp.WSMsgType.TEXT
    assert [call.end_reason for call in ended] == ["shutdown"]
    started = set(threading.enumerate()) - threads
    await until(lambda: all("asyncio" in each.name or not each.is_alive() for each in started))


async def test_a_start_up_that_fails_says_why_and_leaves_nothing(mount, tmp_path):
    factory = logging.getLogRecordFactory()
    with pytest.raises(OffhookError, match=r"missing\.onnx"):
        await mount(synthesizer=None, voice=str(tmp_path / "missing.onnx"))
    assert logging.getLogRecordFactory() is factory


async def test_speech_stops_when_its_client_leaves(mount, http):
    begun, stopped = asyncio.Event(), asyncio.Event()

    class Stalled(ToneVoice):
        async def stream(self, clauses, options):
            async for delta in super().stream(clauses, options):
                if "Wait" in self.clauses[-1][0]:
                    begun.set()
                    try:
                        await asyncio.Event().wait()
                    finally:
                        stopped.set()
                yield delta

    site = await mount(synthesizer=Stalled())
    asking = asyncio.create_task(http.post(site.url + "/v1/audio/speech", json={"input": "Wait."}))
    await begun.wait()
    asking.cancel()
    await asyncio.wait_for(stopped.wait(), 20)


async def test_the_hosts_logging_and_signals_stay_and_get_no_callers_words(mount, caplog):
    def process():
        loggers = [logging.getLogger(name) for name in ("", "offhook", "aiohttp")]
        signals = [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)]
        return signals, [(each.level, each.propagate, list(each.handlers)) for each in loggers]

    async def failing(call, said):
        logging.getLogger("site").warning("heard %s", said)
        raise ValueError(said)
        yield

    before, factory = process(), logging.getLogRecordFactory()
    site = await mount(failing)
    async with Caller(site.url) as caller:
        caller.send({"type": "text", "text": "rosebud"})
        await caller.next("error")
    logging.getLogger("aiohttp.server").error("the site's own: 'quoted'")
    assert process() == before
    await site.stop()
    assert logging.getLogRecordFactory() is factory
    assert {"heard rosebud", "the site's own: 'quoted'"} <= set(caplog.messages)
    ours = [each for each in caplog.records if each.name.startswith("offhook")]
    text = "".join(map(logging.Formatter().format, ours))
    assert "ValueError" in text and "rosebud" not in text
