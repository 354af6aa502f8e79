"""The record viewer: its server, and its page in headless Chromium."""

import asyncio
import json
import os
import re
import shutil
import socket
import sys
from pathlib import Path

import pytest
from aiohttp.test_utils import TestServer
from playwright.async_api import async_playwright, expect

from offhook.commands import main
from offhook.records import format, viewer
from offhook.records.pytest_file import pytest_file
from offhook.records.recorder import Recorder
from tests.support.browser import CHROMIUM, FLAGS, needs_chromium
from tests.support.records import (
    FAILURE,
    LOUD,
    SAMPLE,
    FakeCall,
    append,
    copy,
    ended,
    exchange,
    rewrite,
    until,
)

RECORDS = Path(__file__).parents[2] / "docs/records.md"
MARKUP = '<img src=x onerror="alert(1)">'
# Keeps the texts of the last drawing of the waveform, each with its share of the way along.
DRAWN = """
const pen = CanvasRenderingContext2D.prototype;
const { fillText, scale } = pen;
pen.scale = function (...factors) {
  if (this.canvas.id === "detail") window.drawn = [];
  scale.apply(this, factors);
};
pen.fillText = function (text, left, top) {
  drawn.push([text, left / this.canvas.clientWidth]);
  fillText.call(this, text, left, top);
};
"""


@pytest.fixture
async def page():
    """A script error or a breach of the CSP fails the test."""
    faults = []
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=CHROMIUM, args=FLAGS)
        page = await browser.new_page()
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda log: "Security Policy" in log.text and faults.append(log))
        yield page
        await browser.close()
    assert not faults


async def test_the_command_serves_one_record_to_this_machine_alone(http):
    command = [sys.executable, "-m", "offhook", "view", SAMPLE]
    process = await asyncio.create_subprocess_exec(*command, stdout=asyncio.subprocess.PIPE)
    try:
        url = (await process.stdout.readline()).decode().strip()
        assert url.startswith("http://127.0.0.1:")
        [record] = (await (await http.get(url + "records")).json())["records"]
        assert (record["name"], record["seconds"]) == ("version-1", 0.25)
        assert (await http.get(url, headers={"Host": "foreign.test"})).status == 403
        assert (await http.get(url.rsplit("/", 2)[0] + "/records")).status == 404
    finally:
        process.terminate()
    assert await process.wait() == 0


def test_the_command_names_what_is_wrong(tmp_path, capsys):
    newer = copy(tmp_path, "newer", '"version":1', '"version":2')
    with socket.create_server(("127.0.0.1", 0)) as taken:
        for arguments, message in [
            ([tmp_path / "missing"], "is not a folder"),
            ([newer], "upgrade offhook"),
            ([tmp_path, "--port", taken.getsockname()[1]], "cannot listen"),
        ]:
            assert main.main(["view", *map(str, arguments)]) == 1
            assert message in capsys.readouterr().err


async def test_only_records_in_the_folder_are_served(tmp_path, http):
    copy(tmp_path, "outside")
    served = viewer.Viewer(copy(tmp_path / "folder", "inside").parent)
    async with TestServer(served.app) as server:
        for path, status in {
            "records/inside/audio": 200,
            "records/..%2Foutside/audio": 404,
            "records/%00/events": 404,
            "records/inside/events?at=-1": 422,
            "..%2Fviewer.py": 404,
        }.items():
            assert (await http.get(f"{server.make_url(served.root)}{path}")).status == status


