"""`offhook say`: text to a file, as the speech API would render it."""

from contextlib import aclosing
from pathlib import Path

import numpy as np

from offhook.core.errors import OffhookError
from offhook.core.languages import language
from offhook.core.settings import Settings
from offhook.core.synthesizer import VoiceOptions
from offhook.media import files
from offhook.runtime.reply import MAX_CHARACTERS
from offhook.server.engine_loader import Engines
from offhook.speech_api import languages
from offhook.speech_api.planning import Local
from offhook.speech_api.rendering import speak
from offhook.tts.text.script import Script


async def say(text: str, output: Path, settings: Settings) -> None:
    if len(text) > MAX_CHARACTERS:
        raise OffhookError(f"the text may have at most {MAX_CHARACTERS:,} characters")
    configured, own = languages.configured_tag(settings), languages.voice_tag(settings.voice)
    tag = languages.reading_tag(configured, own)
    script = Script(language(tag))
    if not (script.feed(text) or script.flush()):  # known before a voice is fetched and loaded
        raise OffhookError("there is nothing to say in that text")
    files.check_writable(output)
    async with aclosing(Engines()) as engines:
        voice = await engines.load_voice(settings)
        options = VoiceOptions(language=configured)
        plan = Local(voice, options, tag, "wav", rate=None, words=False, unused=())
        pieces = [piece async for piece in speak(plan, text)]
    audio = np.concatenate([piece.audio for piece in pieces])
    files.write(output, np.trim_zeros(audio, "b"), pieces[0].rate)  # less the closing pause
