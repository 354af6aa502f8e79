"""From a file or a record's folder to scenarios that are ready to play."""

from pathlib import Path
from typing import Any

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from offhook.core.errors import OffhookError
from offhook.evals.document import Document
from offhook.evals.scenarios import Options, Scenario, Suite

_PLAINER = {
    "model_type": "must be keys with values",
    "dict_type": "must be keys with values",
    "list_type": "must be a list, with a dash before each item",
    "string_type": "must be text; put it in quotes if it has a colon or brackets",
    "string_too_short": "is empty; text that begins with # needs quotes",
    "too_short": "is empty",
    "missing": "is missing",
}
_FORMS = {
    "press": 'must be keys in quotes, such as "12#"',
    "language": "must be a code such as en or es-MX",
}


def load(path: Path, **overrides: Any) -> Suite:
    """Each scenario is given the file's options where it has none, and then `overrides`."""
    if path.is_dir():
        replay = Scenario(name=path.resolve().name, replay=path, **overrides)
        return Suite(scenarios=[replay])
    document = Document(path)
    try:
        suite = Suite.model_validate(document.data, context=path.parent)
    except ValidationError as error:
        raise _explain(document, error.errors()[0]) from None
    shared = suite.model_fields_set.intersection(Options.model_fields)
    for n, scenario in enumerate(suite.scenarios):
        if any(scenario.name == earlier.name for earlier in suite.scenarios[:n]):
            raise document.error(["scenarios", n], f'two scenarios are named "{scenario.name}"')
        inherited = {key: getattr(suite, key) for key in shared - scenario.model_fields_set}
        inherited["metadata"] = suite.metadata | scenario.metadata
        suite.scenarios[n] = scenario.model_copy(update=inherited | overrides)
        if not suite.scenarios[n].audio and (place := _needing_audio(scenario)):
            raise document.error(["scenarios", n, *place], f"{place[-1]} needs audio: true")
    if suite.agent and (place_of_agent := suite.agent.rpartition(":")[0]).endswith(".py"):
        file = path.parent / Path(place_of_agent).expanduser()
        suite.agent = f"{file}{suite.agent.removeprefix(place_of_agent)}"
    return suite


def _needing_audio(scenario: Scenario) -> list[str | int] | None:
    """The place of something that a call by text cannot do."""
    for n, step in enumerate(scenario.caller if isinstance(scenario.caller, list) else []):
        if step.play:
            return ["caller", n, "play"]
        if step.expect and step.expect.max_talk_overs is not None:
            return ["caller", n, "expect", "max_talk_overs"]
    if scenario.expect and scenario.expect.max_talk_overs is not None:
        return ["expect", "max_talk_overs"]
    own = sorted(scenario.model_fields_set & {"codec", "background", "background_db"})
    return [own[0]] if own else None


def _explain(document: Document, error: ErrorDetails) -> OffhookError:
    place, kind = error["loc"], error["type"]
    message = error["msg"].removeprefix("Value error, ")
    if kind == "unknown_key":
        return document.error([*place, error["ctx"]["key"]], message)
    keys = [step for step in place if isinstance(step, str) and not step.startswith("<")]
    key = keys[-1] if keys else "the file"
    if kind == "string_pattern_mismatch":
        return document.error(place, f"{key} {_FORMS.get(key, 'must name one tool in each item')}")
    plain = _PLAINER.get(kind)
    return document.error(place, f"{key} {plain}" if plain else f"{key}: {message}")
