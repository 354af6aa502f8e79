"""Speech-to-speech models as the agent: strict stand-ins, and offhook's own Realtime server."""

import asyncio
from contextlib import AsyncExitStack

import pytest

import offhook
from offhook.agents.speech import _heard
from offhook.core.errors import BackendError, OffhookError
from offhook.core.settings import Settings
from offhook.core.speech_model import Utterance
from offhook.engines import registry
from offhook.engines.spec import engine_spec
from offhook.server.engine_loader import Engines
from offhook.testing import Conversation, ScriptedChat, tool_call
from offhook.testing.speech import ToneVoice
from tests.support.calls import contents, of
from tests.support.realtime_client import Loudness

pytest.importorskip("google.genai")
from tests.support.standin_live import KEY, WORD, Live, Realtime

COUNT = "one two six ten one two six ten red tan sky sea"


@pytest.fixture
async def model(workers):
    async with AsyncExitStack() as stack:

        async def model(service, key=KEY, **settings):
            if hasattr(service, "provider"):
                await stack.enter_async_context(service)
            given = {"speech_model": getattr(service, "provider", "openai"), **settings}
            spec = Settings(
                **given, speech_model_url=getattr(service, "url", service), speech_model_key=key
            )
            made = await registry.create(engine_spec(spec, "speech_model"), workers)
            stack.push_async_callback(made.aclose)
            return made

        yield model


@pytest.fixture(params=[Realtime, Live])
def kind(request):
    return request.param


def price(drink: str) -> str:
    """The price of a drink."""
    return "$4"


async def test_it_hears_the_callers_audio_and_speaks_for_itself(model, kind):
    service = kind("Four dollars.", "Yes.")
    agent = offhook.SpeechAgent("Sell tea.", model=await model(service), voice="marin")
    async with Conversation(agent, greeting="Hello.") as caller:
        await caller.listen()
        assert await caller.say("How much is tea?") == "Four dollars."
        assert await caller.type("Really?") == "Yes."
    assert [text for text, _ in caller.synthesizer.clauses] == ["Hello."]
    assert contents(caller) == ["Hello.", "How much is tea?", "Four dollars.", "Really?", "Yes."]
    greeting, (_, heard), reply, typed = service.asked[-1]
    assert (greeting, reply, typed) == (
        ("assistant", "Hello."),
        ("assistant", 0.5),
        ("user", "Really?"),
    )
    assert 0.95 < heard < 2 and len(service.sockets) == 1 and service.sockets[0].closed
    assert "Sell tea." in str(service.settings) and "marin" in str(service.settings)
    assert of(caller, "latency") and caller.call.usage.prompt_tokens >= 9


async def test_our_tools_run(model, kind):
    service = kind(("price", {"drink": "tea"}), "Four dollars.", "Yes.")
    agent = offhook.SpeechAgent(model=await model(service), tools=[price])
    async with Conversation(agent) as caller:
        assert await caller.say("How much is tea?") == "Four dollars."
        caller.assert_called("price", drink="tea")
        assert await caller.say("Is that so?") == "Yes."
    roles = [role for role, _ in service.asked[-1]]
    assert roles == ["user", "call", "result", "assistant", "user"] and len(service.sockets) == 1


@pytest.mark.parametrize("finished", [True, False])
async def test_after_a_barge_in_the_model_knows_only_what_was_heard(model, kind, finished):
    service = kind(COUNT, "Fine.")
    service.finishes = finished
    async with Conversation(offhook.SpeechAgent(model=await model(service))) as caller:
        await caller.speak("Please count.")
        await caller.listen(words=5)
        service.finishes = True
        assert await caller.say("Stop, that is enough.") == "Fine."
    heard = contents(caller)[1]
    assert COUNT.startswith(heard) and 4 <= len(heard.split()) <= 6
    if kind is Live:
        assert service.asked[-1][1] == ("assistant", heard)
    else:
        assert service.asked[-1][1][1] == pytest.approx(WORD * len(heard.split()), abs=0.1)


