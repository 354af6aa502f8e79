"""The events that a client may send."""

from typing import Annotated, Any, Literal

from pydantic import Field

from offhook.core.validation import read_object
from offhook.transports.realtime.config import Name, Text
from offhook.transports.realtime.wire import Fault, Json, Strict

MAX_APPEND = 15 * 2**20  # bytes of audio
MAX_EVENT = 2**20  # characters of any other event


class _Item(Strict):
    id: Name | None = None
    object: Literal["realtime.item"] = "realtime.item"
    status: Literal["completed", "incomplete", "in_progress"] = "completed"


class TextPart(Strict):
    type: Literal["input_text", "output_text"]
    text: Text


class AudioPart(Strict):
    """Audio stands in the conversation as its words, so they must be given."""

    ignored = ("audio",)

    type: Literal["input_audio", "output_audio"]
    transcript: Text

    @property
    def text(self) -> str:
        return self.transcript


class MessageItem(_Item):
    type: Literal["message"]
    role: Literal["user", "assistant", "system"]
    content: list[Annotated[TextPart | AudioPart, Field(discriminator="type")]] = Field(
        min_length=1, max_length=100
    )


class CallItem(_Item):
    type: Literal["function_call"]
    call_id: Name | None = None
    name: Name
    arguments: Text


class OutputItem(_Item):
    type: Literal["function_call_output"]
    call_id: Name
    output: Text


class Request(Strict):
    type: str
    event_id: str | None = Field(default=None, max_length=512)


class Update(Request):
    session: Json


class Append(Request):
    audio: str


class Create(Request):
    item: Annotated[MessageItem | CallItem | OutputItem, Field(discriminator="type")]
    previous_item_id: Name | None = None


class ItemRequest(Request):
    item_id: Name


class Truncate(ItemRequest):
    content_index: Literal[0]
    audio_end_ms: int = Field(ge=0)


class _ResponseOutput(Strict):
    format: Any = None
    voice: Any = None


class _ResponseAudio(Strict):
    output: _ResponseOutput | None = None


class Overrides(Strict):
    """The options that one response may have of its own. `Config` checks their values."""

    ignored = ("reasoning",)

    conversation: Literal["auto"] = "auto"
    metadata: dict[Name, Annotated[str, Field(max_length=512)]] | None = Field(
        default=None, max_length=16
    )
    audio: _ResponseAudio | None = None
    instructions: Any = None
    output_modalities: Any = None
    tools: Any = None
    tool_choice: Any = None
    max_output_tokens: Any = None
    parallel_tool_calls: Any = None

    @property
    def changes(self) -> Json:
        return self.model_dump(exclude_unset=True, exclude={"conversation", "metadata"})


class Respond(Request):
    response: Overrides = Overrides()


class Cancel(Request):
    response_id: Name | None = None


def read_bounded(text: str | bytes, what: str) -> Json:
    if len(text) > MAX_EVENT:  # only an append may be this long, and it has few values
        commas = text.count(",") if isinstance(text, str) else text.count(b",")
        if commas > 100:
            raise Fault("invalid_event", f"{what} may have at most {MAX_EVENT:,} characters")
    try:
        return read_object(text, what)
    except ValueError as error:
        raise Fault("invalid_json", str(error)) from None
