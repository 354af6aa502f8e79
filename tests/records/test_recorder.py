"""Call records: the format, alignment, pausing, and disks that fail."""

import asyncio
import errno
import itertools
import json
import os
import random
import resource
import shutil
import subprocess
import sys
import threading
import wave
from pathlib import Path

import av
import numpy as np
import pytest
from aiortc import RTCConfiguration, RTCPeerConnection

import offhook
from offhook.client.carriers import CALLERS
from offhook.client.webrtc import Caller
from offhook.core.errors import OffhookError
from offhook.records import format, writer
from offhook.records.recorder import Recorder
from offhook.records.secrets import HIDDEN
from offhook.server.engine_loader import Engines
from offhook.testing import ScriptedChat, tool_call
from offhook.testing.speech import ToneVoice
from tests.support.light import light_engines
from tests.support.realtime_client import Client, Loudness, PitchReader, sound
from tests.support.records import (
    LOUD,
    QUIET,
    SAMPLE,
    FakeCall,
    Opened,
    near,
    patient_recorder,
    spans,
    until,
)

STORY = "One two three four five six seven eight nine ten eleven twelve " * 4
CARD = "4929 5313 8726 0648"


async def parrot(call, said):
    yield STORY if said in ("1", "story") else f"Heard {said}"


# The format


def test_a_record_of_version_1_opens_whole():
    """Never change the sample: it stands for the records that people have kept."""
    record = Opened(SAMPLE)
    assert record.header["call"] == "call_sample"
    assert record.header["metadata"] == {"table": "7"}
    assert len(record.events) == 16
    request = record.all("request")[1]
    assert [each["content"] for each in request["messages"]] == ["Take orders.", "Un café?", "2"]
    assert request["tools"] == ["price"]
    assert (record.caller, record.agent) == (near([0, 0.1]), near([0.15, 0.25]))


def test_what_is_read_is_strict_json(tmp_path):
    """Or one edited record would break the viewer's list of them all."""
    text = (SAMPLE / format.TIMELINE).read_bytes().replace(b'"7"', b"NaN")
    (tmp_path / format.TIMELINE).write_bytes(text.replace(b'"ms":10', b'"ms":Infinity'))
    assert '"Infinity"' in json.dumps(list(format.read(tmp_path)), allow_nan=False)


def test_a_last_line_torn_anywhere_is_left_out(tmp_path):
    whole, lines = list(format.read(SAMPLE)), (SAMPLE / format.TIMELINE).read_bytes()
    for size in range(lines.index(b"\n"), len(lines), 7):
        (tmp_path / format.TIMELINE).write_bytes(lines[:size])
        assert list(format.read(tmp_path)) == whole[: max(1, lines[:size].count(b"\n"))]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"version":1', '"version":2', "version 2.*upgrade offhook"),
        ("offhook-record", "other", "not the timeline"),
        ('{"format"', "\0", "line 1 .* damaged"),
        ('{"t":0.0,', "{", "line 2 .* damaged"),
        ("[[0,2],", "[[0,2],[0,2],[0,2],", "line 9 .* damaged"),
        ('"base":1', '"base":5', "line 9 .* damaged"),
    ],
)
def test_what_cannot_be_read_is_refused_clearly(tmp_path, old, new, message):
    text = (SAMPLE / format.TIMELINE).read_text()
    (tmp_path / format.TIMELINE).write_text(text.replace(old, new))
    with pytest.raises(OffhookError, match=message):
        list(format.read(tmp_path))


async def test_a_conversation_is_recorded(recorded, tmp_path):
    def price(drink: str) -> str:
        return "2 €"

    chat = ScriptedChat(tool_call("price", drink="tea"), STORY, "Stopped.")
    agent = offhook.ChatAgent("Take orders.", tools=[price], filler="")
    async with recorded(agent, chat=chat, metadata={"table": "7"}) as caller:
        await caller.wait(1)
        await caller.speak("How much is tea?")
        await caller.listen(words=3)
        await caller.say("Stop that now please.")
    record = Opened(tmp_path)
    assert record.header.items() >= {"version": 1, "metadata": {"table": "7"}}.items()
    told = [{key: e[key] for key in e if key not in ("t", "stopped")} for e in record.events]
    assert [event for event in told if event in caller.events] == caller.events
    assert [each["messages"] for each in record.all("request", engine="chat")] == chat.requests
    assert record.all("tool_result")[0]["result"] == "2 €"
    assert record.events[-1].items() >= {"type": "end", "reason": "caller"}.items()
    assert record.events[-1]["usage"]["interruptions"] == 1
    assert record.caller[:2] == near([1, 1.96])
    assert record.agent[:2] == near([record.at("latency"), record.caller[2]], 0.065)
    [cut] = record.all("interruption")
    assert cut["stopped"] == near(record.agent[1]) and cut["stopped"] < cut["t"] - 0.5
    assert record.seconds == near(record.at("hangup"))
    modes = {path.stat().st_mode & 0o777 for path in record.path.iterdir()}
    assert (record.path.stat().st_mode & 0o777, modes) == (0o700, {0o600})


