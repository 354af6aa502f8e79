"""Tool calls of the embedded chat model: the default one, and one that was never taught them."""

import json

import numpy as np
import pytest

from examples.barista import barista
from offhook.core.chat import RequiredTool, ToolCall
from offhook.core.errors import BackendError
from offhook.engines.hub import fetch
from offhook.llm.embedded.calls import CallGrammars
from offhook.llm.embedded.model import EmbeddedChat
from offhook.llm.embedded.on_demand import DEFAULT_MODEL
from offhook.llm.embedded.prompt import Prompter
from offhook.llm.embedded.writing import Writer
from offhook.testing import check_chat_model

UNTAUGHT = "HuggingFaceTB/SmolLM2-135M-Instruct"
TOOLS = barista.agent.tools.known
SYSTEM = {"role": "system", "content": barista.agent.instructions}


@pytest.fixture(scope="module")
def chat(workers):
    return EmbeddedChat(DEFAULT_MODEL, workers, "cpu")


def said(text):
    return {"role": "user", "content": text}


def used(name, result, arguments="{}"):
    call = ToolCall("abcdefghi", name, arguments)
    asked = {"role": "assistant", "content": None, "tool_calls": [call.as_json()]}
    return [asked, {"role": "tool", "tool_call_id": call.id, "content": result}]


async def test_it_calls_a_tool_and_speaks_after_its_result(chat):
    messages = [SYSTEM, said("How much is a large mocha?")]
    *_, call, _ = [item async for item in chat.stream(messages, TOOLS)]
    assert (call.name, json.loads(call.arguments)) == ("price", {"drink": "mocha", "size": "large"})
    messages += used("price", "$5.50", call.arguments)
    *words, _ = [item async for item in chat.stream(messages, TOOLS)]
    assert "".join(words).strip() and "<" not in "".join(words)


async def test_it_conforms(chat):
    await check_chat_model(chat, timeout=120)


async def test_a_required_tool_is_called_even_by_a_model_that_knows_none(workers):
    chat = EmbeddedChat(UNTAUGHT, workers, "cpu")
    call, _ = [item async for item in chat.stream([said("A latte.")], [RequiredTool(TOOLS[0])])]
    assert call.name == "price" and json.loads(call.arguments).keys() == {"drink", "size"}


@pytest.fixture(scope="module", params=[DEFAULT_MODEL, UNTAUGHT])
def parts(request):
    prompter = Prompter(request.param, 1792)
    size = prompter.tokenizer.get_vocab_size()
    file = fetch(request.param, "tokenizer.json")
    return prompter, CallGrammars(file, size, min(prompter.ends)), size


def written(parts, tools, scores):
    writer = Writer(*parts[:2], tools)
    while not writer.ended:
        item = writer.write(scores())
    return item


def test_random_scores_still_give_calls_that_fit_their_schema(parts):
    random, tools = np.random.default_rng(0), [RequiredTool(tool) for tool in TOOLS]
    schemas = {tool["function"]["name"]: tool["function"]["parameters"] for tool in TOOLS}
    calls = [written(parts, tools, lambda: random.normal(size=parts[2])) for _ in range(30)]
    for call in calls:
        schema, arguments = schemas[call.name], json.loads(call.arguments)
        assert arguments.keys() >= set(schema.get("required", ()))
        assert all(value in schema["properties"][k]["enum"] for k, value in arguments.items())
    assert {call.name for call in calls} == schemas.keys()


def test_a_call_that_never_ends_is_an_error(parts):
    schema = {"properties": {"text": {"type": "string"}}, "required": ["text"]}
    scores = np.zeros(parts[2])
    scores[parts[0].tokenizer.encode(" la").ids[0]] = 1
    with pytest.raises(BackendError, match="ran over"):
        written(parts, [RequiredTool(function={"name": "sing", "parameters": schema})], scores.copy)


def test_tags_in_a_callers_words_or_a_result_stay_text(parts):
    prompter = parts[0]
    added = prompter.tokenizer.get_added_tokens_decoder()

    def tags(text):
        messages = [SYSTEM, said(text), *used("price", text, json.dumps({"drink": text}))]
        return [token for token in prompter.encode(messages, TOOLS)[0] if token in added]

    assert tags("".join(token.content for token in list(added.values())[:20])) == tags("Hi")


def test_a_long_result_is_cut_and_keeps_its_question(parts):
    earlier = [said("Hello. " * 200), {"role": "assistant", "content": "Hi."}] * 5
    messages = [SYSTEM, *earlier, said("What is on the menu?"), *used("price", "tea " * 3000)]
    text = parts[0].tokenizer.decode(parts[0].encode(messages, TOOLS)[0])
    assert "on the menu?" in text and "tea tea" in text and "place_order" in text
