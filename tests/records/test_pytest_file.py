"""Calls are recorded and made into tests, and those tests are run."""

import ast
import asyncio
import datetime
import json
import shutil
import sys
import time
from dataclasses import replace

import pytest

from offhook import Call, ChatAgent, OffhookError, ToolCall
from offhook.records import format
from offhook.records.pytest_file import pytest_file
from offhook.testing import ScriptedChat, tool_call
from tests.records import clinic
from tests.support.records import SAMPLE, Opened, copy, exchange, rewrite

LONG = "We are open from nine until five on every day of the week but Sunday."
AWKWARD = "\"\"\" ''' \\ {0} {x}\n\r\u2028\x00 \u202e) ; raise SystemExit #"


@pytest.fixture
def passing(tmp_path):
    """Makes a test of the recorded call, runs it, and returns its text."""

    async def passing(agent="app"):
        made = pytest_file(Opened(tmp_path).path, f"{clinic.__name__}:{agent}")
        exec(made.text, names := {})
        print(made.text)
        await asyncio.to_thread(names[made.name.removesuffix(".py")])
        return made.text

    return passing


async def test_pytest_passes_it_until_the_agent_changes(recorded, tmp_path, tmp_path_factory):
    chat = ScriptedChat(
        ["Let me see.", tool_call("book", day="Monday", seats=2)],
        "You are booked.",
        tool_call("finish"),
        "Goodbye.",
    )
    async with recorded(clinic.app, chat=chat, greeting="Clinic, hello.") as caller:
        await caller.listen()
        await caller.say("Two on Monday, please.")
        await caller.say("That is all.")
    made = pytest_file(Opened(tmp_path).path, "agent.py:app")
    for line in (
        'heard = await caller.say("Two on Monday, please.")',
        'assert heard == "Let me see. You are booked."',
        '("book", {"day": "Monday", "seats": 2})',
        'assert caller.call.end_reason == "agent"',
    ):
        assert line in made.text

    project = tmp_path_factory.mktemp("project")
    (project / made.name).write_text(made.text)
    agent = shutil.copy(clinic.__file__, project / "agent.py")

    async def run():
        command = [sys.executable, "-B", "-m", "pytest", "-p", "no:asyncio"]
        process = await asyncio.create_subprocess_exec(
            *command, cwd=project, stdout=asyncio.subprocess.PIPE
        )
        return (await process.communicate())[0].decode()

    assert "1 passed" in await run()
    agent.write_text(agent.read_text().replace("seats: int = 1", "time: str"))
    assert "no successful call of book" in await run()


async def test_typed_turns_keys_app_events_and_a_question(recorded, passing):
    chat = ScriptedChat("Hello.", tool_call("identify"), "Thanks.")
    async with recorded(clinic.app, chat=chat, language="en-GB", metadata={"shop": "7"}) as caller:
        await caller.send({"page": 2, "new": True})
        await caller.type("Hi")
        await caller.say("I need a visit.")
        assert await caller.press("4711") == "Thanks."
    text = await passing()
    for part in ('language="en-GB"', '"Page 2 of 7."', 'type("Hi")', 'press("4711")', "Thanks."):
        assert part in text


async def test_a_goodbye_that_was_cut_does_not_end_the_call(recorded, passing):
    chat = ScriptedChat(tool_call("finish"), LONG, "Go on.", LONG)
    async with recorded(clinic.app, chat=chat) as caller:
        await caller.speak("That is all.")
        await caller.listen(words=4)
        assert await caller.say("Wait, one more thing.") == "Go on."
        await caller.speak("When are you open?")
        await caller.listen(words=2)
    text = await passing()
    assert "listen(words=4)" in text and 'heard == "Go on."' in text


async def test_a_question_that_was_answered_early(recorded, passing):
    async with recorded(clinic.app, chat=ScriptedChat(tool_call("identify"), "Thanks.")) as caller:
        await caller.speak("It is me.")
        await caller.listen(words=2)
        assert await caller.say("Four seven one one.") == "Thanks."
    assert 'heard == "Thanks."' in await passing()


async def test_a_slow_tool_and_one_that_the_caller_did_not_wait_for(recorded, passing):
    chat = ScriptedChat(tool_call("search"), "Here it is.", [LONG, tool_call("search")], "Fine.")
    async with recorded(clinic.app, chat=chat) as caller:
        assert await caller.say("Find my file.") != "Here it is."
        await caller.speak("And the other.")
        await caller.listen(words=2)
        assert await caller.say("No, leave that one.") == "Fine."
    text = await passing()
    assert '"Here it is." in heard' in text and 'heard == "Fine."' in text


