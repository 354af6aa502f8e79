"""What strict chat services demand of a request. Each rule raises `Strict` in its service's words.

They come from OpenAI's API reference, Anthropic's Messages API, Gemini's function-calling and
thought-signature guides, the validator in mistral-common, DeepSeek's thinking-mode guide and
Gemma's chat template.
"""

import itertools
import json
import re

from tests.support.standin_chat import refusal

GEMINI_KEYWORDS = {"type", "format", "description", "nullable", "enum", "items", "properties"}
GEMINI_KEYWORDS |= {"required", "anyOf", "default", "pattern", "minimum", "maximum"}
GEMINI_KEYWORDS |= {"minLength", "maxLength", "minItems", "maxItems"}


class Strict(Exception):
    pass


def demand(holds, words):
    if not holds:
        raise Strict(words)


def talk(body):
    return [message for message in body["messages"] if message["role"] != "system"]


def calls_in(body):
    return [call for message in body["messages"] for call in message.get("tool_calls", ())]


def schemas_in(schema):
    yield schema
    inner = [*schema.get("properties", {}).values(), *schema.get("anyOf", ())]
    for each in inner + ([schema["items"]] if "items" in schema else []):
        yield from schemas_in(each)


def parameters_in(body):
    functions = [tool["function"] for tool in body.get("tools", ())]
    return [function["parameters"] for function in functions if "parameters" in function]


def only_fields(body, *attached):
    for each in [*body["messages"], *calls_in(body)]:
        own = {"role", "content", "tool_calls", "tool_call_id", "id", "type", "function"}
        for name in each.keys() - own - set(attached):
            raise Strict(f"Extra inputs are not permitted: {name}")


def every_service(body):
    json.dumps(body, ensure_ascii=False, allow_nan=False).encode()
    demand(talk(body), "messages: at least one message is required")
    demand(body.get("tools", True), "'tools': empty array")
    demand("tools" in body or "tool_choice" not in body, "'tool_choice' needs 'tools'")
    waiting = []
    for message in body["messages"]:
        if message["role"] == "tool":
            demand(message["tool_call_id"] in waiting, "a tool message must answer 'tool_calls'")
            waiting.remove(message["tool_call_id"])
        else:
            demand(not waiting, "'tool_calls' must be followed by tool messages")
            waiting = [call["id"] for call in message.get("tool_calls", ())]
            demand(message.get("tool_calls", True), "'tool_calls': empty array")
        demand(message["content"] is not None or waiting, "expected a string, got null")
    demand(not waiting, "'tool_calls' must be followed by tool messages")
    for call in calls_in(body):
        demand(re.fullmatch(r"[a-zA-Z0-9_-]{1,64}", call["function"]["name"]), "a bad name")
        demand(isinstance(json.loads(call["function"]["arguments"]), dict), "bad arguments")


def openai(body):
    every_service(body)
    demand(all(len(call["id"]) <= 40 for call in calls_in(body)), "'id': string too long")
    for schema in parameters_in(body):
        demand(schema["type"] == "object" and "properties" in schema, "schema missing properties")
        demand(not schema.keys() & {"anyOf", "oneOf", "allOf", "enum"}, "not at the top level")
        for each in schemas_in(schema):
            demand(each.get("type") != "array" or "items" in each, "array schema missing items")


def anthropic(body):
    every_service(body)
    only_fields(body)
    demand(talk(body)[0]["role"] == "user", 'first message must use the "user" role')
    demand(talk(body)[-1]["role"] != "assistant", "The conversation must end with a user message")
    for message in body["messages"]:
        blank = message["content"] is not None and not message["content"].strip()
        demand(not blank, "text content blocks must contain non-whitespace text")
    ids = [call["id"] for call in calls_in(body)]
    demand(len(set(ids)) == len(ids), "`tool_use` ids must be unique")
    demand(all(re.fullmatch(r"[a-zA-Z0-9_-]+", id) for id in ids), "id should match pattern")
    demand(not ids or "tools" in body, "`tool_use` blocks must define `tools`")


def gemini(body):
    every_service(body)
    only_fields(body, "extra_content")
    messages = talk(body)
    for before, message in zip([{"role": None}, *messages], messages, strict=False):
        words = "function call turn comes immediately after a user turn or a function response"
        demand("tool_calls" not in message or before["role"] in ("user", "tool"), words)
        demand(message["content"] != "", "contents.parts must not be empty")
    demand(messages[-1]["role"] != "assistant", "requests must end with a user role")
    for message in itertools.takewhile(lambda each: each["role"] != "user", reversed(messages)):
        signed = "extra_content" in message.get("tool_calls", [{"extra_content"}])[0]
        demand(signed, "Function call is missing a thought_signature in functionCall parts.")
    for schema in parameters_in(body):
        demand(schema["properties"], "parameters.properties: should be non-empty for OBJECT type")
        for each in schemas_in(schema):
            demand(each.keys() <= GEMINI_KEYWORDS, "Invalid JSON payload received. Unknown name")
            demand(isinstance(each.get("type", ""), str), "Proto field is not repeating")
            demand(all(isinstance(value, str) for value in each.get("enum", ())), "(TYPE_STRING)")
            demand(set(each.get("required", ())) <= set(each.get("properties", ())), "not defined")


def mistral(body):
    every_service(body)
    only_fields(body)
    demand("stream_options" not in body, "stream_options: Extra inputs are not permitted")
    roles = [message["role"] for message in body["messages"]]
    for pair in itertools.pairwise(roles):
        refused = pair == ("tool", "user") or (pair[1] == "system" and pair[0] != "user")
        demand(not refused, f"Unexpected role '{pair[1]}' after role '{pair[0]}'")
    demand(roles[-1] in ("user", "tool"), "Expected last role User or Tool")
    for message in body["messages"]:
        one = bool(message["content"]) != ("tool_calls" in message)
        demand(one, "Assistant message must have either content or tool_calls, but not both.")
    for call in calls_in(body):
        words = f"Tool call id was {call['id']} but must be a-z, A-Z, 0-9, with a length of 9."
        demand(re.fullmatch(r"[a-zA-Z0-9]{9}", call["id"]), words)


def deepseek(body):
    every_service(body)
    roles = [message["role"] for message in talk(body)]
    demand(roles[0] == "user", "The first message (except the system message) must be a user's")
    demand(roles[-1] != "assistant", "The last message must be a user message")
    for pair in itertools.pairwise(roles):
        demand(pair[0] != pair[1] or pair[0] == "tool", "no successive user or assistant messages")
    for message in body["messages"] if "tools" in body else ():
        words = "The `reasoning_content` in the thinking mode must be passed back to the API."
        demand(message["role"] != "assistant" or message.get("reasoning_content"), words)


def gemma(body):
    demand(body["messages"][0]["role"] != "system", "System role not supported")
    for n, message in enumerate(body["messages"]):
        words = "Conversation roles must alternate user/assistant/user/assistant/..."
        demand((message["role"] == "user") == (n % 2 == 0), words)
        demand(isinstance(message["content"], str), "Invalid content type")


SERVICES = [openai, anthropic, gemini, mistral, deepseek, gemma]


def strictly(rules, script):
    """A script for `StandinChat` that first refuses what the rules do."""

    def answer(body):
        try:
            rules(body)
        except Strict as error:
            return refusal(str(error))
        return script(body) if callable(script) else script

    return answer