@needs_chromium
async def test_records_are_shown_as_text_and_damaged_ones_do_no_harm(tmp_path, url, page):
    copy(tmp_path, "a whole #1", "Un café?", json.dumps(MARKUP)[1:-1])
    copy(tmp_path, "b", '"version":1', '"version":2')
    (copy(tmp_path, "c") / format.TIMELINE).write_bytes(b"\xff" * 99)
    (copy(tmp_path, "d") / format.AUDIO).unlink()
    copy(tmp_path, "0", '{"t":0.23,', "{")
    await page.goto(url)
    await expect(page.locator("#records a")).to_have_count(5)
    await expect(page.locator(".bubble.caller")).to_have_text(MARKUP)
    await expect(page.locator(".bubble.agent")).to_have_text("Twocut off euros.")
    await expect(page.locator(".latency")).to_contain_text(
        "50 msPause 5 msRecogniser 5 msAgent 30 ms"
    )
    await expect(page.locator("summary", has_text="tool price")).to_contain_text("{} → 2")
    await page.get_by_text("3 messages").click()
    await expect(page.locator("#log pre").first).to_contain_text(
        re.compile("Take orders.*<img", re.S)
    )
    assert not await page.locator("img").count()
    await page.get_by_role("link", name="upgrade offhook").click()
    await expect(page.get_by_role("alert")).to_contain_text("version 2")
    await expect(page.locator("#player")).to_be_hidden()
    await page.locator("#records a").last.click()
    await expect(page.get_by_role("alert")).to_contain_text("line 14")
    await expect(page.locator(".bubble.caller")).to_have_text("Un café?")


def state(t, name):
    return {"t": t, "type": "state", "turn": 1, "state": name}


def spoken(text, start, step):
    pieces = enumerate(re.findall(r"\s*\S+", text))
    return [{"t": start + n * step, "type": "word", "turn": 1, "text": word} for n, word in pieces]


async def drawn(page, url):
    """The texts on the waveform, each with its time in seconds."""
    await page.add_init_script(DRAWN)
    await page.goto(url)
    await expect(page.locator("#clock")).to_contain_text("/ 0:12.0")
    return [(text, 12 * share) for text, share in await page.evaluate("drawn")]


@needs_chromium
@pytest.mark.parametrize(
    ("states", "keys", "expected"),
    [
        ([state(3, "hearing")], {}, 3),
        ([state(2, "hearing"), state(2.5, "speaking"), state(3, "hearing")], {}, 3),
        ([state(2, "hearing"), state(2.5, "speaking")], {}, 4.4),
        ([state(3, "hearing")], {"stopped": 2.7}, 2.7),
    ],
    ids=["speech", "after a cough", "a key", "as recorded"],
)
async def test_a_cut_is_drawn_where_the_sound_stopped(tmp_path, url, page, states, keys, expected):
    cut = {"t": 4.4, "type": "interruption", "turn": 1, "heard": "Two", "unheard": " euros", **keys}
    start = [state(0.2, "hearing"), state(1, "speaking"), *spoken("Two", 1, 0)]
    rewrite(copy(tmp_path, "a"), *start, *states, cut)
    assert dict(await drawn(page, url))["cut off"] == pytest.approx(expected, abs=0.1)


@needs_chromium
@pytest.mark.parametrize("seconds", [0.3, 4])
async def test_a_pause_is_labelled_only_within_its_own_band(tmp_path, url, page, seconds):
    rewrite(copy(tmp_path, "a"), {"t": 2, "type": "paused"}, {"t": 2 + seconds, "type": "resumed"})
    assert ("not recorded" in dict(await drawn(page, url))) == (seconds > 1)


@needs_chromium
@pytest.mark.parametrize("step", [0.01, 0.1, 0.3, 0.8])
async def test_words_left_off_the_waveform_leave_a_sign(tmp_path, url, page, step):
    text = "Your order of sandwiches is already on its way. It should arrive before noon."
    rewrite(copy(tmp_path, "a"), *spoken(text, 0.5, step))
    shown = " ".join(words for words, _ in await drawn(page, url) if not words.startswith("0:"))
    assert shown.startswith("Your")
    assert re.fullmatch(re.escape(shown).replace("…", ".+"), text)
    assert (shown == text) == (step > 0.2)


