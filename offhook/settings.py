"""The settings of a server. Each is a flag of `offhook serve` and an `OFFHOOK_*` variable."""

import re
from typing import Annotated, Any

from pydantic import AfterValidator, Field, SecretStr, ValidationError, model_validator
from pydantic_settings import BaseSettings, SettingsConfigDict

from offhook.core.errors import OffhookError
from offhook.core.turn_options import TurnOptions

DEFAULT_VOICE = "en_US-ljspeech-medium"
DEFAULT_RECOGNISER = "openai/whisper-base"


def _matching(pattern: str, what: str) -> AfterValidator:
    def check(text: str) -> str:
        if not re.fullmatch(pattern, text):
            raise ValueError(f"must be {what}")
        return text

    return AfterValidator(check)


def _port_range(text: str) -> range:
    low, _, high = text.partition("-")
    if not (low.isdecimal() and high.isdecimal() and 0 < int(low) <= int(high) < 65536):
        raise ValueError("must be a range of ports, such as 40000-40100")
    return range(int(low), int(high) + 1)


_Device = Annotated[str, _matching(r"auto|cpu|cuda(:\d+)?", "auto, cpu, cuda or cuda:N")]
_Language = Annotated[str, _matching(r"[a-z]{2,3}([-_]\w+)*", "a code such as en or es-MX")]
_Stun = Annotated[str, _matching(r"stun:[\w.-]+(:\d{1,5})?", "stun:HOST or stun:HOST:PORT")]
_Ports = Annotated[str, AfterValidator(lambda text: _port_range(text) and text)]


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="OFFHOOK_", use_attribute_docstrings=True)

    host: str = Field("127.0.0.1", min_length=1)
    """The address to listen on."""
    port: int = Field(8000, ge=0, le=65535)
    """The HTTP port; 0 picks a free one."""
    api_key: SecretStr | None = None
    """Require this bearer key on everything under /v1."""
    max_calls: int = Field(32, ge=1)
    """Calls at once; more are refused with 503."""
    connect_timeout: float = Field(15.0, gt=0)
    """Seconds for an answered call to connect."""
    stun_url: _Stun | None = None
    """A STUN server, to find this machine's public address."""
    udp_ports: _Ports | None = None
    """The ports for media, such as 40000-40100."""

    speech_only: bool = False
    """Serve the speech API alone: no calls, and no chat model."""
    forward_file_urls: bool = False
    """Let clients send `file:` reference audio on to --tts-url, which will open it."""

    greeting: str = "Hello! How can I help?"
    """Said when a call connects; empty for none."""
    instructions: str | None = None
    """The system prompt of the default agent."""
    language: _Language = "en"
    """The language of calls."""
    speculate: bool = True
    """Begin replies before the turn is over; turn it off to save on paid backends."""
    idle_prompt: float = Field(30.0, ge=0)
    """Seconds of silence before a caller is prompted; 0 for never."""
    idle_hangup: float = Field(60.0, ge=0)
    """Seconds of silence before a caller is hung up on; 0 for never."""

    device: _Device = "auto"
    """Where the embedded models run: auto, cpu, cuda or cuda:N."""
    threads: int | None = Field(None, ge=1, le=1024)
    """Threads for all embedded models together; by default one a core."""
    voice: str | None = None
    """A Piper voice's name or .onnx file; by default en_US-ljspeech-medium."""
    stt_model: str | None = None
    """A Whisper model's hub name or folder; by default openai/whisper-base."""
    llm_model: str | None = None
    """The chat model: a hub name or folder, or its name at --llm-url."""
    llm_url: str | None = None
    """An OpenAI-style base URL, ending in /v1, to use instead of the embedded chat model."""
    llm_key: SecretStr | None = None
    """The key for --llm-url."""

    @classmethod
    def checked(cls, **values: Any) -> "Settings":
        """Like the constructor, with a one-line error that names the flag."""
        try:
            return cls(**values)
        except ValidationError as error:
            first = error.errors()[0]
            name, problem = str(first["loc"][0]), first["msg"].removeprefix("Value error, ")
            source = flag(name) if name in values else f"OFFHOOK_{name.upper()}"
            raise OffhookError(f"{source}: {problem}") from None

    @model_validator(mode="before")
    @classmethod
    def _blank_is_unset(cls, values: dict[str, Any]) -> dict[str, Any]:
        return {name: value for name, value in values.items() if value != "" or name == "greeting"}

    @property
    def port_range(self) -> range | None:
        return _port_range(self.udp_ports) if self.udp_ports else None

    @property
    def turns(self) -> TurnOptions:
        return TurnOptions(
            speculate=self.speculate,
            idle_prompt=self.idle_prompt or None,
            idle_hangup=self.idle_hangup or None,
        )


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")
