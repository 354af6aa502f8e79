"""The same conversations over WebRTC and every bridge, in real time, all lines at once."""

import asyncio
from dataclasses import dataclass, replace

import numpy as np
import pytest

import offhook
from offhook.client import clips
from offhook.client.carriers import CALLERS
from offhook.client.webrtc import RATE, Caller
from offhook.commands import main
from offhook.core.recogniser import RecogniserOptions
from offhook.core.settings import Settings
from offhook.media import files
from offhook.media.resampler import resample
from offhook.testing.speech import ToldRecogniser
from offhook.transports import webrtc
from tests.support.light import light_engines
from tests.support.phone import KEY, STORY, agent, api, press, until  # noqa: F401

# ruff: noqa: F811

PARAMETERS = {"from": "+15550123", "to": "+15550456", "table": '<a&b> "é" 100%'}
LINES = {
    "webrtc": {},
    "twilio": {"twilio_auth_token": "token", "public_url": "https://agent.example/phone"},
    "telnyx": {"api_key": None},  # only Telnyx can sign a webhook
    "telnyx a-law": {
        "telnyx_format": "pcma",
        "telnyx_stream_token": "token",
        "telnyx_api_key": "k",
    },
    "telnyx linear": {"telnyx_format": "l16-16k", "api_key": None},
    "asterisk": {"audiosocket_port": 0},
}


@dataclass
class Line:
    name: str
    caller: Caller
    call: offhook.Call
    recogniser: ToldRecogniser

    async def say(self, words, sound):
        self.recogniser.words[:] = [words]
        await self.caller.play(sound)

    @property
    def history(self):
        return [message["content"] for message in self.call.history]

    @property
    def sounded(self):
        return sum(packet.seconds for packet in self.caller.packets if packet.level > 0.05)


@pytest.fixture
async def on_every_line(serve, api):
    starting = asyncio.Lock()

    async def one(name, conversation, greeting):
        calls, engines, carrier = [], light_engines(), name.split()[0]

        async def on_start(call):
            calls.append(call)
            call.turns = replace(call.turns, digit_timeout=60)
            await until(
                lambda: name == "webrtc" or server.calls[call.id].listeners
            )  # miss no event

        app = offhook.App(agent, on_start=on_start)
        async with starting:
            settings = {"api_key": KEY, **api.settings, **LINES[name]}
            server = await serve(app, engines, greeting, **settings)
        port = {"audiosocket_port": server.phones.audiosocket_port}
        settings = server.manager.settings.model_copy(update=port)
        if carrier == "webrtc":
            caller = Caller(server.url, KEY)
        else:
            caller = CALLERS[carrier](server.url, settings, PARAMETERS)
        try:
            async with asyncio.timeout(60), caller:
                await until(
                    lambda: calls and (carrier == "webrtc" or server.calls[calls[0].id].state)
                )
                await conversation(Line(carrier, caller, calls[0], engines.recogniser))
            await until(lambda: not server.calls)
        except BaseException as error:
            error.add_note(f"on the line: {name}")
            raise
        return calls[0].end_reason

    async def on_every_line(conversation, greeting=""):
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(one(name, conversation, greeting)) for name in LINES]
        return {task.result() for task in tasks}

    return on_every_line


async def test_greeting_turn_digits_and_goodbye(on_every_line, say):
    sound = await say("A large coffee, please.", RATE)

    async def conversation(line):
        caller = line.caller
        await caller.next("reply", text="Hello there.")
        await line.say("Coffee.", sound)
        await caller.next("reply", text="Heard Coffee.")
        press(caller, "4*2#")
        await caller.next("reply", text="Got them.")
        press(caller, "9#")
        assert "(agent)" in await caller.closed()
        assert line.history[:3] == ["Hello there.", "Coffee.", "Heard Coffee."]
        assert line.sounded == pytest.approx(9 * 0.25, abs=0.15)  # every word, to the last
        if line.name != "webrtc":
            wanted = PARAMETERS | {"carrier": line.name}
            assert wanted.items() <= line.call.metadata.items() and line.call.metadata["call_id"]

    assert await on_every_line(conversation, "Hello there.") == {"agent"}


