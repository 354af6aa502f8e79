"""The requests of the speech API, with the fields of both versions of vLLM-Omni and of OpenAI."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    AliasChoices,
    BaseModel,
    ConfigDict,
    Field,
    FiniteFloat,
    Json,
    field_validator,
    model_validator,
)

from offhook.http.errors import Refusal
from offhook.media.files import CONTAINERS, FileFormat
from offhook.speech_api import limits
from offhook.tts.text.splitter import Mode

_URL = re.compile(r"https?://|data:|file:", re.IGNORECASE)
_VOICE_OR_SPEAKER = AliasChoices("voice", "speaker")
_NOT_FOR_HIGGS = ("messages", "reference_audio", "voice_prompt", "speaker_audio", "speakers")


def _require(holds: object, param: str, message: str) -> None:
    """A rule across fields. `param` is the field to change; pydantic lets the refusal through."""
    if not holds:
        raise Refusal(400, message, param)


def _not_blank(text: str) -> str:
    if not text.strip():
        raise ValueError("must not be blank")
    return text


def _url(text: str) -> str:
    if not _URL.match(text):
        raise ValueError("must be an http:, https:, data: or file: URL")
    return text


def _voice_name(name: str) -> str:
    if name.strip() in ("", ".", "..") or re.search(r"[/\\\x00]", name):
        raise ValueError("must not be empty, . or .., or hold a slash, a backslash or NUL")
    return name.strip()


_Name = Annotated[str, Field(max_length=256)]
_Text = Annotated[str, Field(max_length=limits.INPUT), AfterValidator(_not_blank)]
_Url = Annotated[str, AfterValidator(_url)]
_Speed = Annotated[float, Field(ge=0.25, le=4)]
_Seed = Annotated[int, Field(ge=-(2**63), lt=2**63)]
_Vector = Annotated[list[FiniteFloat], Field(min_length=1, max_length=8192)]
_Vectors = Annotated[list[_Vector], Field(min_length=1, max_length=8192)]
_SampleRate = Annotated[int, Field(ge=8_000, le=96_000)]


class _Request(BaseModel):
    model_config = ConfigDict(use_attribute_docstrings=True)


class VoiceId(_Request):
    id: _Name


class _Options(_Request):
    """What a request, a batch, its items and a socket all take."""

    voice: _Name | VoiceId | None = Field(default=None, validation_alias=_VOICE_OR_SPEAKER)
    """A name from /v1/audio/voices, in any case. `speaker` is an alias."""
    instructions: Annotated[str, Field(max_length=limits.INSTRUCTIONS)] | None = None
    response_format: FileFormat | None = None
    """By default wav."""
    sample_rate: _SampleRate | None = None
    """By default 24000 for pcm, and otherwise the voice's own."""
    speed: _Speed | None = None
    task_type: Literal["CustomVoice", "VoiceDesign", "Base"] | None = None
    language: _Name | None = None
    """A name such as English, a code such as en, or Auto.

    If the default embedded voice does not speak it, a built-in voice that does is used, and if
    there is none the request is refused. With a named voice that does not speak it, it is unused.
    """
    ref_text: Annotated[str, Field(max_length=limits.INPUT)] | None = None
    x_vector_only_mode: bool | None = None
    max_new_tokens: Annotated[int, Field(ge=1)] | None = None
    initial_codec_chunk_frames: Annotated[int, Field(ge=0)] | None = None
    """Frames in the first window; 0 is a full one of 64. By default it follows the load."""
    non_streaming_mode: bool | None = None

    @model_validator(mode="before")
    @classmethod
    def _null_is_unset(cls, given: Any) -> Any:
        """So that `"voice": null` does not hide `speaker`."""
        if isinstance(given, dict) and "voice" in given and given["voice"] is None:
            return {name: value for name, value in given.items() if name != "voice"}
        return given

    @property
    def voice_name(self) -> str:
        return (self.voice.id if isinstance(self.voice, VoiceId) else self.voice or "").strip()

    @property
    def format(self) -> FileFormat:
        return self.response_format or "wav"