@pytest.mark.parametrize("kind", ["growing", "sliding", "new instructions", "two agents"])
async def test_requests_grow_in_a_line_and_read_back_whole(scripted, kind):
    history, sent = [], []

    def script(fake):
        for turn in range(200):
            history.append({"role": "user", "content": f"{turn} " + "words " * 20})
            history.append({"role": "assistant", "content": "Yes."})
            system = {"role": "system", "content": str(turn * (kind == "new instructions"))}
            requests = [[system, *history[-99 if kind == "sliding" else 0 :]]]
            requests += [[{"role": "user", "content": f"aside {turn}"}]] * (kind == "two agents")
            for messages in requests:
                fake.observer.note({"type": "request", "messages": messages, "tools": ["a"]})
                sent.append(json.loads(json.dumps(messages)))
            for _ in range(10):
                fake.observer.note({"type": "request"})  # a clause, for the voice
            history[-1]["content"] = "Yes"  # as when a reply is cut

    record = await scripted(script)
    assert [each["messages"] for each in record.events if "messages" in each] == sent
    assert len(record.text) < 200 * 900


async def test_any_value_is_written_as_strict_json(scripted):
    event = {"type": "odd", "text": "half \ud83d\n\u2028", "x": float("nan"), "y": Path("a")}
    record = await scripted(lambda fake: fake.observer.note(event))
    assert record.all("odd") == [{**event, "t": 0, "x": "NaN", "y": "a"}]


async def test_any_metadata_is_written_as_strict_json(tmp_path):
    metadata = {"folder": Path("a"), "score": float("nan"), (1, 2): "a key that JSON lacks"}
    await FakeCall(records := patient_recorder(tmp_path), metadata=metadata).end()
    await records.aclose()
    assert Opened(tmp_path).header["metadata"] == {"folder": "a", "score": "NaN"}


async def test_a_folder_that_was_removed_is_made_again(tmp_path):
    records = Recorder(folder := tmp_path / "records")
    folder.rmdir()
    await FakeCall(records).end()
    await records.aclose()
    assert Opened(folder).all("end") and folder.stat().st_mode & 0o077 == 0


async def test_a_greeting_is_not_placed_before_it_played(scripted):
    record = await scripted(lambda fake: (fake.run(0.04), fake.run(0.2, played=LOUD)))
    assert record.agent == near([0.04, 0.24], within=0.005)


@pytest.mark.parametrize("data", [{"card": 49295313}, {"id": CARD}, {CARD: True}])
async def test_a_number_from_a_pause_stays_out_of_any_app_data(scripted, data):
    def script(fake):
        fake.observer.note({"type": "paused"})
        fake.observer.note({"type": "transcript", "text": CARD})
        fake.observer.note({"type": "resumed"})
        fake.observer.note({"type": "app", "data": data})
        fake.observer.note({"type": "app", "data": {"id": 1111}})

    assert [each["data"] for each in (await scripted(script)).all("app")] == [HIDDEN, {"id": 1111}]


async def test_a_call_that_is_rejected_or_never_connects_leaves_nothing(serve, http, tmp_path):
    def on_start(call):
        call.send("hello")
        if "refuse" in call.metadata:
            raise offhook.Rejected("no")

    app = offhook.App(parrot, on_start=on_start)
    server = await serve(app, light_engines(), record_dir=tmp_path)
    peer = RTCPeerConnection(RTCConfiguration(iceServers=[]))
    peer.addTransceiver("audio")
    offer = {"data": (await peer.createOffer()).sdp, "headers": {"Content-Type": "application/sdp"}}
    await peer.close()
    async with http.post(f"{server.url}/v1/calls?refuse=1", **offer) as refused:
        assert refused.status == 403
    async with http.post(f"{server.url}/v1/calls", **offer) as answered:
        assert answered.status == 201
    (await http.delete(server.url + answered.headers["Location"])).close()
    await server.stop()
    assert not list(tmp_path.iterdir())


