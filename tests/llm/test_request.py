"""Whatever the history, the request is one that a strict service takes."""

import copy
import json

import jsonschema
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from offhook.agents.tools import from_function
from offhook.core.chat import Attachments, ToolCall
from offhook.llm.dialect import Dialect, Quirk
from offhook.llm.request import build_request
from offhook.llm.schemas import portable
from tests.support import chat_rules as rules
from tests.support.chat_tools import order


def hang_up():
    pass


def tool(parameters):
    return {"type": "function", "function": {"name": "f", "parameters": parameters}}


FOREIGN = {"$schema": "x", "required": ["gone"], "oneOf": [{"required": ["a"]}, {"$ref": "#"}]}
FOREIGN["properties"] = {"a": {"type": ["string", "null"]}, "b": {"type": "array"}, "c": True}
TOOLS = [from_function(order).schema, from_function(hang_up).schema, tool(FOREIGN), tool({})]
DIALECTS = {
    rules.openai: Dialect("here"),
    rules.anthropic: Dialect("here", quirks=Quirk.CALLS_NEED_TOOLS),
    rules.gemini: Dialect("here", quirks=Quirk.NEEDS_SIGNATURE | Quirk.NO_EMPTY_SCHEMA),
    rules.mistral: Dialect("here", {"stream_options": None}, Quirk.SIMPLE_CALLS),
    rules.deepseek: Dialect("here", quirks=Quirk.NEEDS_REASONING),
    rules.gemma: Dialect("here", quirks=Quirk.NO_SYSTEM_ROLE | Quirk.TOOLS_IN_PROMPT),
}

texts = st.sampled_from([None, "", " \n", "Hello.", "né 你好", "\ud83d", "long " * 200])
ids = st.sampled_from(["", "call_0", "call_1", "abcDEF123", "functions.f:0", "x" * 70])
elsewhere = Attachments("elsewhere", {"reasoning_content": "secret"}, {"signature": "secret"})
tool_calls = st.builds(
    ToolCall,
    ids,
    st.sampled_from(["order", "", "multi_tool_use.parallel", "é" * 80]),
    st.sampled_from(["{}", '{"a": 1}', "", '{"a":', "[]", '{"a": NaN}', '{"a": "\\ud83d"}']),
    st.sampled_from([None, elsewhere]),
).map(ToolCall.as_json)


def said(role):
    return st.fixed_dictionaries({"role": st.just(role), "content": texts}, optional={"x": texts})


@st.composite
def tool_round(draw):
    calls = draw(st.lists(tool_calls, max_size=3))
    answered = draw(st.permutations(calls))[draw(st.sampled_from([0, 0, 1])) :]
    results = [{"role": "tool", "tool_call_id": c["id"], "content": draw(texts)} for c in answered]
    return [{"role": "assistant", "content": draw(texts), "tool_calls": calls}, *results]


single = st.one_of(*map(said, ["user", "user", "assistant", "system", "tool"])).map(lambda m: [m])
histories = st.lists(single | tool_round(), max_size=8).map(lambda lists: sum(lists, []))  # noqa: RUF017
requests = given(
    history=histories,
    tools=st.sampled_from([[], TOOLS]),
    budget=st.sampled_from([None, None, 0, 5000]),
    insist=st.booleans(),
)
seeded = settings(max_examples=200, derandomize=True, deadline=None, database=None)


def built(rule, history, tools, budget, insist):
    changes = {"budget": budget, "insist": insist}
    return build_request(history, tools, Dialect(**vars(DIALECTS[rule]) | changes))


@seeded
@requests
def test_any_history_suits_each_service(history, tools, budget, insist):
    before = copy.deepcopy((history, tools))
    for rule in rules.SERVICES:
        body = built(rule, history, tools, budget, insist)
        rule(body)
        assert "secret" not in str(body)
    assert (history, tools) == before


@seeded
@requests
def test_any_history_passes_mistrals_own_validator(history, tools, budget, insist):
    module = pytest.importorskip("mistral_common.protocol.instruct.validator")
    from mistral_common.protocol.instruct.request import ChatCompletionRequest

    for rule, version in [(rules.mistral, "V3"), (rules.openai, "V5"), (rules.openai, "V13")]:
        body = built(rule, history, tools, budget, insist)
        request = ChatCompletionRequest.from_openai(body["messages"], body.get("tools"), model="m")
        validator = getattr(module, f"MistralRequestValidator{version}")
        validator(module.ValidationMode.serving).validate_request(request)


@seeded
@given(histories)
def test_nothing_that_was_said_is_lost(history):
    spoken = [n for n, message in enumerate(history) if message["role"] != "tool"]
    for n in spoken:
        history[n]["content"] = f"<{n}>"
    for rule in rules.SERVICES:
        sent = json.dumps(built(rule, history, TOOLS, None, False))
        assert all(sent.count(f"<{n}>") == 1 for n in spoken)


def test_a_request_that_is_right_is_sent_as_it_is():
    call = ToolCall("call_7", "f", '{ "a":1 }', Attachments("here")).as_json()
    picture = [{"type": "text", "text": "See."}, {"type": "image_url", "image_url": {"url": "x"}}]
    history = [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": picture},
        {"role": "assistant", "content": "Wait.", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "call_7", "content": "3"},
    ]
    assert build_request(history, TOOLS, Dialect("here"))["messages"] == history


def test_parallel_calls_that_the_history_keeps_apart_go_back_as_one_message():
    shared, history = {"reasoning_content": "Both."}, [{"role": "user", "content": "Hi."}]
    for id in "ab":
        call = ToolCall(id, "f", "{}", Attachments("here", shared)).as_json()
        history.append({"role": "assistant", "content": None, "tool_calls": [call]})
        history.append({"role": "tool", "tool_call_id": id, "content": id})
    _, asked, *results = build_request(history, TOOLS, Dialect("here"))["messages"]
    assert [call["id"] for call in asked["tool_calls"]] == ["a", "b"]
    assert asked["reasoning_content"] == "Both." and results == history[2::2]


def test_a_budget_keeps_the_instructions_and_the_newest_turns_and_seldom_moves_the_start():
    history, starts = [{"role": "system", "content": "Be brief."}], set()
    for n in range(100):
        history.append({"role": "user", "content": f"Question {n:3}."})
        system, *sent = build_request(history, [], Dialect(budget=1000))["messages"]
        assert system == history[0] and sent == history[-len(sent) :]
        assert min(600, 26 * n) <= sum(len(message["content"]) for message in sent) < 1000
        starts.add(sent[0]["content"])
        history.append({"role": "assistant", "content": f"An answer {n:3}"})
    assert len(starts) < 8


def test_a_simplified_schema_takes_what_the_tool_takes_and_tells_the_rest():
    schema = portable(TOOLS[0])["function"]["parameters"]
    jsonschema.validate({"items": [{"title": "tea", "size": "large"}], "shots": 2}, schema)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate({"items": [{"title": "tea", "size": "huge"}], "shots": 2}, schema)
    assert schema["required"] == ["items", "shots"]
    assert "[1, 2]" in schema["properties"]["shots"]["description"]
    assert '"date"' in schema["properties"]["when"]["description"]


def test_references_cannot_blow_a_schema_up():
    levels = {
        str(n): {"properties": {name: {"$ref": f"#/$defs/{n + 1}"} for name in "abcd"}}
        for n in range(30)
    }
    assert len(json.dumps(portable(tool({"$defs": levels, "$ref": "#/$defs/0"})))) < 50_000
