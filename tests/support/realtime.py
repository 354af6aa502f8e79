"""Fixtures for Realtime sessions on servers without models."""

import pytest

from offhook.server.engine_loader import Engines
from offhook.testing import ScriptedChat
from offhook.testing.speech import ToneVoice
from tests.support.realtime_client import Client, Loudness, PitchReader

TEXT = {"output_modalities": ["text"]}
PRICE = {"type": "function", "name": "price", "parameters": {"type": "object"}}


async def parrot(call, said):
    yield f"Heard {said}"


@pytest.fixture
def light(serve):
    async def light(agent=None, chat=None, **settings):
        chat = chat or (None if "llm_url" in settings else ScriptedChat())
        engines = Engines(synthesizer=ToneVoice(), transcriber=PitchReader(), chat=chat)
        server = await serve(agent, engines, **{"greeting": "Not for Realtime.", **settings})
        server.manager.detector = Loudness
        return server

    return light


@pytest.fixture
async def connect(light, http):
    """Connects to a server, or to a new one with this agent."""
    clients = []

    async def connect(to=parrot, key="any", **settings):
        server = to if hasattr(to, "manager") else await light(to, **settings)
        url, headers = server.url + "/v1/realtime?model=m", {"Authorization": f"Bearer {key}"}
        clients.append(client := Client(await http.ws_connect(url, headers=headers)))
        client.session = (await client.until("session.created"))["session"]
        client.server, client.engines = server, server.manager.engines
        client.call = server.calls[client.session["id"]].call
        return client

    yield connect
    for client in clients:
        await client.socket.close()


def contents(history):
    return [message["content"] for message in history]
