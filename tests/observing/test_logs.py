"""The log: its shape, and canaries that must never reach it, a metric or a client."""

import asyncio
import json
import logging
import sys
from contextlib import ExitStack

import pytest
from aiohttp import web
from yarl import URL

from offhook.client.webrtc import Caller
from offhook.core.errors import BackendError, OffhookError, Private, for_client
from offhook.core.settings import Settings
from offhook.engines.service import Service
from offhook.observing import logs
from offhook.testing import Conversation
from tests.support.standin_chat import StandinChat, calls, says
from tests.support.standin_speech import StandinSpeech, pcm

SAID, KEY, LLM_KEY, PASSWORD = "zebra4417", "k3y-" + "a1" * 14, "sk-b2b2b2b2b2", "hunter2hunter2"

AGENT = """
import asyncio, logging
import offhook

log = logging.getLogger("shop")

def order(count: int):
    log.warning("ordering")
    raise KeyError(f"no {count}")

async def forgotten(said):
    raise RuntimeError(said)

chat = offhook.ChatAgent(tools=[order], filler="")

async def answer(call, said):
    if said.startswith("raise"):
        asyncio.create_task(forgotten(said))
        asyncio.get_running_loop().call_soon(int, said)
        try:
            raise ExceptionGroup(said, [offhook.OffhookError(said)])
        except Exception as error:
            raise ValueError(f"{said}\\n2030-01-01 error forged") from error
    async for item in chat(call, said):
        yield item

def on_app(call, data):
    raise TypeError(data)

app = offhook.App(answer, on_app=on_app)
"""


def echo(body):
    return web.json_response({"error": f"bad key {LLM_KEY} in {body}"}, status=400)


async def a_bad_day(tmp_path, http, *flags):
    """A real server, on which everything fails. Returns its log, metrics and `error` events."""
    (tmp_path / "shop.py").write_text(AGENT)
    tools = [calls("order", json.dumps(a)) for a in ({SAID: SAID}, {"count": 4417001})]
    async with (
        StandinChat(echo, calls(SAID), *tools, says("Sorry."), says(f"Say {SAID}.")) as chat,
        StandinSpeech(lambda body: echo(body) if SAID in str(body) else [pcm(0.1)]) as speech,
    ):
        guarded = URL(speech.url).with_user("me").with_password(PASSWORD)
        flags += ("--llm-url", chat.url, "--llm-key", LLM_KEY, "--api-key", KEY, "--port", "0")
        flags += ("--tts-url", str(guarded), "--stt-url", speech.url, "--greeting", "")
        pipe = asyncio.subprocess.PIPE
        command = [sys.executable, "-m", "offhook", "serve", f"{tmp_path}/shop.py:app", *flags]
        server = await asyncio.create_subprocess_exec(*command, stdout=pipe, stderr=pipe)
        log = asyncio.create_task(server.stderr.read())
        try:
            async with asyncio.timeout(120):
                url = URL((await server.stdout.readline()).split()[-1].decode())
                async with Caller(str(url), KEY) as caller:
                    for text in (f"raise {SAID}", SAID, "Tools.", "Speak."):
                        caller.send({"type": "text", "text": text})
                        await caller.next("reply")
                        if text != "Tools.":
                            await caller.next("reply")  # the apology
                    caller.send({"type": "app", "data": SAID})
                    for _ in range(4):
                        await caller.next("error")
                for request in (f"GET /?t={KEY} {SAID}", f"GET / HTTP/1.1\r\nKey {SAID}: {KEY}"):
                    reader, writer = await asyncio.open_connection(url.host, url.port)
                    writer.write(f"{request}\r\n\r\n".encode())
                    assert b" 400 " in await reader.read()
                    writer.close()
                headers = {"Authorization": f"Bearer {KEY}"}
                async with http.get(url / "metrics", headers=headers) as response:
                    metrics = await response.text()
        finally:
            server.terminate()
            await server.wait()
    errors = [event["message"] for event in caller.events if event["type"] == "error"]
    return (await log).decode(), metrics, errors, caller.location.rpartition("/")[2]


async def test_nothing_said_and_no_secret_gets_out(tmp_path, http):
    log, metrics, errors, call = await a_bad_day(tmp_path, http, "--log-format", "json")
    assert not [each for each in (SAID, "4417001", KEY, LLM_KEY, PASSWORD) if each in log], log
    assert SAID not in metrics and 'offhook_tool_calls_total{outcome="error"} 2' in metrics
    assert errors == [
        "the agent failed",
        "the chat service answered 400",
        "the speech service answered 400",
        "the hook failed",
    ]
    lines = [json.loads(line) for line in log.splitlines()]
    of_call = {line["message"].split(": [")[0]: line for line in lines if line.get("call") == call}
    assert of_call["ordering"]["logger"] == "shop"
    assert "traceback" not in of_call["the agent failed: the chat service answered 400"]
    assert "the tool order failed: bad arguments" in of_call
    trace = of_call["the agent failed: ValueError"]["traceback"]
    assert 'shop.py", line' in trace and "ExceptionGroup" in trace and "OffhookError" in trace
    assert {"asyncio", "aiohttp.server"} <= {line["logger"] for line in lines}
    assert all(line.get("call") == call for line in lines if line["logger"].startswith("offhook.r"))


