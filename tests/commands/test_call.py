"""`offhook call` against a real server."""

import numpy as np

import offhook
from offhook.client import clips
from offhook.media import files
from offhook.server.engine_loader import Engines
from offhook.testing import ScriptedChat, tool_call
from offhook.testing.speech import ToldRecogniser, ToneVoice


def price(drink: str) -> str:
    """The price of a drink."""
    return "three euros"


async def test_it_shows_a_tool_and_its_result(serve, say, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(clips, "GREETING_WAIT", 0.1)
    chat = ScriptedChat(tool_call("price", drink="tea"), "Three euros.")
    engines = Engines(synthesizer=ToneVoice(), recogniser=ToldRecogniser(), chat=chat)
    engines.recogniser.words[:] = ["How much is tea?"]
    server = await serve(offhook.ChatAgent("Sell.", tools=[price]), engines, speculate=False)
    speech = np.pad(await say("How much is tea?", 16_000), 1600)
    files.write(clip := tmp_path / "clip.wav", speech, 16_000)
    assert await clips.run(server.url, [clip]) == 0
    lines = capsys.readouterr().out.splitlines()
    assert lines.count('  tool: price({"drink": "tea"})') == 1
    assert lines.count("  result: three euros") == 1
