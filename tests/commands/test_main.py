"""The command as people type it."""

import asyncio
import io
import re
import signal
import socket
import sys

import numpy as np
import pytest

from offhook.client.webrtc import Caller
from offhook.commands.main import main
from offhook.core.errors import OffhookError
from offhook.core.settings import Settings, flag
from offhook.engines import registry
from offhook.media import files
from offhook.testing.speech import ToneVoice
from tests.support.light import parrot
from tests.support.standin_speech import StandinSpeech, native

STUBBORN = """
import asyncio

async def agent(call, said):
    yield "Hello there. "
    while True:
        try:
            await asyncio.sleep(60)
        except asyncio.CancelledError:
            pass
"""


async def offhook(*arguments):
    pipe = asyncio.subprocess.PIPE
    command = [sys.executable, "-m", "offhook", *map(str, arguments)]
    return await asyncio.create_subprocess_exec(*command, stdout=pipe, stderr=pipe)


def failure(capsys, *arguments):
    assert main([str(argument) for argument in arguments]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    return line


@pytest.fixture
def unused_port():
    with socket.socket() as bound:
        bound.bind(("127.0.0.1", 0))
        yield bound.getsockname()[1]


async def test_mistakes_get_one_line_that_names_the_cause(capsys, tmp_path, unused_port):
    (tmp_path / "broken.py").write_text("\n1 / 0\n")
    (tmp_path / "plain.py").write_text("async def agent(call, said): return 'hi'\n")
    files.write(tmp_path / "clip.wav", np.sin(np.arange(8000, dtype=np.float32)), 16000)
    nowhere = f"http://127.0.0.1:{unused_port}"
    with socket.create_server(("127.0.0.1", 0)) as taken:
        cases = [
            (["serve", "--port", taken.getsockname()[1]], "already in use"),
            (["serve", "--port", "eighty"], "--port"),
            (["serve", "--udp-ports", "9-1"], "--udp-ports"),
            (["serve", "--device", "tpu"], "--device"),
            (["serve", "--port", 0, "--voice", "nobody"], "nobody"),
            (["serve", "--port", 0, "--llm-url", f"{nowhere}/v1"], "connection refused"),
            (["serve", "agent.py"], "FILE.py:NAME"),
            (["serve", f"{tmp_path}/missing.py:agent"], "no file"),
            (["serve", f"{tmp_path}/broken.py:agent"], "line 2: ZeroDivisionError"),
            (["serve", f"{tmp_path}/plain.py:other"], "nothing named other"),
            (["serve", f"{tmp_path}/plain.py:agent"], "yield"),
            (["say", " ", "-o", tmp_path / "a.wav"], "nothing to say"),
            (["say", "Hi.", "-o", tmp_path / "no" / "a.wav"], "no folder"),
            (["call", nowhere, tmp_path / "missing.wav"], "missing.wav"),
            (["call", nowhere, tmp_path / "clip.wav"], "connection refused"),
        ]
        for arguments, cause in cases:
            assert cause in await asyncio.to_thread(failure, capsys, *arguments)


async def test_a_bad_variable_is_named(capsys, monkeypatch):
    monkeypatch.setenv("OFFHOOK_MAX_CALLS", "0")
    assert "OFFHOOK_MAX_CALLS" in failure(capsys, "serve")


async def test_say_makes_a_clip_that_call_plays_as_a_turn(serve, tmp_path):
    clip = tmp_path / "clip.mp3"
    assert await asyncio.to_thread(main, ["say", "Good morning, my friend.", "-o", str(clip)]) == 0
    server = await serve(parrot)
    out, _ = await (process := await offhook("call", server.url, clip)).communicate()
    assert process.returncode == 0
    assert "you said good morning" in out.decode().lower() and b"wait" in out


def pipe(monkeypatch, data):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(data), "latin-1"))


