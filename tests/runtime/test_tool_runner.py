"""What the chat model is told of a tool that fails or is late."""

import asyncio

import offhook
from offhook.runtime.tool_runner import LATE_LIMIT
from offhook.testing import Conversation, ScriptedChat, tool_call


def calling(tool, *answers, on_end=None, **options):
    agent = offhook.ChatAgent(tools=[tool], filler="", **options)
    chat = ScriptedChat(tool_call(tool.__name__), *answers)
    return Conversation(offhook.App(agent, on_end=on_end), chat=chat)


async def test_an_exception_s_text_stays_out_of_the_history():
    async def look_up():
        raise ConnectionError("cannot reach postgres://shop:hunter2@db")

    async with calling(look_up, "Sorry.") as caller:
        await caller.say("Find my order.")
    assert caller.tool_calls[0].result == "Error: the tool failed (ConnectionError)."


async def test_an_offhook_error_is_for_the_model_to_read():
    async def look_up():
        raise offhook.OffhookError("there is no order with that number")

    async with calling(look_up, "Sorry.") as caller:
        await caller.say("Find my order.")
    assert caller.tool_calls[0].result == "Error: there is no order with that number"


async def test_a_late_result_reaches_the_next_turn():
    done = asyncio.Event()

    async def book():
        await done.wait()
        return "Booked, reference 42."

    async with calling(book, "It is slow.", "It worked.", tool_timeout=2) as caller:
        await caller.speak("Book it.")
        await caller.wait(4)
        assert await caller.listen() == "It is slow."
        assert caller.tool_calls[0].result.startswith("Error: no result within 2 s")
        done.set()
        assert await caller.say("And now?") == "It worked."
    assert caller.assert_called("book").result.startswith("Booked, reference 42.")


async def test_the_end_hook_sees_a_result_that_comes_after_the_hang_up():
    seen = []

    async def book(call: offhook.Call):
        while not call.end_reason:
            await asyncio.sleep(0)
        return "Booked."

    async def on_end(call):
        seen.extend(message["content"] for message in call.history if message["role"] == "tool")

    async with calling(book, "It is slow.", on_end=on_end, tool_timeout=1) as caller:
        await caller.speak("Book it.")
        await caller.wait(4)
    assert seen[0].startswith("Booked.")


async def test_a_tool_that_never_ends_is_cancelled_at_last():
    cancelled = []

    async def book():
        try:
            await asyncio.Event().wait()
        finally:
            cancelled.append(True)

    async with calling(book, "It is slow.", tool_timeout=1) as caller:
        caller.call.turns = offhook.TurnOptions(speculate=False, idle_prompt=None, idle_hangup=None)
        await caller.speak("Book it.")
        await caller.wait(LATE_LIMIT)
        assert not cancelled
        await caller.wait(3)
        assert cancelled
