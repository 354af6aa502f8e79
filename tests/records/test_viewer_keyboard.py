"""The viewer by keyboard alone, in Chromium and Firefox, on a phone's screen and a laptop's."""

from contextlib import asynccontextmanager

import pytest
from playwright.async_api import async_playwright

from offhook.testing import ScriptedChat, tool_call
from tests.records import clinic
from tests.support.browser import CHROMIUM, FLAGS, needs_chromium, until
from tests.support.firefox import FIREFOX, firefox
from tests.support.records import FAILURE, copy, ended, rewrite

FITS = """[...document.querySelectorAll("html, nav, article, #log, dialog")]
  .every((each) => each.scrollWidth <= each.clientWidth)"""
FOCUS_IN_SIGHT = """(({ top, bottom }) => top < innerHeight && bottom > 0)(
  document.activeElement.getBoundingClientRect())"""


@asynccontextmanager
async def in_chromium(profile):
    """Gives a page, and its name for the down arrow."""
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=CHROMIUM, args=FLAGS)
        yield await browser.new_page(), "ArrowDown"
        await browser.close()


@asynccontextmanager
async def in_firefox(profile):
    async with firefox(profile) as tab:
        yield tab, "\ue015"


@pytest.mark.parametrize("size", [(320, 568), (1280, 800)], ids=["phone", "laptop"])
@pytest.mark.parametrize(
    "browser",
    [
        pytest.param(in_chromium, marks=needs_chromium),
        pytest.param(in_firefox, marks=pytest.mark.skipif(not FIREFOX, reason="needs Firefox")),
    ],
)
async def test_a_call_is_found_read_and_made_a_test(
    recorded, url, tmp_path, tmp_path_factory, browser, size
):
    chat = ScriptedChat(tool_call("book", day="Monday"), "You are booked for Monday.")
    options = {"greeting": "Clinic, hello.", "metadata": {"from": "+14155550123", "plan": "gold"}}
    async with recorded(clinic.app, chat=chat, **options) as caller:
        await caller.listen()
        await caller.say("Can I come on Monday?")
    rewrite(copy(tmp_path, "a"), FAILURE, ended())
    scratch = tmp_path_factory.mktemp("browser")

    async with browser(scratch) as (page, down):
        await page.set_viewport_size({"width": size[0], "height": size[1]})
        press = page.keyboard.press

        async def shows(selector, text):
            """It is on the screen, and nothing is wider than that."""
            node = f"document.querySelector({selector!r})"
            await until(page, f"{node}?.checkVisibility() && {node}.innerText.includes({text!r})")
            await page.screenshot(path=scratch / f"{text}.png")
            assert await page.evaluate(FITS)

        async def tab_to(selector, text=""):
            there = f"document.activeElement.matches({selector!r})"
            for _ in range(30):
                await press("Tab")
                assert await page.evaluate(FOCUS_IN_SIGHT)
                if await page.evaluate(
                    f"{there} && document.activeElement.innerText.includes({text!r})"
                ):
                    return
            pytest.fail(f"Tab does not reach {selector}")

        await page.goto(url)
        await shows("#count", "2 calls")
        await press("/")
        await tab_to("#failed")
        await press(" ")
        await shows("#count", "1 of 2 calls")
        await shows("#records", "1 failure")
        await press(" ")
        await press("/")
        await page.keyboard.type("monday")
        await shows(".excerpt", "Can I come")
        await press(down)
        await press("Enter")
        await shows("#log", "You are booked")

        await tab_to("#make")
        await press("Enter")
        await shows("#source", "ScriptedChat")
        await tab_to("#download")
        await press("Escape")
        await until(page, "document.activeElement.id", "make")
        await tab_to("#play")
        await press("Enter")
        await shows("#play", "Pause")
        await press("Enter")
        await tab_to("summary", "tool book")
        await press("Enter")
        await shows("details[open] pre + pre", "Booked for Monday")
        await press("/")
        await until(page, "document.activeElement.value", "monday")
        await shows("#records", "gold")
