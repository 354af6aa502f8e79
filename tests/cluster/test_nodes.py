"""`--nodes` behind a real HAProxy, with stand-in speech: routing, signals and mistakes."""

import asyncio
import json
import re
import shutil
import signal
import ssl
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack
from importlib.resources import files
from pathlib import Path

import psutil
import pytest

from offhook.client.carriers import CALLERS
from offhook.client.webrtc import Caller
from offhook.cluster import balancer, layout, nodes
from offhook.core.errors import OffhookError
from offhook.core.settings import Settings
from offhook.engines import hub
from tests.support.cluster import (
    AUTH,
    KEY,
    cluster,
    converse,
    needs_haproxy,
    node_of,
    running,
    until,
)
from tests.support.cluster import speech_url as speech_url
from tests.support.phone import FORM, START, keys, upgrade


async def listed(http, nodes, name):
    response = await http.get(f"{nodes.url}/v1/calls?node={name}", headers=AUTH)
    return (await response.json())["data"]


def certify(cert, key, kind="rsa:2048"):
    """Write a new pair, and return a context that trusts it alone."""
    command = f"openssl req -x509 -newkey {kind} -nodes -subj /CN=test -addext"
    files = ["subjectAltName=IP:127.0.0.1", "-out", cert, "-keyout", key]
    subprocess.run([*command.split(), *files], check=True, capture_output=True)
    return ssl.create_default_context(cafile=cert)


def test_threads_and_ports_are_shared_out():
    settings = Settings(nodes=3, threads=4, udp_ports="40000-40009", node="eu-", tls_cert="a.pem")
    three = layout.share(settings, {"port": 81})
    assert [(each.node, each.threads, each.udp_ports) for each in three] == [
        ("eu-1", 1, range(40000, 40003)),
        ("eu-2", 1, range(40003, 40006)),
        ("eu-3", 2, range(40006, 40010)),
    ]
    assert {(each.port, each.nodes, each.tls_cert) for each in three} == {(81, None, None)}
    assert layout.names(settings) == [f"eu-{n}" for n in range(1, 10)]
    assert layout.names(Settings(nodes=4, node="west-", audiosocket_port=0))[-1] == "west-9"
    assert {each.threads for each in layout.share(Settings(nodes=3, threads=1), {})} == {1}


@needs_haproxy
@pytest.mark.parametrize(
    "settings, cause",
    [
        ({"host": "0.0.0.0"}, "set --api-key"),
        ({"udp_ports": "40000-40000"}, "too few ports"),
        ({"node": "europe", "audiosocket_port": 0}, "--node is too long"),
        ({"tls_cert": "missing.pem"}, "missing.pem"),
    ],
)
def test_mistakes_are_named_before_anything_starts(settings, cause):
    with pytest.raises(OffhookError, match=cause):
        nodes.run(None, Settings(nodes=2, port=0, **settings))


def test_a_missing_haproxy_is_named(monkeypatch):
    monkeypatch.setattr(shutil, "which", lambda *_, **__: None)
    with pytest.raises(OffhookError, match="needs the program haproxy"):
        nodes.run(None, Settings(workers=2))


@needs_haproxy
@pytest.mark.parametrize("variables", [{}, {"OFFHOOK_AUDIOSOCKET_PORT": "9092"}])
def test_the_shipped_configuration_is_valid_as_it_is(variables):
    command = [balancer.program(), "-c", "-dW", "-f", files("offhook.cluster") / "haproxy.cfg"]
    assert subprocess.run(command, env=variables).returncode == 0


def test_nodes_may_convert_a_model_at_once(tmp_path, monkeypatch):
    def convert(folder):
        (folder / "a").write_text(str(folder))
        everyone.wait()
        (folder / "b").write_text(str(folder))

    everyone = threading.Barrier(3)
    monkeypatch.setattr("platformdirs.user_cache_path", lambda *_, **__: tmp_path)
    with ThreadPoolExecutor(3) as pool:
        (folder,) = set(pool.map(hub.converted, ["kind"] * 3, ["model"] * 3, [convert] * 3))
    assert (folder / "a").read_text() == (folder / "b").read_text()
    assert list(tmp_path.iterdir()) == [folder]


@needs_haproxy
async def test_a_node_that_cannot_start_stops_the_command(tmp_path, speech_url):
    async with cluster(tmp_path, speech_url, agent="1 / 0") as nodes:
        assert await nodes.process.wait() == 1
        (line,) = nodes.log.splitlines()
        assert "node n1 cannot start" in line and "ZeroDivisionError" in line


