"""A call in the terminal: the real runtime, with stand-ins for the voice and the recogniser.

Its clock is virtual. Speech takes no time, and nothing times out while the person types.
"""

import asyncio
import json
import secrets
from collections.abc import Mapping, Sequence
from contextlib import AsyncExitStack
from dataclasses import replace
from typing import Any

from offhook.agents.chat import ChatAgent
from offhook.commands.terminal import Terminal
from offhook.core.app import App, Rejected
from offhook.core.audio import FRAME_SECONDS
from offhook.core.errors import OffhookError, describe
from offhook.core.settings import Settings
from offhook.core.workers import Workers
from offhook.engines import registry
from offhook.engines.spec import EngineSpec
from offhook.runtime.live_call import LiveCall
from offhook.runtime.session import CallEngines, Session
from offhook.server.engine_loader import Engines
from offhook.testing.clock import VirtualClock
from offhook.testing.speech import SAMPLE_RATE, AnySound, ToldRecogniser, ToneVoice
from offhook.testing.transfers import OtherParty


async def run(
    app: App, agents: Sequence[ChatAgent], settings: Settings, metadata: Mapping[str, str]
) -> bool:
    """Whether the call had no error."""
    async with AsyncExitStack() as stack:
        engines = Engines(create=_create)
        stack.push_async_callback(engines.aclose)
        for agent in agents:
            stack.push_async_callback(agent.tools.aclose)
            await agent.tools.list()
        call = LiveCall(
            id=f"call_{secrets.token_hex(12)}",
            agent=app.agent,
            chat=await engines.load_chat(settings, agents),
            metadata=dict(metadata),
            greeting=settings.greeting,
            language=settings.language,
            turns=replace(settings.turns, idle_prompt=None, idle_hangup=None),
            engines=engines.directory,
        )
        await engines.warm(agents)
        terminal = Terminal()
        await _TypedCall(call, app, terminal).run()
        return not terminal.failed


async def _create(spec: EngineSpec, workers: Workers) -> Any:
    """A hook may choose a voice or a recogniser, and gets a stand-in for that too."""
    stand_in = {"tts": ToneVoice, "stt": ToldRecogniser}.get(spec.kind)
    return stand_in() if stand_in else await registry.create(spec, workers)


class _TypedCall:
    def __init__(self, call: LiveCall, app: App, terminal: Terminal) -> None:
        self._terminal = terminal
        self._clock = VirtualClock()
        speech = CallEngines(ToldRecogniser(), ToneVoice(), AnySound, guard_echo=False)
        call.exchange = other = OtherParty("answered", [])
        self._session = other.session = Session(
            call,
            app,
            speech,
            self._clock,
            SAMPLE_RATE,
            control=other,
            observers=[terminal],
            debug_errors=True,
        )

    async def run(self) -> None:
        session = self._session
        try:
            await session.start()
        except Rejected as error:
            raise OffhookError(f"the call was rejected: {describe(error)}") from None
        except Exception as error:
            raise OffhookError(f"the start hook failed: {describe(error)}") from None
        running = asyncio.create_task(session.run())
        try:
            session.connect()
            while (line := await self._next_line()) not in (None, "/quit"):
                self._send(line or "")
        finally:
            session.end("caller")
            while not (await asyncio.wait([running], timeout=FRAME_SECONDS))[0]:
                self._clock.advance(FRAME_SECONDS)
            await session.aclose()

    def _send(self, line: str) -> None:
        command, _, keys = line.partition(" ")
        if command == "/press":
            for key in "".join(keys.upper().split()):
                self._session.press_key(key)
        elif line:
            self._session.receive(json.dumps({"type": "text", "text": line}))

    async def _next_line(self) -> str | None:
        """Once the agent has finished. It is None when the input or the call has ended."""
        reading: asyncio.Task[str | None] | None = None
        try:
            while not (reading and reading.done()):
                await self._listen()
                if self._session.ended.is_set():
                    return None
                self._terminal.show_words()
                reading = reading or asyncio.create_task(self._terminal.read())
                await asyncio.wait([reading], timeout=FRAME_SECONDS)  # the agent may speak unasked
            self._terminal.entered(line := reading.result())
            return line
        finally:
            if reading:
                reading.cancel()
                await asyncio.wait([reading])  # for the editor to give the terminal back

    async def _listen(self) -> None:
        session = self._session
        while not (session.settled or session.ended.is_set()):
            self._clock.advance(FRAME_SECONDS)
            waiting = session.pull_frame() is None and session.working
            await asyncio.sleep(FRAME_SECONDS if waiting else 0)
