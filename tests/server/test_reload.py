"""`offhook serve --reload`."""

import asyncio
import logging
import os
import sys

import pytest

from offhook.agents.chat import ChatAgent
from offhook.client.webrtc import Caller
from offhook.cluster import layout
from offhook.commands.main import main
from offhook.core.settings import Settings
from offhook.server.reloader import Reloader
from tests.support.light import light_engines

AGENT = """
from pathlib import Path
import shop_words
from shop_parts import ending

PROMPT = Path(__file__).with_name("prompt.txt").read_text()

async def agent(call, said):
    yield f"Agent one, {shop_words.WORD}, {ending.WORD}, {PROMPT}."
"""
FIRST = "Agent one, red, cat, brief."


class Project(logging.Handler):
    """An agent's files, and what the log says after each save."""

    def __init__(self, folder):
        super().__init__()
        self.folder, self.lines = folder, asyncio.Queue()

    def emit(self, record):
        self.lines.put_nowait(record.getMessage())

    async def save(self, name, text):
        (self.folder / name).write_text(text)
        return await self.lines.get()

    async def answer(self):
        async with Caller(self.server.url) as caller:
            return await ask(caller)


async def ask(caller):
    caller.send({"type": "text", "text": "Hello"})
    return (await caller.next("reply"))["text"]


@pytest.fixture(params=["agent.py:agent"])
async def project(request, tmp_path, monkeypatch, serve, caplog):
    (tmp_path / "shop_parts").mkdir()
    (tmp_path / "agent.py").write_text(AGENT)
    (tmp_path / "shop_words.py").write_text("WORD = 'red'")
    (tmp_path / "shop_parts/ending.py").write_text("WORD = 'cat'")
    (tmp_path / "prompt.txt").write_text("brief")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    caplog.set_level(logging.INFO, "offhook.server.reloader")
    logging.getLogger("offhook.server.reloader").addHandler(project := Project(tmp_path))
    reloader = Reloader(request.param)
    project.server = await serve(reloader.load()[0], light_engines(), reloader=reloader)
    assert "will be picked up" in await project.lines.get()
    yield project
    logging.getLogger("offhook.server.reloader").removeHandler(project)
    for name in [name for name in sys.modules if name == "agent" or name.startswith("shop_")]:
        del sys.modules[name]


@pytest.mark.parametrize("project", ["agent.py:agent", "agent:agent"], indirect=True)
async def test_new_calls_get_each_saved_file_and_a_call_in_progress_does_not(project):
    voice = project.server.manager.engines.synthesizer
    async with Caller(project.server.url) as early:
        assert "change to agent.py" in await project.save("agent.py", AGENT.replace("one", "two"))
        assert "reloaded" in await project.save("shop_words.py", "WORD = 'tan'")
        assert "reloaded" in await project.save("shop_parts/ending.py", "WORD = 'dog'")
        assert "reloaded" in await project.save("prompt.txt", "kind")
        assert await project.answer() == "Agent two, tan, dog, kind."
        assert await ask(early) == FIRST
    assert project.server.manager.engines.synthesizer is voice


async def test_atomic_saves_that_keep_the_size_and_the_time(project):
    file, draft = project.folder / "shop_words.py", project.folder / "draft"
    when = file.stat().st_mtime_ns
    for word in ("tan", "sky"):
        draft.write_text(f"WORD = '{word}'")
        os.utime(draft, ns=(when, when))
        draft.replace(file)
        assert "reloaded" in await project.lines.get()
    assert await project.answer() == "Agent one, sky, cat, brief."


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("agent.py", "\ndef agent(:", "(agent.py, line 2)"),
        ("agent.py", "", "nothing named agent"),
        ("agent.py", "raise SystemExit('no key')", "line 1: SystemExit: no key"),
        ("shop_words.py", "\n\n1 / 0", "in shop_words.py, line 3: ZeroDivisionError"),
        ("agent.py", "import offhook; agent = offhook.ChatAgent(model='nobody:x')", "nobody"),
    ],
)
async def test_an_error_is_shown_and_the_old_agent_stays(project, name, text, cause):
    good = (project.folder / name).read_text()
    line = await project.save(name, text)
    assert cause in line and line.endswith("the old agent stays")
    assert await project.answer() == FIRST
    assert "reloaded" in await project.save(name, good)


async def test_a_missing_module_is_picked_up_once_it_is_written(project):
    assert "No module named" in await project.save("shop_words.py", "from shop_more import WORD")
    assert "SyntaxError" in await project.save("shop_more.py", "WORD = ")
    assert "reloaded" in await project.save("shop_more.py", "WORD = 'new'")
    assert await project.answer() == "Agent one, new, cat, brief."


async def test_a_deleted_file_may_come_back(project):
    (project.folder / "agent.py").unlink()
    assert "there is no file" in await project.lines.get()
    assert "reloaded" in await project.save("agent.py", AGENT)


async def test_an_old_agents_tools_are_closed_after_its_last_call(light):
    class Source:
        closed = asyncio.Event()

        async def list_tools(self):
            return []

        async def aclose(self):
            self.closed.set()

    server = await light(ChatAgent(tools=[Source()]))
    async with Caller(server.url):
        await server.replace_agent(ChatAgent())
        async with Caller(server.url):
            assert not Source.closed.is_set()
    await Source.closed.wait()


@pytest.mark.parametrize(
    ("flags", "cause"), [([], "needs an agent"), (["a.py:b", "--workers", "2"], "one process")]
)
def test_what_cannot_be_reloaded_gets_one_line(capsys, flags, cause):
    assert main(["serve", "--reload", *flags]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert cause in line


def test_many_cores_still_run_one_process():
    assert layout.count(Settings(reload=True, workers=None), cores=64) == 0
