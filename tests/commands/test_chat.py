"""`offhook chat`."""

import asyncio
import os
import signal
import sys
from functools import partial

import pytest

from tests.support.commands import ROOT, offhook
from tests.support.standin_chat import StandinChat, calls, says

HOOKS = """
import sys
import offhook

async def agent(call, said):
    if said == "fail":
        raise ValueError("no such row")
    if said == "pay":
        said = await call.ask("Your code?", offhook.Digits(4), confirm=False)
    if said == "bye":
        call.hang_up()
    yield f"You said {said}."

def on_start(call):
    if call.metadata.get("from") == "spam":
        raise offhook.Rejected("not you")
    call.greeting = "It is $5."
    call.tts, call.stt = "kokoro:af_heart", "whisper:openai/whisper-small"

def on_end(call):
    loaded = {"torch", "ctranslate2", "silero_vad"} & sys.modules.keys()
    print("on_end", call.end_reason, sorted(loaded))

app = offhook.App(agent, on_start=on_start, on_end=on_end)
"""


@pytest.fixture
def chat(tmp_path):
    (tmp_path / "hooks.py").write_text(HOOKS)
    return lambda typed, *flags: offhook(tmp_path, "chat", "hooks.py:app", *flags, typed=typed)


async def test_the_new_agent_shows_its_tool_call_and_the_result(tmp_path):
    await offhook(tmp_path, "new", ".")
    script = calls("opening_hours", '{"day": "Sunday"}'), says("We are ", "closed.")
    async with StandinChat(*script) as model:
        model_flags = ["--llm-url", model.url, "--llm-model", "any"]
        done = await offhook(tmp_path, "chat", "agent.py:app", *model_flags, typed="Sunday?\n")
    lines = [line for line in done.out.splitlines() if "moment" not in line]  # a filler
    assert done.status == 0 and lines == [
        "agent: Hello, this is the corner shop. How can I help?",
        "you: Sunday?",
        '  tool: opening_hours({"day": "Sunday"})',
        "  result of opening_hours: Closed on Sunday.",
        "agent: We are closed.",
        "  call ended: caller",
    ]


async def test_hooks_run_and_no_speech_model_is_loaded(chat):
    done = await chat("café\r\n\nbye\nnever read\n")
    assert done.status == 0 and done.out.splitlines() == [
        "agent: It is $5.",
        "you: café",
        "agent: You said café.",
        "you: bye",
        "agent: You said bye.",
        "  call ended: agent",
        "on_end agent []",
    ]


async def test_a_question_takes_keys_and_quit_hangs_up(chat):
    done = await chat("pay\n/press 1234#\n/quit\nnever read")
    assert "agent: Your code?\nyou: /press 1234#\nagent: You said 1234.\n" in done.out
    assert "never read" not in done.out and "on_end caller" in done.out


async def test_an_error_is_shown_with_its_line_and_the_call_goes_on(chat):
    done = await chat("fail\nagain")
    assert done.status == 1 and "ValueError: no such row" in done.out
    assert 'hooks.py", line 7' in done.err and "You said again." in done.out


async def test_a_rejected_call_gets_one_line(chat):
    done = await chat("hello", "--param", "from=spam")
    assert done == (1, "", "offhook: the call was rejected: not you\n")


@pytest.mark.skipif(sys.platform == "win32", reason="needs a pseudo-terminal")
async def test_a_terminal_edits_lines_and_ctrl_c_runs_the_end_hook(chat, tmp_path):
    ours, theirs = os.openpty()
    command = [sys.executable, "-m", "offhook", "chat", "hooks.py:app"]
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    environment = os.environ | {"PYTHONPATH": str(ROOT), "TERM": "xterm"}
    heeds = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)  # a background job ignores it
    process = await asyncio.create_subprocess_exec(
        *command, cwd=tmp_path, env=environment, preexec_fn=heeds, **streams
    )
    shown = b""

    async def until(text):
        nonlocal shown
        while text not in shown:
            shown += await asyncio.to_thread(os.read, ours, 1000)
        shown = shown.partition(text)[2]

    try:
        os.close(theirs)
        for keys in (b"helo\x1b[Dl\r", b"\x1b[A\r"):  # with the left arrow, then the up arrow
            await until(b"you:")
            os.write(ours, keys)
            await until(b"agent: You said hello.")
        await until(b"you:")
        os.write(ours, b"\x03")
        await until(b"on_end caller")
        assert await process.wait() == 130 and b"Traceback" not in shown
    finally:
        os.close(ours)
