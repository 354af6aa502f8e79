"""The recipes do what their page says, as do the scenarios on the page about evals."""

import asyncio
import importlib
import re
import shutil
import subprocess
import sys

import pytest
from aiohttp.test_utils import TestServer

from offhook.client.webrtc import Caller
from offhook.evals import loading, scenarios
from offhook.server.engine_loader import Engines
from offhook.testing import Conversation, ScriptedCaller, ScriptedChat, tool_call
from offhook.testing.speech import AnySound, ToldRecogniser, ToneVoice
from tests.snippets.blocks import ADDRESS, ROOT, blocks, commands, save_files
from tests.support.sip import Phone

KEY = "k" * 32


@pytest.fixture
def recipe(folder):
    def recipe(name, address=ADDRESS):
        save_files(ROOT / "docs/recipes.md", folder, address)
        return importlib.import_module(name)

    return recipe


def test_the_receptionists_tests_pass_with_plain_pytest(recipe):
    recipe("receptionist")
    command = [sys.executable, "-m", "pytest", "-p", "no:asyncio"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert "2 passed" in done.stdout, done.stdout


async def test_the_receptionist_takes_the_page_s_spoken_booking(recipe):
    page = blocks(ROOT / "docs/recipes.md", "sh")
    *says, call = commands(next(block for block in page if "offhook say" in block.text))
    lines = {words[-1]: words[2] for words in says}
    chat = ScriptedChat(tool_call("book_visit"), "You are booked.")
    async with ScriptedCaller(recipe("receptionist").app, chat=chat, codec="l16-16k") as caller:
        await caller.listen()
        heard = [await caller.say(lines[clip]) for clip in call[3:]]
    assert heard[-1] == "You are booked."
    assert caller.call.state["visit"]["phone"] == "4155550123"


async def test_the_receptionist_says_so_when_the_desk_is_busy(recipe):
    chat = ScriptedChat(tool_call("transfer_to_desk", reason="a bill"), "Please call later.")
    async with Conversation(recipe("receptionist").app, chat=chat, transfer="busy") as caller:
        await caller.listen()
        heard = await caller.say("A person, please.")
        assert heard == "I'll put you through. Sorry, nobody is free just now. Please call later."
    assert "nobody is free" in caller.assert_called("transfer_to_desk").result


async def test_the_receptionist_joins_a_caller_to_a_sip_phone(recipe, serve, monkeypatch):
    receptionist = recipe("receptionist")
    chat = ScriptedChat(tool_call("transfer_to_desk", reason="a bill"))
    engines = Engines(synthesizer=ToneVoice(), recogniser=ToldRecogniser(), chat=chat)
    server = await serve(receptionist.app, engines, sip_port=0, dial_allow="sip:desk@127.0.0.1")
    server.manager.detector = AnySound
    async with Phone(server) as desk, Caller(server.url) as caller, asyncio.timeout(120):
        monkeypatch.setattr(receptionist, "DESK", f"sip:desk@127.0.0.1:{desk.sip.port}")
        caller.send({"type": "text", "text": "A person, please."})
        await desk.answer()
        while not desk.sounds:
            await asyncio.sleep(0.05)
        desk.press("1#")
        while (status := (await caller.next("transfer"))["status"]) in ("holding", "dialling"):
            pass
    assert status == "joined"


@pytest.mark.parametrize("who", ["person", "voicemail"])
async def test_the_reminder(recipe, capsys, who):
    chat = ScriptedChat(tool_call("note_answer", coming=True), "Goodbye.")
    visit = {"visit": "81", "when": "tomorrow"}
    app = recipe("reminder").app
    async with Conversation(app, chat=chat, outbound=True, metadata=visit) as callee:
        await callee.speak("Hello?" if who == "person" else "Please leave a message.")
        await callee.wait(15)
        if who == "person":
            await callee.say("Yes.")
    ending, outcome = {
        "person": ("Can you come?", "81 agent True"),
        "voicemail": ("Please call us if you cannot come.", "81 voicemail None"),
    }[who]
    said = [each["content"] for each in callee.call.history if each["role"] == "assistant"]
    assert said[0] == f"This is the clinic. Your visit is tomorrow. {ending}"
    assert capsys.readouterr().out.strip() == outcome


async def test_a_reminder_rings_once(recipe, light):
    reminder = recipe("reminder")
    async with Phone(await light(reminder.app, sip_port=0, dial_allow="sip:")) as phone:
        first, again = [await reminder.remind(phone.address, "81", "tomorrow") for _ in range(2)]
        phone.reply(await phone.next("INVITE"), 486)
    assert first.id == again.id


async def test_answers_come_from_the_matching_paragraph(recipe, folder):
    (folder / "documents").mkdir()
    (folder / "documents/clinic.txt").write_text("Parking is free.\n\nDogs must wait outside.")
    chat = ScriptedChat("Yes.", "Pardon?")
    async with Conversation(recipe("answers").agent, chat=chat) as caller:
        await caller.say('Can I park, "OR" NOT?')
        assert await caller.type("?!") == "Pardon?"
    found, nothing = (request[0]["content"] for request in chat.requests)
    assert "Parking is free." in found and "Dogs" not in found and "Parking" not in nothing


async def test_the_aiohttp_site_takes_a_call(recipe):
    async with (
        TestServer(recipe("website").site) as site,
        Caller(str(site.make_url("/voice"))) as caller,
    ):
        assert "this is the clinic" in (await caller.next("reply"))["text"]


async def test_the_fastapi_app_sends_a_visitor_on_with_a_token(recipe, light, monkeypatch):
    client = pytest.importorskip("fastapi.testclient").TestClient

    async def whoami(call, said):
        yield call.metadata["user"]

    server = await light(whoami, api_key=KEY)
    monkeypatch.setenv("OFFHOOK_API_KEY", KEY)
    api = recipe("backend", server.url.removeprefix("http://").rstrip("/")).api
    answer = await asyncio.to_thread(client(api).get, "/call", follow_redirects=False)
    url, token = answer.headers["location"].split("/#token=")
    async with Caller(url, token) as caller:
        caller.send({"type": "text", "text": "Who am I?"})
        assert (await caller.next("reply"))["text"] == "42"


def test_the_page_about_evals_has_a_valid_file_and_names_every_key(folder):
    page = ROOT / "docs/evals.md"
    shutil.copy(ROOT / "examples/barista.py", folder)
    save_files(page, folder)
    assert len(loading.load(folder / "barista.eval.yaml").scenarios) == 3
    written = set(re.findall(r"`(\w+)[`:]", page.read_text(encoding="utf-8")))
    for section in scenarios.Expect, scenarios.Step, scenarios.Persona, scenarios.Options:
        assert section.model_fields.keys() <= written
