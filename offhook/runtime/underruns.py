"""Notes the gaps in a reply that has begun to sound, and whom each one waited for."""

from collections import Counter

from offhook.core.audio import FRAME
from offhook.core.observer import Witness
from offhook.runtime.reply_audio import Voicing
from offhook.runtime.toolbox import Toolbox


class Underruns:
    """Told of every frame that was due. The pause that belongs after a clause is no gap."""

    def __init__(self, turn: int, voicing: Voicing, toolbox: Toolbox, witness: Witness) -> None:
        self._turn = turn
        self._voicing = voicing
        self._toolbox = toolbox
        self._witness = witness
        self._sounding = False
        self._frames = Counter[str]()
        self._rest = 0.0

    def silence(self) -> None:
        if self._sounding:
            if not self._frames:
                self._rest = self._voicing.rest
            cause = "voice" if self._voicing.owed else "tool" if self._toolbox.busy else "agent"
            self._frames[cause] += 1

    def sound(self) -> None:
        self.stop()
        self._sounding = True

    def stop(self) -> None:
        self._sounding = False
        if self._frames:
            ms = round((self._frames.total() * FRAME - self._rest) * 1000)
            if ms >= FRAME * 1000:
                cause = self._frames.most_common(1)[0][0]
                self._witness.note(
                    {"type": "underrun", "turn": self._turn, "ms": ms, "cause": cause}
                )
            self._frames.clear()
