"""Calls from browsers that hide their addresses, on a machine in a network of its own."""

import asyncio
import os
import re
import socket
import subprocess
import sys

import aioice.stun
import numpy as np
import pytest
from playwright.async_api import async_playwright

import offhook
from offhook.http.tokens import TokenIssuer
from offhook.media import files
from offhook.testing import ScriptedChat, tool_call
from tests.support.browser import (
    CAPTION,
    CHROMIUM,
    HEARD,
    QUIET,
    WATCH,
    emptied,
    needs_chromium,
    until,
)
from tests.support.firefox import FIREFOX, firefox
from tests.support.namespaces import CALLER, Internet, program
from tests.support.webrtc import SDP, offer_of, peer  # noqa: F401

# ruff: noqa: F811

# Firefox's own stand-in for a microphone can only hum. This one hears what is played to `mouth`.
SOUND_CARD = [
    "module-null-sink sink_name=speaker norewinds=1",
    "module-null-sink sink_name=mouth norewinds=1",
    "module-remap-source master=mouth.monitor source_name=microphone",
]
PRESS_CALL = "document.getElementById('call').click()"
ALERT = "notice.hidden ? '' : document.getElementById('notice-title').textContent"
# Whether the last of these is whole on the screen, with nothing over its first or last line.
IN_SIGHT = """((selector) => {
  const node = [...document.querySelectorAll(selector)].at(-1);
  const { left, top, bottom, right } = node.getBoundingClientRect();
  const shows = (y) => node.contains(document.elementFromPoint((left + right) / 2, y));
  return left >= 0 && right <= innerWidth && shows(top + 2) && shows(bottom - 2);
})"""

pytestmark = pytest.mark.skipif(
    sys.platform != "linux" or os.geteuid() != 0 or not program("ip"),
    reason="needs root on Linux, with iproute2",
)
needs_firefox = pytest.mark.skipif(not FIREFOX, reason="needs Firefox on PATH")
in_both = pytest.mark.parametrize(
    "page",
    [pytest.param("firefox", marks=needs_firefox), pytest.param("chromium", marks=needs_chromium)],
    indirect=True,
)


@pytest.fixture
def laptop():
    """Runs the test, with its server and its browser, on a machine behind a home router."""
    with Internet() as internet:
        try:
            internet.build()
        except (PermissionError, subprocess.CalledProcessError):
            pytest.skip("this machine allows no network namespaces")
        with internet.inside("caller"):
            yield internet


@pytest.fixture
def sound_card(laptop, monkeypatch, tmp_path):
    if not (program("pulseaudio") and program("paplay")):
        pytest.skip("needs PulseAudio")
    modules = [*SOUND_CARD, "module-native-protocol-tcp listen=127.0.0.1 auth-anonymous=1"]
    flags = ["-n", "--exit-idle-time=-1", *(f"--load={module}" for module in modules)]
    laptop.start("caller", program("pulseaudio"), *flags, env={"HOME": str(tmp_path)})
    laptop.listening("caller", "127.0.0.1", 4713)
    monkeypatch.setenv("PULSE_SERVER", "127.0.0.1")


@pytest.fixture
async def page(laptop, request, tmp_path):
    if request.param == "firefox":
        async with firefox(tmp_path) as tab:
            yield tab
    else:
        async with async_playwright() as playwright:
            browser = await playwright.chromium.launch(executable_path=CHROMIUM, args=QUIET)
            yield await browser.new_page()
            await browser.close()


@in_both
async def test_a_typed_call_to_a_loopback_server(page, light):
    server = await light()
    await page.goto(server.url)
    await page.evaluate(WATCH + "null")
    await page.evaluate("text.value = 'hello'; composer.requestSubmit()")
    await until(page, CAPTION, "You said hello")
    await until(page, HEARD)
    offer = await page.evaluate("peers[0].localDescription.sdp")
    assert ".local " in offer and CALLER not in offer
    await page.goto("about:blank")
    await emptied(server)


