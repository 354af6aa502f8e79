"""Headless Chromium, and the phone page as a visitor uses it."""

import asyncio
import shutil
from contextlib import AsyncExitStack

import pytest
from playwright.async_api import async_playwright, expect

NAMES = ["chromium", "chromium-browser", "google-chrome"]
CHROMIUM = next(filter(None, map(shutil.which, NAMES)), None)
QUIET = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP phone.test 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]
FLAGS = [
    *QUIET,
    "--allow-loopback-in-peer-connection",
    "--disable-features=WebRtcHideLocalIpsWithMdns",
    "--use-fake-device-for-media-stream",
]
# Keeps what the page opens, so that a test can see what it received and what it closed.
WATCH = """
window.peers = [];
window.tracks = [];
window.RTCPeerConnection = class extends RTCPeerConnection {
  constructor(options) { super(options); peers.push(this); }
};
if (navigator.mediaDevices) {
  const open = navigator.mediaDevices.getUserMedia.bind(navigator.mediaDevices);
  navigator.mediaDevices.getUserMedia = async (wanted) => {
    const stream = await open(wanted);
    tracks.push(...stream.getTracks());
    return stream;
  };
}
"""
ENERGY = """async () => [...(await peers.at(-1).getStats()).values()]
  .find((report) => report.type === "inbound-rtp").totalAudioEnergy"""
HEARD = """peers[0].getStats().then((stats) => [...stats.values()]
  .some((report) => report.type === "inbound-rtp" && report.totalAudioEnergy > 0.001))"""
CAPTION = """[...document.querySelectorAll(".agent:not(.live) .heard")].at(-1)?.textContent"""

needs_chromium = pytest.mark.skipif(not CHROMIUM, reason="needs Chromium on PATH")
expect.set_options(timeout=30_000)


@pytest.fixture
async def visit():
    """Open a URL in a new browser. A script error or a breach of the CSP fails the test."""
    faults = []
    async with async_playwright() as playwright, AsyncExitStack() as browsers:

        async def visit(url, *, allow=True, wav=None):
            flags = FLAGS + ([f"--use-file-for-fake-audio-capture={wav}%noloop"] if wav else [])
            browser = await playwright.chromium.launch(executable_path=CHROMIUM, args=flags)
            browsers.push_async_callback(browser.close)
            page = await browser.new_page(permissions=["microphone"] if allow else [])
            page.on("pageerror", lambda error: faults.append(error))
            page.on("console", lambda log: "Security Policy" in log.text and faults.append(log))
            await page.add_init_script(WATCH)
            await page.goto(url)
            return page

        yield visit
    assert not faults


async def press(page, name):
    await page.get_by_role("button", name=name, exact=True).click()


async def status(page, expected):
    await expect(page.locator("body")).to_have_attribute("data-status", expected)


async def notice(page, text):
    await expect(page.get_by_role("alert")).to_contain_text(text)


async def write(page, text):
    await page.get_by_label("Message").fill(text)
    await press(page, "Send")


async def quiet_call(visit, url):
    """A connected call with no microphone, because Chromium's stand-in for one beeps."""
    page = await visit(url)
    await page.get_by_label("Microphone").select_option("none")
    await press(page, "Call")
    await status(page, "connected")
    return page


async def emptied(server):
    async with asyncio.timeout(10):
        while server.calls:
            await asyncio.sleep(0.02)


async def until(page, script, expected=True):
    for _ in range(300):
        if await page.evaluate(script) == expected:
            return
        await asyncio.sleep(0.1)
    pytest.fail(f"{script} is not {expected}: {await page.evaluate('document.body.innerText')}")