class Speech(_Options):
    """How to say something: all of a request but its text and its delivery."""

    model: _Name | None = None
    ref_audio: _Url | Annotated[list[_Url], Field(min_length=1)] | None = None
    ref_audio_2: _Url | None = None
    voice_2: _Name | None = None
    """Either is the voice of the turns that begin with `[S2]`. It may be of another model."""
    ambient_sound: str | None = None
    duration_seconds: Annotated[FiniteFloat, Field(ge=0)] | None = None
    speaker_embedding: _Vector | _Vectors | None = None
    seed: _Seed | None = None
    """The same request gives the same bytes, from Piper or Kokoro on one machine."""
    extra_params: dict[str, Any] | None = None
    word_timestamps: bool | None = False
    references: Annotated[list[dict[str, Any]], Field(min_length=1, max_length=1)] | None = None
    """`[{audio_path, text}]`, an alias for `ref_audio` and `ref_text`."""

    @model_validator(mode="before")
    @classmethod
    def _aliases(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        if "higgsaudiov2" in re.sub("[-_]", "", str(given.get("model"))[:256].lower()):
            for key in _NOT_FOR_HIGGS:
                _require(key not in given, key, f"{key} is not for this model: use ref_audio")
        match given.get("references"):
            case None:
                return given
            case [{"audio_path": str(audio)} as reference]:
                for name, value in (("ref_audio", audio), ("ref_text", reference.get("text"))):
                    if value is not None:
                        agrees = given.get(name) in (None, value)
                        _require(agrees, name, f"references and {name} differ")
                        given = given | {name: value}
                return given
        raise Refusal(400, "references must hold exactly one {audio_path, text}", "references")

    @model_validator(mode="after")
    def _fields_agree(self) -> Self:
        _require(
            not (self.speaker_embedding and isinstance(self.ref_audio, str)),
            "speaker_embedding",
            "give speaker_embedding or ref_audio, not both",
        )
        if self.sample_rate and (taken := CONTAINERS[self.format].sample_rates):
            message = f"the sample_rate of {self.format} must be one of {taken}"
            _require(self.sample_rate in taken, "sample_rate", message)
        # Without a task_type the model may be one that clones by other rules, so it decides.
        if self.task_type == "Base":
            message = "task_type Base needs ref_audio, speaker_embedding or an uploaded voice"
            _require(self.ref_audio or self.speaker_embedding or self.voice, "ref_audio", message)
            enough = self.ref_text or self.x_vector_only_mode or self.speaker_embedding
            message = "ref_audio needs ref_text, unless x_vector_only_mode is on"
            _require(enough or not self.ref_audio, "ref_text", message)
        elif self.task_type:
            for name in ("ref_text", "x_vector_only_mode", "speaker_embedding"):
                _require(not getattr(self, name), name, f"{name} is only for task_type Base")
        if self.task_type == "VoiceDesign":
            message = "task_type VoiceDesign needs instructions"
            _require((self.instructions or "").strip(), "instructions", message)
        return self

    def _check_stream(self, *formats: FileFormat) -> None:
        message = f"a stream needs response_format {' or '.join(formats)}, not {self.format}"
        _require(self.format in formats, "response_format", message)
        _require(self.speed in (None, 1), "speed", "a stream needs speed 1")


class SpeechRequest(Speech):
    input: _Text
    stream: bool | None = False
    """Stream raw audio, whatever `stream_format` says."""
    stream_format: Literal["sse", "audio"] | None = None

    @property
    def delivery(self) -> Literal["sse", "audio"] | None:
        return "audio" if self.stream else self.stream_format

    @model_validator(mode="after")
    def _can_stream(self) -> Self:
        if self.delivery:
            self._check_stream("pcm", "wav")
        if self.delivery == "audio":
            message = 'raw audio has no place for word_timestamps: use stream_format "sse"'
            _require(not self.word_timestamps, "word_timestamps", f"{message}, or no stream")
        return self


class SessionConfig(Speech):
    """The first message on /v1/audio/speech/stream, with `"type": "session.config"`."""

    stream_audio: bool = False
    split_granularity: Mode = "sentence"

    @model_validator(mode="after")
    def _can_stream(self) -> Self:
        if self.stream_audio:
            self._check_stream("pcm")
        return self


class _Batched(_Options):
    # Any other field of a single request is passed on, to be served or refused with its item.
    model_config = ConfigDict(extra="allow")

    ref_audio: str | None = None


class BatchItem(_Batched):
    input: str


class BatchRequest(_Batched):
    """Its fields are the defaults of its items.

    `stream`, `stream_format` and `word_timestamps` are named as unused.
    """

    model: _Name | None = None
    items: list[BatchItem] = Field(min_length=1, max_length=limits.BATCH_ITEMS)

    @model_validator(mode="after")
    def _not_too_long(self) -> Self:
        message = f"the items may have at most {limits.INPUT:,} characters together"
        _require(sum(len(item.input) for item in self.items) <= limits.INPUT, "items", message)
        return self

    def merged(self, item: BatchItem) -> dict[str, Any]:
        defaults = self.model_dump(exclude_none=True, exclude={"items"})
        return defaults | item.model_dump(exclude_none=True)


class GenerateRequest(_Request):
    input: _Text
    model: _Name | None = None
    response_format: FileFormat = "wav"
    speed: _Speed | None = 1.0
    stream_format: Literal["audio"] | None = "audio"
    audio_length: Annotated[FiniteFloat, Field(gt=0)] | None = None
    audio_start: FiniteFloat | None = 0.0
    negative_prompt: str | None = None
    guidance_scale: Annotated[float, Field(ge=0, le=1000)] | None = None
    num_inference_steps: Annotated[int, Field(ge=1, le=1000)] | None = None
    seed: _Seed | None = None


class VoiceName(_Request):
    name: Annotated[_Name, AfterValidator(_voice_name)]


class VoiceUpload(VoiceName):
    """With either `speaker_embedding` or the file `audio_sample`, of 1 to 30 s."""

    consent: Annotated[str, AfterValidator(_not_blank)]
    speaker_embedding: Json[Annotated[_Vector, Field(max_length=4096)]] | None = None
    ref_text: str | None = None
    speaker_description: str | None = None


class TranscriptionRequest(_Request):
    model: _Name | None = None
    language: _Name | None = None
    """An ISO 639-1 code. Without one, the language is detected."""
    languages: list[_Name] = []
    prompt: str | None = None
    keywords: list[str] = []
    temperature: Annotated[float, Field(ge=0, le=1)] = 0
    response_format: Literal["json", "text", "srt", "vtt", "verbose_json"] = "json"
    timestamp_granularities: list[Literal["word", "segment"]] = []
    include: list[Literal["logprobs"]] = []
    chunking_strategy: Any = "auto"
    stream: bool = False

    @field_validator("languages", "keywords", "timestamp_granularities", "include", mode="before")
    @classmethod
    def _one_is_a_list(cls, value: Any) -> Any:
        return [value] if isinstance(value, str) else value

    @model_validator(mode="after")
    def _fields_agree(self) -> Self:
        message = "give language or languages, not both"
        _require(not (self.language and self.languages), "languages", message)
        if self.timestamp_granularities:
            message = "timestamp_granularities needs response_format verbose_json"
            _require(self.response_format == "verbose_json", "timestamp_granularities", message)
        if self.stream:
            message = "a stream needs response_format json or text"
            _require(self.response_format in ("json", "text"), "response_format", message)
        return self
