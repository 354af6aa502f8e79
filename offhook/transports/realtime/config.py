"""The session's configuration: those of OpenAI's options that take effect here."""

from dataclasses import replace
from typing import Annotated, Any, Final, Literal, Self

from pydantic import Field

from offhook.core.turn_options import TurnOptions
from offhook.media.formats import LINEAR, Format
from offhook.transports.realtime.wire import Json, Strict, checked

SAMPLE_RATE = 24_000
FORMATS = {
    "audio/pcm": Format(LINEAR, SAMPLE_RATE),
    "audio/pcmu": Format("pcmu", 8_000),
    "audio/pcma": Format("pcma", 8_000),
}
MAX_TEXT = 200_000  # characters of instructions, or of one item
_LEAST_THRESHOLD = 0.01  # at zero even silence is speech, and no turn ends
_PATIENCE = {"low": 2.0, "medium": 1.0, "auto": 1.0, "high": 0.6}

Language = Annotated[str, Field(pattern=r"^([a-z]{2,3}([-_]\w{1,8})*)?$", max_length=30)]
Name = Annotated[str, Field(min_length=1, max_length=200)]
Text = Annotated[str, Field(max_length=MAX_TEXT)]


class Pcm(Strict):
    type: Literal["audio/pcm"] = "audio/pcm"
    rate: Literal[24_000] = 24_000


class G711(Strict):
    type: Literal["audio/pcmu", "audio/pcma"]


AudioFormat = Annotated[Pcm | G711, Field(discriminator="type")]


class _Detection(Strict):
    create_response: bool = True
    interrupt_response: bool = True


class ServerVad(_Detection):
    type: Literal["server_vad"] = "server_vad"
    threshold: float = Field(default=0.5, ge=0, le=1)
    prefix_padding_ms: int = Field(default=300, ge=0, le=10_000)
    silence_duration_ms: int = Field(default=500, ge=0, le=10_000)
    idle_timeout_ms: int | None = Field(default=None, ge=1_000, le=3_600_000)


class SemanticVad(_Detection):
    type: Literal["semantic_vad"]
    eagerness: Literal["low", "medium", "high", "auto"] = "auto"


class TranscriptionConfig(Strict):
    ignored = ("delay",)

    model: Name | None = None
    language: Language | None = None
    languages: list[Language] | None = Field(default=None, max_length=100)
    prompt: str | None = Field(default=None, max_length=2_000)
    keywords: list[Name] | None = Field(default=None, max_length=100)

    @property
    def only_language(self) -> str | None:
        """A choice of several leaves it to the server."""
        listed = self.languages or ()
        return self.language or (listed[0] if len(listed) == 1 else None)


class Input(Strict):
    ignored = ("noise_reduction",)

    format: AudioFormat = Pcm()
    transcription: TranscriptionConfig | None = None
    turn_detection: Annotated[ServerVad | SemanticVad, Field(discriminator="type")] | None = (
        ServerVad()
    )

    def turns(self, own: TurnOptions) -> TurnOptions:
        """`own` are the server's options."""
        turns = replace(own, grace=0.0, idle_prompt=None, idle_hangup=None)
        if (vad := self.turn_detection) is None:
            return replace(turns, manual=True, respond=False, barge_in="never")
        barge_in: Final = "onset" if vad.interrupt_response else "never"
        turns = replace(turns, respond=vad.create_response, barge_in=barge_in)
        waits = ("wait_complete", "wait_unsure", "wait_unfinished")
        if isinstance(vad, SemanticVad):
            patience = _PATIENCE[vad.eagerness]
            return replace(turns, **{name: getattr(own, name) * patience for name in waits})
        fixed: Json = dict.fromkeys(waits, vad.silence_duration_ms / 1000)
        threshold = max(vad.threshold, _LEAST_THRESHOLD)
        idle = vad.idle_timeout_ms and vad.idle_timeout_ms / 1000
        return replace(turns, threshold=threshold, idle_prompt=idle, **fixed)


class VoiceId(Strict):
    id: Name


class Output(Strict):
    format: AudioFormat = Pcm()
    voice: Name | VoiceId = "default"
    speed: float = Field(default=1.0, ge=0.25, le=1.5)

    @property
    def voice_name(self) -> str:
        return self.voice if isinstance(self.voice, str) else self.voice.id


class Audio(Strict):
    input: Input = Input()
    output: Output = Output()


class Function(Strict):
    ignored = ("strict",)

    type: Literal["function"] = "function"
    name: str = Field(pattern=r"^[A-Za-z0-9_-]{1,64}$")
    description: Text = ""
    parameters: Json = Field(default_factory=lambda: {"type": "object", "properties": {}})


class ChosenFunction(Strict):
    type: Literal["function"] = "function"
    name: Name


class Tracing(Strict):
    workflow_name: Name | None = None
    group_id: Name | None = None
    metadata: Json | None = None


class Config(Strict):
    ignored = ("include", "reasoning", "truncation", "id", "object", "expires_at")

    type: Literal["realtime"] = "realtime"
    model: Name = "offhook"
    instructions: Text = ""
    output_modalities: list[Literal["audio", "text"]] = Field(
        default=["audio"], min_length=1, max_length=1
    )
    audio: Audio = Audio()
    tools: list[Function] = Field(default=[], max_length=128)
    tool_choice: Literal["auto", "none", "required"] | ChosenFunction = "auto"
    max_output_tokens: Annotated[int, Field(ge=1, le=4096)] | Literal["inf"] = "inf"
    parallel_tool_calls: bool = True
    tracing: Literal["auto"] | Tracing | None = None

    @property
    def offered(self) -> list[Function]:
        """The tools that the model may call."""
        if isinstance(self.tool_choice, ChosenFunction):
            return [tool for tool in self.tools if tool.name == self.tool_choice.name]
        return self.tools

    def updated(self, changes: Json, prefix: str = "session") -> Self:
        return checked(type(self), _merged(self.model_dump(), changes), prefix)

    def shown(self, id: str) -> Json:
        shown = {"id": id, "object": "realtime.session", **self.model_dump()}
        shown |= {"include": [], "truncation": "auto"}
        shown["audio"]["input"]["noise_reduction"] = None
        if transcription := self.audio.input.transcription:  # Pipecat fails on a newer field
            shown["audio"]["input"]["transcription"] = transcription.model_dump(exclude_none=True)
        shown["audio"]["output"]["voice"] = self.audio.output.voice_name
        return shown


def _merged(old: Any, new: Any) -> Any:
    """Objects merge, unless they are of different types. Anything else is replaced."""
    if not (isinstance(old, dict) and isinstance(new, dict)):
        return new
    if "type" in old and new.get("type", old["type"]) != old["type"]:
        return new
    return old | {name: _merged(old.get(name), value) for name, value in new.items()}
