"""The phone page and its client module, in headless Chromium against a real server."""

import asyncio
import re

import numpy as np
import pytest
from aiortc import RTCPeerConnection
from playwright.async_api import expect

from offhook.http.tokens import TokenIssuer
from offhook.media import files
from tests.support.browser import (  # noqa: F401
    CHROMIUM,
    ENERGY,
    WATCH,
    emptied,
    needs_chromium,
    notice,
    press,
    quiet_call,
    status,
    visit,
    write,
)

# ruff: noqa: F811

ALL_CLOSED = """peers.every((peer) => peer.signalingState === "closed")
  && tracks.every((track) => track.readyState === "ended")"""
STORY = "Once there was a lighthouse on a rock. " + "Every night the keeper climbed up. " * 8

pytestmark = needs_chromium


async def parrot(call, said):
    yield STORY if "story" in said else f"You said: {said}"


async def test_a_spoken_call(serve, say, visit, tmp_path):
    async def forecaster(call, said):
        yield "It will be sunny all day, with a light wind."

    server = await serve(forecaster)
    question = await say("Can you tell me about tomorrow morning?", rate=16000)
    silence = np.zeros(3 * 16000, np.float32)  # the file plays before the call is connected
    files.write(tmp_path / "caller.wav", np.concatenate([silence, question, silence]), 16000)
    page = await visit(server.url, wav=tmp_path / "caller.wav")
    await press(page, "Call")

    await expect(page.locator(".caller .heard")).to_have_text(re.compile("tomorrow morning", re.I))
    caption = page.locator(".agent:not(.live) .heard")
    await expect(caption).to_have_text("It will be sunny all day, with a light wind.")
    assert await page.evaluate(ENERGY) > 0.01
    await expect(page.locator("#timer")).to_have_text(re.compile(r"\d:\d\d"))

    await page.locator(".latency summary").click()
    figures = await page.locator(".latency :is(.total, .stage)").all_inner_texts()
    total, *stages = (int(re.sub(r"\D", "", figure)) for figure in figures)
    assert len(stages) == await page.locator(".bar span").count() == 5
    assert total > 0
    assert sum(stages) == pytest.approx(total, abs=5)
    await expect(page.locator("#legend")).to_be_visible()
    await expect(page.locator(".why:visible").last).to_contain_text("ms of silence")
    for lane in ("Pause", "Recogniser", "Voice", "First sound"):
        await expect(page.locator(".lane", has_text=lane).last).to_be_visible()

    await press(page, "Hang up")
    await emptied(server)
    assert await page.evaluate(ALL_CLOSED)


async def test_typing_starts_a_call_and_markup_stays_text(serve, visit):
    page = await visit((await serve(parrot)).url)
    markup = "<img src=x onerror=alert(1)> &amp; <b>hello</b>"
    await write(page, markup)
    await expect(page.locator(".caller .heard")).to_have_text(markup)
    await expect(page.locator(".agent:not(.live) .heard")).to_contain_text("hello")
    assert await page.locator("#transcript :is(img, b)").count() == 0
    assert await page.evaluate("tracks.length") == 0


async def test_a_cut_caption_shows_what_was_heard(serve, visit):
    page = await quiet_call(visit, (await serve(parrot)).url)
    await write(page, "Tell me a story.")
    story = page.locator(".agent").first
    await expect(story).to_contain_text("Once there was")
    await expect(page.locator("#status")).to_have_text("Agent is speaking")
    await write(page, "Stop.")
    await expect(story.locator(".cut")).to_be_visible()
    heard = await story.locator(".heard").text_content()
    unheard = await story.locator(".unheard").text_content()
    assert heard.startswith("Once there was")
    assert unheard.strip()
    assert STORY.replace(" ", "").startswith((heard + unheard).replace(" ", ""))
    await expect(page.locator(".agent").last).to_contain_text("You said: Stop.")


