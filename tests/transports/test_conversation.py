"""The same conversations over WebRTC and every bridge, in real time, all at once."""

import asyncio
from dataclasses import dataclass, replace

import numpy as np
import pytest

import offhook
from offhook.client import clips
from offhook.client.caller import SAMPLE_RATE
from offhook.client.carriers import CALLERS
from offhook.client.webrtc import Caller
from offhook.commands import main
from offhook.core.recogniser import RecogniserOptions
from offhook.core.settings import Settings
from offhook.media import files
from offhook.media.resampler import resample
from offhook.testing.speech import ToldRecogniser
from offhook.transports.limits import Limits
from tests.support.light import light_engines
from tests.support.phone import KEY, STORY, agent, api, press, until  # noqa: F401

# ruff: noqa: F811

PARAMETERS = {"from": "+15550123", "to": "+15550456", "table": '<a&b> "é" 100%'}
TRANSPORTS = {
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
class Party:
    name: str
    caller: Caller
    call: offhook.Call
    recogniser: ToldRecogniser
    limits: Limits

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
async def on_every_transport(serve, api):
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
            settings = {"api_key": KEY, **api.settings, **TRANSPORTS[name]}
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
                await conversation(
                    Party(carrier, caller, calls[0], engines.recogniser, server.manager.limits)
                )
            await until(lambda: not server.calls)
        except BaseException as error:
            error.add_note(f"over {name}")
            raise
        return calls[0].end_reason

    async def on_every_transport(conversation, greeting=""):
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(one(name, conversation, greeting)) for name in TRANSPORTS]
        return {task.result() for task in tasks}

    return on_every_transport


async def test_greeting_turn_digits_and_goodbye(on_every_transport, say):
    sound = await say("A large coffee, please.", SAMPLE_RATE)

    async def conversation(party):
        caller = party.caller
        await caller.next("reply", text="Hello there.")
        await party.say("Coffee.", sound)
        await caller.next("reply", text="Heard Coffee.")
        press(caller, "4*2#")
        await caller.next("reply", text="Got them.")
        press(caller, "9#")
        assert "(agent)" in await caller.closed()
        assert party.history[:3] == ["Hello there.", "Coffee.", "Heard Coffee."]
        assert party.sounded == pytest.approx(9 * 0.25, abs=0.15)  # every word, to the last
        if party.name != "webrtc":
            wanted = PARAMETERS | {"carrier": party.name}
            assert wanted.items() <= party.call.metadata.items() and party.call.metadata["call_id"]

    assert await on_every_transport(conversation, "Hello there.") == {"agent"}


async def test_a_barge_in_leaves_only_what_was_played(on_every_transport, say):
    sound = await say("Please stop talking.", SAMPLE_RATE)

    async def conversation(party):
        press(party.caller, "1#")
        await party.caller.next("word", text=" three")
        await party.say("Stop talking.", sound)
        heard = (await party.caller.next("interruption"))["heard"]
        await party.caller.next("reply", text="Heard Stop talking.")
        await party.caller.quiet(0.2)
        assert heard.startswith("One two") and "twelve" not in heard
        assert party.history == ["1", heard, "Stop talking.", "Heard Stop talking."]
        assert party.sounded == pytest.approx((len(heard.split()) + 3) * 0.25, abs=0.35)

    assert await on_every_transport(conversation) == {"caller"}


async def test_a_backchannel_pauses_the_reply_and_loses_none_of_it(on_every_transport, say):
    sound = await say("Okay, yeah.", SAMPLE_RATE)

    async def conversation(party):
        press(party.caller, "1#")
        await party.caller.next("word", text=" two")
        await party.say("Yeah.", sound)
        await party.caller.next("state", state="hearing")
        await party.caller.next("reply", text=STORY)
        await party.caller.quiet(0.2)
        assert party.history == ["1", STORY] and party.call.usage.interruptions == 0
        assert party.sounded > 12 * 0.25 - 0.1

    assert await on_every_transport(conversation) == {"caller"}


async def test_a_dropped_connection_ends_its_call(on_every_transport):
    async def conversation(party):
        press(party.caller, "1#")
        await party.caller.next("word", text=" three")
        if party.name == "webrtc":
            party.limits.webrtc_silence = 1.0
            ice = party.caller._peer.getTransceivers()[0].sender.transport.transport
            for protocol in ice._connection._protocols:
                protocol.transport.sendto = lambda *_: None
        else:
            party.caller.drop()
        await until(lambda: party.call.end_reason)
        assert STORY.startswith(party.history[1]) and party.history[1] != STORY

    assert await on_every_transport(conversation) == {"dropped"}


async def test_real_speech_crosses_a_mu_law_stream_both_ways(serve, say, whisper):
    async def host(call, said):
        yield "Your table is ready by the window."

    server = await serve(host)
    async with CALLERS["twilio"](server.url, Settings(), record=True) as caller:
        await caller.play(await say("I would like a table for dinner.", SAMPLE_RATE))
        assert "table for dinner" in (await caller.next("transcript", final=True))["text"]
        await caller.next("reply")
    heard = await whisper.transcribe(
        resample(caller.audio, SAMPLE_RATE, 16000), RecogniserOptions()
    )
    assert "ready by the window" in heard.text


async def test_the_command_plays_a_carrier(serve, say, tmp_path, capsys, caplog, monkeypatch):
    async def receptionist(call, said):
        yield f"{call.metadata['carrier']} {call.metadata['from']}"

    async def run(*arguments):
        return await asyncio.to_thread(main.main, ["call", server.url, str(clip), *arguments])

    caplog.set_level("INFO", "offhook")  # which puts back the level that the command sets
    monkeypatch.setattr(clips, "GREETING_WAIT", 0.1)
    engines, clip = light_engines(), tmp_path / "clip.wav"
    files.write(clip, np.pad(await say("A coffee, please.", SAMPLE_RATE), 4800), SAMPLE_RATE)
    server = await serve(receptionist, engines, audiosocket_port=0, twilio_auth_token="token")
    engines.recogniser.words[:] = ["Coffee."]
    port = str(server.phones.audiosocket_port)
    assert await run("--as", "asterisk", "--audiosocket-port", port, "--param", "from=7") == 0
    assert "agent:  asterisk 7" in capsys.readouterr().out
    assert await run("--as", "twilio") == 1
    assert "(403): the request does not match --twilio-auth-token" in capsys.readouterr().err
    assert await run("--as", "asterisk") == 1
    assert "needs --audiosocket-port" in capsys.readouterr().err
