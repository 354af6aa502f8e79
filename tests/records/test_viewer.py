"""The record viewer: its server, and its page in headless Chromium."""

import asyncio
import json
import os
import re
import shutil
import socket
import sys

import pytest
from aiohttp.test_utils import TestServer
from playwright.async_api import async_playwright, expect

from offhook.commands import main
from offhook.records import format, viewer
from offhook.records.recorder import Recorder
from tests.support.browser import CHROMIUM, FLAGS, needs_chromium
from tests.support.records import LOUD, SAMPLE, FakeCall, until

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


def copy(folder, name, old="", new=""):
    timeline = shutil.copytree(SAMPLE, folder / name) / format.TIMELINE
    timeline.write_text(timeline.read_text().replace(old, new))
    return folder / name


@pytest.fixture
def page_size():
    return 200


@pytest.fixture
async def url(tmp_path, page_size):
    served = viewer.Viewer(tmp_path, page_size=page_size)
    async with TestServer(served.app) as server:
        yield str(server.make_url(served.root))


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


@pytest.mark.parametrize("page_size", [2])
async def test_a_long_list_comes_in_pages(tmp_path, url, http):
    for name in "abc":
        copy(tmp_path, name)
    (tmp_path / "notes.txt").touch()
    for query, names, more in [("", "cb", True), ("?before=b", "a", False)]:
        found = await (await http.get(f"{url}records{query}")).json()
        assert ("".join(each["name"] for each in found["records"]), found["more"]) == (names, more)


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
    await expect(page.locator("pre").first).to_contain_text(re.compile("Take orders.*<img", re.S))
    assert not await page.locator("img").count()
    await page.get_by_role("link", name="upgrade offhook").click()
    await expect(page.get_by_role("alert")).to_contain_text("version 2")
    await expect(page.locator("#player")).to_be_hidden()
    await page.locator("#records a").last.click()
    await expect(page.get_by_role("alert")).to_contain_text("line 14")
    await expect(page.locator(".bubble.caller")).to_have_text("Un café?")


def rewrite(record, *events):
    """Gives a copy of the sample these events, and 12 s of silence."""
    header = (record / format.TIMELINE).read_text().splitlines()[0]
    (record / format.TIMELINE).write_text(header + "\n")
    samples = 12 * format.SAMPLE_RATE
    (record / format.AUDIO).write_bytes(format.wav_header(samples) + bytes(samples * format.PAIR))
    append(record, *events)
    return record


def append(record, *events):
    with (record / format.TIMELINE).open("a") as lines:
        lines.writelines(json.dumps(event) + "\n" for event in events)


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
    await expect(page.locator("pre")).to_contain_text('arguments: {"day": "Monday"}')
    await page.route("**/events?*", lambda route: route.abort(), times=1)
    await expect(page.get_by_role("alert")).to_contain_text("Failed to fetch")
    ended = {"type": "tool_result", **tool}
    append(
        record,
        {"t": 2, **ended, "result": "Too slow", "outcome": "timeout", "ms": 1000},
        {"t": 3, **ended, "result": '{"seat": 4}', "outcome": "late", "ms": 2000},
        {"t": 4, "type": "app", "data": {"type": "failure"}},
        {"t": 5, "type": "failure", "source": "agent", "cause": "down"},
        {"t": 6, "type": "end", "reason": "caller", "usage": {}},
    )
    await expect(page.locator("pre").last).to_contain_text("result: Too slow")
    rows = ["1000 ms, timeout", '2000 ms, late → {"seat": 4}']
    await expect(page.locator("summary")).to_contain_text(rows)
    await expect(page.get_by_role("alert")).to_be_hidden()
    for place in ("#facts", "#records small.bad"):
        await expect(page.locator(place)).to_contain_text("ended: caller · 1 failure")


@needs_chromium
@pytest.mark.parametrize("page_size", [2])
async def test_the_list_takes_a_double_click_and_a_deleted_record(tmp_path, url, page):
    for name in "abc":
        copy(tmp_path, name)
    await page.goto(url)
    await expect(page.locator("#facts")).to_contain_text("call_sample")
    await page.evaluate("older.click(); older.click()")
    await expect(page.locator("#older")).to_be_hidden()
    shutil.rmtree(tmp_path / "b")
    await page.locator("#records a").nth(1).click()
    await expect(page.locator("article > header")).to_have_text("b there is no such record")
    await expect(page.locator("#records a")).to_have_count(3)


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
