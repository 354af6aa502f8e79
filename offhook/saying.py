"""`offhook say`: text to a file, through the same stages as a reply."""

from collections.abc import AsyncIterator
from contextlib import aclosing
from pathlib import Path

import numpy as np

from offhook.core.errors import OffhookError
from offhook.core.languages import language
from offhook.core.synthesizer import VoiceOptions
from offhook.engines import Engines
from offhook.media import files
from offhook.media.joiner import Joiner
from offhook.runtime.reply import MAX_CHARACTERS
from offhook.runtime.voicing import PAUSES
from offhook.settings import Settings
from offhook.tts.text.script import Script


async def say(text: str, output: Path, settings: Settings) -> None:
    if len(text) > MAX_CHARACTERS:
        raise OffhookError(f"the text may have at most {MAX_CHARACTERS:,} characters")
    script = Script(language(settings.language))
    lines = script.feed(text) + script.flush()
    if not lines:
        raise OffhookError("there is nothing to say in that text")
    if not output.parent.is_dir():
        raise OffhookError(f"cannot write {output}: there is no folder {output.parent}")

    async def clauses() -> AsyncIterator[str]:
        for line in lines:
            yield line.spoken

    async with aclosing(Engines()) as engines:
        synthesizer = await engines.load_voice(settings)
        joiner, audio = None, []
        async for delta in synthesizer.stream(clauses(), VoiceOptions(language=settings.language)):
            joiner = joiner or Joiner(delta.rate)
            pause = PAUSES[lines[delta.clause - 1].pause] if delta.clause else 0.0
            audio.append(joiner.feed(delta.audio, delta.rate, pause))
            if delta.last:
                audio.append(joiner.end_clause())
    assert joiner
    files.write(output, np.concatenate([*audio, joiner.flush()]), joiner.rate)
