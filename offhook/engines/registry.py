"""From a provider's name to the function that creates its engine.

Other packages add providers as entry points in the groups `offhook.stt`, `offhook.llm` and
`offhook.tts`. Ours are named in the same way, so nothing is imported until it is chosen.
"""

from importlib.metadata import EntryPoint, entry_points
from typing import Any

from offhook.core.errors import OffhookError, describe
from offhook.core.functions import invoke
from offhook.core.workers import Workers
from offhook.engines.spec import EngineSpec, Kind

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
        "embedded": "offhook.tts.piper.synthesizer:create",
        "piper": "offhook.tts.piper.synthesizer:create",
        "openai": "offhook.tts.remote.endpoint:create",
    },
}


def providers(kind: Kind) -> dict[str, EntryPoint]:
    """A package cannot take a built-in name, so installing one changes no working server."""
    group = f"offhook.{kind}"
    built_in = (EntryPoint(name, target, group) for name, target in _BUILT_IN[kind].items())
    return {entry.name: entry for entry in (*entry_points(group=group), *built_in)}


def find(spec: EngineSpec) -> EntryPoint:
    known = providers(spec.kind)
    if spec.provider not in known:
        names = ", ".join(sorted(known))
        raise OffhookError(f"{spec.flag}: unknown provider {spec.provider!r}; there are {names}")
    return known[spec.provider]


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
