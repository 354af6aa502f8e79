import asyncio
import json
import socket
from contextlib import aclosing, asynccontextmanager

import aiohttp
import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from offhook.core.chat import Tokens, ToolCall
from offhook.core.errors import BackendError, OffhookError
from offhook.engines.service import Service
from offhook.llm.endpoint import ChatEndpoint
from tests.support.standin_chat import DONE, DROP, HANG, StandinChat, calls, delta, says

HELLO = [{"role": "user", "content": "Hello"}]
STOP = delta(finish="stop")
KEY = "sk-very-secret"


@asynccontextmanager
async def endpoint(*scripts, **options):
    async with (
        StandinChat(*scripts) as server,
        aclosing(Service("the chat service", server.url, **options)) as service,
    ):
        yield ChatEndpoint(service), server


async def ask(chat, tools=()):
    return [item async for item in chat.stream(HELLO, tools)]


async def answer(script, **options):
    async with endpoint(script, **options) as (chat, _):
        return await ask(chat)


def fragment(index=None, id=None, **function):
    return delta(tool_calls=[{"index": index, "id": id, "function": function}])


async def test_turns_share_a_connection_and_omit_what_is_not_set():
    async with endpoint([*says("Hi", " there."), 0.01]) as (chat, server):
        for _ in range(3):
            assert await ask(chat) == ["Hi", " there.", Tokens(9, 2)]
    assert len({request.port for request in server.requests}) == 1
    assert server.requests[0].body.keys() == {"messages", "stream", "stream_options"}
    assert "Authorization" not in server.requests[0].headers


async def test_model_key_and_tools_are_sent():
    tools = [{"type": "function", "function": {"name": "price"}}]
    async with endpoint(calls("price"), key=KEY, model="m") as (chat, server):
        assert await ask(chat, tools) == [ToolCall("call_1", "price", "{}")]
    [request] = server.requests
    assert (request.body["model"], request.body["tools"]) == ("m", tools)
    assert request.headers["Authorization"] == f"Bearer {KEY}"


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
async def test_a_stream_split_at_every_byte(end):
    text = json.dumps(delta("né 你\u2028😀"), ensure_ascii=False)
    lines = ["\ufeff: hi", "", "event: message", "id: 1", f"data:{text}", ""]
    lines += ['data: {"choices":', 'data: [{"finish_reason":"stop"}]}', "", "data: [DONE]"]
    script = [step for byte in end.join(lines).encode() for step in (bytes([byte]), 0.0005)]
    assert await answer(script) == ["né 你\u2028😀"]


async def test_nulls_and_reasoning_are_not_spoken():
    script = [{}, {"choices": None, "usage": None, "error": None}, {"choices": [{"delta": None}]}]
    script += [delta("", reasoning="Hm"), delta(reasoning_content="Hm", tool_calls=None)]
    assert await answer([*script, delta("Yes."), delta(refusal=" No."), STOP]) == ["Yes.", " No."]


@pytest.mark.parametrize("size", [1, 3, 100])
@pytest.mark.parametrize(
    ("sent", "spoken"), [("\n<think>a </t b</think>\n\nIt is.", "It is."), ("<3 you", "<3 you")]
)
async def test_reasoning_left_in_the_text_is_not_spoken(sent, spoken, size):
    pieces = [sent[n : n + size] for n in range(0, len(sent), size)]
    assert "".join((await answer(says(*pieces)))[:-1]) == spoken


async def test_tool_fragments_are_grouped_by_index():
    script = [delta("Wait."), fragment(0, "a", name="f"), fragment(1, "b", name="g")]
    script += [fragment(0, arguments='{"x":'), fragment(1, arguments="{oops")]
    script += [fragment(0, "a", name="f", arguments="1}"), STOP, DONE]
    expected = ["Wait.", ToolCall("a", "f", '{"x":1}'), ToolCall("b", "g", "{oops")]
    assert await answer(script) == expected


@pytest.mark.parametrize("index", [0, None])
@pytest.mark.parametrize("ids", [("a", "b"), (None, None)])
async def test_whole_tool_calls_stay_apart(index, ids):
    script = [fragment(index, id, name="f", arguments={"n": n}) for n, id in enumerate(ids)]
    one, two = await answer([*script, STOP])
    assert (one.arguments, two.arguments) == ('{"n": 0}', '{"n": 1}')
    assert one.id and two.id and one.id != two.id


