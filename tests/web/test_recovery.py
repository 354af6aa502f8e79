"""The client module in Chromium, when its network fails or changes."""

import asyncio
import os
import subprocess
import sys
from pathlib import Path

import pytest
from playwright.async_api import async_playwright

import offhook
from offhook.http.tokens import TokenIssuer
from tests.support import cluster
from tests.support.browser import (  # noqa: F401
    CHROMIUM,
    ENERGY,
    QUIET,
    emptied,
    needs_chromium,
    until,
    visit,
)
from tests.support.calls import STORY, teller
from tests.support.cluster import needs_haproxy, speech_url  # noqa: F401
from tests.support.firefox import FIREFOX, firefox
from tests.support.namespaces import CALLER, CLOUD, Internet, program
from tests.support.webrtc import cut, server_peer

# ruff: noqa: F811

pytestmark = needs_chromium

KEY = cluster.KEY
CALL = """async (options) => {
  const { Call } = await import("/web/offhook.js");
  Object.assign(window, { call: new Call(), statuses: [], events: [], ended: null });
  window.texts = (kind) => events.filter(({ type }) => type === kind).map(({ text }) => text);
  call.addEventListener("status", ({ detail }) => statuses.push(detail.status));
  call.addEventListener("message", ({ detail }) => events.push(detail));
  call.addEventListener("ended", ({ detail }) => (ended = detail.error?.cause ?? detail.by));
  await call.connect(options);
}"""
RECOVERED = ["connecting", "connected", "reconnecting", "connected"]
ALL_CLOSED = "peers.every((peer) => peer.signalingState === 'closed')"
# The module takes its present connection for dead, though the server can still use it.
DOUBT = "() => { peers.at(-1).getReceivers()[0].getStats = async () => new Map(); }"
SOUNDED = """(stats) => [...stats.values()]
  .some(({ type, bytesReceived }) => type === "inbound-rtp" && bytesReceived > 1000)"""
COUNTER = f"""
import offhook
from offhook.server.load_gauge import LoadGauge
from offhook.testing import ScriptedChat
from offhook.testing.speech import ToldRecogniser, ToneVoice

async def agent(call, said):
    yield f"{{said}} is message {{sum(each['role'] == 'user' for each in call.history)}}"

LoadGauge.shortage = None
engines = dict(recogniser=ToldRecogniser(), synthesizer=ToneVoice(), chat=ScriptedChat())
offhook.serve(agent, **engines, greeting="", host="0.0.0.0", public_ip="{CLOUD}", api_key="{KEY}")
"""


async def called(visit, server, **options):
    page = await visit(server.url + "/healthz")
    await page.evaluate(CALL, {"microphone": False, **options})
    return page


def token():
    return TokenIssuer(KEY).issue(600, {})[0]


async def test_a_reply_goes_on_over_a_new_connection(light, visit):
    server = await light(teller, api_key=KEY)
    page = await called(visit, server, token=token())
    (session,) = server.calls.values()
    await page.evaluate("call.sendText('A story.')")
    await until(page, "texts('word').length > 0")
    cut(server_peer(server))
    await until(page, "texts('reply')", [STORY])
    assert await page.evaluate("texts('word').join('')") == STORY
    assert await page.evaluate("statuses") == RECOVERED
    assert await page.evaluate("peers.map((peer) => peer.signalingState)") == ["closed", "stable"]
    assert await page.evaluate(ENERGY) > 0.001
    assert list(server.calls.values()) == [session]
    await page.evaluate("call.hangUp()")
    await emptied(server)
    assert session.call.end_reason == "caller"


async def test_messages_sent_in_the_gap_arrive_once_and_in_order(light, visit):
    got = []
    server = await light(offhook.App(teller, on_app=lambda call, data: got.append(data)))
    page = await called(visit, server)
    await page.evaluate("call.sendApp(0)")
    for gap in (1, 2):
        await until(page, "call.unsent", [])
        cut(server_peer(server))
        await page.evaluate(
            f"call.sendApp({gap}); call.sendText('Gap {gap}'); call.sendApp(-{gap})"
        )
        await until(page, "texts('reply').length", gap)
    assert got == [0, 1, -1, 2, -2]
    assert await page.evaluate("texts('transcript')") == ["Gap 1", "Gap 2"]


async def test_events_that_both_connections_bring_come_once(light, visit):
    story = "Word " * 40 + "end."

    async def agent(call, said):
        yield story

    async def slowly(route):
        words = await page.evaluate("texts('word').length")
        await until(page, f"texts('word').length > {words + 2}")
        await route.continue_()

    page = await called(visit, await light(agent))
    await page.route("**/resume", slowly)
    await page.evaluate("call.sendText('Go.')")
    await page.evaluate(DOUBT)
    await until(page, "texts('reply')", [story])
    assert await page.evaluate("texts('word').join('')") == story
    assert await page.evaluate("statuses") == RECOVERED