@needs_chromium
async def test_a_call_is_followed_through_a_failed_poll_and_a_stall(tmp_path, url, page):
    tool = {"id": "a", "name": "book"}
    began = {"t": 1, "type": "tool_call", **tool, "arguments": '{"day": "Monday"}'}
    record = rewrite(copy(tmp_path, "a"), began)
    os.utime(record / format.AUDIO, (0, 0))
    await page.goto(url)
    await expect(page.get_by_role("alert")).to_contain_text("stops before the end")
    await page.get_by_text("tool book").click()
    await expect(page.locator("#log pre")).to_contain_text('arguments: {"day": "Monday"}')
    await page.route("**/events?*", lambda route: route.abort(), times=1)
    await expect(page.get_by_role("alert")).to_contain_text("does not answer")
    ended = {"type": "tool_result", **tool}
    append(
        record,
        {"t": 2, **ended, "result": "Too slow", "outcome": "timeout", "ms": 1000},
        {"t": 3, **ended, "result": '{"seat": 4}', "outcome": "late", "ms": 2000},
        {"t": 4, "type": "app", "data": {"type": "failure"}},
        {"t": 5, "type": "failure", "source": "agent", "cause": "down"},
        {"t": 6, "type": "end", "reason": "caller", "usage": {}},
    )
    await expect(page.locator("#log pre").last).to_contain_text("result: Too slow")
    rows = ["1000 ms, timeout", '2000 ms, late → {"seat": 4}']
    await expect(page.locator("summary")).to_contain_text(rows)
    await expect(page.get_by_role("alert")).to_be_hidden()
    for place in ("#facts", "#records small.bad"):
        await expect(page.locator(place)).to_contain_text("ended: caller · 2 failures")


@needs_chromium
@pytest.mark.parametrize("page_size", [2])
async def test_the_list_takes_a_double_click_and_a_deleted_record(tmp_path, url, page):
    for name in "abcde":
        copy(tmp_path, name)
    await page.goto(url)
    await expect(page.locator("#facts")).to_contain_text("call_sample")
    await page.evaluate("older.click(); older.click()")
    await expect(page.locator("#records a")).to_have_count(4)
    await page.get_by_role("button", name="Older").click()
    await expect(page.locator("#records a")).to_have_count(5)
    await expect(page.locator("#older")).to_be_hidden()
    shutil.rmtree(tmp_path / "b")
    await page.evaluate("location.hash = 'b'")
    header = page.locator("article > header")
    await expect(header).to_have_text("b there is no such record", use_inner_text=True)
    await expect(page.locator(".row")).to_have_count(0)
    await expect(page.locator("#records a")).to_have_count(4)


@needs_chromium
async def test_a_long_record_plays_and_seeks_while_written_and_once_killed(tmp_path, url, page):
    fake = FakeCall(records := Recorder(tmp_path))

    async def talk(turns):
        for turn in turns:
            fake.run(0.2, LOUD)
            fake.observer.note({"type": "transcript", "turn": turn, "text": "Hi", "final": True})
            for _ in range(15):
                fake.observer.note({"type": "word", "turn": turn, "text": f" w{turn}"})
            fake.clock.advance(5.8)
        fake.clock.advance(0.01)
        await until(lambda: not records.backlog)
        os.utime(audio := next(tmp_path.glob("*/audio.wav")), (2**32, 2**32))  # stays fresh
        return audio

    await talk(range(300))
    await page.goto(url)
    clock = page.locator("#clock")
    await expect(clock).to_have_text("0:00.0 / 30:00.0")
    await expect(page.locator("#facts")).to_contain_text("in progress")
    await expect(page.locator(".bubble.agent")).to_have_count(300)
    await page.locator("#overview").click()
    await expect(clock).to_have_text(re.compile(r"^(14:5|15:0)"))
    before = await page.evaluate("audio.currentTime")
    await page.get_by_role("button", name="Play").click()
    await page.wait_for_function("(t) => audio.currentTime > t + 0.3", arg=before)
    await page.get_by_role("button", name="Pause").click()

    audio = await talk(range(300, 310))
    await expect(clock).to_contain_text("/ 31:00.0")
    await page.locator(".row > button").last.click()
    await page.wait_for_function("() => audio.duration > 1859 && audio.currentTime > 1854")
    await expect(page.locator(".row.now")).to_contain_text("w309")
    os.utime(audio, (0, 0))
    await expect(page.get_by_role("alert")).to_contain_text("stops before the end")
    await records.aclose()