async def test_log_content_shows_what_was_said_and_still_no_secret(tmp_path, http):
    log, _, errors, call = await a_bad_day(tmp_path, http, "--log-content")
    assert f"error {call} the agent failed: ValueError: raise {SAID}" in log
    assert "bad key *** in" in log and SAID not in f"{errors}"
    assert not any(secret in log for secret in (KEY, LLM_KEY, PASSWORD, "\n2030"))


@pytest.fixture
def configured():
    """Under an application's own set-up, which here is pytest's."""
    before = logging.getLogRecordFactory()
    yield lambda **settings: logs.configure(Settings(**settings))
    logging.setLogRecordFactory(before)


async def test_an_applications_own_logging_stays_and_gets_clean_records(configured, caplog):
    async def agent(call, said):
        logging.getLogger("shop").warning("heard %s", said, exc_info=KeyError(said))
        raise ValueError(said)
        yield

    handlers = list(logging.getLogger().handlers)
    configured(log_format="json")
    assert logging.getLogger().handlers == handlers and not logging.getLogger("offhook").level
    async with Conversation(agent, strict=False) as caller:
        await caller.type(SAID)
    theirs, ours = caplog.records
    assert theirs.args == (SAID,) and theirs.exc_info
    assert theirs.offhook_call == ours.offhook_call == "call_test"
    assert SAID not in f"{vars(ours)}" and "in agent" in ours.exc_text


@pytest.mark.parametrize("content", [False, True])
def test_private_arguments_and_credentials(configured, caplog, content):
    configured(log_content=content, turn_secret="pw")
    log = logging.getLogger("offhook.any")
    log.warning("to %s or %r", Private("+15551234567"), Private("+15557654321"))
    log.warning("%s %s", f"wss://me:{PASSWORD}@a.example/v1?key={LLM_KEY}", f"Bearer {KEY}")
    log.warning("pw, but not upward")
    log.warning("%d", Private("+15551234567"), LLM_KEY)
    assert caplog.text.count("+1555") == 2 * content
    assert caplog.messages[1:3] == ["wss://***@a.example/v1?*** Bearer ***", "***, but not upward"]
    assert LLM_KEY not in caplog.text


def test_a_librarys_values_are_withheld_whatever_their_punctuation(configured, caplog):
    configured()
    logging.getLogger("mcp.client").warning(f"Tool {SAID} not listed")
    logging.getLogger("aiortc.rtp").warning("no frame %d of %s", 7, SAID)
    logging.getLogger("aiortc.dtls").warning(f"(%d) Traceback\nValueError {SAID}", 1)
    logging.getLogger("asyncio").error(f"Exception in callback {SAID}")
    logging.getLogger("aiohttp.server").error("Error handling request from %s", "127.0.0.1")
    assert caplog.messages[0].startswith("mcp.client, in test_a_librarys_values")
    assert caplog.messages[1:] == [
        "no frame 7 of [shown with --log-content]",
        "(1) Traceback",
        "Exception in callback",
        "Error handling request from 127.0.0.1",
    ]
    assert SAID not in caplog.text


def test_mounted_servers_clean_their_own_records_until_the_last_has_stopped(caplog):
    before = logging.getLogRecordFactory()
    with ExitStack() as first, ExitStack() as last:
        first.enter_context(logs.redacting(Settings()))
        last.enter_context(logs.redacting(Settings(llm_key=LLM_KEY)))
        first.close()
        logging.getLogger("offhook.any").warning(LLM_KEY, exc_info=KeyError(SAID))
        logging.getLogger("asyncio").warning(f"theirs {SAID}")
    assert caplog.messages == [
        "***: KeyError: [shown with --log-content]",
        f"theirs {SAID}",
    ]
    assert logging.getLogRecordFactory() is before


def test_a_key_in_a_services_header_is_masked(configured, caplog):
    sent = {"api-key": "first-secret", "X-Version": "1"}
    configured(llm_headers=sent, llm_fallback_headers={"x-key": "second-secret"})
    logging.getLogger("offhook.test").warning("1 bad key: first-secret or second-secret")
    assert caplog.messages == ["1 bad key: *** or ***"]


async def test_a_client_is_told_no_address(unused_tcp_port):
    service = Service("the chat service", f"http://127.0.0.1:{unused_tcp_port}/v1")
    with pytest.raises(BackendError) as raised:
        await service.check()
    await service.aclose()
    assert for_client("the agent", raised.value) == "the chat service cannot be reached"
    assert str(unused_tcp_port) in for_client("the agent", raised.value, debug_errors=True)
    with pytest.raises(OffhookError) as raised:
        raise OffhookError(SAID)
    assert for_client("the agent", raised.value) == "the agent failed"