@pytest.mark.parametrize("indent", [None, 2])
async def test_a_server_that_does_not_stream(indent):
    body = {"choices": [{"message": {"content": "Hi: you."}}]}
    body["usage"] = {"prompt_tokens": 3, "completion_tokens": 2}
    response = web.json_response(text=json.dumps(body, indent=indent))
    assert await answer(response) == ["Hi: you.", Tokens(3, 2)]


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        ([delta("a"), {"error": {"message": "out of\nmemory"}}, DONE], "failed: out of memory"),
        ([delta("a"), {"error": "busy"}], "failed: busy"),
        ([delta("a"), {"object": "error", "message": "busy"}], "failed: busy"),
        ([delta("a"), b'error: {"message":"too long"}\n\n'], "failed: too long"),
        ([delta("a"), b"event: error\r\ndata: busy\r\n\r\n"], "failed: busy"),
        ([delta("a"), delta(finish="error")], "failed during"),
        ([delta("a"), delta("")], "before finishing"),
        ([fragment(0, "a", name="f"), DONE, HANG], "empty reply"),
        ([delta("a"), 0.01, DROP], "dropped the connection"),
        ([DROP], "dropped the connection"),
        ([delta(reasoning="Hm"), delta(finish="length")], "empty reply (length)"),
        ([b"data: nonsense\n\n", delta("a"), HANG], "not a chat completion"),
        ([{"choices": [7]}], "not a chat completion"),
        ([delta("a"), delta(7)], "not a chat completion"),
        ([b"data: " + b"x" * 2**21, HANG], "an event of over"),
        (web.Response(text="<html>", content_type="text/html"), "a web page"),
        (web.Response(text="OK"), "not a chat completion"),
        (web.json_response({"error": {"message": "no model"}}), "failed: no model"),
        (web.json_response({"error": {"message": f"bad {KEY}"}}, status=401), "401: bad ***"),
        (web.json_response({"detail": "no route"}, status=404), "404: no route"),
        (web.Response(text="<p>", content_type="text/html", status=502), "502: Bad Gateway"),
        (web.Response(text="x\n" * 9999, status=500), "500: x x"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
async def test_a_failure_is_one_line_that_names_its_cause(script, cause):
    with pytest.raises(BackendError) as raised:
        await answer(script, key=KEY)
    message = str(raised.value)
    assert message.startswith("the chat service ") and cause in message
    assert "\n" not in message and KEY not in message and len(message) < 400


@pytest.mark.parametrize("noise", [b": ping\n\n", delta(""), delta(" "), fragment(0)], ids=repr)
@pytest.mark.parametrize(("start", "cause"), [([], "did not answer"), ([delta("a")], "stalled")])
async def test_keep_alives_do_not_put_off_the_deadlines(noise, start, cause):
    script = [*start, *[noise, 0.01] * 1000, STOP]
    deadline = {"stall" if start else "first_byte": 0.1}
    async with endpoint(script, **deadline) as (chat, server):
        with pytest.raises(BackendError, match=cause):
            await ask(chat)
        await server.asked.wait()
        await server.requests[0].closed.wait()


async def test_the_turn_after_a_stall_works():
    async with endpoint([delta("Four words then this"), HANG], says("Hi"), stall=0.3) as (chat, _):
        with pytest.raises(BackendError, match="stalled"):
            await ask(chat)
        assert (await ask(chat))[0] == "Hi"


async def test_a_slow_reader_is_not_a_stall():
    go = asyncio.Event()
    async with endpoint([delta("a"), go, delta("b"), STOP], stall=0.3) as (chat, _):
        stream = chat.stream(HELLO)
        assert await anext(stream) == "a"
        await asyncio.sleep(0.4)
        go.set()
        assert [item async for item in stream] == ["b"]


async def test_a_finished_reply_survives_a_body_that_never_ends():
    assert await answer([delta("a"), STOP, HANG], stall=600) == ["a"]


async def test_closing_or_cancelling_closes_the_request():
    async with endpoint([HANG], [delta("a"), HANG]) as (chat, server):
        task = asyncio.create_task(ask(chat))
        await server.asked.wait()
        task.cancel()
        async with aclosing(chat.stream(HELLO)) as stream:
            assert await anext(stream) == "a"
        for request in server.requests:
            await request.closed.wait()
        assert task.cancelled()


async def test_a_stale_connection_is_retried():
    async with endpoint(says("a"), [DROP], says("b")) as (chat, _):
        assert [(await ask(chat))[0] for _ in range(2)] == ["a", "b"]


async def test_a_retried_upload_is_whole():
    uploads = []

    async def upload(request):
        uploads.append((await request.post())["file"].file.read())
        if len(uploads) == 1:
            request.transport.close()
        return web.Response(text="heard")

    app = web.Application()
    app.router.add_post("/v1/up", upload)
    form = aiohttp.FormData()
    form.add_field("file", b"sound", filename="a.wav")
    async with (
        TestServer(app) as server,
        aclosing(Service("it", str(server.make_url("/v1/")))) as service,
        service.post("/up", data=form) as response,
    ):
        assert await response.read() == b"heard"
    assert uploads == [b"sound", b"sound"]


async def test_many_requests_do_not_queue():
    everyone = asyncio.Event()

    def script(_):
        if len(server.requests) == 110:
            everyone.set()
        return [everyone, delta("a"), STOP]

    async with endpoint(script) as (chat, server):
        assert await asyncio.gather(*(ask(chat) for _ in range(110))) == [["a"]] * 110


async def test_check_spends_no_request():
    async with StandinChat() as server, aclosing(Service("it", server.url)) as service:
        await service.check()
    assert not server.requests


async def test_check_names_an_unreachable_service_without_its_password():
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        place = f"127.0.0.1:{unheard.getsockname()[1]}"
        async with aclosing(Service("it", f"http://me:hunter2@{place}/v1", KEY)) as service:
            with pytest.raises(OffhookError) as raised:
                await service.check()
    assert str(raised.value) == f"it cannot be reached at {place} (connection refused)"


@pytest.mark.parametrize("url", ["", "localhost:8000/v1", "ftp://127.0.0.1", "http://[", "http://"])
def test_a_bad_url_is_refused(url):
    with pytest.raises(OffhookError, match="must look like"):
        Service("it", url)
