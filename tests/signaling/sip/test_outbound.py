"""Dialling a scripted phone, warm transfers between two, and a backend that joins in."""

import asyncio
import json
import wave

import aiohttp
import numpy as np
import pytest

import offhook
from offhook.commands.main import main
from offhook.records.format import AUDIO
from offhook.runtime.answering import verdict
from offhook.testing.speech import AnySound, ToldRecogniser
from tests.support.light import light_engines, parrot
from tests.support.phone import KEY, until
from tests.support.sip import LOUD, QUIET, Phone, header

ANY = {"dial_allow": "sip:"}


@pytest.fixture(autouse=True)
def impatient(monkeypatch):
    monkeypatch.setattr(verdict, "SILENT", 0.6)


async def post(http, server, headers=None, **order):
    async with http.post(server.url + "/v1/calls", json=order, headers=headers) as response:
        return response.status, await response.json(), response.headers.get("Location")


async def test_a_call_rings_is_answered_and_waits_for_the_hello(sip, http, monkeypatch):
    monkeypatch.setattr(verdict, "SILENT", 60)
    server = await sip(greeting="It is the clinic.", sip_port=None, **ANY)
    async with Phone(server) as phone:
        order = {"to": phone.address, "from": "+1 555 0100", "metadata": {"patient": 7}}
        code, placed, location = await post(http, server, **order)
        assert (code, location) == (201, f"/v1/calls/{placed['id']}")
        session = server.calls[placed["id"]]
        assert "sip:+15550100@" in header(await phone.answer(), "From")
        await until(lambda: len(phone.rtp.got) > 25)
        assert not phone.sounds
        server.manager.engines.recogniser.words.append("Hello?")
        phone.play(LOUD, 20)
        phone.play(QUIET, 20)
        await until(lambda: phone.sounds)
        await session.call.press("1,#")
        assert phone.keys == "1#"
    await session.finished.wait()
    assert [event["status"] for event in session.dial_events] == ["dialling", "ringing", "answered"]
    assert (
        session.call.metadata["patient"] == "7" and session.call.history[0]["content"] == "Hello?"
    )
    shown = await (await http.get(server.url + location)).json()
    assert (shown["answered_by"], shown["end_reason"]) == ("person", "caller")


@pytest.mark.parametrize(
    ("code", "outcome"),
    [(486, "busy"), (480, "no_answer"), (404, "failed"), (302, "failed"), (180, "no_answer")],
)
async def test_the_end_hook_learns_why_nobody_answered(sip, code, outcome):
    ended = []
    server = await sip(
        offhook.App(parrot, on_end=ended.append), dial_timeout=1 if code == 180 else 60, **ANY
    )
    async with Phone(server) as phone:
        dialling = asyncio.create_task(offhook.dial(phone.address, wait=True))
        phone.reply(invite := await phone.next("INVITE"), code)
        if code == 180:
            phone.reply(await phone.next("CANCEL"), 200)
            phone.reply(invite, 487)
        assert header(await phone.next("ACK"), "Via") == header(invite, "Via")
        assert (await dialling).status == outcome
    await until(lambda: ended and not server.sip.calls)
    assert ended[0].end_reason == outcome


async def test_an_answer_that_crosses_the_cancel_is_hung_up_on(sip):
    async with Phone(server := await sip(**ANY)) as phone:
        call = await offhook.dial(phone.address)
        invite = await phone.next("INVITE")
        server.calls[call.id].end("api")
        await until(lambda: not server.calls)
        phone.reply(invite, 180)
        await phone.next("CANCEL")
        phone.reply(invite, 200, body=phone.sdp())
        await phone.next("ACK")
        await phone.hung_up()
    assert server.dialer.placed[call.id].status == "cancelled"


async def test_a_peer_that_is_not_there_fails(sip):
    server = await sip(**ANY)
    server.manager.limits.sip_round_trip = 0.005
    for transport, cause in (("udp", "did not answer"), ("tcp", "cannot be reached")):
        call = await offhook.dial(f"sip:a@127.0.0.1:1;transport={transport}", wait=True)
        assert call.status == "failed" and cause in call.cause