async def test_the_microphone_and_mute_carry_over(light, visit):
    server = await light()
    page = await called(visit, server, microphone=True)
    await page.evaluate("call.muted = true")
    cut(server_peer(server))
    await until(page, "statuses", RECOVERED)
    await until(page, "peers.at(-1).getSenders()[0].track === tracks[0] && !tracks[0].enabled")
    (session,), loud = server.calls.values(), asyncio.Event()
    session.push_audio = lambda audio: abs(audio).max() > 0.01 and loud.set()
    await page.evaluate("call.muted = false")
    await asyncio.wait_for(loud.wait(), 30)


async def test_the_old_connection_may_come_back_first(light, visit):
    server = await light()
    page = await called(visit, server)
    await page.route("**/resume", lambda route: route.abort())
    async with page.expect_event("requestfailed", lambda request: "resume" in request.url):
        mend = cut(server_peer(server))
    mend()
    await until(page, "statuses", RECOVERED)
    await page.evaluate("call.sendText('hi')")
    await until(page, "texts('reply')", ["You said hi"])
    assert await page.evaluate("peers[0].connectionState") == "connected"


async def test_a_network_that_stays_away_drops_the_call_on_both_sides(light, visit):
    server = await light()
    server.manager.limits.webrtc_return = 3
    page = await called(visit, server)
    (session,) = server.calls.values()
    await page.route("**/resume", lambda route: route.abort())
    cut(server_peer(server))
    await until(page, "ended", "dropped")
    await emptied(server)
    assert session.call.end_reason == "dropped"
    assert await page.evaluate("statuses") == [*RECOVERED[:3], "ended"]
    assert await page.evaluate(ALL_CLOSED)


async def test_hanging_up_while_reconnecting_ends_the_call(light, visit):
    server, offers = await light(), asyncio.Queue()
    page = await called(visit, server)
    (session,) = server.calls.values()
    await page.route("**/resume", lambda route: offers.put_nowait(route))
    cut(server_peer(server))
    offer = await offers.get()
    await page.evaluate("call.hangUp()")
    await emptied(server)
    await offer.continue_()
    assert session.call.end_reason == "caller"
    assert await page.evaluate(f"ended === 'caller' && {ALL_CLOSED}")


@needs_haproxy
async def test_the_balancer_leads_each_new_offer_to_the_calls_node(tmp_path, speech_url, visit):
    async with cluster.cluster(tmp_path, speech_url) as nodes:
        page = await called(visit, nodes, token=token())
        for moves in (1, 2, 3):  # by turns, one would reach the other node and get 404
            await page.evaluate(DOUBT)
            await until(page, "statuses", RECOVERED[:2] + RECOVERED[2:] * moves)
        await page.evaluate("call.sendText('Hello.')")
        await until(page, "texts('reply')", ["Hello."])
        await page.evaluate("call.hangUp()")


@pytest.fixture
def internet():
    """With a server in it. The test runs on the caller's machine."""
    if sys.platform != "linux" or os.geteuid() != 0 or not (program("ip") and program("nft")):
        pytest.skip("needs root on Linux, with iproute2 and nftables")
    with Internet() as internet:
        try:
            internet.build()
            internet.rules()
        except (PermissionError, subprocess.CalledProcessError):
            pytest.skip("this machine allows no network namespaces with NAT")
        how = {"cwd": Path(__file__).parents[2], "stdout": subprocess.PIPE}
        internet.start("server", sys.executable, "-c", COUNTER, **how).stdout.readline()
        with internet.inside("caller"):
            yield internet


async def change_address(internet, page):
    await page.goto(f"http://{CLOUD}:8000/")
    await page.evaluate(f"({CALL})({{ microphone: false, token: '{token()}' }})")
    await page.evaluate("call.sendText('One')")
    await until(page, "texts('reply').join()", "One is message 1")
    await asyncio.sleep(4)  # neither side may take silence for a lost network
    assert await page.evaluate("statuses.length + ' ' + texts('hold').length") == "2 0"

    internet._ip("caller", f"address del {CALLER}/24 dev up0")
    await until(page, "call.status", "reconnecting")
    await page.evaluate("call.sendText('Two')")
    internet._ip("caller", "address add 192.168.1.77/24 dev up0")
    internet._ip("caller", "route add default via 192.168.1.1")
    await until(page, "texts('reply').join()", "One is message 1,Two is message 2")
    assert await page.evaluate("statuses.join()") == ",".join(RECOVERED)
    assert await page.evaluate(f"call.stats().then({SOUNDED})")


async def test_chromium_loses_its_address_behind_a_nat_and_gets_another(internet):
    flags = [flag.replace("127.0.0.1", CLOUD) for flag in QUIET]
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=CHROMIUM, args=flags)
        await change_address(internet, await browser.new_page())
        await browser.close()


@pytest.mark.skipif(not FIREFOX, reason="needs Firefox")
async def test_firefox_loses_its_address_behind_a_nat_and_gets_another(internet, tmp_path):
    async with firefox(tmp_path) as tab:
        await change_address(internet, tab)
