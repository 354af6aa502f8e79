"""For a transport whose client may run the turns itself, and send audio faster than it is said."""

import asyncio
from collections.abc import Callable

from offhook.core.clock import Clock
from offhook.runtime.turns.machine import TurnMachine
from offhook.runtime.vad_gate import VadGate


class TurnControl:
    def __init__(
        self,
        machine: TurnMachine,
        gate: VadGate,
        clock: Clock,
        step: Callable[[], None],
        ended: asyncio.Event,
    ) -> None:
        self.stepped = asyncio.Event()
        """Set by the session whenever anything may have changed."""
        self._machine = machine
        self._gate = gate
        self._clock = clock
        self._step = step
        self._ended = ended

    @property
    def position(self) -> float:
        """Seconds of the caller's audio heard so far."""
        return self._gate.position

    async def caught_up(self) -> None:
        """Await it before each frame, and turns end at the same places at any pace."""
        while self._machine.undecided and not self._ended.is_set():
            self._gate.close()  # the audio has not stopped: it is waiting for us
            self.stepped.clear()
            await self.stepped.wait()

    async def commit(self) -> None:
        """End the caller's turn here, with no reply. Returns once its words are in the history."""
        self._machine.commit()
        self._gate.restart()
        self._step()
        await self.caught_up()

    def clear(self) -> None:
        """Forget what the caller has said since the last turn."""
        self._machine.clear(self._clock.time())
        self._gate.restart()
        self._step()

    def request(self) -> None:
        """Have the agent reply to the history as it stands."""
        self._machine.request()
        self._step()

    def cancel(self) -> None:
        self._machine.cancel()
        self._step()

    def reconsider(self) -> None:
        """The history or the settings have changed, so a reply begun early is out of date."""
        self._machine.reconsider()
        self._step()