async def test_mute_outlasts_a_change_of_microphone(serve, visit):
    page = await visit((await serve(parrot)).url)
    await press(page, "Call")
    await status(page, "connected")
    await press(page, "Mute")
    await page.get_by_label("Microphone").select_option(index=1)
    await page.wait_for_function("() => peers[0].getSenders()[0].track === tracks[1]")
    states = "tracks.map((track) => [track.readyState, track.enabled])"
    assert await page.evaluate(states) == [["ended", False], ["live", False]]
    await press(page, "Mute")
    assert await page.evaluate("tracks[1].enabled && tracks[1].getSettings().echoCancellation")


async def test_a_denied_microphone_offers_typing(serve, visit):
    server = await serve(parrot)
    page = await visit(server.url, allow=False)
    await press(page, "Call")
    await notice(page, "The microphone is blocked")
    assert not server.calls
    await press(page, "Type instead")
    await write(page, "Hello.")
    await expect(page.locator(".agent:not(.live) .heard")).to_have_text("You said: Hello.")
    assert await page.evaluate(ENERGY) > 0.001


async def test_an_insecure_page_says_so(serve, visit):
    server = await serve(parrot, allow_hosts="phone.test", public_without_key=True)
    page = await visit(server.url.replace("127.0.0.1", "phone.test"))
    await press(page, "Dismiss")
    await press(page, "Call")
    await notice(page, "needs a secure page")


async def test_a_key_is_asked_for_or_taken_from_the_address(serve, visit):
    server = await serve(parrot, api_key="open+sesame")
    page = await visit(server.url)
    await write(page, "Hello.")
    await notice(page, "needs a key")
    await expect(page.get_by_label("Message")).to_have_value("Hello.")
    await page.get_by_placeholder("Key").fill("wrong")
    await press(page, "Use key")
    await notice(page, "That key was refused")
    await page.get_by_placeholder("Key").fill("open+sesame")
    await press(page, "Use key")
    await status(page, "connected")

    await page.goto("about:blank")
    await emptied(server)
    await page.goto(f"{server.url}#key=open+sesame")
    await press(page, "Call")
    await status(page, "connected")
    assert "sesame" not in await page.evaluate("location.href")


async def test_a_token_is_taken_from_the_address_and_a_stale_one_says_so(light, visit):
    server = await light(api_key="k" * 32, max_call_length=2)
    good, stale = (TokenIssuer("k" * 32).issue(life, {"name": "Ada"})[0] for life in (600, -1))
    page = await visit(f"{server.url}#token={good}")
    assert await page.evaluate("location.hash") == ""
    await write(page, "Hello.")
    await notice(page, "reached its time limit")
    for token, message in [(stale, "This link has expired"), (good[:-9], "link doesn’t work")]:
        await page.goto(f"{server.url}#token={token}")
        await page.wait_for_function("() => !location.hash")
        await press(page, "Call")
        await notice(page, message)
        assert await page.evaluate(ALL_CLOSED)


async def test_a_full_server_can_be_tried_again(serve, visit):
    server = await serve(parrot, max_calls=1)
    first = await quiet_call(visit, server.url)
    second = await visit(server.url)
    await press(second, "Call")
    await notice(second, "can’t take a call yet")
    assert await second.evaluate(ALL_CLOSED)
    await press(first, "Hang up")
    await emptied(server)
    await press(second, "Try again")
    await status(second, "connected")


async def test_a_dropped_line_can_be_called_again(serve, visit, monkeypatch):
    peers = []
    answer = RTCPeerConnection.createAnswer
    monkeypatch.setattr(RTCPeerConnection, "createAnswer", lambda p: peers.append(p) or answer(p))
    page = await quiet_call(visit, (await serve(parrot)).url)
    await peers[0].close()
    await notice(page, "The line dropped")
    assert await page.evaluate(ALL_CLOSED)
    await press(page, "Try again")
    await status(page, "connected")


async def test_a_line_that_has_gone_quiet_reads_reconnecting_until_it_is_back(light, visit):
    page = await quiet_call(visit, (await light()).url)
    await page.route("**/resume", lambda route: route.abort())
    await page.evaluate("() => { peers[0].getReceivers()[0].getStats = async () => new Map(); }")
    await expect(page.locator("#status")).to_have_text("Reconnecting…")
    await expect(page.locator("#call")).to_have_text("Hang up")
    await page.evaluate("delete peers[0].getReceivers()[0].getStats")
    await expect(page.locator("#status")).to_have_text("Type to talk")


