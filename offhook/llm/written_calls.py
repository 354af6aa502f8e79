"""Tool calls that a model wrote as text: in JSON, in XML or as Python."""

import ast
import json
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from offhook.core.validation import read_json

Parameters = Mapping[str, Mapping[str, Any]]
"""For each tool's name, the schema of each of its parameters."""
Written = tuple[str, Any]
"""A tool's name, and its arguments."""

_MAX_TEXT = 64_000  # characters
_NAMES = ("name", "tool_name", "tool", "function", "action")
_ARGUMENTS = ("arguments", "parameters", "args", "input", "tool_input", "action_input")
_WRAPPERS = ("tool_calls", "tool_call", "function_call", "function")
_XML_CALL = re.compile(r'(?:<function=|invoke name="|<tool_call>\s*(?=[\w-]+\s*<))([\w.-]+)')
_XML_ARGUMENT = re.compile(
    r'(?:<parameter=|parameter name="|<arg_key>)([\w-]+)(?:</arg_key>\s*<arg_value)?[^>]*>'
    r"([^<]*)</"
)
_GEMMA_STRING = re.compile(r'(<\|"\|>|<escape>)(.*?)\1|(?<=[{,])\s*(\w+)(?=:)', re.DOTALL)
_UNREADABLE = (ValueError, TypeError, SyntaxError, RecursionError, MemoryError)


def written_calls(text: str, tools: Parameters) -> list[Written]:
    """The calls in a piece of markup. One that is cut short or malformed is left out."""
    if len(text) <= _MAX_TEXT:
        for read in (_xml, _python, _json):
            with suppress(*_UNREADABLE):
                if calls := list(read(text, tools)):
                    return calls
    return []


def _xml(text: str, tools: Parameters) -> Iterator[Written]:
    """Qwen3-Coder, GLM, MiniMax, DeepSeek V3.2 and Claude name each argument in a tag."""
    _, *pieces = _XML_CALL.split(text)
    for name, inside in zip(pieces[::2], pieces[1::2], strict=True):
        arguments = {}
        for key, value in _XML_ARGUMENT.findall(inside):
            arguments[key] = value.strip()
            if not _is_string(tools.get(name, {}).get(key)):
                with suppress(ValueError):
                    arguments[key] = read_json(value, lenient=True)
        closed = re.search(r"</[^>]*(function|invoke|tool_call)>", inside)
        if closed and (arguments or "{" not in inside):
            yield name, arguments


def _is_string(schema: Any) -> bool:
    return '"type": "string"' in json.dumps(schema) and "items" not in schema


def _python(text: str, tools: Parameters) -> Iterator[Written]:
    """Gemma's `tool_code`, and Llama 3.2's lists of calls."""
    code = re.sub(r"^(```\w*|tool_code|<[^>]+>)|(```|<[^>]+>)$", "", text.strip())
    found = [node for node in ast.walk(ast.parse(code.strip())) if isinstance(node, ast.Call)]
    for node in sorted(found, key=lambda node: (node.lineno, node.col_offset)):
        if (name := ast.unparse(node.func).rpartition(".")[2]) in tools:
            given = [*zip(list(tools[name])[: len(node.args)], node.args, strict=True)]
            given += [(str(keyword.arg), keyword.value) for keyword in node.keywords]
            yield name, {key: _literal(value) for key, value in given}


def _literal(node: ast.expr) -> Any:
    is_json = isinstance(node, ast.Name)  # true, false or null
    value = read_json(ast.unparse(node), lenient=True) if is_json else ast.literal_eval(node)
    return read_json(json.dumps(value), lenient=True)


def _json(text: str, tools: Parameters) -> Iterator[Written]:
    """The name is inside the object (Hermes, Llama 3.1) or before it (Mistral, DeepSeek)."""
    if re.search(r"call:[\w-]+\{", text):
        text = _GEMMA_STRING.sub(lambda found: json.dumps(found[3] or found[2]), text)
    end = 0
    while (start := text.find("{", end)) >= 0:
        named = [word for word in re.findall(r"[\w-]+", text[end:start]) if word in tools]
        try:
            value, end = json.JSONDecoder(strict=False).raw_decode(text, start)
        except ValueError:
            end = text.rindex("}") + 1
            value = _literal(ast.parse(text[start:end], mode="eval").body)
        calls = list(_in_object(value, tools))
        is_arguments = named and not any(name == named[-1] for name, _ in calls)
        yield from [(named[-1], value)] if is_arguments else calls


def _in_object(value: Any, tools: Parameters) -> Iterator[Written]:
    if isinstance(value, list):
        for each in value:
            yield from _in_object(each, tools)
    elif isinstance(value, dict):
        name = next((value[key] for key in _NAMES if isinstance(value.get(key), str)), "")
        name = name.removeprefix("functions.")
        arguments = [value[key] for key in _ARGUMENTS if key in value]
        if name in tools or (name and value.keys() & {"arguments", "parameters"}):
            beside = {key: value[key] for key in value if key not in (*_NAMES, "type", "id")}
            yield name, (arguments[0] or {}) if arguments else beside
        else:
            yield from _in_object([value.get(key) for key in _WRAPPERS], tools)
