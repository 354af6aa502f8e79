"""A recogniser behind an OpenAI-style `/audio/transcriptions`: one upload a clip.

If the service is an offhook, its `alternatives` help to judge whether a turn has ended.
"""

import io
import wave
from contextlib import suppress

import aiohttp

from offhook.core.audio import STT_RATE, Samples
from offhook.core.capabilities import Capabilities
from offhook.core.errors import BackendError
from offhook.core.recogniser import RecogniserOptions
from offhook.core.transcriber import TimedWord, Transcription
from offhook.core.validation import read_json, read_object
from offhook.core.workers import Workers
from offhook.engines.service import Service, error_message
from offhook.engines.spec import EngineSpec
from offhook.media.pcm import to_pcm16
from offhook.stt.languages import iso_code

_SHORTEST = STT_RATE // 5  # samples: OpenAI refuses a clip under 0.1 s
_MAX_BODY = 2**20
_MAX_ALTERNATIVES = 16


def create(spec: EngineSpec, workers: Workers) -> "TranscriptionEndpoint":
    return TranscriptionEndpoint(spec.service)


class TranscriptionEndpoint:
    def __init__(self, service: Service) -> None:
        self._service = service
        self.capabilities = Capabilities()

    async def check(self) -> None:
        """Also learns the capabilities of another offhook. Any other service declares none."""
        await self._service.check("audio/transcriptions", {})
        with suppress(BackendError, ValueError):
            async with self._service.request("GET", "audio/capabilities") as response:
                answer = read_object(await response.read(_MAX_BODY), "the answer")
            match answer.get("transcription"):
                case {"word_times": bool(timed), "alternatives": bool(alternatives)}:
                    self.capabilities = Capabilities(word_times=timed, alternatives=alternatives)

    async def aclose(self) -> None:
        await self._service.aclose()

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
            answer = read_json(text, lenient=True)
        except ValueError:
            answer = None
        match answer:
            case {"text": str(said)}:
                # OpenAI names the language ("english") where others give its code.
                code = answer.get("language")
                known = isinstance(code, str) and len(code) == 2
                language = options.language or (code if known else None)
                timed, others = _words(answer.get("words")), _texts(answer.get("alternatives"))
                return Transcription(_clean(said), language, timed, others)
            case {"error": error}:
                raise service.error("failed", error_message(error))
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


def _texts(entries: object) -> tuple[str, ...]:
    entries = entries if isinstance(entries, list) else []
    return tuple(_clean(entry) for entry in entries[:_MAX_ALTERNATIVES] if isinstance(entry, str))


def _words(entries: object) -> list[TimedWord]:
    words = []
    for entry in entries if isinstance(entries, list) else ():
        match entry:
            case {"word": str(text), "start": int() | float() as at, "end": int() | float() as end}:
                if 0 <= at <= end < 1e9:  # NaN would be no JSON when it is passed on
                    words.append(TimedWord(_clean(text), at, end))
    return words