@needs_chromium
async def test_the_list_names_calls_and_keeps_up_with_the_folder(tmp_path, url, page):
    await page.goto(url)
    await expect(page.locator("#count")).to_contain_text("no records in this folder yet")
    numbers = json.dumps({"from": "+14155550123", "to": "+15550199", "note": MARKUP})
    copy(tmp_path, "a", '{"table":"7"}', numbers)
    lines = ["0:00 · ended: caller", "from +14155550123 to +15550199", "call_sample", MARKUP]
    await expect(page.locator("#records small")).to_contain_text(lines)
    await expect(page.locator("#facts")).to_contain_text("call_sample")
    await page.locator("#records a").focus()
    rewrite(copy(tmp_path, "b"), FAILURE, FAILURE, ended("idle"))
    await expect(page.locator("#records a")).to_contain_text(["idle · 2 failures", "caller"])
    await expect(page.locator("#records a").last).to_be_focused()

    await page.get_by_label("With failures").check()
    await expect(page.locator("#records a")).to_have_text([re.compile("idle")])
    await page.get_by_label("Ending").select_option("ended: caller")
    await expect(page.locator("#count")).to_have_text("0 of 2 calls")
    await page.get_by_label("With failures").uncheck()
    await page.get_by_label("Search").fill("onerror")
    await expect(page.locator(".excerpt")).to_have_text(f"note={MARKUP}")
    assert not await page.locator("img").count()


@needs_chromium
@pytest.mark.parametrize("width", [320, 1280])
async def test_a_live_call_scrolls_until_the_reader_scrolls_up(tmp_path, url, page, width):
    def turns(*numbers):
        said = {"type": "transcript", "final": True}
        return [{"t": n / 10, **said, "turn": n, "text": f"Turn {n}."} for n in numbers]

    record = rewrite(copy(tmp_path, "a"), *turns(*range(30)))
    os.utime(record / format.AUDIO, (2**32, 2**32))  # stays fresh
    await page.set_viewport_size({"width": width, "height": 568})
    await page.goto(f"{url}#a")
    await expect(page.get_by_text("Turn 29.")).to_be_in_viewport()
    append(record, *turns(*range(30, 60)))
    await expect(page.get_by_text("Turn 59.")).to_be_in_viewport()
    await page.evaluate("log.scrollTop = 0")
    append(record, *turns(60))
    await expect(page.get_by_text("Turn 60.")).to_be_attached()
    await expect(page.get_by_text("Turn 0.")).to_be_in_viewport()


@needs_chromium
async def test_a_request_that_hangs_does_not_end_the_following(tmp_path, url, page):
    record = rewrite(copy(tmp_path, "a"))
    await page.add_init_script(
        "AbortSignal.timeout = () => (window.patience ??= new AbortController()).signal"
    )
    await page.goto(url)
    await expect(page.locator("#clock")).to_contain_text("/ 0:12.0")
    requests = asyncio.Queue()
    await page.route("**/events?*", lambda route: requests.put_nowait(route), times=1)
    hung = await requests.get()
    append(record, ended("idle"))
    await page.evaluate("patience.abort(); patience = null")
    await expect(page.locator("#facts")).to_contain_text("ended: idle")
    await hung.abort()


@needs_chromium
async def test_events_are_in_plain_words_and_a_transfer_links_to_its_leg(tmp_path, url, page):
    rows = {
        "Ringing": {"type": "dial", "status": "ringing"},
        f"Dialling failed: {MARKUP}": {"type": "dial", "status": "failed", "cause": MARKUP},
        "A phone menu answered": {"type": "answered_by", "who": "menu"},
        "The agent pressed 12#": {"type": "dtmf", "from": "agent", "digit": "12#"},
        "The caller pressed 5": {"type": "dtmf", "from": "client", "digit": "5"},
        "The caller put the call on hold": {"type": "hold", "held": True},
        "The backend gave the call back": {"type": "takeover", "active": False},
        "Turn ended: it sounded finished (97%), after 360 ms of silence": {
            "type": "turn_end",
            "reason": "finished",
            "probability": 0.97,
            "silence_ms": 360,
        },
        "Turn ended: constructor": {"type": "turn_end", "reason": "constructor"},
        "Ignored a sound: it held no words": {"type": "ignored", "reason": "no_words"},
        "The reply had a gap of 80 ms, waiting for a tool": {
            "type": "underrun",
            "ms": 80,
            "cause": "tool",
        },
        "The voice failed, and its fallback took over": {"type": "failover", "engine": "voice"},
        'The client sent data: {"n":1}': {"type": "app", "from": "client", "data": {"n": 1}},
        'later {"n":1}': {"type": "later", "n": 1},
        "Transfer: the calls are joined · call_b": {
            "type": "transfer",
            "status": "joined",
            "leg": "call_b",
        },
    }
    rewrite(copy(tmp_path, "20260101T000000Z-call_a"), *({"t": 1, **e} for e in rows.values()))
    await page.goto(url)
    await expect(page.locator(".row .note")).to_have_text(list(rows))
    await page.get_by_role("link", name="call_b").click()
    await expect(page.get_by_role("alert")).to_have_text("there is no such record")
    copy(tmp_path, "20260101T000009Z-call_b", "call_sample", "call_b")
    await expect(page.locator(".bubble.caller")).to_have_text("Un café?")
    await expect(page.locator("[aria-current=true]")).to_contain_text("call_b")


