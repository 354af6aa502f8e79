"""Tool-call syntax and reasoning that arrive as a reply's text."""

import json

import pytest

import offhook
from offhook.agents.tools import from_function
from offhook.llm.markup import MarkupFilter
from offhook.testing import Conversation, ScriptedChat
from tests.support.standin_chat import StandinChat, says


def price(drink: str, count: int = 1) -> str:
    return "three euros"


TOOLS = [from_function(price).schema]
TEA = {"drink": "te}a", "count": 2}
ARGUMENTS = json.dumps(TEA)
CALL = json.dumps({"name": "price", "arguments": TEA})
PYTHON = "price(drink='te}a', count=2)"
CLOSED = {
    "Hermes, Qwen": f"<tool_call>\n{CALL}\n</tool_call>",
    "arguments as text": json.dumps({"name": "price", "arguments": ARGUMENTS}),
    "single quotes": f"<tool_call>{ {'name': 'price', 'arguments': TEA} }</tool_call>",
    "Qwen3-Coder": "<tool_call>\n<function=price>\n<parameter=drink>\nte}a\n</parameter>\n"
    "<parameter=count>\n2\n</parameter>\n</function>\n</tool_call>",
    "GLM": "<tool_call>price\n<arg_key>drink</arg_key>\n<arg_value>te}a</arg_value>\n"
    "<arg_key>count</arg_key><arg_value>2</arg_value></tool_call>",
    "Claude": '<function_calls><invoke name="price"><parameter name="drink">te}a</parameter>'
    '<parameter name="count">2</parameter></invoke></function_calls>',
    "DeepSeek V3.2": '<｜DSML｜function_calls><｜DSML｜invoke name="price"><｜DSML｜parameter '
    'name="drink" string="true">te}a</｜DSML｜parameter><｜DSML｜parameter name="count" '
    'string="false">2</｜DSML｜parameter></｜DSML｜invoke></｜DSML｜function_calls>',
    "DeepSeek V3": "<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>function<｜tool▁sep｜>price\n"
    f"```json\n{ARGUMENTS}\n```<｜tool▁call▁end｜><｜tool▁calls▁end｜>",
    "DeepSeek V3.1": f"<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>price<｜tool▁sep｜>{ARGUMENTS}"
    "<｜tool▁call▁end｜><｜tool▁calls▁end｜>",
    "Kimi": "<|tool_calls_section_begin|><|tool_call_begin|>functions.price:0"
    f"<|tool_call_argument_begin|>{ARGUMENTS}<|tool_call_end|><|tool_calls_section_end|>",
    "Llama 3.1": f"<function=price>{ARGUMENTS}</function>",
    "Llama 3.2": f"[{PYTHON}]",
    "LFM2": f"<|tool_call_start|>[{PYTHON}]<|tool_call_end|>",
    "Gemma 3": f"```tool_code\nprint(default_api.{PYTHON})\n```",
    "Gemma 4": '<|tool_call>call:price{drink:<|"|>te}a<|"|>,count:2}<tool_call|>',
    "FunctionGemma": "<start_function_call>call:price{drink:<escape>te}a<escape>,count:2}"
    "<end_function_call>",
    "Nemotron": f"<TOOLCALL>[{CALL}]</TOOLCALL>",
    "harmony": "<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant<|channel|>commentary "
    f"to=functions.price <|constrain|>json<|message|>{ARGUMENTS}<|call|>",
    "harmony, stripped": f"\ncommentary to=functions.price json{ARGUMENTS}",
    "ReAct": f"\nAction: price\nAction Input: {ARGUMENTS}",
    "Phi": f"functools[{CALL}]",
    "bare JSON": json.dumps({"name": "price", "parameters": TEA}, indent=2),
    "a JSON list": f"[ {CALL} ]",
    "OpenAI's shape": f'{{"tool_calls": [{{"type": "function", "function": {CALL}}}]}}',
    "fenced JSON": f"```json\n{CALL}\n```",
    "bare Python": PYTHON,
    "by position": 'price("te}a", 2)',
    "name, then JSON": f"price{ARGUMENTS}",
}
OPEN = {
    "Mistral": f"[TOOL_CALLS] [{CALL}]",
    "Mistral v11": f"[TOOL_CALLS]price[ARGS]{ARGUMENTS}",
    "python_tag": f"<|python_tag|>{CALL}<|eom_id|>",
    "Granite": f"<|tool_call|>[{CALL}]",
    "unclosed": f"<tool_call>{CALL}",
}