@pytest.mark.parametrize(
    ("data", "flags", "said"),
    [
        ("It is £5.".encode("utf-8-sig"), [], "It is five pounds."),
        (
            b"El 3/4/2025.",
            ["--voice", "es_ES-davefx-medium"],
            "El tres de abril de dos mil veinticinco.",
        ),
        (b"On 3/4/2025.", ["--language", "en-GB"], "On the third of April, twenty twenty-five."),
    ],
)
async def test_say_reads_utf_8_whatever_the_locale(monkeypatch, tmp_path, data, flags, said):
    pipe(monkeypatch, data)
    async with StandinSpeech(native(22_050)) as remote:
        arguments = ["say", "-", "-o", str(tmp_path / "a.wav"), "--tts-url", remote.url, *flags]
        assert await asyncio.to_thread(main, arguments) == 0
    assert " ".join(request.body["input"] for request in remote.requests) == said


@pytest.mark.parametrize(
    ("text", "encoding", "cause"),
    [
        ("-", "cp1252", "line 2 has the byte 0xA3"),
        ("-", "utf-16", "line 1 has the byte 0xFF"),
        ("-", "utf-16-be", "not UTF-8"),
        ("It is \udca35.", "utf-8", "line 1 has the byte 0xA3"),
    ],
)
def test_say_refuses_other_encodings(capsys, monkeypatch, tmp_path, text, encoding, cause):
    pipe(monkeypatch, "Hello.\nIt is £5.".encode(encoding))
    assert cause in failure(capsys, "say", text, "-o", tmp_path / "a.wav")
    pipe(monkeypatch, "Hello.".encode("utf-16-le"))
    assert "UTF-16" in failure(capsys, "say", "-", "-o", tmp_path / "a.wav")


async def test_sigint_ends_the_server_though_an_agent_ignores_it(tmp_path, voice, whisper):
    (tmp_path / "stubborn.py").write_text(STUBBORN)
    flags = ["--port", 0, "--greeting", "", "--stt-model", "openai/whisper-tiny"]
    process = await offhook("serve", f"{tmp_path}/stubborn.py:agent", *flags)
    try:
        url = (await process.stdout.readline()).decode().split()[-1]
        async with Caller(url) as caller:
            caller.send({"type": "text", "text": "hi"})
            await caller.next("word")
            process.send_signal(signal.SIGINT)
            assert (await caller.next("hangup"))["reason"] == "shutdown"
        _, errors = await asyncio.wait_for(process.communicate(), 60)
        assert process.returncode == 0 and b"Traceback" not in errors
    finally:
        if process.returncode is None:
            process.kill()


def test_help_puts_every_setting_under_a_heading(capsys):
    with pytest.raises(SystemExit):
        main(["serve", "--help"])
    grouped = capsys.readouterr().out.partition("address and access:")[2].replace("--no-", "--")
    assert re.findall(r"\n  (--\S+)", grouped) == [flag(name) for name in Settings.model_fields]


def test_switches_change_their_defaults_and_leave_variables_alone(monkeypatch):
    seen = []
    monkeypatch.setattr(
        "offhook.commands.serve.run", lambda options, settings: seen.append(settings) or 0
    )
    monkeypatch.setenv("OFFHOOK_SPEECH_ONLY", "1")
    assert main(["serve", "--no-speculate", "--log-content"]) == main(["serve"]) == 0
    switches = [(each.speculate, each.log_content, each.speech_only) for each in seen]
    assert switches == [(False, True, True), (True, False, True)]


def test_a_keyword_that_is_no_setting_is_named():
    with pytest.raises(OffhookError, match="there is no setting named prot"):
        Settings.checked(prot=8000)


@pytest.mark.parametrize("flag", ["--voice=", "--tts=piper:"])
def test_say_reads_by_the_language_of_the_voice(flag, tmp_path, monkeypatch):
    async def create(spec, workers):
        return voice

    voice = ToneVoice()
    monkeypatch.setattr(registry, "create", create)
    main(["say", "Son 12 €.", "-o", str(tmp_path / "a.wav"), f"{flag}es_ES-davefx-medium"])
    assert voice.clauses[0][0] == "Son doce euros."