def test_every_type_of_event_has_its_words():
    package = Path(format.__file__).parents[1]
    source = "".join(path.read_text() for path in package.rglob("*.py"))
    noted = set(re.findall(r'\b(?:note|emit|_add)\((?:\{"type": )?"(\w+)"', source))
    documented = re.findall(r"(?m)^\| (`.*?) \|.*\|.*\|$", RECORDS.read_text())
    types = noted | set(re.findall(r"\w+", " ".join(documented)))
    assert {"underrun", "failover", "audio_full", "turn_end"} <= types
    notes, log = ((package / "records/web" / name).read_text() for name in ("notes.js", "log.js"))
    worded = re.findall(r"(?m)^  (\w+): \(", notes) + re.findall(r'type === "(\w+)"', log)
    assert types - set(worded) == {"begun", "end"}  # which get no row


@needs_chromium
async def test_a_tool_that_crashed_is_a_failure_and_an_abandoned_one_is_none(tmp_path, url, page):
    tool, events = {"t": 1, "id": "a", "name": "book"}, []
    for outcome, crashed in (("abandoned", False), ("error", True), ("error", False)):
        facts = {"result": "", "outcome": outcome, "crashed": crashed, "ms": 1}
        events.append({"type": "tool_call", **tool, "arguments": "{}"})
        events.append({"type": "tool_result", **tool, **facts})
    rewrite(copy(tmp_path, "a"), *events, ended())
    await page.goto(url)
    await expect(page.locator("summary.warn")).to_contain_text(["error", "error"])
    await expect(page.locator("summary:not(.warn)")).to_contain_text("abandoned")
    await expect(page.locator("#facts")).to_contain_text("2 failures")


@needs_chromium
async def test_a_tools_json_is_shown_without_its_escapes(tmp_path, url, page):
    tool = {"t": 1, "id": "a", "name": "find"}
    result = {"result": json.dumps({"name": "Zoë"}), "outcome": "done", "ms": 1}
    asked = {"type": "tool_call", **tool, "arguments": "{}"}
    rewrite(copy(tmp_path, "a"), asked, {"type": "tool_result", **tool, **result})
    await page.goto(url)
    await page.get_by_text('→ {"name": "Zoë"}').click()
    await expect(page.locator("#log pre").last).to_contain_text('result: {"name": "Zoë"}')


@needs_chromium
async def test_a_test_is_downloaded_and_copied(tmp_path, url, page):
    record = rewrite(copy(tmp_path, "a"), *exchange(MARKUP, "Sure."), ended())
    await page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    await page.goto(url)
    await page.get_by_role("button", name="Make a test").click()
    await page.get_by_label("Agent", exact=True).fill("my agent")
    await expect(page.locator("#advice")).to_contain_text("FILE.py:NAME")
    await expect(page.locator("#download")).to_be_hidden()
    await page.get_by_label("Agent", exact=True).fill("shop.py:clerk")
    await expect(page.locator("#source")).to_contain_text("from shop import clerk")
    async with page.expect_download() as started:
        await page.get_by_role("link", name="Download").click()
    download, expected = await started.value, pytest_file(record, "shop.py:clerk").text
    assert download.suggested_filename == "test_call_sample.py"
    assert (await download.path()).read_text() == expected
    await page.get_by_role("button", name="Copy").click()
    await expect(page.locator("#copy")).to_have_text("Copied")
    assert await page.evaluate("navigator.clipboard.readText()") == expected
    assert MARKUP in expected and not await page.locator("img").count()
