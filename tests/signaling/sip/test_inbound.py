"""Calls from a scripted phone."""

import asyncio
import base64
import re

import pylibsrtp
import pytest

import offhook
from offhook.core.errors import OffhookError
from offhook.signaling.sip import admission
from tests.support.light import parrot
from tests.support.phone import KEY, until
from tests.support.sip import LOUD, Phone, authorization, header, status

PASSWORD = "correct horse battery"


def only(server):
    (session,) = server.calls.values()
    return session


def said(call):
    return [message["content"] for message in call.history if message["role"] == "user"]


async def test_a_call_has_its_details_its_greeting_and_keys_of_both_kinds(sip):
    ended = []
    server = await sip(offhook.App(parrot, on_end=ended.append), greeting="Hello.")
    async with Phone(server) as phone:
        assert status(await phone.invite("X-Shop: Sóho", "x-shop: two")) == 200
        call = only(server).call
        await until(lambda: phone.sounds)
        phone.press("1122#")
        await until(lambda: said(call) == ["1122"])
        for body in ("Signal=7\r\nDuration=160", "Signal= 10", "Signal=#"):
            assert status(await phone.ask("INFO", body=body, kind="application/dtmf-relay")) == 200
        await until(lambda: said(call) == ["1122", "7*"])
    await until(lambda: ended and not server.sip.calls and not server.sip.admission.in_calls)
    wanted = {"from": "+15550100", "from_name": "Ada", "to": "+15550199", "x-shop": "Sóho, two"}
    assert wanted.items() <= call.metadata.items() and call.end_reason == "caller"


@pytest.mark.parametrize(
    ("error", "code"),
    [
        (offhook.Rejected("No\r\nX: y"), 403),
        (offhook.Rejected(sip_status=486), 486),
        (KeyError(), 500),
    ],
)
async def test_the_start_hook_refuses_with_a_status(sip, error, code):
    def on_start(call):
        raise error

    async with Phone(server := await sip(offhook.App(parrot, on_start=on_start))) as phone:
        assert status(response := await phone.invite()) == code and not header(response, "X")
    await until(lambda: not server.sip.calls)


async def test_a_cancel_during_the_start_hook_still_gets_the_end_hook(sip):
    go, ended = asyncio.Event(), []

    async def on_start(call):
        await go.wait()

    server = await sip(offhook.App(parrot, on_start=on_start, on_end=ended.append))
    async with Phone(server) as phone:
        phone.request("INVITE", body=phone.sdp())
        await phone.next("SIP/2.0 180")
        assert status(await phone.ask("CANCEL")) == 200
        assert status(await phone.final("INVITE")) == 487
        go.set()
        await until(lambda: ended and not server.sip.calls)


async def test_repeats_make_one_call_and_the_answer_is_repeated_until_its_ack(sip):
    server = await sip()
    server.manager.limits.sip_round_trip = 0.05
    async with Phone(server) as phone:
        phone.request("INVITE", body=phone.sdp())
        for _ in range(3):
            phone.sip.transport.sendto(phone.last, phone.server)
        assert await phone.final("INVITE") == await phone.final("INVITE")
        call = only(server).call
        await phone.hung_up()
    assert call.end_reason == "dropped"


@pytest.mark.parametrize(
    ("headers", "sdp", "code"),
    [
        ((), {"formats": "18 3"}, 488),
        ((), {"profile": "RTP/SAVP"}, 488),
        ((), {"profile": "UDP/TLS/RTP/SAVPF"}, 488),
        (("Require: 100rel",), {}, 420),
        (("Session-Expires: 30",), {}, 422),
    ],
)
async def test_what_cannot_be_agreed_is_refused(sip, headers, sdp, code):
    async with Phone(server := await sip()) as phone:
        assert status(await phone.invite(*headers, body=phone.sdp(**sdp))) == code
    await until(lambda: not server.sip.calls)


@pytest.mark.parametrize(("formats", "size"), [("8", 160), ("9 0", 160), ("96 0", None)])
async def test_the_callers_first_codec_is_taken_and_video_is_declined(sip, formats, size):
    async with Phone(await sip(greeting="Hello.")) as phone:
        offer = phone.sdp("a=rtpmap:96 OPUS/48000/2", "m=video 5000 RTP/AVP 99", formats=formats)
        response, number = await phone.invite(body=offer), int(formats.split()[0])
        assert re.search(rf"(?s)m=audio \d+ RTP/AVP {number}\r.*m=video 0 ", response)
        await until(lambda: len({each[12:] for each in phone.rtp.got}) > 1)
    assert {each[1] & 0x7F for each in phone.rtp.got} == {number}
    assert size in (None, len(phone.rtp.got[0]) - 12)


