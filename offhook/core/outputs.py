"""Reading the outputs of a model that repeats all that it has made so far, as vLLM's do."""

from collections.abc import Mapping
from typing import Any


def attribute(output: Any, name: str) -> Any:
    return output.get(name) if isinstance(output, Mapping) else getattr(output, name, None)


def completion(output: Any) -> Any:
    completions = attribute(output, "outputs")
    return completions[0] if isinstance(completions, list | tuple) and completions else None


def payload(output: Any) -> Mapping[str, Any]:
    """The first `multimodal_output`, of the output or its completion; or a bare mapping itself."""
    holders = output, completion(output)
    for found in (*(attribute(holder, "multimodal_output") for holder in holders), output):
        if isinstance(found, Mapping) and found:
            return found
    return {}