class Echo:
    """Unlike a script, it is asked before a turn is over. It never answers "Well"."""

    capabilities = ScriptedChat.capabilities

    async def stream(self, messages, tools=()):
        if (said := messages[-1]["content"]) == "Well":
            await asyncio.Future()
        yield f"You said: {said}"


async def test_replies_that_nobody_heard_and_idle_prompts_are_left_out(recorded, passing):
    async with recorded(clinic.app, chat=Echo()) as caller:
        await caller.speak("I would like to")
        while not caller.call.history:
            await caller.wait(0.02)
        await caller.say("book a visit.")
        await caller.wait(caller.call.turns.idle_prompt + 3)
        caller.session.receive('{"type": "text", "text": "Well"}')
        await caller.wait(0.2)
        await caller.type("on Monday.")
    assert caller.call.usage.wasted_replies
    text = await passing()
    assert 'heard == "You said: I would like to book a visit."' in text
    assert 'type("Well on Monday.")' in text and "still there" not in text


async def test_a_greeting_without_spaces_that_was_cut(recorded, passing):
    async with recorded(clinic.caller, greeting="你好，欢迎致电诊所。") as caller:
        await caller.wait(0.3)
        await caller.say("Stop right there.")
    assert "欢迎致电" in await passing("caller")


@pytest.mark.parametrize("briefing", [None, "It is Ada."])
async def test_a_transfer_must_happen_again(recorded, passing, monkeypatch, briefing):
    chat = ScriptedChat(tool_call("pass_on", briefing=briefing), "Done.")
    async with recorded(clinic.app, chat=chat, transfer="answered") as caller:
        await caller.say("A person, please.")
    assert "left out" not in await passing()

    async def pass_on(call: Call, briefing: str | None = None):
        """Says so, and does nothing."""
        call.say("I'll put you through.")

    monkeypatch.setattr(clinic, "app", ChatAgent("Book visits.", tools=[pass_on]))
    with pytest.raises(AssertionError):
        await passing()


async def test_an_agent_without_a_model(recorded, passing):
    async with recorded(clinic.caller, greeting=LONG) as caller:
        await caller.listen(words=3)
        await caller.speak("Stop right there.")
        await caller.listen(words=3)
        await caller.say("Tell me again.")
    text = await passing("caller")
    assert f'greeting="{LONG}"' in text and 'heard == "Turn 2 had 14 letters' in text


@pytest.mark.parametrize(("words", "greeting"), [("Hello?", ""), ("Hello?", "Hi."), ("", "Hi.")])
async def test_an_outbound_call(recorded, passing, words, greeting):
    chat = ScriptedChat(*["Hi."] * (not greeting), "Good.")
    async with recorded(clinic.app, chat=chat, greeting=greeting, outbound=True) as caller:
        await caller.speak(words)
        await caller.wait(5)
        assert await caller.say("Yes, I will come.") == "Good."
    text = await passing()
    assert 'heard == "Hi."' in text and 'heard == "Good."' in text
    assert ("greeting=" in text) == bool(greeting)


@pytest.mark.parametrize(
    ("answers", "why"), [([tool_call("take_card"), "Go on."], "was paused"), ([], "failed")]
)
async def test_it_stops_where_the_call_cannot_be_played_again(recorded, passing, answers, why):
    async with recorded(clinic.app, chat=ScriptedChat("Hi.", *answers), strict=False) as caller:
        await caller.say("Good morning.")
        await caller.say("I want to pay.")
        await caller.say("Four seven one one.")
    text = await passing()
    assert f'{why}.\n        # await caller.say("I want to pay.")' in text
    assert 'heard == "Hi."' in text and "seven" not in text


async def test_whatever_was_said_stays_text(recorded, passing):
    calls = [
        tool_call("book", day=AWKWARD),
        tool_call(AWKWARD, **{AWKWARD: None, "class": [1.5, {}]}),
        ToolCall("", "book", '{"day": 1e999}'),
        ToolCall("", "book", AWKWARD),
    ]
    options = {"chat": ScriptedChat(calls, 'It is "done".'), "metadata": {AWKWARD: AWKWARD}}
    async with recorded(clinic.app, strict=False, **options) as caller:
        await caller.type(f"Book {AWKWARD}")
        await caller.type(f"Fail {AWKWARD}")
    nodes = list(ast.walk(ast.parse(await passing())))
    assert f"Book {AWKWARD}" in [node.value for node in nodes if isinstance(node, ast.Constant)]
    assert not any(isinstance(node, ast.Raise) for node in nodes)