async def test_a_late_offer_and_a_multipart_one(sip):
    server = await sip(greeting="Hello.")
    async with Phone(server) as late, Phone(server) as parts:
        assert "G722" in await late.invite(body="", answer=late.sdp())
        body = f"--b\r\nContent-Type: application/isup\r\n\r\nx\r\n--b\r\nContent-Type: application/sdp\r\n\r\n{parts.sdp()}\r\n--b--\r\n"  # noqa: E501
        await parts.invite(body=body, kind="multipart/mixed;boundary=b")
        await until(lambda: late.sounds and parts.sounds)


@pytest.mark.parametrize("hold", [{"line": "a=sendonly"}, {"line": "a=x", "address": "0.0.0.0"}])
async def test_on_hold_the_agent_neither_speaks_nor_hears_nor_gives_up(sip, hold):
    server = await sip(idle_prompt=0, idle_hangup=1)
    async with Phone(server) as phone:
        await phone.invite()
        session = only(server)
        response = await phone.invite(body=phone.sdp(hold["line"], address=hold.get("address")))
        assert "a=recvonly" in response or "a=inactive" in response
        phone.play(LOUD, 10)
        await asyncio.sleep(1.5)
        assert session.state == "listening" and not phone.sounds
        session.call.say("Back.")
        await phone.invite()
        await until(lambda: phone.sounds)


@pytest.mark.parametrize("refresher", ["uac", "uas"])
async def test_a_session_that_is_not_refreshed_ends(sip, refresher):
    server = await sip()
    server.manager.limits.sip_session = 1
    async with Phone(server) as phone:
        response = await phone.invite("Supported: timer", f"x: 3;refresher={refresher}")
        assert header(response, "Session-Expires") == f"3;refresher={refresher}"
        call = only(server).call
        if refresher == "uas":
            phone.reply(await phone.next("INVITE"), 200, body=phone.sdp())
            await phone.next("ACK")
            phone.reply(await phone.next("INVITE"), 481)
        else:
            assert status(await phone.ask("UPDATE", "Supported: timer", "x: 1")) == 200
        await phone.hung_up()
    assert call.end_reason == "dropped"


async def test_audio_goes_where_it_comes_from_and_a_stranger_cannot_take_it(sip):
    server = await sip()
    async with Phone(server) as phone, Phone(server, "127.0.0.2") as far, Phone(server) as near:
        await phone.invite(body=phone.sdp(address="127.0.0.9"))  # as if behind a NAT
        far.theirs = near.theirs = phone.theirs
        await until(lambda: only(server).state)
        far.press("9#")
        phone.press("1#")
        near.press("9#")
        phone.press("2#")
        await until(lambda: "2" in " ".join(said(only(server).call)) and phone.sounds)
        assert "9" not in str(only(server).call.history) and not (far.rtp.got or near.rtp.got)
        far.theirs = near.theirs = None


async def test_srtp_takes_only_its_key_and_cannot_be_turned_off(sip):
    def session(key, way):
        return pylibsrtp.Session(pylibsrtp.Policy(key, way))

    server, key = await sip(greeting="Hello."), bytes(range(30))
    async with Phone(server) as phone:
        crypto = f"a=crypto:5 AES_CM_128_HMAC_SHA1_80 inline:{base64.b64encode(key).decode()}|2^31"
        response = await phone.invite(body=phone.sdp(crypto, profile="RTP/SAVP"))
        theirs = base64.b64decode(re.search(r"crypto:5 \w+ inline:(\S+)", response)[1])
        await until(lambda: phone.rtp.got)
        assert (
            len(session(theirs, pylibsrtp.Policy.SSRC_ANY_INBOUND).unprotect(phone.rtp.got[0]))
            == 172
        )
        assert status(await phone.invite()) == 488
        phone.press("9#")
        plain, ours = phone.packet, session(key, pylibsrtp.Policy.SSRC_ANY_OUTBOUND)
        phone.packet = lambda *packet: ours.protect(plain(*packet))
        phone.press("1#")
        await until(lambda: said(only(server).call) == ["1"])


