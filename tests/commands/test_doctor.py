"""`offhook engines` and `offhook doctor`, as a user runs them."""

import asyncio
import re
import sys

import pytest

from tests.support.standin_vendors import KEY, vendors  # noqa: F401

pytest.importorskip("livekit.agents")


async def offhook(*arguments):
    process = await asyncio.create_subprocess_exec(
        sys.executable, "-m", "offhook", *arguments, stdout=asyncio.subprocess.PIPE
    )
    return (await process.communicate())[0].decode(), process.returncode


async def test_engines_lists_what_is_installed_and_what_it_lacks(monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", KEY)
    monkeypatch.delenv("CARTESIA_API_KEY", raising=False)
    listing, status = await offhook("engines")
    for row in (
        "--llm +anthropic +tools +ready",
        "--tts +cartesia +streaming; word times +needs CARTESIA_API_KEY",
        "--tts +kokoro +local",
        r"pip install 'livekit-plugins-NAME.*\n.*rime",
    ):
        assert re.search(row, listing)
    assert status == 0 and KEY not in listing


@pytest.mark.parametrize("key", [KEY, "wrong"])
async def test_doctor_gives_each_engines_time_or_fault(vendors, key):  # noqa: F811
    flags = []
    for kind, name in {"tts": "cartesia", "stt": "assemblyai", "llm": "anthropic"}.items():
        own = key if kind == "llm" else KEY
        flags += [f"--{kind}={name}", f"--{kind}-url={vendors.url}", f"--{kind}-key={own}"]
    output, status = await offhook("doctor", *flags)
    voice, recogniser, chat = output.splitlines()
    assert re.match(r"ok +--tts cartesia: first audio in \d+ ms", voice)
    assert re.match(r"ok +--stt assemblyai: words in \d+ ms: 'hello'", recogniser)
    expected = r"ok .*first word in \d+ ms" if key == KEY else "FAILED .*anthropic answered 401"
    assert re.match(expected, chat) and status == (key != KEY)
