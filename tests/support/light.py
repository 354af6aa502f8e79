"""What a server needs to run without models."""

from offhook.server.engine_loader import Engines
from offhook.testing import ScriptedChat
from offhook.testing.speech import ToldRecogniser, ToneVoice


async def parrot(call, said):
    yield f"You said {said}"


def light_engines():
    return Engines(synthesizer=ToneVoice(), recogniser=ToldRecogniser(), chat=ScriptedChat())
