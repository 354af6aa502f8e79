"""Against SIPp, baresip and Kamailio."""

import asyncio
import gc
import ssl
from collections import Counter

import numpy as np
import psutil
import pytest

import offhook
from offhook.core.recogniser import RecogniserOptions
from offhook.media import files
from offhook.runtime.answering import verdict
from offhook.runtime.session import Session
from tests.support.access import write_pem
from tests.support.light import parrot
from tests.support.phone import until
from tests.support.sip_programs import PASSWORD, baresip, free_port, kamailio, sipp, strict_caller


@pytest.fixture
def quiet(tmp_path):
    files.write(path := tmp_path / "quiet.wav", np.zeros(60 * 8000, np.float32), 8000)
    return path


def counting(counts):
    async def on_start(call):
        counts[call.metadata.get("call_id", call.id)] += 1

    async def on_end(call):
        counts[f"ended: {call.end_reason}"] += 1

    return offhook.App(parrot, on_start=on_start, on_end=on_end)


@pytest.mark.parametrize(("transport", "calls"), [("u1", 1000), ("t1", 50)])
async def test_sipps_calls_leave_nothing_behind(sip, tmp_path, transport, calls):
    counts = Counter()
    server = await sip(counting(counts), call_rate=1e6)
    sockets, tasks = len(psutil.Process().net_connections()), len(asyncio.all_tasks())
    flags = "-sn", "uac", "-t", transport, "-m", calls, "-r", 200, "-l", 30, "-p", free_port()
    async with sipp(tmp_path, *flags, f"127.0.0.1:{server.sip.network.port}") as process:
        assert await process.wait() == 0
    await until(lambda: len(asyncio.all_tasks()) <= tasks and not server.sip.network.connections)
    assert counts.pop("ended: caller") == len(counts) == counts.total() == calls
    assert not (server.sip.calls or server.calls or server.sip.admission.in_calls)
    assert len(psutil.Process().net_connections()) <= sockets
    gc.collect()
    assert sum(type(each) is Session and each.call.id in counts for each in gc.get_objects()) == 0


class Lossy(asyncio.DatagramProtocol):
    """Between two ports. It loses one packet in ten, and passes an answer back the way it came."""

    def __init__(self, to):
        self.to, self.back, self.chance = ("127.0.0.1", to), None, np.random.default_rng(0)
        self.lost = 0

    def connection_made(self, transport):
        self.transport, self.port = transport, transport.get_extra_info("sockname")[1]

    def datagram_received(self, data, sender):
        self.back = self.back if sender == self.to else sender
        if self.chance.random() < 0.1:
            self.lost += 1
        else:  # so that nothing goes round it
            data = data.replace(b"127.0.0.1:%d" % sender[1], b"127.0.0.1:%d" % self.port)
            self.transport.sendto(data, self.back if sender == self.to else self.to)


async def lossy(port):
    loop = asyncio.get_running_loop()
    return (await loop.create_datagram_endpoint(lambda: Lossy(port), ("127.0.0.1", 0)))[1]


async def test_with_a_tenth_lost_each_call_is_set_up_and_torn_down_once(sip, tmp_path):
    counts, scenario = Counter(), strict_caller(tmp_path)
    server = await sip(counting(counts))
    network = await lossy(server.sip.network.port)
    flags = "-sf", scenario, "-m", 60, "-r", 20, "-d", 300, "-p", free_port(), "-max_retrans", 10
    async with sipp(
        tmp_path, *flags, "-default_behaviors", "all,-abortunexp", f"127.0.0.1:{network.port}"
    ) as run:
        assert await run.wait() == 0
        await until(lambda: not server.sip.calls and counts["ended: caller"] == 60)
    network.transport.close()
    assert counts.total() == 120 and len(counts) == 61 and network.lost > 20


async def test_with_a_tenth_lost_each_dialled_call_is_too(sip, tmp_path):
    server, port = await sip(dial_allow="sip:", dial_rate=100), free_port()
    network = await lossy(port)
    flags = "-sn", "uas", "-m", 30, "-p", port, "-default_behaviors", "all,-abortunexp"
    async with sipp(tmp_path, *flags) as process:
        dials = [offhook.dial(f"sip:a@127.0.0.1:{network.port}", wait=True) for _ in range(30)]
        assert {call.status for call in await asyncio.gather(*dials)} == {"answered"}
        for session in list(server.calls.values()):
            session.end("api")
        assert await process.wait() == 0
    network.transport.close()
    assert not server.sip.calls and network.lost > 10


