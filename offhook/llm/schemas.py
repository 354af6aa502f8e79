"""Tool schemas in the part of JSON Schema that every chat service takes.

Gemini's is the smallest: it has no references, and refuses any keyword that it does not know.
OpenAI wants `properties` on the outer object and `items` on every array.
"""

import json
from typing import Any

_KEPT = {"type", "description", "default", "pattern", "minimum", "maximum"}
_KEPT |= {"minLength", "maxLength", "minItems", "maxItems"}
_DROPPED = {"title", "$schema", "$id", "$defs", "definitions", "$comment", "discriminator"}
_MAX_REFERENCES = 500  # in one schema, since each may double its size
_MAX_DEPTH = 20


def portable(tool: dict[str, Any], omit_empty: bool = False) -> dict[str, Any]:
    """A tool in OpenAI's shape. One marked `strict` was written for its service, and stays."""
    function = dict(tool.get("function") or {})
    given = function.get("parameters")
    if not isinstance(given, dict) or function.get("strict"):
        return tool
    schema = _Simplifier(given).simplify(given, ())
    if choices := schema.pop("anyOf", None):
        _describe(schema, {"anyOf": choices})
    function["parameters"] = {"properties": {}} | schema | {"type": "object"}
    if omit_empty and not schema.get("properties"):
        del function["parameters"]
    function["description"] = function.get("description") or function.get("name")
    return tool | {"function": function}


class _Simplifier:
    def __init__(self, root: dict[str, Any]) -> None:
        self._root = root
        self._references = 0

    def simplify(self, given: Any, path: tuple[str, ...]) -> dict[str, Any]:
        """`path` has an entry for each level above: the reference that it followed, if any."""
        if not isinstance(given, dict) or len(path) > _MAX_DEPTH:
            return {}
        rest = {key: value for key, value in given.items() if key not in _DROPPED}
        if isinstance(reference := rest.pop("$ref", None), str):
            self._references += 1
            if reference in path or self._references > _MAX_REFERENCES:
                return {"type": "object"}
            return self.simplify(self._find(reference) | rest, (*path, reference))
        path = (*path, "")
        match rest:
            case {"allOf": [dict(only)]}:
                del rest["allOf"]
                return self.simplify(only | rest, path)
            case {"type": list(types)}:
                rest.setdefault("anyOf", [{"type": each} for each in types])
                del rest["type"]
        if "const" in rest:
            rest["enum"] = [rest.pop("const")]

        schema = {key: rest.pop(key) for key in list(rest) if key in _KEPT}
        if isinstance(choices := rest.pop("anyOf", None) or rest.pop("oneOf", None), list):
            simple = [self.simplify(each, path) for each in choices]
            simple = [each for each in simple if each.get("type") != "null"]
            schema = (
                simple[0] if len(simple) == 1 else {"anyOf": simple} if simple else {}
            ) | schema
        if isinstance(properties := rest.pop("properties", None), dict):
            schema["properties"] = {n: self.simplify(each, path) for n, each in properties.items()}
        if isinstance(required := rest.pop("required", None), list):
            known = list(schema.get("properties", ()))
            schema["required"] = [name for name in required if name in known]
        if schema.get("type") == "array" and (rest.get("items") or "items" not in schema):
            schema["items"] = self.simplify(rest.pop("items", None), path)
        match rest.get("enum"):
            case list(values) if all(isinstance(each, str) and each for each in values):
                schema |= {"type": "string", "enum": rest.pop("enum")}
        if isinstance(others := rest.pop("additionalProperties", None), dict):
            rest["additionalProperties"] = self.simplify(others, path)
        if schema.get("default", "") is None:
            del schema["default"]
        _describe(schema, rest)
        return schema

    def _find(self, reference: str) -> dict[str, Any]:
        found: Any = self._root
        for name in reference.split("/")[1:]:
            found = found.get(name) if isinstance(found, dict) else None
        return found if isinstance(found, dict) else {}


def _describe(schema: dict[str, Any], keywords: dict[str, Any]) -> None:
    """What cannot be sent as keywords is still told to the model."""
    if keywords:
        told = json.dumps(keywords, ensure_ascii=False)
        schema["description"] = f"{schema.get('description', '')} {told}".strip()
