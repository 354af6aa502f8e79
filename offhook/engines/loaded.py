"""The engines that all of a server's calls and requests share."""

from dataclasses import dataclass, field
from typing import Any

from offhook.core.chat import ChatModel
from offhook.core.recogniser import Recogniser
from offhook.core.synthesizer import Synthesizer
from offhook.core.transcriber import Transcriber
from offhook.core.workers import Workers
from offhook.engines.failover import Failover
from offhook.engines.service import Service


@dataclass
class LoadedEngines:
    synthesizer: Synthesizer | None = None
    transcriber: Transcriber | None = None
    """For uploaded files. There is none if the recogniser takes only live audio."""
    recogniser: Recogniser | None = None
    chat: ChatModel | None = None
    workers: Workers | None = None
    speech_service: Service | None = None
    """The service at `--tts-url`, for the requests that are forwarded whole."""
    services: list[Any] = field(default_factory=list, init=False)
    """Those to `reconnect` when a call begins."""
    embedded: int = field(default=0, init=False)
    """How many embedded models were loaded for calls to share."""

    @property
    def speech_failover(self) -> Failover[Synthesizer] | None:
        """The synthesizer, if it has a fallback."""
        return self.synthesizer if isinstance(self.synthesizer, Failover) else None
