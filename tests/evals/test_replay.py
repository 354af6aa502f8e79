"""Calls by audio, and records that are played again."""

import json
from datetime import date
from pathlib import Path

import pytest

from offhook.core.errors import OffhookError
from offhook.testing import Conversation, ScriptedChat, tool_call
from tests.evals import agents
from tests.support.records import patient_recorder
from tests.support.standin_chat import StandinChat, calls, says


@pytest.fixture
def record(tmp_path):
    """Makes a record of the call that `talk` has with an agent."""

    async def record(agent, talk, **options):
        recorder = patient_recorder(tmp_path / "records")
        caller = Conversation(agent, observers=lambda *to: [recorder.observer(*to)], **options)
        async with caller:
            await talk(caller)
        await recorder.aclose()
        return next(recorder.folder.iterdir())

    return record


async def test_a_replay_has_the_words_keys_and_interruptions(run, record):
    async def talk(caller):
        await caller.speak("Count for me")
        await caller.listen(words=3)
        await caller.say("Stop that now")
        await caller.press("12#")
        await caller.type("yes")

    folder = await record(agents.talker, talk, metadata={"table": "7"})
    result = await run(folder, agent="talker")
    assert result.said("caller") == ["Count for me", "Stop that now", "(presses 12#)", "yes"]
    assert [line["cut_off"] for line in result.lines("agent")] == [True, False, False, False]
    assert result.status == 0
    text = f"scenarios: [{{name: A, replay: {folder}, expect: {{state: {{table: 7}}}}}}]"
    assert (await run(text, agent="hooked")).verdicts == [True]


@pytest.mark.parametrize(("seats", "status"), [(2, 0), (3, 1)])
async def test_by_default_a_replay_must_call_the_same_tools(run, record, seats, status):
    before = ScriptedChat(tool_call("book", day="2026-01-02", seats=2), "It is yours.")
    folder = await record(agents.booker, lambda caller: caller.say("For two"), chat=before)
    now = calls("book", json.dumps({"seats": seats, "day": "2026-01-02"}))
    async with StandinChat(now, says("Done.")) as chat:
        result = await run(folder, "--llm-url", chat.url, "--llm-model", "any", agent="booker")
    assert result.status == status
    assert "It is yours." in (result.folder / "report.html").read_text()


async def test_a_record_of_version_1_is_replayed_up_to_its_pause(run):
    result = await run(Path(__file__).parents[1] / "records" / "version-1")
    assert result.said("agent") == ["You said Un café?"]
    assert "paused" in result.scenarios[0]["recorded"][-1]["text"]


async def test_what_cannot_be_replayed_is_named(run, record, tmp_path):
    with pytest.raises(OffhookError, match=r"cannot replay .*timeline\.jsonl"):
        await run(tmp_path)
    with pytest.raises(OffhookError, match="no turn"):
        await run(await record(agents.parrot, lambda caller: caller.wait(1)))


async def test_a_call_by_audio_is_heard_and_timed_and_its_sound_can_be_replayed(run, tmp_path):
    text = """
    audio: true
    scenarios:
      - name: A
        caller: What time do you open? (pause 6) On Sunday morning.
        expect: {said: Sunday, max_wait: 600, max_talk_overs: 0}
    """
    result = await run(text, "--record-dir", tmp_path / "records")
    assert result.verdicts == [True, True, False]
    (folder,) = (tmp_path / "records").iterdir()
    timeline = folder / "timeline.jsonl"
    timeline.write_text(timeline.read_text().replace("Sunday", "Monday"))
    again = await run(folder, "--audio")
    first, second = again.lines("caller")
    assert "what time" in first["heard"].lower()
    assert "Monday" in second["text"] and "Sunday" in second["heard"]


@pytest.mark.parametrize(
    ("before", "lines", "why"),
    [
        (agents.parrot, ["bye", "Hi"], "it ended as agent before step 2"),
        (agents.parrot, ["ignored", "Hi"], '"ignored" got no answer'),
        (agents.parrot, ["Hi", "ignored"], '"ignored" got no answer'),
        (agents.desk, ["ignored", "Hi", "bye"], None),
    ],
)
async def test_a_replay_must_last_and_answer_as_the_record_does(run, record, before, lines, why):
    async def talk(caller):
        for line in lines:
            await caller.say(line)

    result = await run(await record(before, talk), agent="desk")
    assert result.status == bool(why) and (why or "passed") in result.printed


@pytest.mark.parametrize(
    ("seats", "end", "status"),
    [(2, "hangup", 1), (3, "hangup", 1), (3, "paused", 0), (3, "lost", 0)],
)
async def test_a_replay_may_call_no_more_tools_than_a_whole_record(run, record, seats, end, status):
    before = ScriptedChat(tool_call("book", day="2026-01-02", seats=2), "It is yours.")
    folder = await record(agents.booker, lambda caller: caller.say("For two"), chat=before)
    timeline = folder / "timeline.jsonl"
    timeline.write_text(timeline.read_text().replace('"hangup"', f'"{end}"'))
    now = [calls("book", json.dumps({"seats": n, "day": "2026-01-02"})) for n in (2, seats)]
    async with StandinChat(*now, says("Done.")) as chat:
        result = await run(folder, "--llm-url", chat.url, "--llm-model", "any", agent="booker")
    assert result.status == status == ("it also called book" in result.printed)


async def test_a_turn_that_the_caller_hung_up_on_may_call_tools(run, record):
    async def talk(caller):
        await caller.speak("For two")
        await caller.listen(words=1)

    folder = await record(agents.talker, talk)
    async with StandinChat(calls("book", '{"day": "2026-01-02"}'), says("Done.")) as chat:
        result = await run(folder, "--llm-url", chat.url, "--llm-model", "any", agent="booker")
    assert (result.status, result.said("tool")) == (0, ["book"])


async def test_a_replay_is_in_the_record_s_language(run, record):
    folder = await record(agents.parrot, lambda caller: caller.say("Hola"), language="es")
    assert (await run(folder, agent="linguist")).said("agent") == ["es"]
    text = f"scenarios: [{{name: A, replay: {folder}, language: fr}}]"
    assert (await run(text, agent="linguist")).said("agent") == ["fr"]


async def test_a_replay_is_on_the_record_s_day(run, record):
    async def talk(caller):
        for said in "Hello.", "Tomorrow.":
            await caller.say(said)

    folder = await record(agents.diary, talk, today=date(2001, 5, 10))
    assert "May 11, 2001" in (await run(folder, agent="diary")).said("agent")[-1]


@pytest.mark.parametrize(("flags", "status"), [(["--dial-allow", "+1555"], 0), ([], 1)])
async def test_a_replay_must_be_transferred_if_the_record_was(run, record, flags, status):
    folder = await record(agents.desk, lambda caller: caller.say("nurse"), transfer="answered")
    result = await run(folder, *flags, agent="desk")
    assert result.status == status and ("--dial-allow" in result.printed) == bool(status)