@needs_haproxy
async def test_requests_find_their_node_also_while_it_drains(tmp_path, speech_url, http):
    async def pieces():
        yield b"First words. And "
        await caller.next("word")  # so the body cannot have been held back
        yield b"the rest."

    async with (
        cluster(tmp_path, speech_url, "--max-calls", 1) as nodes,
        AsyncExitStack() as stack,
    ):
        children = nodes.children()
        for child in children:
            assert KEY not in str([child.cmdline(), child.environ()])
        calls = await nodes.call_each(stack)
        with pytest.raises(OffhookError, match=r"\(503\).*full"):
            await Caller(nodes.url, KEY).__aenter__()
        for path, status in [("/readyz?secret=hush", 503), ("/healthz", 200), ("/", 200)]:
            assert (await http.get(nodes.url + path)).status == status
        for name in ("n3", "other"):
            assert (await http.get(f"{nodes.url}/metrics?node={name}", headers=AUTH)).status == 404
        gone = await http.delete(f"{nodes.url}/v1/calls/call_n3_00", headers=AUTH)
        assert gone.status == 404

        nodes.process.terminate()
        await nodes.logs("draining", 2)
        for name, caller in calls.items():
            id = caller.location.rpartition("/")[2]
            assert [call["id"] for call in await listed(http, nodes, name)] == [id]
            events = await http.get(f"{nodes.url}{caller.location}/events", headers=AUTH)
            said = await http.post(f"{nodes.url}{caller.location}/say", data=pieces(), headers=AUTH)
            assert said.status == 202
            assert json.loads((await events.content.readline()).removeprefix(b"data:"))["type"]
            if name == "n1":
                assert (await http.delete(nodes.url + caller.location, headers=AUTH)).status == 204
            else:
                url = f"{nodes.url}/v1/realtime/calls/{id}/hangup"
                assert (await http.post(url, headers=AUTH)).status == 200
            assert b'"hangup"' in await events.read()
        assert await nodes.process.wait() == 0 and not running(children)
        assert "/readyz 503" in nodes.log and "hush" not in nodes.log


@needs_haproxy
async def test_an_offer_that_is_refused_is_tried_on_another_node(tmp_path, speech_url, http):
    """These nodes say that they are ready, so only the retry can help."""
    agent = """
from offhook.http.errors import Refusal
from offhook.server.call_manager import CallManager
from offhook.server.load_gauge import LoadGauge

LoadGauge.shortage = None
open_call = CallManager.open

async def refuse(self, *args):
    if self.settings.node == "n1":
        raise Refusal(503, "not here")
    return await open_call(self, *args)

CallManager.open = refuse

async def agent(call, said):
    yield said
"""

    async def large(offer):
        headers = AUTH | {"Content-Type": "application/sdp"}
        body = offer + "a=x-padding:0123456789012345678901234567890123456789\r\n" * 1000
        response = await http.post(nodes.url + "/v1/calls", data=body, headers=headers)
        assert "call_n2_" in response.headers["Location"]
        assert re.search(r" 127\.0\.0\.2 410[5-9]\d typ host", await response.text())  # n2's half
        return await response.text()

    flags = ["--host", "127.0.0.2", "--udp-ports", "41000-41099"]
    async with cluster(tmp_path, speech_url, *flags, agent=agent) as nodes:
        for way in (None, None, large, large):
            async with Caller(nodes.url, KEY, signal=way) as caller:
                assert way or node_of(caller) == "n2"
        metrics = await http.get(nodes.url + "/metrics?node=n1", headers=AUTH)
        assert '"503"' in await metrics.text()

        children = nodes.children()
        config = nodes.haproxy().cmdline()[-1]
        nodes.process.kill()
        await until(lambda: not running(children))
        shutil.rmtree(Path(config).parent)


@needs_haproxy
async def test_phone_calls_reach_the_node_that_was_told_of_them(tmp_path, speech_url, http):
    flags = ["--audiosocket-port", 0, "--connect-timeout", 120]
    async with cluster(tmp_path, speech_url, *flags, key="") as nodes, AsyncExitStack() as stack:
        sockets = psutil.Process(nodes.process.pid).net_connections("tcp")
        (port,) = {each.laddr.port for each in sockets} - {int(nodes.url.rpartition(":")[2])}
        for _ in range(3):
            await http.get(nodes.url + "/readyz")  # so that turns alone would not find the node
            for caller in CALLERS.values():
                settings = Settings(audiosocket_port=port)
                await stack.enter_async_context(caller(nodes.url, settings, {"shop": "soho"}))
        async with asyncio.timeout(120):
            while (
                len(calls := await listed(http, nodes, "n1") + await listed(http, nodes, "n2")) < 9
            ):
                await asyncio.sleep(0.1)
        assert [call["metadata"].get("shop") for call in calls] == ["soho"] * 9
        assert {call["id"].split("_")[1] for call in calls} == {"n1", "n2"}
        await stack.aclose()

        # With no key, the nodes still judge the Host and the Origin that the client sent.
        for headers, status in [
            ({"Origin": nodes.url}, 200),
            ({"Origin": "http://other.example"}, 403),
            ({"Host": "other.example"}, 403),
            ({"X-Forwarded-For": "203.0.113.7"}, 403),
        ]:
            assert (await http.get(nodes.url + "/v1/calls", headers=headers)).status == status
        assert await upgrade(http, nodes.url + "/v1/realtime") == 101

        markups = [
            await (await http.post(f"{nodes.url}/v1/{carrier}/voice", data=FORM)).text()
            for carrier in ("twilio", "telnyx")
        ]
        nodes.process.terminate()
        await nodes.logs("draining", 2)
        for markup in markups:
            async with http.ws_connect(markup.split('url="')[1].split('"')[0]) as stream:
                await stream.send_json(START)
                await keys(stream, "1#")
                assert (await stream.receive_json())["event"] == "media"
        assert await nodes.process.wait() == 0


