"""A recogniser behind an OpenAI-style `/audio/transcriptions`: one upload a clip."""

import io
import json
import wave

import aiohttp

from offhook.core.audio import STT_RATE, Samples
from offhook.core.recogniser import RecogniserOptions
from offhook.core.transcriber import TimedWord, Transcription
from offhook.engines.service import Service, error_message
from offhook.media.pcm import to_pcm16
from offhook.stt.languages import iso_code

_SHORTEST = STT_RATE // 5  # samples: OpenAI refuses a clip under 0.1 s
_MAX_BODY = 2**20


class TranscriptionEndpoint:
    def __init__(self, service: Service) -> None:
        self._service = service

    async def transcribe(
        self, audio: Samples, options: RecogniserOptions, *, live: bool = True, words: bool = False
    ) -> Transcription:
        service = self._service
        several = (service.model or "").startswith("gpt-transcribe")  # it has no `language`
        fields = {
            "model": service.model,
            "languages[]" if several else "language": iso_code(options.language),
            "prompt": ", ".join(options.hints),
            "response_format": "verbose_json" if words else "json",
            "timestamp_granularities[]": "word" if words else None,
        }
        form = aiohttp.FormData({name: value for name, value in fields.items() if value})
        form.add_field("file", _wav(audio), filename="speech.wav", content_type="audio/wav")
        async with service.post("audio/transcriptions", data=form) as response:
            text = (await response.read(_MAX_BODY)).decode("utf-8-sig", "replace").strip()
        if response.raw.content_type == "text/plain" and not text.startswith(("{", "<")):
            return Transcription(text, options.language)
        try:
            answer = json.loads(text)
        except (ValueError, RecursionError):
            answer = None
        match answer:
            case {"text": str(said)}:
                # OpenAI names the language ("english") where others give its code.
                code = answer.get("language")
                known = isinstance(code, str) and len(code) == 2
                language = options.language or (code if known else None)
                return Transcription(_clean(said), language, _words(answer.get("words")))
            case {"error": error}:
                raise service.error(f"failed: {error_message(error)}")
        raise service.error("sent something that is not a transcription")


def _wav(audio: Samples) -> bytes:
    file = io.BytesIO()
    with wave.open(file, "wb") as writer:
        writer.setparams((1, 2, STT_RATE, 0, "NONE", ""))
        writer.writeframes(to_pcm16(audio).ljust(2 * _SHORTEST, b"\0"))
    return file.getvalue()


def _clean(text: str) -> str:
    """JSON can hold half of a surrogate pair, which nothing after it could encode."""
    return text.encode(errors="ignore").decode().strip()


def _words(entries: object) -> list[TimedWord]:
    words = []
    for entry in entries if isinstance(entries, list) else ():
        match entry:
            case {"word": str(text), "start": int() | float() as at, "end": int() | float() as end}:
                if 0 <= at <= end < 1e9:  # NaN would be no JSON when it is passed on
                    words.append(TimedWord(_clean(text), at, end))
    return words