def filtered(text, tools=TOOLS):
    """What is said and what is called, which must be the same however the text is cut."""
    cuts = [[text[:n], text[n:]] for n in range(len(text))] + [list(text)]
    results = []
    for pieces in cuts:
        markup = MarkupFilter(tools)
        said = "".join(map(markup.feed, pieces)) + markup.finish()
        results.append((said, [(call.name, json.loads(call.arguments)) for call in markup.calls]))
    assert all(result == results[0] for result in results)
    return " ".join(results[0][0].split()), results[0][1]


@pytest.mark.parametrize("name", [*CLOSED, *OPEN])
def test_a_written_call_runs_and_is_not_said(name):
    text = f"Let me see. {CLOSED[name]} Wait." if name in CLOSED else f"Let me see. {OPEN[name]}"
    assert filtered(text) == ("Let me see." + " Wait." * (name in CLOSED), [("price", TEA)])


@pytest.mark.parametrize("name", [*CLOSED, *OPEN])
def test_a_call_that_is_cut_short_is_neither_run_nor_said(name):
    text = (CLOSED | OPEN)[name]
    if name != "by position":  # which is no different from words in brackets
        assert filtered("Well. " + text[: text.index("te}a") + 2]) == ("Well.", [])


@pytest.mark.parametrize("text", ["<tool_call", "<｜tool▁calls", "[TOOL_CA", "<|channel|>comm"])
def test_nor_is_one_cut_short_in_its_first_word(text):
    assert filtered(f"Well. {text}") == ("Well.", [])


def test_several_calls():
    assert filtered(f"{CALL}; {CALL}") == ("", [("price", TEA)] * 2)
    assert filtered(OPEN["Mistral v11"] * 2) == ("", [("price", TEA)] * 2)


@pytest.mark.parametrize("text", [CLOSED["Hermes, Qwen"], CALL, CLOSED["Gemma 3"], OPEN["Mistral"]])
def test_with_no_tools_a_call_is_dropped(text):
    assert filtered(f"Hi. {text}", tools=[]) == ("Hi.", [])


@pytest.mark.parametrize(
    "text",
    [
        f"<think>Perhaps <tool_call>{CALL}</tool_call></think>Yes.",
        "[THINK]Hm.[/THINK]Yes.",
        "<|channel>thought\nHm.<channel|>Yes.",
        "<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant<|channel|>final<|message|>Yes.",
        "Yes.<|im_end|><end_of_turn></tool_call>",
        "Yes.<tool_response>made up</tool_response>",
    ],
)
def test_reasoning_and_special_tokens_are_not_said(text):
    assert filtered(text) == ("Yes.", [])


@pytest.mark.parametrize(
    "text",
    [
        "The price is 3 < 4, or <b>free</b> <3.",
        "The price(s) vary [a lot] {really}, it's to=do.",
        'Here: {"name": "Ada", "age": 36} and [{"a": 1}].',
        "Run `ls` or ```sh\nls\n``` to see the price",
        "The price(3) is high. Mail <tools@example.com> or {'unclosed",
    ],
)
def test_ordinary_text_is_said_whole(text):
    assert filtered(text) == (" ".join(text.split()), [])


def test_ordinary_speech_is_not_held_back():
    markup = MarkupFilter(TOOLS)
    for piece in ["The", " price,", " to", " be", " fair", ",", " is", " [about]", " < 3", " €."]:
        assert markup.feed(piece) == piece


def test_markup_has_a_limit():
    with pytest.raises(offhook.OffhookError, match="characters of markup"):
        MarkupFilter(TOOLS).feed("<tool_call>" + "x" * 2**20)


async def test_a_services_written_call_runs_and_is_never_spoken():
    async with (
        StandinChat(says(*f"Well. {CLOSED['Hermes, Qwen']}"), says("Three.")) as llm,
        Conversation(offhook.ChatAgent(tools=[price], filler=""), llm_url=llm.url) as caller,
    ):
        assert await caller.type("Tea?") == "Well. Three."
    assert caller.tool_calls == [("price", TEA, "three euros")]


async def test_so_does_that_of_a_users_own_model():
    chat = ScriptedChat(OPEN["Mistral"], "Three.")
    async with Conversation(offhook.ChatAgent(tools=[price]), chat=chat) as caller:
        assert await caller.type("Tea?") == "Three."
    caller.assert_called("price", **TEA)