async def tab_to(page, selector, key="Tab"):
    for _ in range(25):
        if await page.evaluate(f"document.activeElement.matches({selector!r})"):
            return
        await page.keyboard.press(key)
    pytest.fail(f"the keyboard does not reach {selector}")


async def in_sight(page, *selectors):
    for selector in selectors:
        await until(page, f"{IN_SIGHT}({selector!r})")


@in_both
async def test_a_call_with_a_tool_by_keyboard_alone_on_a_small_phone(page, light, tmp_path):
    def find_table(people: int):
        return {"free": ["18:00", "19:30"]}

    chat = ScriptedChat(tool_call("find_table", people=2), "We have two.", "Got it.")
    server = await light(offhook.ChatAgent(tools=[find_table], model=chat))
    await page.set_viewport_size({"width": 320, "height": 568})
    await page.goto(server.url)
    await tab_to(page, "#text")
    await page.keyboard.type("a table for two")
    await page.keyboard.press("Enter")
    await until(page, CAPTION, "We have two.")
    await in_sight(page, ".agent", ".tool", ".lanes", "#call")
    assert await page.evaluate("transcript.scrollWidth <= transcript.clientWidth")

    await tab_to(page, "summary", "Shift+Tab")
    await tab_to(page, ".tool summary", "ArrowUp")
    await page.keyboard.press("Enter")
    await in_sight(page, ".tool pre")
    assert '"19:30"\n' in await page.evaluate("document.querySelector('.tool').innerText")
    await page.screenshot(path=tmp_path / "timeline.png")
    await page.keyboard.press("Enter")
    await tab_to(page, "#show-timeline")
    await page.keyboard.press("Space")
    await until(page, "document.querySelector('.tool').checkVisibility()", False)

    await tab_to(page, "#keys", "Shift+Tab")
    await page.keyboard.press("Enter")
    await page.keyboard.type("42#")
    await until(page, CAPTION, "Got it.")
    await in_sight(page, ".caller", ".agent", "#keypad", "#text", "#call")
    await page.screenshot(path=tmp_path / "keypad.png")

    await tab_to(page, "#text")
    await page.set_viewport_size({"width": 320, "height": 240})  # its keyboard is up
    await in_sight(page, ".caller", ".agent", "#text", "#call")
    await page.screenshot(path=tmp_path / "keyboard.png")
    await page.keyboard.press("Escape")
    await tab_to(page, "#call", "Shift+Tab")
    await until(page, "document.activeElement.hasAttribute('aria-disabled')", False)
    await page.keyboard.press("Enter")
    await emptied(server)


@in_both
async def test_the_keyboard_passes_the_captions_and_they_go_on_following(page, light):
    async def send(text):
        await page.evaluate(f"text.value = '{text}'; composer.requestSubmit()")
        await until(page, CAPTION, f"You said {text}")

    async def scroll_back():
        await page.evaluate("""new Promise((resolve) => {
          transcript.addEventListener("scroll", () => transcript.scrollTop || resolve());
          transcript.scrollTop = 0;
        })""")

    await page.set_viewport_size({"width": 320, "height": 568})
    await page.goto((await light()).url)
    for n in range(5):
        await send(f"turn {n}")
    await page.evaluate("text.focus()")
    for stop in ("#show-timeline", "summary", "#transcript", "#microphone", "#keys"):
        await page.keyboard.press("Shift+Tab")
        assert await page.evaluate(f"document.activeElement.matches({stop!r})")
    for stop in ("#microphone", "#transcript", "summary"):
        await page.keyboard.press("Tab")
        assert await page.evaluate(f"document.activeElement.matches({stop!r})")
    await tab_to(page, ".turn:first-child summary, .turn:nth-child(2) summary", "ArrowUp")
    await until(page, f"{IN_SIGHT}('.agent')", False)
    await page.keyboard.press("Tab")
    assert await page.evaluate("document.activeElement.id") == "show-timeline"
    await in_sight(page, ".agent")

    await scroll_back()
    await send("more")
    await in_sight(page, ".agent")
    await scroll_back()
    await page.evaluate("keypad.querySelector('[value=\"5\"]').click()")
    await in_sight(page, ".agent")


