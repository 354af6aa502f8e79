"""From a provider's name to the function that creates its engine.

Other packages add providers as entry points in the groups `offhook.stt`, `offhook.llm` and
`offhook.tts`. Ours are named in the same way, so nothing is imported until it is chosen. Any other
name may be a vendor that a LiveKit Agents plugin reaches.
"""

from importlib.metadata import EntryPoint, entry_points
from typing import Any

from offhook.core.errors import OffhookError, describe
from offhook.core.functions import invoke
from offhook.core.workers import Workers
from offhook.engines import vendors
from offhook.engines.spec import EngineSpec, Kind

KINDS: tuple[Kind, ...] = ("stt", "llm", "tts", "speech_model")
_BUILT_IN = {
    "stt": {
        "embedded": "offhook.stt.default:create",
        "whisper": "offhook.stt.default:create",
        "openai": "offhook.stt.endpoint:create",
        "deepgram": "offhook.stt.deepgram:Deepgram [deepgram]",
    },
    "llm": {
        "embedded": "offhook.llm.embedded.on_demand:OnDemandChat",
        "openai": "offhook.llm.endpoint:create",
    },
    "tts": {
        "embedded": "offhook.tts.local:create",
        "piper": "offhook.tts.local:create",
        "kokoro": "offhook.tts.local:create",
        "pocket": "offhook.tts.local:create",
        "openai": "offhook.tts.remote.endpoint:create",
    },
    "speech_model": {
        "openai": "offhook.llm.speech.openai:OpenAIRealtime",
        "google": "offhook.llm.speech.gemini:GeminiLive",
        "gemini": "offhook.llm.speech.gemini:GeminiLive",
    },
}


def providers(kind: Kind) -> dict[str, EntryPoint]:
    """A package cannot take a built-in name, so installing one changes no working server."""
    group = f"offhook.{kind}"
    built_in = (EntryPoint(name, target, group) for name, target in _BUILT_IN[kind].items())
    return {entry.name: entry for entry in (*entry_points(group=group), *built_in)}


def find(spec: EngineSpec) -> EntryPoint:
    known = providers(spec.kind)
    if spec.provider in known:
        return known[spec.provider]
    if spec.kind != "speech_model" and vendors.is_vendor(spec.provider):
        if (plugin := vendors.plugin_of(spec.provider)) not in vendors.installed():
            line = vendors.install_line(plugin)
            raise OffhookError(f"{spec.flag}: {plugin} needs its plugin; run {line}")
        return _adapter(spec.kind, "create")
    names = ", ".join(sorted(known))
    others = "" if spec.kind == "speech_model" else ", and the vendors in `offhook engines`"
    raise OffhookError(
        f"{spec.flag}: unknown provider {spec.provider!r}; there are {names}{others}"
    )


def is_plugin(given: object) -> bool:
    """Whether it is an object of LiveKit Agents, which needs an adapter."""
    return any(kind.__module__.startswith("livekit.agents.") for kind in type(given).__mro__)


def plugin_name(given: Any) -> str:
    return f"{given.provider}:{given.model}" if is_plugin(given) else ""


def adapted(kind: Kind, given: Any) -> Any:
    return _adapter(kind, "adapt").load()(given) if is_plugin(given) else given


def _adapter(kind: Kind, function: str) -> EntryPoint:
    return EntryPoint("livekit", f"offhook.{kind}.livekit:{function}", f"offhook.{kind}")


async def create(spec: EngineSpec, workers: Workers) -> Any:
    """The import, and a factory that is not async, run off the event loop."""
    entry = find(spec)
    try:
        factory = await invoke(entry.load)
    except Exception as error:
        problem = f"{spec.flag}: cannot import the provider {spec.provider} ({describe(error)})"
        if entry.extras and not entry.dist:
            problem += f"; in offhook's folder, run pip install '.[{entry.extras[0]}]'"
        raise OffhookError(problem) from error
    return await invoke(factory, spec, workers)