async def test_a_retry_with_its_key_does_not_ring_twice(sip, http):
    server, key = await sip(**ANY), {"Idempotency-Key": "a"}
    async with Phone(server) as phone:
        answers = await asyncio.gather(*(post(http, server, key, to=phone.address) for _ in "ab"))
        phone.reply(await phone.next("INVITE"), 486)
        await until(lambda: not server.calls)
        answers.append(await post(http, server, key, to=phone.address))
        assert len({each[1]["id"] for each in answers}) == len(server.dialer.placed) == 1
        assert answers[-1][1]["status"] == "busy"
        assert (await post(http, server, key, to="sip:other@127.0.0.1"))[0] == 409


async def test_dialling_needs_the_key_the_list_and_a_sane_order(sip, http):
    server = await sip(api_key=KEY, dial_allow="+1415, sip:127.0.0.1:1", dial_rate=0.001)
    server.manager.limits.sip_round_trip = 0.005
    own, allowed = {"Authorization": f"Bearer {KEY}"}, "sip:a@127.0.0.1:1"
    token = await (await http.post(server.url + "/v1/tokens", headers=own, json={})).json()
    assert (await post(http, server, to=allowed))[0] == 401
    assert (await post(http, server, {"Authorization": f"Bearer {token['token']}"}, to=allowed))[
        0
    ] == 403
    for to in ("+1900555", "sip:a@127.0.0.1:12", "sip:a@127.0.0.1", f"{allowed}?Route=x"):
        assert (await post(http, server, own, to=to))[0] == 403
    bad = [
        {},
        {"to": 1415},
        {"to": "x"},
        {"to": allowed, "form": "1"},
        {"to": allowed, "from": "a\r\nb: c"},
    ]
    for order in [*bad, {"to": "+14155550100"}]:
        assert (await post(http, server, own, **order))[0] == 400
    codes = [(await post(http, server, own, to=allowed))[0] for _ in range(12)]
    assert codes[0] == 201 and codes[-1] == 429


async def test_a_call_is_limited_in_length_and_the_command_shows_it(sip, capsys):
    server = await sip(greeting="Hello there.", dial_max_length=3, **ANY)
    async with Phone(server) as phone:
        command = asyncio.create_task(
            asyncio.to_thread(main, ["dial", phone.address, "--url", server.url])
        )
        await phone.answer()
        await phone.hung_up()
        assert await command == 0
    assert "answered by: unknown\nagent: Hello there.\nended: too_long" in capsys.readouterr().out


async def test_a_number_goes_to_the_trunk_and_an_address_is_no_way_round_the_list(sip):
    async with Phone(await sip()) as trunk:
        server = await sip(sip_trunk=trunk.address, sip_password="pw", dial_allow="+1415,sip:")
        trunk.server = "127.0.0.1", server.sip.network.port
        call = await offhook.dial(trunk.address.replace("ada", "+1900555"), wait=True)
        assert call.status == "failed" and not trunk.sip.got
        await offhook.dial("+1 415 555 0100")
        challenge = 'Proxy-Authenticate: Digest realm="r", nonce="n", algorithm=SHA-256'
        trunk.reply(await trunk.next(r"INVITE sip:\+14155550100@"), 407, challenge)
        assert "SHA-256" in header(await trunk.answer(), "Proxy-Authorization")


