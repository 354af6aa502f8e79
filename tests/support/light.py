"""What a server needs to run without models."""

from offhook.server.engine_loader import Engines
from offhook.server.load_gauge import LoadGauge
from offhook.testing import ScriptedChat
from offhook.testing.speech import ToldRecogniser, ToneVoice


async def parrot(call, said):
    yield f"You said {said}"


def light_engines():
    return Engines(synthesizer=ToneVoice(), recogniser=ToldRecogniser(), chat=ScriptedChat())


class NeverFull(LoadGauge):
    """A test's callers share the server's loop, so a slow machine would rightly refuse calls."""

    shortage = None