@in_both
async def test_a_fresh_link_replaces_an_expired_one_for_good(page, light):
    server = await light(api_key="k" * 32)
    stale, fresh = (TokenIssuer("k" * 32).issue(life, {})[0] for life in (-1, 600))
    dial = "text.value = 'hello'; composer.requestSubmit()"
    await page.goto(f"{server.url}/#token={stale}")
    await page.evaluate(dial)
    await until(page, ALERT, "This link has expired")
    await page.goto(f"{server.url}/#token={fresh}")
    await until(page, ALERT, "")
    await page.reload()
    await page.goto("about:blank")
    await page.goto(server.url)  # as the address bar now reads
    await page.evaluate(dial)
    await until(page, CAPTION, "You said hello")
    await page.reload()
    await page.evaluate(dial)
    await until(page, ALERT, "This link has been used")


@in_both
async def test_a_machine_with_no_network_is_told_so(laptop, page, light):
    laptop.unplug("caller")
    await page.goto((await light()).url)
    dial = """import("./web/offhook.js")
      .then(({ Call }) => new Call().connect({ microphone: false, timeoutMs: 5000 }))
      .catch((error) => error.cause)"""
    assert await page.evaluate(dial) == "no-network"


@needs_firefox
@pytest.mark.parametrize("page", ["firefox"], indirect=True)
async def test_a_spoken_call_from_firefox(laptop, sound_card, page, serve, say, tmp_path):
    async def forecaster(call, said):
        yield "It will be sunny." if "tomorrow" in said.lower() else "Pardon?"

    question = np.pad(await say("Can you tell me about tomorrow morning?"), 16000)
    files.write(tmp_path / "caller.wav", question, 16000)
    await page.goto((await serve(forecaster)).url)
    await page.evaluate(WATCH + "null")
    await page.evaluate(PRESS_CALL)
    await until(page, "document.body.dataset.status", "connected")
    laptop.start("caller", program("paplay"), "--device=mouth", tmp_path / "caller.wav")
    await until(page, CAPTION, "It will be sunny.")
    await until(page, HEARD)


async def test_a_loopback_server_answers_no_other_machine(laptop, light, http, peer):
    """The neighbour even has the call's ICE password. Its check goes first, so it is read first."""
    offer = re.sub(r"\S+( \d+ typ )", r"hidden.local\1", await offer_of(peer))
    response = await http.post((await light()).url + "/v1/calls", data=offer, headers=SDP)
    answer = await response.text()
    port = int(re.search(rf"{CALLER} (\d+) typ host", answer)[1])
    ours, theirs = (re.search(r"ice-ufrag:(\S+)", sdp)[1] for sdp in (offer, answer))
    check = aioice.stun.Message(aioice.stun.Method.BINDING, aioice.stun.Class.REQUEST)
    check.attributes.update(USERNAME=f"{theirs}:{ours}", PRIORITY=1)
    check.add_message_integrity(re.search(r"ice-pwd:(\S+)", answer)[1].encode())
    with laptop.inside("home"):
        neighbour = socket.socket(type=socket.SOCK_DGRAM)
    with neighbour, socket.socket(type=socket.SOCK_DGRAM) as own:
        for each in (neighbour, own):
            each.setblocking(False)
            each.sendto(bytes(check), (CALLER, port))
        reply = await asyncio.wait_for(asyncio.get_running_loop().sock_recv(own, 1500), 30)
        assert aioice.stun.parse_message(reply).message_class == aioice.stun.Class.RESPONSE
        with pytest.raises(BlockingIOError):
            neighbour.recv(1500)