async def test_a_barge_in_leaves_only_what_was_played(on_every_line, say):
    sound = await say("Please stop talking.", RATE)

    async def conversation(line):
        press(line.caller, "1#")
        await line.caller.next("word", text=" three")
        await line.say("Stop talking.", sound)
        heard = (await line.caller.next("interruption"))["heard"]
        await line.caller.next("reply", text="Heard Stop talking.")
        await line.caller.quiet(0.2)
        assert heard.startswith("One two") and "twelve" not in heard
        assert line.history == ["1", heard, "Stop talking.", "Heard Stop talking."]
        assert line.sounded == pytest.approx((len(heard.split()) + 3) * 0.25, abs=0.35)

    assert await on_every_line(conversation) == {"caller"}


async def test_a_backchannel_pauses_the_reply_and_loses_none_of_it(on_every_line, say):
    sound = await say("Okay, yeah.", RATE)

    async def conversation(line):
        press(line.caller, "1#")
        await line.caller.next("word", text=" two")
        await line.say("Yeah.", sound)
        await line.caller.next("state", state="hearing")
        await line.caller.next("reply", text=STORY)
        await line.caller.quiet(0.2)
        assert line.history == ["1", STORY] and line.call.usage.interruptions == 0
        assert line.sounded > 12 * 0.25 - 0.1

    assert await on_every_line(conversation) == {"caller"}


async def test_a_dropped_line_ends_its_call(on_every_line, monkeypatch):
    monkeypatch.setattr(webrtc, "_VANISHED", 1.0)

    async def conversation(line):
        press(line.caller, "1#")
        await line.caller.next("word", text=" three")
        if line.name == "webrtc":
            ice = line.caller._peer.getTransceivers()[0].sender.transport.transport
            for protocol in ice._connection._protocols:
                protocol.transport.sendto = lambda *_: None
        else:
            line.caller.drop()
        await until(lambda: line.call.end_reason)
        assert STORY.startswith(line.history[1]) and line.history[1] != STORY

    assert await on_every_line(conversation) == {"dropped"}


async def test_real_speech_crosses_a_mu_law_line_both_ways(serve, say, whisper):
    async def host(call, said):
        yield "Your table is ready by the window."

    server = await serve(host)
    async with CALLERS["twilio"](server.url, Settings(), record=True) as caller:
        await caller.play(await say("I would like a table for dinner.", RATE))
        assert "table for dinner" in (await caller.next("transcript", final=True))["text"]
        await caller.next("reply")
    heard = await whisper.transcribe(resample(caller.audio, RATE, 16000), RecogniserOptions())
    assert "ready by the window" in heard.text


async def test_the_command_plays_a_carrier(serve, say, tmp_path, capsys, caplog, monkeypatch):
    async def receptionist(call, said):
        yield f"{call.metadata['carrier']} {call.metadata['from']}"

    async def run(*arguments):
        return await asyncio.to_thread(main.main, ["call", server.url, str(clip), *arguments])

    caplog.set_level("INFO", "offhook")  # which puts back the level that the command sets
    monkeypatch.setattr(clips, "GREETING_WAIT", 0.1)
    engines, clip = light_engines(), tmp_path / "clip.wav"
    files.write(clip, np.pad(await say("A coffee, please.", RATE), 4800), RATE)
    server = await serve(receptionist, engines, audiosocket_port=0, twilio_auth_token="token")
    engines.recogniser.words[:] = ["Coffee."]
    port = str(server.phones.audiosocket_port)
    assert await run("--as", "asterisk", "--audiosocket-port", port, "--param", "from=7") == 0
    assert "agent:  asterisk 7" in capsys.readouterr().out
    assert await run("--as", "twilio") == 1
    assert "(403): the request does not match --twilio-auth-token" in capsys.readouterr().err
    assert await run("--as", "asterisk") == 1
    assert "needs --audiosocket-port" in capsys.readouterr().err
