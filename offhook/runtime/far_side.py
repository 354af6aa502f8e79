"""To be deleted."""

from offhook.runtime.transport import CallControl, PlayoutQueue, TurnListener


class FarSide(PlayoutQueue, CallControl, TurnListener):
    pass
