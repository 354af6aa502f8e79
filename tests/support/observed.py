"""A test conversation that has observers, as a call on a server does."""

from offhook.runtime.session import Session
from offhook.testing import Conversation
from offhook.testing.speech import RATE


class ObservedConversation(Conversation):
    """`observe(call, clock, sample_rate)` gives the observers."""

    def __init__(self, agent, observe, **options):
        self._observe = observe
        super().__init__(agent, **options)

    def _open_session(self, call, app, engines):
        observers = self._observe(call, self._clock, RATE)
        return Session(
            call, app, engines, self._clock, RATE, observers=observers, debug_errors=True
        )
