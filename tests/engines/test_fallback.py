"""An engine keeps its capabilities behind a fallback."""

import numpy as np
import pytest

from offhook import BackendError, Capabilities, RecogniserOptions, TimedWord, Transcription
from offhook.core.settings import Settings
from offhook.engines.fallback import FallbackChat, FallbackRecogniser, FallbackTranscriber
from offhook.server.engine_loader import Engines
from offhook.stt.utterances import Utterances

SECOND = np.ones(16_000, np.float32)


class Engine:
    """Notes whether each request was for word times."""

    def __init__(self, fails=False, **capabilities):
        self.capabilities, self.fails, self.timed = Capabilities(**capabilities), fails, []

    async def transcribe(self, audio, options, *, live=True, words=False):
        self.timed.append(words)
        if self.fails:
            raise BackendError("down")
        return Transcription("tea", "en", [TimedWord("tea", 0, 1)] * words, ["tea with"])


async def test_stt_fallback_keeps_word_times_and_alternatives(unused_tcp_port):
    whisper = Engine(word_times=True, alternatives=True)
    engines = Engines(transcriber=whisper)
    await engines.load_recogniser(Settings(stt_fallback=f"http://127.0.0.1:{unused_tcp_port}/v1"))
    assert engines.transcriber.capabilities == whisper.capabilities
    async with engines.recogniser.open(RecogniserOptions()) as stream:
        for _ in range(10):  # a turn this long is cut, with the help of word times
            stream.push(SECOND, True)
        transcripts = aiter(stream)
        assert (await anext(transcripts)).kind == "partial" and whisper.timed[0]
        stream.flush(1)
        assert (await anext(transcripts)).alternatives == ["tea with"]
    await engines.aclose()


@pytest.mark.parametrize("has_them", [False, True])
async def test_a_call_asks_its_fallback_for_word_times_only_if_it_has_them(has_them):
    spare = Engine(word_times=has_them)
    both = FallbackTranscriber(Engine(fails=True, word_times=True), spare)
    assert (await both.transcribe(SECOND, RecogniserOptions(), words=True)).text == "tea"
    assert spare.timed == [has_them]


def test_a_pair_declares_what_either_engine_may_give():
    both = FallbackRecogniser(Engine(end_of_turn=True), Utterances(Engine(alternatives=True)))
    assert both.capabilities == Capabilities(partials=True, end_of_turn=True, alternatives=True)
    assert FallbackChat(Engine(tools=False), Engine()).capabilities.tools
    assert not FallbackChat(Engine(tools=False), Engine(tools=False)).capabilities.tools
