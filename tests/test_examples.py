from pathlib import Path

from pydantic_ai.models.function import FunctionModel

from offhook.server.agent_loader import load_agent
from offhook.testing import Conversation, ScriptedChat, tool_call

EXAMPLES = Path(__file__).parents[1] / "examples"


def example(target):
    return load_agent(f"{EXAMPLES}/{target}")[0]


async def test_parrot():
    async with Conversation(example("parrot.py:parrot")) as caller:
        assert await caller.say("Hello.") == "You said: Hello."


async def test_barista(capsys):
    chat = ScriptedChat(
        tool_call("price", drink="latte", size="large"),
        "That is $5.00. Shall I order it?",
        tool_call("place_order", drink="latte", size="large", milk="oat"),
        "Done. Anything else?",
        tool_call("hang_up"),
        "Goodbye.",
    )
    async with Conversation(example("barista.py:barista"), chat=chat) as caller:
        assert "Coffee shop" in await caller.listen()
        await caller.say("A large oat latte.")
        assert caller.assert_called("price").result == "$5.00"
        caller.assert_not_called("place_order")
        await caller.say("Yes.")
        assert await caller.say("No thanks.") == "Goodbye."
    assert caller.call.end_reason == "agent"
    assert "'milk': 'oat'" in capsys.readouterr().out


async def test_framework_sees_only_what_was_heard():
    seen = []

    async def model(messages, info):
        seen.append([part.content for message in messages for part in message.parts])
        for word in ["Here ", "is ", "a ", "long ", "answer ", "indeed."]:
            yield word

    assistant = example("framework.py:assistant")
    with assistant.__globals__["brain"].override(model=FunctionModel(stream_function=model)):
        async with Conversation(assistant) as caller:
            await caller.speak("Tell me.")
            await caller.listen(words=3)
            assert await caller.say("Again.") == "Here is a long answer indeed."
    assert seen[-1] == ["Tell me.", "Here is a", "Again."]