async def test_a_reply_begun_at_a_pause_leaves_no_trace(model, kind):
    service = kind("Too soon.", "Tea it is.")
    async with Conversation(offhook.SpeechAgent(model=await model(service))) as caller:
        await caller.speak("I would like a coffee.")
        await caller.wait(0.1)
        while not service.asked:
            await asyncio.sleep(0.01)
        assert await caller.say("No, tea.") == "Tea it is."
    [(role, seconds)] = service.asked[-1]
    assert role == "user" and seconds > 1.7 and caller.call.usage.wasted_replies == 1


async def test_a_secret_answer_never_reaches_the_model(model, kind):
    async def pin(call: offhook.Call) -> str:
        """Check the PIN."""
        await call.ask("Your PIN?", offhook.Digits(4), secret=True, confirm=False)
        return "Right."

    service = kind(("pin", {}), "Welcome.")
    async with Conversation(offhook.SpeechAgent(model=await model(service), tools=[pin])) as caller:
        assert await caller.type("Let me in.") == "Your PIN?"
        assert await caller.say("4 7 1 9") == "Welcome."
        await caller.type("Thanks.")
    heard = [text for asked in service.asked for role, text in asked if role == "user"]
    assert all(isinstance(text, str) and "4" not in text for text in heard)


async def test_a_dropped_connection_is_opened_again_with_the_history(model, kind):
    service = kind("Hello there.", "Yes.")
    async with Conversation(offhook.SpeechAgent(model=await model(service))) as caller:
        await caller.type("Hi.")
        await service.sockets[0].close()
        assert await caller.say("Are you there?") == "Yes."
    assert service.asked[-1][:2] == [("user", "Hi."), ("assistant", "Hello there.")]


async def test_a_stall_is_apologised_for_and_the_call_goes_on(model, kind):
    service = kind("Well now", "Yes.")
    service.finishes = False
    agent = offhook.SpeechAgent(model=await model(service, stall_timeout=0.3))
    async with Conversation(agent, strict=False) as caller:
        assert "Sorry" in await caller.type("Hi.")
        service.finishes = True
        assert await caller.type("Hello?") == "Yes."
    assert "stalled" in of(caller, "error")[0]["message"]


async def test_a_wrong_key_fails_the_check(model, kind):
    with pytest.raises(BackendError, match="answered 401"):
        await (await model(kind("Hi."), key="wrong")).check()


async def test_an_agent_with_no_model_stops_the_start(light):
    with pytest.raises(OffhookError, match="--speech-model"):
        await light(offhook.SpeechAgent())


class Hello:
    async def transcribe(self, audio, options, **how):
        return offhook.Transcription("Hello, can you count?")


async def test_offhooks_own_realtime_server_as_the_model(model, serve):
    chat = ScriptedChat(COUNT, tool_call("price", drink="tea"), "Four dollars.")
    inner = await serve(None, Engines(ToneVoice(), Hello(), chat=chat), speculate=False)
    inner.manager.detector = Loudness
    agent = offhook.SpeechAgent("Sell tea.", model=await model(inner.url + "/v1"), tools=[price])
    async with Conversation(agent) as caller:
        await caller.speak("Can you count?")
        await caller.listen(words=5)
        assert await caller.say("Stop. How much is tea?") == "Four dollars."
        caller.assert_called("price", drink="tea")
        [session] = inner.calls.values()
        theirs = [message["content"] for message in session.call.history]
    assert theirs[1] == contents(caller)[1] != COUNT


def test_a_reply_without_spaces_is_cut_where_it_was_heard():
    said = Utterance(
        text="今天很好，我们去吧。", seconds=2.0, word_ends=[n / 4 for n in range(1, 9)]
    )
    entry = _heard(said, "今天很好，")
    assert (entry.text, entry.cut) == ("今天很好，", 1.0)
