"""What the three adapters of LiveKit Agents' plugins share: making a plugin, and its errors.

The plugins need no LiveKit server. They name the same options differently, so each of ours goes to
the first parameter that a constructor has for it.
"""

import asyncio
import contextvars
import importlib
import inspect
import re
from collections.abc import AsyncGenerator, AsyncIterable, Callable
from contextlib import suppress
from typing import Any, TypeVar

import aiohttp
import httpx
from livekit.agents import APIConnectionError, APIConnectOptions, APIStatusError, APITimeoutError
from livekit.agents.utils import http_context

from offhook.core.errors import BackendError, OffhookError, describe, first_line
from offhook.core.functions import invoke
from offhook.core.languages import code_of
from offhook.core.observer import current_call
from offhook.engines import vendors
from offhook.engines.service import Refused
from offhook.engines.spec import EngineSpec

T = TypeVar("T")

_PARAMETERS = {
    "model": ("model", "model_name", "model_id"),
    "voice": ("voice", "voice_id", "voice_name", "speaker"),
    "language": ("language", "language_codes", "language_code", "languages"),
    "speed": ("speed", "speaking_rate"),
    "hints": ("keyterm", "keyterms", "keyterms_prompt"),
    "url": ("base_url",),
    "key": ("api_key", "speech_key"),
}
_KINDS = {"stt": "recogniser", "llm": "chat model", "tts": "voice"}
_KEEP_ALIVE = 120.0  # seconds
_MAX_CAUSE = 300  # characters


