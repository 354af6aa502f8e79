"""Engines that a call chooses by name, and what each is counted for."""

import asyncio

import pytest

import offhook
from offhook.cluster.engine_host import EngineHost
from offhook.cluster.shared_engines import SharedEngines, listen
from offhook.core.errors import BackendError, Failure
from offhook.core.settings import Settings
from offhook.engines import registry
from offhook.engines.directory import Directory
from offhook.engines.fallback import FallbackChat
from offhook.engines.metering import metered
from offhook.server.engine_loader import Engines
from offhook.testing import Conversation, ScriptedChat
from tests.support.light import parrot
from tests.support.standin_chat import HANG, StandinChat, refusal, says
from tests.support.standin_speech import StandinSpeech, pcm

HEARD = [({"Content-Type": "application/json"},), b'{"text": "From afar."}']


async def test_a_call_changes_each_engine_and_back():
    async with (
        StandinChat(says("Remote words.")) as chat,
        StandinSpeech([pcm()]) as voice,
        StandinSpeech(HEARD) as ears,
        Conversation(offhook.ChatAgent(), chat=ScriptedChat("Own words.", "Own again.")) as caller,
    ):
        call = caller.call
        assert await caller.say("Hello there.") == "Own words."
        call.llm, call.tts, call.stt = chat.url, voice.url, ears.url
        await caller.wait(0.1)
        assert await caller.say("Hello there.") == "Remote words."
        call.llm = call.tts = call.stt = None
        caller.recogniser.reset()
        assert await caller.say("Hello there.") == "Own again."
    assert (
        call.history[2]["content"] == "From afar." and call.history[4]["content"] == "Hello there."
    )
    assert [request.body["input"] for request in voice.requests] == ["Remote words."]
    used = call.usage.engines
    assert (used["tts openai"].characters, used["tts openai"].seconds) == (13, 0.5)
    assert used["llm openai"].prompt_tokens == 9 and used["stt openai"].seconds >= 0.5


async def test_a_wrong_name_in_the_start_hook_refuses_the_call():
    def on_start(call):
        call.tts = "cartesa:sonic-3"

    with pytest.raises(Failure, match="unknown provider 'cartesa'"):
        await Conversation(offhook.App(parrot, on_start=on_start)).__aenter__()


async def test_the_servers_key_is_not_sent_to_an_engine_that_a_call_names(workers):
    async with StandinChat(says("Hi.")) as other:
        settings = Settings(
            llm_url="http://127.0.0.1:1/v1", llm_key="own-key", llm_options={"a": 1}
        )
        directory = Directory(settings, workers)
        model = await directory.get("llm", other.url)
        _ = [item async for item in model.stream([{"role": "user", "content": "Hi"}])]
        assert model is await directory.get("llm", other.url)
        await directory.aclose()
    assert "Authorization" not in other.requests[0].headers and "a" not in other.requests[0].body


async def test_a_reply_that_is_thrown_away_is_counted():
    async with (
        StandinChat([HANG], says("Tea it is.")) as chat,
        Conversation(offhook.ChatAgent(model=chat.url)) as caller,
    ):
        await caller.speak("I would like a coffee.")
        await caller.wait(0.1)
        await chat.asked.wait()
        await caller.say("No, tea.")
    used = caller.call.usage.engines["llm openai"]
    assert (used.requests, used.estimated_requests) == (2, 1) and used.prompt_tokens > 9


async def test_a_fallback_is_counted_apart_and_a_kept_phrase_not_at_all(workers):
    directory = Directory(Settings(), workers)
    async with StandinChat(refusal("No.")) as down, StandinSpeech([pcm()]) as voice:
        chat = FallbackChat(
            await directory.get("llm", down.url), metered(ScriptedChat("Hi."), "llm")
        )
        speech, counts = await directory.get("tts", voice.url), []
        for words in ("Hello?", None):
            kit = Conversation(
                offhook.ChatAgent(), chat=chat, synthesizer=speech, greeting="Welcome."
            )
            async with kit as caller:
                await caller.listen()
                if words:
                    await caller.type(words)
            counts.append(caller.call.usage.engines)
        await directory.aclose()
    assert counts[0]["llm openai"].prompt_tokens == 0 < counts[0]["llm ScriptedChat"].prompt_tokens
    assert [each["tts openai"].characters for each in counts] == [len("Welcome.Hi."), 0]


async def test_an_agents_own_model_that_cannot_be_reached_stops_the_start():
    engines, agent = Engines(), offhook.ChatAgent(model="http://127.0.0.1:1/v1")
    with pytest.raises(BackendError, match="the chat service"):
        await engines.load(Settings(), [agent])
    await engines.aclose()


async def test_workers_ask_the_engines_process_for_an_embedded_engine_that_a_call_names(
    tmp_path, workers, monkeypatch
):
    async def create(spec, workers):
        return ScriptedChat(f"I am {spec.model}.")

    monkeypatch.setattr(registry, "create", create)
    host, shared = EngineHost(Settings(), workers), SharedEngines(tmp_path)
    async with await asyncio.start_unix_server(host.serve, sock=listen(tmp_path)):
        directory = Directory(Settings(), workers, shared.create)
        model = await directory.get("llm", "embedded:other")
        said = [item async for item in model.stream([{"role": "user", "content": "Hi"}])]
    assert "".join(each for each in said if isinstance(each, str)) == "I am other."
    assert list(host._engines) == [("llm", "embedded:other")]