async def test_a_password_is_asked_for_and_works_once_from_its_own_address(sip):
    server = await sip(sip_users={"ada": PASSWORD})
    async with Phone(server) as phone, Phone(server) as copy, Phone(server, "127.0.0.2") as far:
        challenge = await phone.invite()
        assert status(challenge) == 401
        assert not server.sip.transactions.incoming
        assert status(await phone.invite(authorization(challenge, "ada", "wrong"))) == 403
        proof = authorization(challenge, "ada", PASSWORD)
        assert status(await far.invite(proof)) == 401
        assert status(await phone.invite(proof)) == 200
        assert status(await copy.invite(proof)) == 401
        assert only(server).call.metadata["sip_user"] == "ada"


async def test_guessing_is_stopped(sip):
    async with Phone(await sip(sip_users={"ada": PASSWORD})) as phone:
        challenge = await phone.invite()
        for password in [*map(str, range(admission.GUESSES)), PASSWORD]:
            assert status(await phone.invite(authorization(challenge, "ada", password))) == 403


async def test_on_an_open_port_a_stranger_is_not_even_read(sip):
    server = await sip(host="0.0.0.0", api_key=KEY, sip_allow="127.0.0.2/31")
    async with Phone(server) as stranger, Phone(server, "127.0.0.3") as trunk:
        for method in ("OPTIONS", "REGISTER", "INVITE"):
            stranger.request(method)
        assert status(await trunk.invite()) == 200
        assert not stranger.sip.got and len(server.sip.transactions.incoming) == 1
    with pytest.raises(OffhookError, match="12 characters"):
        await sip(host="0.0.0.0", api_key=KEY, sip_users={"ada": "1234"})


async def test_a_drain_refuses_new_calls_and_keeps_the_old(sip):
    server = await sip()
    async with Phone(server) as old, Phone(server) as new:
        assert status(await new.ask("OPTIONS")) == 200
        await old.invite()
        draining = asyncio.create_task(server.drain())
        await server.manager.draining.wait()
        assert status(refusal := await new.invite()) == 503 and header(refusal, "Retry-After")
        assert status(await new.ask("OPTIONS")) == 503
        old.press("1#")
        await until(lambda: old.sounds)
        assert not draining.done()
    await draining


@pytest.mark.parametrize(("outcome", "reason"), [(200, "transferred"), (486, None), (405, None)])
async def test_a_cold_transfer_is_a_refer(sip, outcome, reason):
    results = []

    async def agent(call, said):
        yield "One moment."
        try:
            results.append(await call.transfer("+1 (555) 010-7777"))
        except OffhookError as error:
            results.append(str(error))

    async with Phone(server := await sip(agent)) as phone:
        await phone.invite()
        call = only(server).call
        assert status(await phone.ask("REFER", "Refer-To: <sip:+1900@x>")) == 403
        phone.press("1#")
        refer = await phone.next("REFER")
        assert header(refer, "Refer-To") == "<sip:+15550107777@127.0.0.1>"
        phone.reply(refer, 405 if outcome == 405 else 202)
        for code in (100, outcome) * (outcome != 405):
            await phone.ask(
                "NOTIFY", "Event: refer", body=f"SIP/2.0 {code} X", kind="message/sipfrag"
            )
        await until(lambda: results)
        if reason:
            await phone.hung_up()
        assert call.end_reason == reason
    assert {200: "accepted", 486: "busy", 405: "405"}[outcome] in results[0]


async def test_a_change_of_port_is_followed_and_an_invite_with_no_offer_ends_a_hold(sip):
    server = await sip()
    async with Phone(server) as phone, Phone(server) as moved:
        await phone.invite()
        await until(lambda: phone.rtp.got)
        phone.play(LOUD)
        await phone.invite(body=moved.sdp("a=inactive"))
        assert "a=sendrecv" in await phone.invite(body="", answer=moved.sdp())
        await until(lambda: moved.rtp.got)


async def test_one_bad_message_does_not_close_a_connection_that_calls_share(sip):
    server = await sip()
    async with Phone(server) as phone:
        await phone.ask("OPTIONS")
        good = phone.last.replace(b"CSeq: 1", b"CSeq: 2").replace(b'"Ada"', b'"Bob 5" TV"')
    reader, writer = await asyncio.open_connection(*phone.server)
    writer.write(good.replace(b"From", b"Frm") + good[:99])
    await writer.drain()
    writer.write(good[99:])
    assert (await reader.readline()).startswith(b"SIP/2.0 200")
    writer.close()