@needs_haproxy
@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl")
async def test_tls_and_a_restart_that_fails(tmp_path, speech_url, http):
    async def over_tls(offer):
        headers = AUTH | {"Content-Type": "application/sdp"}
        answer = await http.post(nodes.url + "/v1/calls", data=offer, headers=headers, ssl=trust)
        return await answer.text()

    cert, key = tmp_path / "a cert.pem", tmp_path / "key.pem"
    trust = certify(cert, key)
    flags = ["--tls-cert", cert, "--tls-key", key, "--nodes", 1]
    async with cluster(tmp_path, speech_url, *flags) as nodes:
        assert nodes.url.startswith("https://")
        nodes.agent.write_text("1 / 0")
        nodes.process.send_signal(signal.SIGHUP)
        await nodes.logs("the rolling restart was abandoned: node n2 cannot start")
        async with Caller(nodes.url, signal=over_tls) as caller:
            await converse(caller)
            nodes.process.terminate()
            await nodes.logs("draining")
            nodes.process.terminate()
            assert (await caller.next("hangup"))["reason"] == "shutdown"
        assert await nodes.process.wait() == 0


@needs_haproxy
@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl")
async def test_a_renewed_certificate_is_loaded_under_a_live_call(tmp_path, speech_url, http):
    cert, key, new_key = (tmp_path / f"{name}.pem" for name in ("cert", "key", "new"))
    old = certify(cert, key)
    flags = ["--tls-cert", cert, "--tls-key", key, "--nodes", 1]
    async with cluster(tmp_path, speech_url, *flags, key="") as nodes:
        markup = await http.post(nodes.url + "/v1/twilio/voice", data=FORM, ssl=old)
        url = (await markup.text()).split('url="')[1].split('"')[0]
        async with http.ws_connect(url, ssl=old) as stream:
            await stream.send_json(START)
            new = certify(cert, new_key, "ec -pkeyopt ec_paramgen_curve:P-256")
            await nodes.logs("the old certificate stays in use")
            unchanged = ssl.create_default_context(cadata=old.get_ca_certs(binary_form=True)[0])
            assert (await http.get(nodes.url + "/healthz", ssl=unchanged)).status == 200
            key.write_text("\n\n" + new_key.read_text())
            await nodes.logs("the renewed certificate is in use")
            assert (await http.get(nodes.url + "/healthz", ssl=new)).status == 200
            await keys(stream, "1#")
            assert (await stream.receive_json())["event"] == "media"
        nodes.haproxy().kill()
        await nodes.logs("haproxy stopped, and is started again")
        renewed = ssl.create_default_context(cafile=cert)
        assert (await http.get(nodes.url + "/healthz", ssl=renewed)).status == 200


@needs_haproxy
async def test_a_replacement_that_dies_comes_back_while_the_old_node_drains(tmp_path, speech_url):
    async with cluster(tmp_path, speech_url, "--nodes", 1) as nodes:
        async with Caller(nodes.url, KEY) as caller:
            nodes.process.send_signal(signal.SIGHUP)
            await nodes.logs("draining")
            nodes.node("n2").kill()
            await nodes.logs("n2 is ready", 2)
            await converse(caller)
        await nodes.logs("the rolling restart is complete")


@needs_haproxy
@pytest.mark.parametrize("key", [KEY, ""])
async def test_a_token_from_any_node_starts_one_call_on_any(tmp_path, speech_url, http, key):
    async with cluster(tmp_path, speech_url, key=key) as nodes, AsyncExitStack() as stack:
        body, tokens = {"metadata": {"a": "b"}}, []
        for _ in range(4):
            made = await http.post(f"{nodes.url}/v1/tokens", json=body, headers=AUTH)
            tokens.append((await made.json())["token"])
        calls = [await stack.enter_async_context(Caller(nodes.url, x)) for x in sorted(tokens)]
        for name in ("n1", "n2"):
            theirs = [call["metadata"] for call in await listed(http, nodes, name)]
            assert theirs == [{"a": "b"}] * 2
        await calls[0].__aexit__()
        for _ in range(2):
            with pytest.raises(OffhookError, match=r"\(401\)"):
                await Caller(nodes.url, min(tokens)).__aenter__()
