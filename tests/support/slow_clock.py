"""A virtual clock for an event loop that stalls."""

from offhook.testing.clock import VirtualClock


class SlowClock(VirtualClock):
    """Its timers ring late, by whatever `stall` says."""

    def __init__(self, stall=lambda: 0.0):
        super().__init__()
        self.stall, self.timers = stall, 0

    def call_at(self, when, callback):
        self.timers += 1
        return super().call_at(max(when, self.time()) + self.stall(), callback)