@pytest.mark.parametrize("fate", ["1", "2", "busy", "caller left"])
@pytest.mark.parametrize("language", ["en", "es"])
async def test_a_warm_transfer(sip, tmp_path, fate, language):
    results, ended = [], []

    async def agent(call, said):
        try:
            results.append(await call.transfer(nurse.address, briefing="It is Ada."))
        except offhook.OffhookError as error:
            results.append(str(error))
        yield "Sorry."

    server = await sip(
        offhook.App(agent, on_end=ended.append), record_dir=tmp_path, language=language, **ANY
    )
    async with Phone(server) as caller, Phone(server) as nurse:
        await caller.invite()
        (first,) = server.calls.values()
        caller.press("0#")
        await until(lambda: len(set(caller.sounds)) > 5)  # music
        if fate == "busy":
            nurse.reply(await nurse.next("INVITE"), 486)
        else:
            await nurse.answer()
            await until(lambda: nurse.sounds)
        if fate in "12":
            nurse.press(f"{fate}#")
        elif fate == "caller left":
            await caller.ask("BYE")
        if fate == "1":
            await until(lambda: results)
            for one, other in ((caller, nurse), (nurse, caller)):
                other.rtp.got.clear()
                one.play(b"\x10" * 160, 10)
                await until(lambda other=other: b"\x10" * 160 in other.sounds)
            await nurse.ask("BYE")
            await caller.hung_up()
        else:
            if fate != "busy":
                await nurse.hung_up()
            if fate != "caller left":
                await until(lambda: first.call.history[-1]["content"] == "Sorry.")
                assert {"2": "did not take", "busy": "busy"}[fate] in results[0]
    await until(lambda: ended and not server.sip.calls and not server.manager.recorder.open)
    assert [call.end_reason for call in ended] == ["transferred" if fate == "1" else "caller"]
    if fate == "1":
        await server.manager.recorder.aclose()
        (own,) = tmp_path.glob(f"*{first.call.id}")
        with wave.open(str(own / AUDIO)) as audio:
            sides = np.frombuffer(audio.readframes(10**7), "<i2").reshape(-1, 2)
        assert (sides.min(axis=0) < -15000).all() and len(list(tmp_path.iterdir())) == 2


async def test_a_number_that_the_caller_or_a_model_chose_must_be_allowed(sip):
    results = []

    async def agent(call, said):
        for how in ({"number": said}, {"number": "+15550111", "briefing": "Hi."}):
            try:
                await call.transfer(**how)
            except offhook.OffhookError as error:
                results.append("--dial-allow" in str(error))
        yield "No."

    async with Phone(await sip(agent)) as phone:
        await phone.invite()
        phone.press("19005550100#")
        await until(lambda: results == [True, True])


async def test_a_backend_listens_takes_over_and_gives_back(sip, http):
    server = await sip(greeting="Hello.")
    async with Phone(server) as phone:
        await phone.invite()
        ((id, session),) = server.calls.items()
        async with http.ws_connect(f"{server.url}/v1/calls/{id}/audio") as backend:

            async def hear(side):
                async for message in backend:
                    if isinstance(message.data, str):
                        keys.append(json.loads(message.data)["digit"])
                    elif np.frombuffer(message.data, "<i2")[side::2].any():
                        return

            keys = []
            await hear(1)
            await backend.send_json({"type": "take_over"})
            await backend.send_bytes(np.full(3200, -16000, "<i2").tobytes())
            await until(lambda: b"\x10" * 160 in phone.sounds)
            phone.press("5#")
            phone.play(LOUD, 5)
            await hear(0)
            assert keys == ["5", "#"]
            await backend.send_str("?")
            while (message := await backend.receive()).type is not aiohttp.WSMsgType.TEXT:
                pass
            assert json.loads(message.data)["type"] == "error"
        await until(lambda: not session.line.sink)
        phone.press("7#")
        await until(lambda: "You said 7" in str(session.call.history))
        assert "5" not in str(session.call.history)


async def test_a_person_who_says_hello_is_briefed_and_agrees_aloud(serve, monkeypatch):
    class OnePerCall(ToldRecogniser):
        def open(self, options):
            streams.append(ToldRecogniser())
            return streams[-1].open(options)

    async def agent(call, said):
        yield await call.transfer(nurse.address, briefing="It is Ada.")

    def speak(words):
        streams[1].words.append(words)
        nurse.play(LOUD, 20)
        nurse.play(QUIET, 150)

    monkeypatch.setattr(verdict, "SILENT", 60)
    streams, engines = [], light_engines()
    engines.recogniser = OnePerCall()
    server = await serve(agent, engines, sip_port=0, **ANY)
    server.manager.detector = AnySound
    async with Phone(server) as caller, Phone(server) as nurse:
        await caller.invite()
        caller.press("0#")
        await nurse.answer()
        first, second = server.calls.values()
        await until(lambda: nurse.rtp.got)
        speak("Hello?")
        await until(lambda: "take the call?" in str(second.call.history) and second.settled)
        speak("Yes.")
        await until(lambda: first.line.handed_over)
    assert second.call.answered_by == "person"
