"""The settings of a server. Each is a flag of `offhook serve` and an `OFFHOOK_*` variable."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    IPvAnyAddress,
    PlainValidator,
    SecretStr,
    ValidationError,
    model_validator,
)
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from offhook.core.errors import OffhookError
from offhook.core.turn_options import TurnOptions
from offhook.core.validation import problems, read_json


def _matching(pattern: str, what: str) -> AfterValidator:
    def check(text: str) -> str:
        if not re.fullmatch(pattern, text):
            raise ValueError(f"must be {what}")
        return text

    return AfterValidator(check)


def _port_range(text: object) -> range:
    low, _, high = str(text).partition("-")
    if not (low.isdecimal() and high.isdecimal() and 0 < int(low) <= int(high) < 65536):
        raise ValueError("must be a range of ports, such as 40000-40100")
    return range(int(low), int(high) + 1)


def _json_object(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    try:
        text = Path(value[1:]).expanduser().read_bytes() if value[:1] == "@" else value
        return read_json(text)
    except OSError as error:
        raise ValueError(f"cannot read {value[1:]}: {error.strerror}") from None
    except ValueError as error:
        raise ValueError(f"must be a JSON object: {error}") from None


def _utf8(text: str) -> str:
    """Python keeps the bytes of an argument that it cannot decode, and a voice would skip them."""
    try:
        return text.encode().decode()
    except UnicodeEncodeError:
        raise ValueError("must be UTF-8") from None


_Text = Annotated[str, AfterValidator(_utf8)]
_JsonObject = Annotated[dict[str, Any] | None, NoDecode, BeforeValidator(_json_object)]
_Headers = Annotated[dict[str, SecretStr] | None, NoDecode, BeforeValidator(_json_object)]
_Seconds = Annotated[float, Field(gt=0, le=3600)]
_Engine = Annotated[str, _matching(r"[\w./-]+(:.+)?", "PROVIDER:MODEL, PROVIDER or a URL")]
_Device = Annotated[str, _matching(r"auto|cpu|cuda(:\d+)?", "auto, cpu, cuda or cuda:N")]
_Language = Annotated[str, _matching(r"[a-z]{2,3}([-_]\w+)*", "a code such as en or es-MX")]
_Stun = Annotated[str, _matching(r"stun:[\w.-]+(:\d{1,5})?", "stun:HOST or stun:HOST:PORT")]
_TURN = r"turns?:[\w.-]+(:\d{1,5})?(\?transport=(udp|tcp))?"
_Turns = Annotated[str, _matching(rf"{_TURN}(, *{_TURN})*", "such as turn:HOST or turns:HOST:PORT")]
_Name = Annotated[str, _matching(r"[A-Za-z0-9-]{1,32}", "up to 32 letters, digits and hyphens")]
_Nodes = Annotated[str, BeforeValidator(str), _matching(r"auto|[1-9]\d{0,2}", "a number, or auto")]
_Url = Annotated[str, _matching(r"https?://[^\s/?#@]+(/[^\s?#]*)?", "a URL such as https://HOST")]
_Link = Annotated[str, _matching(r"https?://[^\s/?#]+\S*", "a URL such as https://HOST/PATH")]
_PublicKey = Annotated[str, _matching(r"[A-Za-z0-9+/]{43}=", "32 bytes in base64")]
_Sid = Annotated[str, _matching(r"AC\w+", "an account SID, which begins with AC")]
_PhoneFormat = Literal["pcmu", "pcma", "g722", "l16", "l16-16k"]
_Ports = Annotated[range, PlainValidator(_port_range)]

GROUPS = {
    "host": "address and access",
    "max_calls": "limits and nodes",
    "public_ip": "WebRTC across networks",
    "log_format": "logs, spans and records",
    "public_url": "phones",
    "sip_port": "SIP",
    "dial_allow": "outbound calls",
    "speech_only": "the speech API",
    "greeting": "the conversation",
    "device": "all engines",
    "tts": "the voice",
    "stt": "the recogniser",
    "llm": "the chat model",
    "speech_model": "a speech-to-speech model",
}
"""The headings of `--help`, by the first setting under each."""


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="OFFHOOK_", use_attribute_docstrings=True)

    host: str = Field("127.0.0.1", min_length=1)
    """The address to listen on."""
    port: int = Field(8000, ge=0, le=65535)
    """The HTTP port; 0 picks a free one."""
    reload: bool = False
    """Give new calls the agent as it was last saved, with the models still loaded."""
    api_key: SecretStr | None = None
    """Require this bearer key on all but the page, the health checks and the carriers' routes."""
    public_without_key: bool = False
    """Serve other machines, directly or through a proxy, though there is no --api-key."""
    allow_hosts: str = ""
    """More names by which a --public-without-key server is reached, separated by commas."""
    allow_origins: str = ""
    """Other sites whose pages may use the server, such as https://a.example,https://b.example."""
    trusted_proxies: str = "127.0.0.0/8,::1,10.0.0.0/8,172.16.0.0/12,192.168.0.0/16,fc00::/7"
    """The networks of the proxies whose X-Forwarded-For is believed, separated by commas."""
    token_dir: Path | None = None
    """Where used tokens are noted; nodes must share it. By default, in the user's cache folder."""
    tls_cert: Path | None = None
    """Serve HTTPS with this PEM certificate chain, which is read again when it changes."""
    tls_key: Path | None = None
    """Its private key, unless the same file holds it."""

    max_calls: int = Field(128, ge=1)
    """Calls at once, or with --speech-only requests; more are refused with 503."""
    max_call_length: float = Field(14_400.0, gt=0)
    """Seconds after which a call is hung up on."""
    call_rate: float = Field(100.0, gt=0)
    """New calls a second; more are refused with 429."""
    calls_per_address: int = Field(32, ge=1)
    """Calls at once from one address that does not hold the key; more are refused with 429."""
    max_connections: int = Field(4096, ge=1)
    """Open HTTP connections at once."""
    connect_timeout: float = Field(15.0, gt=0)
    """Seconds for an answered call to connect."""
    drain_timeout: float | None = Field(None, ge=0)
    """Seconds after SIGTERM at which calls are hung up on; by default each runs to its end."""
    node: _Name | None = None
    """This node's name, by which a balancer routes its calls."""
    nodes: _Nodes | None = None
    """Start this many nodes behind one HAProxy at --port; `auto` is one a core."""
    workers: _Nodes | None = None
    """Processes that share --port and the engines; by default `auto` from 8 cores, and else 1."""

    public_ip: IPvAnyAddress | None = None
    """The address at which callers reach this machine's media ports, if it is behind NAT."""
    stun_url: _Stun | None = None
    """A STUN server, to find this machine's public address."""
    turn_url: _Turns | None = None
    """TURN servers for callers to relay through, such as turn:HOST:3478,turns:HOST:443."""
    turn_secret: SecretStr | None = None
    """The secret shared with the TURN servers."""
    udp_ports: _Ports | None = None
    """The ports for media, such as 40000-40100."""

    log_format: Literal["text", "json"] = "text"
    """text, or json for one object a line."""
    log_content: bool = False
    """Let speech, digits, phone numbers and tool arguments into logs and spans."""
    otlp_url: _Url | None = None
    """An OpenTelemetry collector (OTLP over HTTP) to send spans to; needs the otel extra."""
    webhook_url: _Link | None = None
    """Post each call's start and end to this URL."""
    webhook_secret: SecretStr | None = None
    """Signs them: whsec_ and 24 or more random bytes in base64."""
    record_dir: Path | None = None
    """Write a record of each call, with its audio, into this folder."""

    public_url: _Url | None = None
    """The server's address as carriers reach it, such as https://agent.example.com."""
    twilio_auth_token: SecretStr | None = None
    """Checks Twilio's signatures, and transfers its calls."""
    twilio_api_url: _Url = "https://api.twilio.com"
    """Twilio's API, for transfers."""
    telnyx_public_key: _PublicKey | None = None
    """Checks the signatures of Telnyx's TeXML webhook."""
    telnyx_stream_token: SecretStr | None = None
    """The stream_auth_token of streams that Telnyx Call Control starts."""
    telnyx_api_key: SecretStr | None = None
    """Transfers Telnyx's calls, and hangs up those under Call Control, which needs it."""
    telnyx_api_url: _Url = "https://api.telnyx.com"
    """Telnyx's API."""
    telnyx_format: _PhoneFormat = "pcmu"
    """The audio to ask Telnyx for: pcmu, pcma, g722, l16 or l16-16k."""
    plivo_auth_token: SecretStr | None = None
    """Checks Plivo's signatures."""
    vonage_signature_secret: SecretStr | None = None
    """Checks the signatures of Vonage's answer webhook."""
    exotel_stream_token: SecretStr | None = None
    """The password in the URL of Exotel's stream."""
    audiosocket_port: int | None = Field(None, ge=0, le=65535)
    """The port for calls from Asterisk's AudioSocket; 0 picks a free one."""
    audiosocket_host: str = Field("127.0.0.1", min_length=1)
    """The address for --audiosocket-port, which has no authentication."""
    audiosocket_format: _PhoneFormat = "l16"
    """What Asterisk sends as 8 kHz audio: l16, or on its Dial form pcmu, pcma, g722 or l16-16k."""

    sip_port: int | None = Field(None, ge=0, le=65535)
    """Answer SIP on this UDP and TCP port of --host, such as 5060; 0 picks a free one."""
    sip_tls_port: int | None = Field(None, ge=0, le=65535)
    """Answer SIP over TLS on this port, such as 5061, with --tls-cert."""
    sip_trunk: str | None = None
    """The carrier or PBX that sends calls and takes numbers, as sip:USER@HOST[;transport=tls]."""
    sip_password: SecretStr | None = None
    """That user's password."""
    sip_auth_user: str | None = None
    """The name that goes with the password, if it is not that user."""
    sip_register: bool = False
    """Register with the trunk, so that it knows where to send calls."""
    sip_allow: str = ""
    """More addresses and networks that may call with no password, separated by commas."""
    sip_users: _Headers = None
    """Who may call with a password: a JSON object of names and passwords, or @FILE."""

    dial_allow: str = ""
    """What may be dialled, as prefixes such as +1415 or sip:, separated by commas."""
    dial_from: str | None = None
    """The number that callees see, unless a call gives its own."""
    dial_rate: float = Field(5.0, gt=0)
    """Outbound calls a second; more are refused with 429."""
    dial_timeout: float = Field(45.0, gt=0, le=600)
    """Seconds for which an outbound call rings."""
    dial_max_length: float = Field(3600.0, gt=0)
    """Seconds after which an outbound call is hung up on."""
    twilio_account_sid: _Sid | None = None
    """Dial numbers through this Twilio account."""
    telnyx_connection_id: str | None = None
    """Dial numbers through this Telnyx Call Control application."""

    speech_only: bool = False
    """Serve the speech API alone: no calls, and no chat model."""
    forward_hosts: str = ""
    """Hosts from which clients may have --tts-url fetch reference audio, separated by commas."""
    forward_file_urls: bool = False
    """Let clients send `file:` reference audio on to --tts-url, which will open it."""

    greeting: _Text = "Hello! How can I help?"
    """Said when a call connects; empty for none. The default is said in the call's language."""
    instructions: _Text | None = None
    """The system prompt of the default agent."""
    realtime_overrides: bool = False
    """Let Realtime clients replace the instructions and tools of your agent or of their secret."""
    language: _Language = "en"
    """The language of calls."""
    speculate: bool = True
    """Whether replies begin before the turn is over; turning it off saves on paid backends."""
    idle_prompt: float = Field(30.0, ge=0)
    """Seconds of silence before a caller is prompted; 0 for never."""
    idle_hangup: float = Field(60.0, ge=0)
    """Seconds of silence before a caller is hung up on; 0 for never."""

    device: _Device = "auto"
    """Where the embedded models run: auto, cpu, cuda or cuda:N."""
    threads: int | None = Field(None, ge=1, le=1024)
    """Threads for all embedded models together; by default one a core."""
    stall_timeout: _Seconds = 5.0
    """Seconds that a remote service may pause once it has started."""

    tts: _Engine | None = None
    """The synthesizer, such as kokoro:af_heart, piper:en_US-john-medium or cartesia:sonic-3."""
    voice: str | None = None
    """A local voice or Piper .onnx file, by default one for --language; or the vendor's voice."""
    voice_dir: Path | None = None
    """Where uploaded voices are stored. By default, in the user's data folder."""
    cloning_model: str = "english"
    """The Pocket TTS model that clones voices: one of its languages, or a .yaml file."""
    tts_url: str | None = None
    """An OpenAI-style base URL, ending in /v1, to speak through; ws:// for its WebSocket."""
    tts_model: str | None = None
    """The model's name at --tts-url."""
    tts_key: SecretStr | None = None
    """The key for --tts or --tts-url."""
    tts_rate: int | None = Field(None, ge=4_000, le=384_000)
    """The rate of raw pcm from --tts-url, for a service that neither states it nor sends wav."""
    tts_options: _JsonObject = None
    """More fields for requests to --tts-url, or a plugin's parameters: JSON, or @FILE."""
    tts_timeout: _Seconds = 6.0
    """Seconds for --tts-url to start a clause."""
    tts_fallback: _Engine | None = None
    """What speaks when the voice fails: PROVIDER:MODEL, a URL, or `embedded`."""
    tts_fallback_voice: str | None = None
    """Like --voice, for --tts-fallback."""
    tts_fallback_model: str | None = None
    """Like --tts-model, for --tts-fallback."""
    tts_fallback_key: SecretStr | None = None
    """The key for --tts-fallback."""

    stt: _Engine | None = None
    """The recogniser, such as whisper:openai/whisper-small or deepgram:nova-3."""
    stt_model: str | None = None
    """A Whisper hub name or folder, by default whisper-base(.en); or its name at --stt-url."""
    stt_url: str | None = None
    """An OpenAI-style base URL, ending in /v1, for the recogniser."""
    stt_key: SecretStr | None = None
    """The key for --stt or --stt-url."""
    deepgram: bool = False
    """The same as --stt deepgram."""
    stt_options: _JsonObject = None
    """The parameters of a vendor's plugin: a JSON object, or @FILE that holds one."""
    stt_timeout: _Seconds = 10.0
    """Seconds for a remote recogniser to answer."""
    stt_fallback: _Engine | None = None
    """What listens when the recogniser fails: PROVIDER:MODEL, a URL, or `embedded`."""
    stt_fallback_model: str | None = None
    """Like --stt-model, for --stt-fallback."""
    stt_fallback_key: SecretStr | None = None
    """The key for --stt-fallback."""

    llm: _Engine | None = None
    """The chat model, such as anthropic:claude-haiku-4-5, or embedded: and a hub name."""
    llm_model: str | None = None
    """The embedded chat model's hub name or folder, or the model's name at --llm-url."""
    llm_url: str | None = None
    """An OpenAI-style base URL, ending in /v1, for the chat model."""
    llm_key: SecretStr | None = None
    """The key for --llm or --llm-url."""
    llm_options: _JsonObject = None
    """Merged into requests to --llm-url (null removes), or a plugin's parameters: JSON or @FILE."""
    llm_headers: _Headers = None
    """More headers for --llm-url: a JSON object, or @FILE that holds one."""
    llm_proxy: SecretStr | None = None
    """An HTTP proxy for --llm-url, in place of the one in HTTPS_PROXY or HTTP_PROXY."""
    llm_timeout: _Seconds = 10.0
    """Seconds for --llm-url to start a reply."""
    llm_fallback: _Engine | None = None
    """What answers when the chat model fails: PROVIDER:MODEL, a URL, or `embedded`."""
    llm_fallback_model: str | None = None
    """Like --llm-model, for --llm-fallback."""
    llm_fallback_key: SecretStr | None = None
    """The key for --llm-fallback."""
    llm_fallback_options: _JsonObject = None
    """Like --llm-options, for --llm-fallback."""
    llm_fallback_headers: _Headers = None
    """Like --llm-headers, for --llm-fallback."""
    llm_fallback_proxy: SecretStr | None = None
    """Like --llm-proxy, for --llm-fallback."""

    speech_model: _Engine | None = None
    """Hears and answers in place of the chat model, such as openai:gpt-realtime or google."""
    speech_model_voice: str | None = None
    """One of its voices."""
    speech_model_url: str | None = None
    """Its base URL, such as another offhook's, ending in /v1."""
    speech_model_key: SecretStr | None = None
    """The key for --speech-model."""
    speech_model_options: _JsonObject = None
    """Merged into its session's settings: a JSON object, or @FILE that holds one."""
    speech_model_timeout: _Seconds = 10.0
    """Seconds for it to start a reply."""

    @classmethod
    def checked(cls, **values: Any) -> "Settings":
        """Like the constructor, with a one-line error that names the flag."""
        try:
            return cls(**values)
        except ValidationError as error:
            first = problems(error)[0]
            name = first.path[0]
            if name not in cls.model_fields:
                raise OffhookError(f"there is no setting named {name}") from None
            source = flag(name) if name in values else f"OFFHOOK_{name.upper()}"
            raise OffhookError(f"{source}: {first.message}") from None

    @model_validator(mode="before")
    @classmethod
    def _blank_is_unset(cls, values: dict[str, Any]) -> dict[str, Any]:
        """A value may come from a file or a variable, with a line end or a stray space."""
        values = {name: v.strip() if isinstance(v, str) else v for name, v in values.items()}
        return {name: value for name, value in values.items() if value != "" or name == "greeting"}

    @property
    def crosses_nat(self) -> bool:
        """Whether a flag says that callers' media comes through a NAT or a relay."""
        return bool(self.public_ip or self.stun_url or self.turn_url)

    @property
    def turns(self) -> TurnOptions:
        return TurnOptions(
            speculate=self.speculate,
            idle_prompt=self.idle_prompt or None,
            idle_hangup=self.idle_hangup or None,
        )


def secret(setting: SecretStr | None) -> str:
    """Its text, which is empty if it is not set."""
    return setting.get_secret_value() if setting else ""


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")