class Plugin:
    """A plugin's class with the settings for it, or one object that a user has made."""

    def __init__(self, name: str, timeout: float = 10.0, stall: float = 5.0) -> None:
        self.name, self.timeout, self.stall = name, timeout, stall
        self.given: Any = None
        self.connection = APIConnectOptions(max_retry=0, timeout=max(timeout, stall))
        self.options: dict[str, Any] = {}
        """For the constructor, under its own names."""
        self._class: Any = None
        self._language = ""  # the server's, which gives way to the options
        self._ours: dict[str, Any] = {}
        self._session: aiohttp.ClientSession | None = None

    @classmethod
    def of(cls, given: Any) -> "Plugin":
        plugin = cls(type(given).__module__.removeprefix("livekit.plugins.").partition(".")[0])
        plugin.given = given
        return plugin

    @classmethod
    async def load(cls, spec: EngineSpec, class_name: str) -> "Plugin":
        name = vendors.plugin_of(spec.provider)
        plugin = cls(name, spec.timeout, spec.settings.stall_timeout)
        with suppress(RuntimeError):  # this loads what is slow, and fails at the plugin's last line
            await invoke(importlib.import_module, f"livekit.plugins.{name}")
        try:
            module = importlib.import_module(f"livekit.plugins.{name}")  # only on the main thread
        except RuntimeError as error:
            advice = f"import livekit.plugins.{name} at the top of your program"
            raise OffhookError(f"{spec.flag}: {first_line(error)}; {advice}") from error
        if not hasattr(module, class_name):
            raise OffhookError(f"{spec.flag}: the plugin {name} has no {_KINDS[spec.kind]}")
        plugin._class, plugin.options = getattr(module, class_name), {**spec.options}
        plugin._language = code_of(spec.settings.language)
        # A vendor's key is for its own address alone, so the plugin must not go and find it.
        key = spec.key or ("none" if spec.url else vendors.key_of(name))
        plugin._ours = {"model": spec.model, "voice": spec.voice, "url": spec.url, "key": key}
        if spec.url and not plugin.takes("url") and plugin.parameter("http_options"):  # Google's
            from google.genai.types import HttpOptions

            plugin.options["http_options"] = HttpOptions(
                base_url=plugin._ours.pop("url"), api_version="v1beta"
            )
        for option, value in plugin._ours.items():
            if value and not plugin.takes(option) and (option != "key" or spec.key or spec.url):
                advice = f"give its own parameters in {spec.flag}-options"
                raise OffhookError(f"{spec.flag}: the plugin {name} takes no {option}; {advice}")
        return plugin

    def parameter(self, *names: str) -> str | None:
        taken = inspect.signature(self._class).parameters if self._class else ()
        return next((name for name in names if name in taken), None)

    def takes(self, option: str) -> bool:
        return bool(self.parameter(*_PARAMETERS[option]))

    def make(self, **ours: Any) -> Any:
        """A new object. Options that it has no parameter for are left out."""
        if self.given is not None:
            return self.given
        usual = code_of(ours.get("language")) == self._language
        chosen = {k: v for k, v in ours.items() if k != "hints" and not (k == "language" and usual)}
        named = self._named(self._ours | ours) | self.options | self._named(chosen)
        try:
            return _uncapped(self.run(self._class, **named))
        except Exception as error:
            if not self._ours["key"] and re.search(r"api.key", str(error), re.IGNORECASE):
                variable = vendors.key_variables(self.name)[0]
                raise BackendError(f"{self.name} needs its key in {variable}") from None
            raise BackendError(f"{self.name} refused its options", self._masked(error)) from None

    def run(self, function: Callable[..., T], *args: Any, **keywords: Any) -> T:
        """The tasks that it starts find our HTTP session, and may outlive the present call."""
        context = contextvars.copy_context()
        context.run(current_call.set, None)
        context.run(http_context._ContextVar.set, self._http)
        return context.run(function, *args, **keywords)

    async def read(self, stream: AsyncIterable[T], of_use: Callable[[T], Any]) -> AsyncGenerator[T]:
        """Under our deadlines, which only items `of_use` put off. It closes the stream."""
        items, patience, begun = aiter(stream), self.timeout, False
        loop = asyncio.get_running_loop()
        try:
            while True:
                async with asyncio.timeout(patience) as deadline:
                    item = await anext(items)
                patience = (deadline.when() or 0) - loop.time()
                if of_use(item):
                    patience, begun = self.stall, True
                yield item
        except StopAsyncIteration:
            return
        except TimeoutError:
            late = f"stalled for {self.stall:g} s" if begun else self._late
            raise BackendError(f"{self.name} {late}") from None
        except Exception as error:
            raise self.error(error) from None
        finally:
            await stream.aclose()  # type: ignore[attr-defined]

    def error(self, error: Exception) -> BackendError:
        if isinstance(error, BackendError):
            return error
        if isinstance(error, APITimeoutError | TimeoutError):
            return BackendError(f"{self.name} {self._late}")
        if isinstance(error, aiohttp.ClientResponseError):  # its text holds the request
            return Refused(BackendError(f"{self.name} answered {error.status}"), error.status)
        if isinstance(error, APIStatusError) and 300 <= (status := error.status_code) < 600:
            cause = self._masked(f"{error.message} {error.body or ''}")
            return Refused(BackendError(f"{self.name} answered {status}", cause), status)
        unreachable = isinstance(error, APIConnectionError | aiohttp.ClientConnectionError)
        verb = "cannot be reached" if unreachable else "failed"
        return BackendError(f"{self.name} {verb}", self._masked(error))

    async def release(self, made: Any) -> None:
        """Close what `make` gave, unless it is the user's."""
        if made is not self.given:
            with suppress(Exception):
                await made.aclose()

    async def aclose(self) -> None:
        if self._session:
            await self._session.close()

    def _named(self, ours: dict[str, Any]) -> dict[str, Any]:
        named = ((self.parameter(*_PARAMETERS[option]), value) for option, value in ours.items())
        return {name: value for name, value in named if name and value}

    @property
    def _late(self) -> str:
        return f"did not answer within {self.timeout:g} s"

    def _masked(self, cause: Exception | str) -> str:
        text = cause if isinstance(cause, str) else describe(cause)
        keys = [self._ours.get("key"), self.options.get("api_key"), vendors.key_of(self.name)]
        for key in keys:
            text = text.replace(key, "***") if key and key != "none" else text
        return " ".join(text.split())[:_MAX_CAUSE]

    def _http(self) -> aiohttp.ClientSession:
        if self._session is None:  # LiveKit's own would stop at 50 connections
            connector = aiohttp.TCPConnector(limit=0, keepalive_timeout=_KEEP_ALIVE)
            jar = aiohttp.DummyCookieJar()  # calls share the session
            self._session = aiohttp.ClientSession(connector=connector, cookie_jar=jar)
        return self._session


def _uncapped(made: Any) -> Any:
    """Plugins on OpenAI's library stop at 50 requests at a time, which all calls would share."""
    client = getattr(made, "_client", None)
    if type(client).__module__.startswith("openai"):
        limits = httpx.Limits(max_connections=None, keepalive_expiry=_KEEP_ALIVE)
        http = httpx.AsyncClient(limits=limits, follow_redirects=True)
        made._client = made._client.with_options(http_client=http)
    return made