async def test_the_server_hangs_up_and_goes_away(serve, visit):
    server = await serve(parrot)
    page = await quiet_call(visit, server.url)
    await server.stop()
    await notice(page, "The server is shutting down")
    await press(page, "Call again")
    await notice(page, "Can’t reach the server")


async def test_hanging_up_while_connecting_deletes_the_call(serve, visit):
    server = await serve(parrot)
    page = await visit(server.url)
    offers = asyncio.Queue()
    await page.route("**/v1/calls", lambda route: offers.put_nowait(route))
    await press(page, "Call")
    offer = await offers.get()
    await press(page, "Hang up")
    assert await page.evaluate(ALL_CLOSED)
    async with page.expect_response(lambda reply: reply.request.method == "DELETE") as deleted:
        await offer.continue_()
    assert (await deleted.value).status == 204
    await emptied(server)
    await expect(page.get_by_role("alert")).to_be_hidden()


async def test_a_page_on_another_site_is_told_what_it_lacks(light, visit):
    page = await visit((await light()).url + "/healthz")
    dial = """async (url) => {
      const { Call } = await import(`${url}/web/offhook.js`);
      return new Call().connect({ microphone: false }).catch((error) => error.message);
    }"""
    origin = await page.evaluate("location.origin")
    assert f"--allow-origins lacks {origin}" in await page.evaluate(dial, (await light()).url)
    assert await page.evaluate(dial, (await light(allow_origins=origin)).url) is None


async def test_a_path_prefix_needs_no_slash(light, visit):
    server = await light(api_key="k" * 32)
    page = await visit(server.url + "/healthz")

    async def proxy(route):
        path = route.request.url.partition("/voice")[2]
        await route.fulfill(response=await route.fetch(url=server.url + path))

    await page.route(re.compile("/voice"), proxy)
    await page.route(f"{server.url}/web/*", lambda route: route.abort())
    await page.goto(f"{server.url}/voice#key={'k' * 32}", wait_until="commit")
    await expect(page).to_have_url(f"{server.url}/voice/")
    await write(page, "hello")
    await expect(page.locator(".agent:not(.live) .heard")).to_have_text("You said hello")


async def test_the_module_gives_causes(serve, visit):
    page = await visit((await serve(parrot)).url)
    unanswered = []
    await page.route("**/silent/v1/calls", lambda route: unanswered.append(route))
    causes = await page.evaluate("""async () => {
      const { Call } = await import("./web/offhook.js");
      const cause = async (act) => { try { await act(new Call()); } catch (e) { return e.cause; } };
      return Promise.all([
        (call) => call.connect({ microphone: "no such device" }),
        (call) => call.connect({ url: "silent", timeoutMs: 1500 }),
        (call) => call.connect({ url: "nowhere" }),
        (call) => Promise.all([call.connect(), call.hangUp()]),
        (call) => call.sendDtmf("12"),
        (call) => call.sendText("a".repeat(4001)),
      ].map(cause));
    }""")
    for route in unanswered:
        await route.abort()
    assert causes == ["microphone-missing", "timeout", "refused", "cancelled", "invalid", "invalid"]
    await page.wait_for_function(f"() => {ALL_CLOSED}")


async def test_the_transcript_is_bounded_and_withdraws_empty_turns(serve, visit):
    page = await visit((await serve(parrot)).url)
    await page.evaluate("""async () => {
      const { Captions } = await import("./web/captions.js");
      const transcript = new Captions(document.getElementById("transcript"), () => {});
      for (let turn = 1; turn <= 300; turn++) {
        transcript.show({ type: "transcript", turn, text: `Turn ${turn}`, final: false });
      }
      transcript.show({ type: "transcript", turn: 300, text: "", final: true });
    }""")
    captions = page.locator(".caller .heard")
    assert await captions.all_inner_texts() == [f"Turn {turn}" for turn in range(101, 300)]
    await expect(captions.last).to_be_in_viewport()
