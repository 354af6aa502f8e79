"""The phone page shows a developer what each turn waited for, and a visitor no tool's details."""

import asyncio
import json
import re

import pytest
from playwright.async_api import expect

import offhook
from offhook.http.tokens import TokenIssuer
from offhook.testing import ScriptedChat, tool_call
from tests.support.browser import (  # noqa: F401
    needs_chromium,
    press,
    visit,
    write,
)

# ruff: noqa: F811

pytestmark = needs_chromium

KEY = "k" * 32
MARKUP = "<img src=x onerror=alert(1)>"
# A visitor's own client, which asks for more than the page does.
PRY = """async (token) => {
  const { Call } = await import("./web/offhook.js");
  const [call, events] = [new Call(), []];
  call.addEventListener("message", ({ detail }) => events.push(detail));
  call.sendApp({ offhook: "timeline", tools: true });
  call.sendText("hello");
  call.connect({ token, microphone: false });
  await new Promise((resolve) => call.addEventListener("reply", resolve));
  call.hangUp();
  return events;
}"""
SHOW = """async (events) => {
  const { Captions } = await import("./web/captions.js");
  const captions = new Captions(document.getElementById("transcript"), () => {});
  document.getElementById("show-timeline").setAttribute("aria-pressed", true);
  for (const event of events) captions.show(event);
}"""


def clerk(done=None):
    async def look_up(order: str):
        if done:
            await done.wait()
        return {"order": order, "state": "shipped"}

    chat = ScriptedChat(tool_call("look_up", order=MARKUP), "It is on its way.")
    return offhook.ChatAgent(tools=[look_up], model=chat, filler="")


async def test_a_tool_is_shown_while_it_runs_and_its_open_row_gets_the_result(light, visit):
    page = await visit((await light(clerk(done := asyncio.Event()))).url)
    await write(page, "Where is my order?")
    tool = page.locator(".tool")
    await expect(tool.locator("summary")).to_contain_text(f'look_up {{"order": "{MARKUP}"}}running')
    await expect(page.locator(".why")).to_have_text("Turn ended: you sent a message.")
    lane = page.locator(".lane", has_text="Tools")
    await expect(lane).not_to_have_text(await lane.text_content())  # its time counts up
    await tool.locator("summary").press("Enter")
    done.set()
    result = json.dumps({"order": MARKUP, "state": "shipped"}, indent=2)
    await expect(tool.locator("pre").last).to_have_text(result)
    await expect(tool.locator("pre").last).to_be_visible()
    await expect(tool.locator("summary")).to_be_focused()
    names = page.locator(".lane > :first-child")
    await expect(names).to_have_text(["Chat", "Tools", "Voice", "First sound"])
    assert await page.locator("#transcript img").count() == 0


async def test_a_tool_that_outlasts_the_call_stops_counting(light, visit):
    page = await visit((await light(clerk(done := asyncio.Event()))).url)
    await write(page, "Where is my order?")
    await expect(page.locator(".took")).to_have_text("running…")
    await press(page, "Hang up")
    await expect(page.locator(".took")).to_have_text("outlasted the call")
    await expect(page.locator(".rail .running")).to_have_count(0)
    done.set()


async def test_an_abandoned_tool_has_not_failed(light, visit):
    page = await visit((await light()).url)
    tool = {"type": "step", "turn": 1, "stage": "tool", "name": "book", "at_ms": 0, "ms": 5}
    outcomes = ["done", "abandoned", "error"]
    await page.evaluate(SHOW, [{**tool, "id": each, "outcome": each} for each in outcomes])
    rows = page.locator(".took")
    await expect(rows).to_have_text(["5 ms", "5 ms, abandoned", "5 ms, failed"])
    colours = await rows.evaluate_all("(rows) => rows.map((row) => getComputedStyle(row).color)")
    assert colours[0] == colours[1] != colours[2]


@pytest.mark.parametrize("key", [KEY, None])
async def test_a_visitors_timeline_is_off_and_names_no_tool(light, visit, http, key):
    server = await light(clerk(), api_key=key)
    issued = await http.post(f"{server.url}/v1/tokens", headers={"Authorization": f"Bearer {KEY}"})
    page = await visit(f"{server.url}#token={(await issued.json())['token']}")
    await write(page, "Where is my order?")
    await expect(page.locator(".agent:not(.live) .heard")).to_have_text("It is on its way.")
    await expect(page.locator(".lanes")).to_be_hidden()
    await press(page, "Timeline")
    await expect(page.locator(".lane", has_text="Tools")).to_be_visible()
    assert "look_up" not in await page.content()


async def test_a_visitor_who_asks_for_tools_is_not_sent_them(light, visit):
    page = await visit((await light(clerk(), api_key=KEY)).url)
    events = await page.evaluate(PRY, TokenIssuer(KEY).issue(600, {})[0])
    outcomes = [event.get("outcome") for event in events if event.get("stage") == "tool"]
    assert outcomes == [None, "done"]
    assert not re.search("look_up|shipped|onerror", json.dumps(events))


async def test_a_record_says_why_the_turn_ended(light, visit, tmp_path):
    server = await light(record_dir=tmp_path)
    page = await visit(server.url)
    await write(page, "hello")
    await expect(page.locator(".agent:not(.live) .heard")).to_have_text("You said hello")
    await server.stop()
    (record,) = tmp_path.glob("*/timeline.jsonl")
    _, *lines = map(json.loads, record.read_text().splitlines())
    assert [line["reason"] for line in lines if line["type"] == "turn_end"] == ["typed"]
    assert not {"step", "timeline", "app"} & {line["type"] for line in lines}


async def test_lanes_start_at_the_last_pause_and_ignored_sounds_are_explained(light, visit):
    def step(id, stage, at, ms):
        facts = {"id": id, "stage": stage, "at_ms": at, "ms": ms, "outcome": "done"}
        return {"type": "step", "turn": 1, **facts}

    page = await visit((await light()).url)
    ending = {"reason": "finished", "silence_ms": 400, "probability": 0.9}
    events = [
        step(1, "recogniser", 1000, 200),  # at a pause in mid-sentence
        step(2, "recogniser", 3000, 250),
        step(3, "pause", 3000, 400),
        {"type": "turn_end", "turn": 1, **ending},
        step(4, "tool", 3500, 400),
        step(5, "tool", 3600, 400),
        {"type": "transcript", "turn": 2, "text": MARKUP, "final": False},
        {"type": "ignored", "turn": 2, "reason": "backchannel"},
        {"type": "transcript", "turn": 2, "text": "", "final": True},
        *({"type": "ignored", "turn": turn, "reason": "no_words"} for turn in (3, 4, 5)),
    ]
    await page.evaluate(SHOW, events)
    await expect(page.locator(".why")).to_have_text(
        "Turn ended after 400 ms of silence: it sounded finished (90% likely complete)."
    )
    lanes = ["Pause400 ms", "Recogniser250 ms", "Tools500 ms"]
    await expect(page.locator(".lane")).to_have_text(lanes)
    places = "(bars) => bars.map(({ style }) => `${style.left} ${style.width}`)"
    bars = await page.locator(".rail i").evaluate_all(places)
    assert bars == ["0% 40%", "0% 25%", "50% 40%", "60% 40%"]
    await expect(page.locator(".ignored")).to_have_text(
        [
            f"Ignored “{MARKUP}”: it only showed that you were listening.",
            "Ignored a sound: it held no words.",
        ]
    )