# Alignment


@pytest.mark.parametrize("rate", [8000, 16000, 24000, 48000])
async def test_jitter_leaves_no_gaps_and_no_drift(scripted, rate):
    def script(fake):
        chance, late = random.Random(1), 0
        for beat in range(3000):
            late += 1
            fake.clock.advance(0.02)
            if chance.random() < 0.6 or late == 3 or beat in (0, 2999):
                fake.burst(late / 50, LOUD, np.full(rate // 50, 0.5, np.float32))
                late = 0
        fake.run(1)

    record = await scripted(script, rate=rate)
    assert (record.caller, record.agent) == (near([0, 60], 0.06), near([0, 60], 0.06))


async def test_a_muted_caller_leaves_silence(scripted):
    def script(fake):
        fake.run(1, LOUD)
        fake.run(10)
        fake.run(1, LOUD)
        fake.run(2, played=LOUD)
        fake.run(1)

    record = await scripted(script)
    assert (record.caller, record.agent) == (near([0, 1, 11, 12]), near([12, 14]))
    assert record.seconds == near(15)


@pytest.mark.parametrize("stall", [0.2, 0.48, 3.48, 20])
async def test_a_burst_after_a_stall_goes_where_it_was_said(scripted, stall):
    def script(fake):
        fake.run(1, QUIET)
        fake.run(stall, played=LOUD)
        fake.burst(0.1, LOUD)
        fake.clock.advance(0.04)  # across a flush, for some
        fake.burst(stall - 0.06, QUIET)
        fake.run(1, LOUD)

    record = await scripted(script)
    assert record.caller == near([1, 1.1, stall + 1.04, stall + 2.04])
    assert record.agent == near([1, 1 + stall])


async def test_audio_sent_ahead_and_cleared_was_never_played(scripted):
    def script(fake):
        fake.burst(1, played=LOUD)
        fake.run(2, played=LOUD)
        fake.observer.note({"type": "state", "state": "hearing"})
        fake.run(0.5)
        fake.burst(1, played=LOUD)
        fake.run(0.3)
        fake.observer.note({"type": "interruption"})
        fake.run(2)

    assert (await scripted(script)).agent == near([0, 2, 2.5, 2.8])


async def test_clips_sent_at_once_take_their_own_time(scripted):
    def script(fake):
        for _ in range(2):
            fake.burst(5, LOUD)
            fake.run(0.5)
            fake.observer.note({"type": "latency"})
            fake.run(3, played=LOUD)

    record = await scripted(script, paced=False)
    assert record.caller == near([0, 5, 8.4, 13.4], 0.15)
    assert record.agent == near([5.4, 8.4, 13.8, 16.8], 0.15)
    assert [event["t"] for event in record.all("latency")] == near(record.agent[::2])
    assert [e["t"] - e["ahead"] for e in record.all("latency")] == near([0.5, 4])


async def test_a_stream_in_large_chunks_is_unbroken(scripted):
    def script(fake):
        fake.burst(0.5, played=LOUD)
        for _ in range(10):
            fake.run(0.7, played=LOUD)
            fake.burst(0.7, LOUD)

    record = await scripted(script, paced=False)
    assert record.caller == near([0, 7]) == record.agent


async def test_the_longest_call_stays_aligned(tmp_path):
    fake = FakeCall(records := patient_recorder(tmp_path), rate=48000)
    fake.clock._now = 4 * 3600 - 2  # in one step
    fake.run(1, LOUD, np.tile(LOUD, 3))
    fake.run(1)
    await fake.end()
    await records.aclose()
    with wave.open(str(next(tmp_path.glob("*/audio.wav")))) as wav:
        assert wav.getnframes() == 4 * 3600 * 16000
        wav.setpos(wav.getnframes() - 3 * 16000)
        pairs = np.frombuffer(wav.readframes(3 * 16000), "<i2").reshape(-1, 2)
    assert spans(pairs[:, 0]) == near([1, 2]) == spans(pairs[:, 1])


async def test_past_the_size_of_a_wav_only_the_timeline_goes_on(scripted, monkeypatch):
    assert len(format.wav_header(format.MAX_SAMPLES)) == format.WAV_HEADER
    monkeypatch.setattr(format, "MAX_SAMPLES", 20000)
    record = await scripted(lambda fake: fake.run(3, LOUD, LOUD))
    assert record.caller == near([0, 1.25]) == record.agent
    assert [event["t"] for event in record.all("audio_full") + record.all("end")] == [1.25, 3]


@pytest.mark.parametrize("way", ["webrtc", "twilio", "telnyx", "asterisk"])
async def test_a_real_call_is_cut_where_it_was_interrupted(serve, tmp_path, way):
    calls = []

    async def on_start(call):
        calls.append(call)
        # So that the caller misses no event.
        await until(lambda: way == "webrtc" or server.manager.calls[call.id].listeners)

    app = offhook.App(parrot, on_start=on_start)
    server = await serve(app, light_engines(), record_dir=tmp_path, audiosocket_port=0)
    port = {"audiosocket_port": server.phones.audiosocket_port}
    settings = server.manager.settings.model_copy(update=port)
    async with (
        Caller(server.url) if way == "webrtc" else CALLERS[way](server.url, settings) as caller
    ):
        await until(lambda: calls and server.manager.calls[calls[0].id].state)
        calls[0].say(STORY)
        await caller.next("word", text=" two")
        for digit in "5#":
            caller.send({"type": "dtmf", "digit": digit})
        await caller.next("reply")
    await server.manager.drain()
    await server.manager.recorder.aclose()
    record = Opened(tmp_path)
    cut, answer = record.at("interruption"), record.at("latency")
    assert record.agent[0] == near(record.at("state", state="speaking"), 0.07)
    assert not [end for end in record.agent[1::2] if cut + 0.1 < end < answer]
    assert sum(np.diff(record.agent)[::2]) <= cut - record.agent[0] + 0.5 + 0.1
    assert record.agent[-1] > answer + 0.4


async def test_an_unpaced_realtime_client_is_answered_after_it_spoke(serve, http, tmp_path):
    engines = Engines(synthesizer=ToneVoice(), transcriber=PitchReader(), chat=ScriptedChat())
    server = await serve(parrot, engines, record_dir=tmp_path)
    server.manager.detector = Loudness
    async with http.ws_connect(server.url + "/v1/realtime?model=m") as socket:
        client = Client(socket)
        for word in ("Tea.", "Coffee."):
            await client.append(sound(4.0, word, 1.0))
            await client.response()
    await server.manager.drain()
    await server.manager.recorder.aclose()
    record = Opened(tmp_path)
    assert sum(np.diff(record.caller)[::2]) == near(0.6)
    assert 4 <= record.caller[0] < record.agent[0] < record.caller[-1] < record.agent[-1]
    first_reply_end = max(end for end in record.agent if end < record.caller[-2])
    assert first_reply_end + 3.8 < record.caller[-2]


# Pausing


def assert_paused_in_silence(record):
    start = record.at("paused")
    stop = record.at("resumed") if record.all("resumed") else record.seconds
    for side in (record.caller, record.agent):
        for first, last in zip(side[::2], side[1::2], strict=True):
            assert last < start + 0.025 or first > stop - 0.025
    assert not any(part in record.text for part in CARD.split())
    assert "Lovelace" not in record.text


@pytest.mark.parametrize("how", ["say", "type", "press"])
async def test_a_card_given_to_a_chat_agent_stays_out(recorded, tmp_path, how):
    def ask_for_card(call: offhook.Call) -> str:
        call.recording = False
        return "Ask for it now."

    def save_card(call: offhook.Call, number: str, name: str) -> str:
        call.recording = True
        return f"Saved {number} for {name}."

    def charge(number: str) -> str:
        return f"Charged {number}."

    digits = CARD.replace(" ", "")
    chat = ScriptedChat(
        *(tool_call("ask_for_card"), "Your name?", "And the number, Lovelace?"),
        *(tool_call("save_card", number=digits, name="Lovelace"), f"Lovelace, I have {CARD}."),
        *(tool_call("charge", number=digits), "That is 1250 paid."),
    )
    agent = offhook.ChatAgent("Take payments.", tools=[ask_for_card, save_card, charge])
    async with recorded(agent, chat=chat) as caller:
        await caller.say("I want to pay.")
        await caller.say("Ada Lovelace.")
        await getattr(caller, how)(digits + "#" if how == "press" else CARD)
        await caller.say("Go ahead.")
    record = Opened(tmp_path)
    assert_paused_in_silence(record)
    assert [call["name"] for call in record.all("tool_call")] == ["ask_for_card", "charge"]
    assert record.all("reply")[-1]["text"] == "That is 1250 paid."
    texts = [each["content"] for each in record.all("request", engine="chat")[-1]["messages"]]
    assert texts[:2] == ["Take payments.", "I want to pay."]
    assert {HIDDEN, "Go ahead."} <= set(texts)
    assert record.caller[-1] > record.at("resumed") < record.agent[-1]


async def test_a_pause_around_one_yield_covers_its_sound(recorded, tmp_path):
    async def agent(call, said):
        call.recording = "card" not in said
        yield "Hello." if call.recording else f"Lovelace has {CARD}."
        call.recording = True

    async with recorded(agent) as caller:
        await caller.say("Read my card.")
        await caller.say("Thanks a lot.")
    record = Opened(tmp_path)
    assert_paused_in_silence(record)
    assert [reply["text"] for reply in record.all("reply")] == ["Hello."]
    assert len(record.agent) == 2


@pytest.mark.parametrize("how", ["speech", "keys"])
async def test_resuming_waits_for_what_was_begun_in_the_pause(recorded, tmp_path, how):
    def on_start(call):
        call.recording = False

    async with recorded(offhook.App(parrot, on_start=on_start), greeting="Lovelace?") as caller:
        await caller.listen()
        if how == "speech":
            await caller.speak(f"Lovelace {CARD}")
        for digit in CARD[:4] if how == "keys" else "":
            caller.session.receive(json.dumps({"type": "dtmf", "digit": digit}))
        caller.call.recording = True
        assert CARD[:4] in await caller.listen()
        await caller.say("Thanks a lot.")
    record = Opened(tmp_path)
    assert_paused_in_silence(record)
    assert not record.all("dtmf")
    assert [each["text"] for each in record.all("transcript", final=True)] == ["Thanks a lot."]


async def test_a_summary_in_the_end_hook_stays_out(recorded, tmp_path):
    async def agent(call, said):
        call.recording = said != "Pause."
        yield "Yes."

    async def on_end(call):
        prompt = [{"role": "user", "content": f"Summarise {call.history}"}]
        call.state["summary"] = "".join([text async for text in call.chat.stream(prompt)])

    chat = ScriptedChat("It was Lovelace.")
    async with recorded(offhook.App(agent, on_end=on_end), chat=chat) as caller:
        for words in ("Pause.", "Ada Lovelace.", "Thanks a lot."):
            await caller.say(words)
    assert caller.call.state["summary"] == "It was Lovelace."
    record = Opened(tmp_path)
    assert_paused_in_silence(record)
    assert record.all("response", engine="chat")[0]["text"] == HIDDEN


# Disks and processes that fail

KILLED = """
import asyncio, sys
from pathlib import Path
from types import SimpleNamespace
import numpy as np
from offhook.records.recorder import Recorder

async def main():
    loop, loud = asyncio.get_running_loop(), np.full(320, 0.5, np.float32)
    call = SimpleNamespace(id="call_a", metadata={}, agent=None, recording=True, language="")
    observer = Recorder(Path(sys.argv[1])).observer(call, loop, 16000)
    observer.note({"type": "connected"})
    began = loop.time()
    for beat in range(1, 3000):
        await asyncio.sleep(began + beat * 0.02 - loop.time())
        observer.on_caller_audio(loud)
        observer.on_agent_audio(loud)
        observer.note({"type": "beat"})

asyncio.run(main())
"""


async def test_a_killed_process_leaves_a_record_that_opens(tmp_path):
    process = await asyncio.create_subprocess_exec(sys.executable, "-c", KILLED, tmp_path)
    try:
        await until(lambda: any(p.stat().st_size > 128_000 for p in tmp_path.glob("*/audio.wav")))
    finally:
        process.kill()
        await process.wait()
    record = Opened(tmp_path)
    assert record.caller and record.agent and not record.all("end")
    assert len(record.all("beat")) > 25
    with av.open(str(record.path / format.AUDIO)) as file:
        decoded = sum(frame.samples for frame in file.decode(audio=0))
    assert decoded == round(record.seconds * 16000) > 0


@pytest.fixture
def syncs(monkeypatch, tmp_path):
    """What is synced, by name, and whether the record had its `end` by then."""
    seen = []

    def fsync(file):
        assert threading.current_thread() is not threading.main_thread()
        inode = os.fstat(file if isinstance(file, int) else file.fileno()).st_ino
        [path] = [path for path in (tmp_path, *tmp_path.rglob("*")) if path.stat().st_ino == inode]
        timeline = next(tmp_path.glob("*/timeline.jsonl")).read_text()
        seen.append((path.name if path.is_file() else "folder", '"end"' in timeline))

    monkeypatch.setattr(os, "fsync", fsync)
    return seen


async def test_a_record_is_synced_as_it_goes_and_before_its_end(scripted, syncs):
    await scripted(lambda fake: fake.run(writer.SYNC_EVERY + 2, LOUD, LOUD))
    files = [(format.AUDIO, False), (format.TIMELINE, False)]
    assert syncs == [*files, ("folder", False), ("folder", False), *files, (format.TIMELINE, True)]


@pytest.mark.parametrize("failing", range(5))
async def test_a_record_that_cannot_be_synced_has_no_end(scripted, monkeypatch, caplog, failing):
    def fsync(file):
        if next(count) == failing:
            raise OSError(errno.EIO, "the disk failed")

    count = itertools.count()
    monkeypatch.setattr(os, "fsync", fsync)
    record = await scripted(lambda fake: fake.run(1, LOUD))
    assert record.caller and not record.all("end") and "the disk failed" in caplog.text


async def test_the_disk_is_never_a_second_behind(tmp_path):
    fake = FakeCall(records := patient_recorder(tmp_path))
    for beat in range(1, 20):
        fake.run(0.18, LOUD if beat % 3 else None, LOUD)
        fake.observer.note({"type": "beat"})
        await until(lambda: not records.backlog)
        if (now := fake.clock.time()) > 1:
            record = Opened(tmp_path)
            assert min(record.caller[-1], record.agent[-1], record.events[-1]["t"]) > now - 1
    await records.aclose()


@pytest.fixture(params=["tmpfs", "file size limit"])
def small_disk(request, tmp_path):
    """Leaves `tmp_path` about 200 kB of room. Call it to make more."""
    if request.param == "tmpfs":
        mount = ["mount", "-t", "tmpfs", "-o", "size=200k", "tmpfs", tmp_path]
        if not shutil.which("mount") or subprocess.run(mount, capture_output=True).returncode:
            pytest.skip("needs to mount a tmpfs")
        yield lambda: subprocess.run(["mount", "-o", "remount,size=9m", tmp_path], check=True)
        subprocess.run(["umount", tmp_path], check=True)
    else:
        limits = resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, limits[1]))
        yield lambda: resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


