"""Which Whisper listens when the settings name none."""

import logging

from offhook.core.audio import Samples
from offhook.core.languages import code_of
from offhook.core.recogniser import RecogniserOptions
from offhook.core.transcriber import Transcriber, Transcription
from offhook.core.workers import Workers
from offhook.engines.spec import EngineSpec
from offhook.stt.whisper import Whisper

log = logging.getLogger(__name__)

ENGLISH, MULTILINGUAL = "openai/whisper-base.en", "openai/whisper-base"


def create(spec: EngineSpec, workers: Workers) -> Transcriber:
    def load(model: str) -> Whisper:
        log.info("loading the recogniser %s", model)
        return Whisper(model, workers, spec.settings.device)

    if spec.model or code_of(spec.settings.language) != "en":
        return load(spec.model or MULTILINGUAL)
    return ByLanguage(load(ENGLISH), load(MULTILINGUAL))


class ByLanguage:
    """Any call may change its language, so both are loaded before the first."""

    capabilities = Whisper.capabilities

    def __init__(self, english: Transcriber, others: Transcriber) -> None:
        self._english, self._others = english, others

    async def transcribe(
        self, audio: Samples, options: RecogniserOptions, *, live: bool = True, words: bool = False
    ) -> Transcription:
        model = self._english if code_of(options.language) == "en" else self._others
        return await model.transcribe(audio, options, live=live, words=words)