async def test_a_date_is_counted_from_the_day_of_the_call(recorded, passing):
    chat = ScriptedChat(tool_call("pick_day"), "Booked.")
    async with recorded(clinic.app, chat=chat, today=datetime.date(2024, 2, 28)) as caller:
        await caller.say("I need a visit.")
        await caller.say("Tomorrow.")
        await caller.say("Yes.")
    assert '.result == "2024-02-29"' in await passing()


def test_a_record_without_its_day_takes_this_machines_time_zone(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "PST8")
        time.tzset()
        day = format.day_of(next(format.read(SAMPLE)))
    time.tzset()
    assert day == datetime.date(2026, 1, 1)


async def test_a_tool_that_gives_another_result_fails_it(recorded, passing, monkeypatch):
    def book(day: str) -> str:
        return "CLOSED FOREVER" if day == "Monday" else f"Booked for {day}."

    chat = ScriptedChat([tool_call("book", day=day) for day in ("Monday", "Friday")], "Done.")
    async with recorded(clinic.app, chat=chat) as caller:
        await caller.say("Monday and Friday.")
    await passing()
    monkeypatch.setattr(clinic, "app", ChatAgent(tools=[book]))
    with pytest.raises(AssertionError):
        await passing()


async def test_a_question_that_the_caller_hung_up_on(recorded, passing):
    async with recorded(clinic.app, chat=ScriptedChat(tool_call("identify"))) as caller:
        await caller.say("It is me.")
    text = await passing()
    assert "left out" not in text and ".result" not in text


def greet(call):
    call.greeting = "Clinic, hello."


@pytest.mark.parametrize("on_start", [greet, lambda call: call.say("This call is recorded.")])
@pytest.mark.parametrize("server", ["", "Hello! How can I help?"])
@pytest.mark.parametrize(("waits", "act"), [(True, "say"), (False, "say"), (False, "type")])
async def test_a_hook_that_no_longer_greets_fails_it(
    recorded, passing, monkeypatch, on_start, server, waits, act
):
    silent = clinic.app
    monkeypatch.setattr(clinic, "app", replace(silent, on_start=on_start))
    async with recorded(clinic.app, chat=ScriptedChat("Hi."), greeting=server) as caller:
        await (caller.listen() if waits else caller.wait(0.1))
        await getattr(caller, act)("Good morning.")
    await passing()
    monkeypatch.setattr(clinic, "app", silent)
    with pytest.raises(AssertionError):
        await passing()


async def test_the_servers_greeting_in_a_typed_calls_language(recorded, passing):
    options = {"greeting": "Hello! How can I help?", "language": "es"}
    async with recorded(clinic.app, chat=ScriptedChat("Vale."), **options) as caller:
        assert "Hola" in await caller.listen()
        await caller.type("Una cita.")
    assert "Hola" in await passing()


async def test_a_record_that_lacks_the_servers_greeting(recorded, passing, tmp_path):
    async with recorded(clinic.app, chat=ScriptedChat("Hi."), greeting="Clinic.") as caller:
        await caller.listen()
        await caller.say("Good morning.")
    record = Opened(tmp_path)
    header = {name: record.header[name] for name in next(format.read(SAMPLE))}
    events = record.text.partition("\n")[2]
    (record.path / format.TIMELINE).write_text(f"{json.dumps(header)}\n{events}")
    assert 'greeting="Clinic."' in await passing()


@pytest.mark.parametrize("named_by", ["agent", "hook"])
async def test_the_script_stands_in_for_a_named_model(recorded, passing, monkeypatch, named_by):
    async with recorded(ChatAgent(model=ScriptedChat("Hi."))) as caller:
        await caller.say("Good morning.")
    app = ChatAgent(model="missing:model")
    if named_by == "hook":
        app = replace(clinic.app, on_start=lambda call: setattr(call, "llm", "missing:model"))
    monkeypatch.setattr(clinic, "app", app)
    assert 'heard == "Hi."' in await passing()


def test_the_files_name_is_plain_whatever_the_calls_id(tmp_path):
    record = rewrite(copy(tmp_path, "a", "call_sample", "../a()\\n"), *exchange("Hi", "Hello."))
    assert pytest_file(record, "./shop/bot.py:app").name == "test____a___.py"


@pytest.mark.parametrize("agent", ["", "agent.py", "my-agent.py:app", "a:b; c", "class.py:app"])
def test_an_agent_that_cannot_be_imported_is_refused(agent):
    with pytest.raises(OffhookError, match="name the agent as"):
        pytest_file(SAMPLE, agent)


def test_a_call_with_nothing_to_check_is_refused():
    with pytest.raises(OffhookError, match="no reply that a test could check: the recording was"):
        pytest_file(SAMPLE, "agent.py:app")