async def test_a_full_disk_is_logged_once_and_later_calls_record(tmp_path, small_disk, caplog):
    records = patient_recorder(tmp_path)
    for name in "abcd":
        if name == "d":
            small_disk()
        fake = FakeCall(records, id=name)
        fake.run(6, LOUD, LOUD)
        await fake.end()
        await until(lambda: not records.backlog)
    await records.aclose()
    assert len(caplog.records) == 1
    assert not records.failing
    first, *_, last = map(Opened, sorted(tmp_path.iterdir()))
    assert first.caller == near([0, first.seconds]) and first.seconds > 2 and not first.all("end")
    assert last.caller == near([0, 6]) and last.all("end")


async def test_a_call_outlives_its_record(recorded, tmp_path, caplog):
    async with recorded(parrot) as caller:
        await caller.wait(0.5)
        await until(lambda: list(tmp_path.glob("*/timeline.jsonl")))
        next(tmp_path.iterdir()).rename(tmp_path / "moved")
        assert await caller.say("Hello there.") == "Heard Hello there."
    assert "its record stops here" in caplog.text


async def test_a_hung_disk_holds_bounded_memory_and_nothing_up(tmp_path, monkeypatch, caplog):
    freed, open_file, threads = threading.Event(), os.open, set()

    def hung(path, *arguments, **options):
        if str(path).endswith(format.TIMELINE):
            threads.add(threading.current_thread())
            freed.wait(60)
        return open_file(path, *arguments, **options)

    monkeypatch.setattr(os, "open", hung)
    records = Recorder(tmp_path, max_backlog=500_000, close_timeout=0.01)
    for name in "abc":
        fake = FakeCall(records, id=name)
        fake.run(60, LOUD, LOUD)
        await fake.end()
    await records.aclose()
    assert records.backlog <= 500_000 and not records.open
    assert caplog.text.count("not keeping up") == 1
    freed.set()
    [thread] = threads
    await asyncio.to_thread(thread.join)
    assert thread.daemon
    record = Opened(min(tmp_path.iterdir()))
    assert record.caller == near([0, record.seconds]) and not record.all("end")


def test_an_unusable_folder_is_refused_at_once(tmp_path):
    (tmp_path / "file").touch()
    for folder in (tmp_path / "file", tmp_path / "file" / "below", Path("/proc")):
        with pytest.raises(OffhookError, match=r"--record-dir .* cannot be used: \w"):
            Recorder(folder)
