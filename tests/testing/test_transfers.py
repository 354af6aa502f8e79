"""Transfers on a `Conversation`."""

import pytest

import offhook
from offhook.testing import Conversation, ScriptedChat, tool_call


def receptionist(briefing):
    async def agent(call, said):
        yield "I'll put you through. "
        try:
            call.state["result"] = await call.transfer("+1 (555) 0111", briefing=briefing)
        except offhook.OffhookError as error:
            call.state["result"] = str(error)
            yield "Sorry, nobody is free."

    return agent


@pytest.mark.parametrize(("briefing", "result"), [("It is Ada.", "joined"), (None, "answered")])
async def test_an_answered_transfer_is_listed_and_ends_the_call(briefing, result):
    async with Conversation(receptionist(briefing), transfer="answered") as caller:
        assert await caller.say("A nurse, please.") == "I'll put you through."
    assert caller.transfers == [("+15550111", briefing)]
    assert (caller.call.end_reason, caller.call.state["result"]) == ("transferred", result)


@pytest.mark.parametrize("briefing", ["It is Ada.", None])
@pytest.mark.parametrize(
    ("outcome", "why"), [("busy", "the line was busy"), ("no_answer", "nobody answered")]
)
async def test_a_failed_transfer_raises_and_the_call_goes_on(briefing, outcome, why):
    async with Conversation(receptionist(briefing), transfer=outcome) as caller:
        assert (await caller.say("A nurse, please.")).endswith("Sorry, nobody is free.")
        assert caller.call.end_reason is None
    assert caller.call.state["result"] == f"the transfer failed because {why}"
    assert caller.transfers[0].briefing == briefing


async def test_a_tool_that_transfers_needs_no_further_answer_from_the_script():
    async def nurse(call: offhook.Call, reason: str) -> str:
        """Put the caller through."""
        return await call.transfer("+15550111", briefing=reason)

    agent, chat = offhook.ChatAgent(tools=[nurse]), ScriptedChat(tool_call("nurse", reason="Pain"))
    async with Conversation(agent, chat=chat, transfer="answered") as caller:
        await caller.say("It hurts.")
    assert caller.assert_called("nurse").result == "joined"
    assert caller.transfers == [("+15550111", "Pain")]


async def test_by_default_a_call_cannot_be_transferred():
    async with Conversation(receptionist("It is Ada.")) as caller:
        await caller.say("A nurse, please.")
    assert caller.call.state["result"] == "this kind of call cannot be transferred"
    assert caller.transfers == []


def test_an_unknown_outcome_is_named():
    with pytest.raises(offhook.OffhookError, match="answered, busy, no_answer"):
        Conversation(receptionist(None), transfer="engaged")
