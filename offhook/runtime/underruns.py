"""Notes the gaps in a reply that has begun to sound, and whom each one waited for."""

from collections import Counter

from offhook.core.audio import FRAME_SECONDS
from offhook.core.observer import CallObserver
from offhook.runtime.reply_audio import ReplyAudio
from offhook.runtime.toolbox import Toolbox


class Underruns:
    """Told of every frame that was due. The pause that belongs after a clause is no gap."""

    def __init__(
        self, turn: int, audio: ReplyAudio, toolbox: Toolbox, observer: CallObserver
    ) -> None:
        self._turn = turn
        self._audio = audio
        self._toolbox = toolbox
        self._observer = observer
        self._sounding = False
        self._frames = Counter[str]()
        self._rest = 0.0

    def silence(self) -> None:
        if self._sounding:
            if not self._frames:
                self._rest = self._audio.rest
            cause = "voice" if self._audio.owed else "tool" if self._toolbox.busy else "agent"
            self._frames[cause] += 1

    def sound(self) -> None:
        self.stop()
        self._sounding = True

    def stop(self) -> None:
        self._sounding = False
        if self._frames:
            ms = round((self._frames.total() * FRAME_SECONDS - self._rest) * 1000)
            if ms >= FRAME_SECONDS * 1000:
                cause = self._frames.most_common(1)[0][0]
                self._observer.note(
                    {"type": "underrun", "turn": self._turn, "ms": ms, "cause": cause}
                )
            self._frames.clear()
