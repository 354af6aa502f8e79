"""`offhook engines`: what is installed, and what each engine can do."""

import argparse
import importlib.util
import inspect
from collections.abc import Iterator
from typing import Any

from offhook.core.errors import first_line
from offhook.core.settings import Settings, flag

# Of each built-in provider: what it can do, and the module and extra that it needs.
_OURS = {
    ("stt", "whisper"): ("local; partials, word times, alternatives", None),
    ("stt", "openai"): ("whole clips; any OpenAI-style URL", None),
    ("stt", "deepgram"): ("streaming; partials", ("deepgram", "deepgram")),
    ("llm", "embedded"): ("local; tools", None),
    ("llm", "openai"): ("tools; any OpenAI-style URL", None),
    ("tts", "piper"): ("local; word times, many languages", None),
    ("tts", "kokoro"): ("local; word times, blends, embeddings", None),
    ("tts", "pocket"): ("local; cloning", ("pocket_tts", "cloning")),
    ("tts", "openai"): ("any OpenAI-style URL", None),
    ("speech_model", "openai"): ("tools; any Realtime URL", None),
    ("speech_model", "google"): ("tools", None),
}
_CLASSES = {"stt": "STT", "llm": "LLM", "tts": "TTS"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    pass


def run(options: argparse.Namespace, settings: Settings) -> None:
    from offhook.engines import vendors

    rows = sorted([*_own(), *_plugins()], key=lambda row: row[0])
    rows.insert(0, ("Flag", "Provider", "What it can do", "State"))
    widths = [max(len(row[n]) for row in rows) for n in range(4)]
    for row in rows:
        print("  ".join(map(str.ljust, row, widths)).rstrip())
    if missing := sorted(vendors.KNOWN - vendors.installed()):
        print(f"\nFor another vendor, run {vendors.install_line('NAME')}:\n{', '.join(missing)}")


def _own() -> Iterator[tuple[str, str, str, str]]:
    from offhook.engines import registry

    for (kind, name), (can, needs) in _OURS.items():
        state = _key_state(name) if name in ("openai", "deepgram", "google") else "ready"
        if needs and not importlib.util.find_spec(needs[0]):
            state = f"needs pip install '.[{needs[1]}]'"
        yield flag(kind), name, can, state
    for kind in registry.KINDS:
        for name, entry in registry.providers(kind).items():
            if entry.dist:
                yield flag(kind), name, f"from the package {entry.dist.name}", "installed"


def _plugins() -> Iterator[tuple[str, str, str, str]]:
    from offhook.engines import vendors

    for name in sorted(vendors.installed()):
        try:
            module = importlib.import_module(f"livekit.plugins.{name}")
        except Exception as error:
            yield "", name, "", f"its plugin cannot be imported: {first_line(error)}"
            continue
        for kind, class_name in _CLASSES.items():
            if made_by := getattr(module, class_name, None):
                provider = vendors.OUTRIGHT * ((kind, name) in _OURS) + name
                yield flag(kind), provider, _abilities(kind, made_by), _key_state(name)


def _abilities(kind: str, made_by: Any) -> str:
    """Those of its default model. A plugin tells them only once it has a key, and any will do."""
    if kind == "llm":
        return "tools"
    if "api_key" not in inspect.signature(made_by).parameters:
        return ""
    try:
        can = made_by(api_key="none").capabilities
    except Exception:
        return ""
    partials = can.streaming and getattr(can, "interim_results", False)
    more = ["partials"] * partials + ["word times"] * bool(can.aligned_transcript)
    whole = "whole clips" if kind == "stt" else "whole clauses"
    return "; ".join(filter(None, ["streaming" if can.streaming else whole, ", ".join(more)]))


def _key_state(name: str) -> str:
    from offhook.engines import vendors

    return "ready" if vendors.key_of(name) else f"needs {vendors.key_variables(name)[0]}"