@pytest.mark.parametrize(
    ("codec", "rate", "secure"),
    [("PCMU/8000/1", 8000, False), ("G722/16000/1", 16000, True), ("opus/48000/1", 48000, False)],
)
async def test_baresip_and_the_agent_hear_each_other(
    serve, say, whisper, tmp_path, codec, rate, secure
):
    write_pem(tmp_path)
    tls = (
        {"sip_tls_port": 0, "tls_cert": tmp_path / "cert", "tls_key": tmp_path / "key"}
        if secure
        else {}
    )
    server = await serve(parrot, sip_port=0, sip_users={"ada": PASSWORD}, **tls)
    speech = await say("Good morning, my friend.", rate)
    files.write(tmp_path / "a.wav", np.pad(speech, (rate, 40 * rate)), rate)
    network = server.sip.network
    where = f"127.0.0.1:{network.tls_port};transport=tls" if secure else f"127.0.0.1:{network.port}"
    account = f"<sip:ada@{where}>;auth_pass={PASSWORD}" + ";mediaenc=srtp-mand" * secure
    async with baresip(
        tmp_path / "phone", account, tmp_path / "a.wav", codec, rate, tmp_path / "cert"
    ) as phone:
        phone.do("dial", f"sip:agent@{where}")
        await phone.next("CALL_ESTABLISHED")
        ((session,), (call,)) = server.calls.values(), server.sip.calls.values()
        assert (call.media.codec, bool(call.media.srtp)) == (codec.split("/")[0].lower(), secure)
        await until(lambda: len(session.call.history) >= 2 and session.settled)
        session.call.hang_up()
        await phone.next("CALL_CLOSED")
    (heard,) = (tmp_path / "phone").glob("*-dec.wav")
    assert "good morning" in session.call.history[0]["content"].lower()
    assert (
        "good morning"
        in (await whisper.transcribe(files.read(heard, 16000), RecogniserOptions())).text.lower()
    )


async def test_baresip_presses_keys_holds_and_is_transferred(sip, tmp_path, quiet):
    async def agent(call, said):
        yield f"Got {said}"
        if said == "0":
            await call.transfer(f"sip:desk@127.0.0.1:{desk.sip.network.port}")

    server, desk = await sip(agent), await sip()
    async with baresip(tmp_path / "phone", "<sip:ada@127.0.0.1>;regint=0", quiet) as phone:

        async def press(keys):
            for key in keys:
                phone.do("sndcode", key)
                await asyncio.sleep(0.3)

        phone.do("dial", f"sip:agent@127.0.0.1:{server.sip.network.port}")
        await phone.next("CALL_ESTABLISHED")
        (session,) = server.calls.values()
        await press("44#")
        await until(
            lambda: session.call.history and session.call.history[-1]["content"] == "Got 44"
        )
        await session.call.press("7")
        assert (await phone.next("CALL_DTMF_START"))["param"] == "7"
        for command, held in (("hold", True), ("resume", False)):
            phone.do(command)
            await until(lambda held=held: session.line.occupied == held)
        await press("0#")
        await until(lambda: session.call.end_reason and desk.calls)
    assert session.call.end_reason == "transferred"


@pytest.mark.parametrize("transport", ["udp", "tcp"])
async def test_kamailio_registers_us_and_routes_calls_both_ways(
    sip, tmp_path, quiet, transport, monkeypatch
):
    monkeypatch.setattr(verdict, "SILENT", 0.6)
    async with kamailio(tmp_path) as port:

        def log():
            return (tmp_path / "kamailio.log").read_text()

        trunk = {
            "sip_trunk": f"sip:agent@127.0.0.1:{port};transport={transport}",
            "sip_password": PASSWORD,
        }
        server = await sip(
            greeting="Hi.", sip_register=True, sip_allow="127.0.0.9", dial_allow="20", **trunk
        )
        await server.sip.trunk.registered.wait()
        account = f"<sip:201@127.0.0.1:{port}>;auth_pass={PASSWORD};answermode=auto;regint=4"
        async with baresip(tmp_path / "phone", account, quiet) as phone:
            await until(lambda: log().count("REGISTERED agent") >= 3)
            for outbound, ours in ((False, True), (False, False), (True, True), (True, False)):
                if outbound:
                    assert (await offhook.dial("201", wait=True)).status == "answered"
                else:
                    phone.do("dial", f"sip:agent@127.0.0.1:{port}")
                await phone.next("CALL_ESTABLISHED")
                ((session,), (call,)) = server.calls.values(), server.sip.calls.values()
                await until(
                    lambda call=call, session=session: call._source and session.call.history
                )
                assert call.dialog.routes
                session.call.hang_up() if ours else phone.do("hangup")
                await phone.next("CALL_CLOSED")
                await until(lambda: not server.sip.calls)
        await server.sip.close(5)
        assert "REGISTERED agent 0" in log() and "UNROUTED" not in log()


async def test_a_wrong_password_for_the_trunk_is_logged(sip, tmp_path, caplog):
    async with kamailio(tmp_path) as port:
        await sip(sip_trunk=f"agent@127.0.0.1:{port}", sip_password="wrong", sip_register=True)
        await until(lambda: "check --sip-password" in caplog.text)


async def test_a_dialled_call_over_tls_checks_the_certificate_and_uses_srtp(
    sip, tmp_path, monkeypatch
):
    write_pem(tmp_path)
    callee = await sip(sip_tls_port=0, tls_cert=tmp_path / "cert", tls_key=tmp_path / "key")
    await sip(dial_allow="sip:")
    address = f"sips:a@127.0.0.1:{callee.sip.network.tls_port}"
    assert "certificate" in (await offhook.dial(address, wait=True)).cause
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "cert"))
    monkeypatch.setattr("offhook.signaling.sip.network._trust", ssl.create_default_context)
    assert (await offhook.dial(address, wait=True)).status == "answered"
    (call,) = callee.sip.calls.values()
    await until(lambda: call._source)
    assert call.media.srtp
