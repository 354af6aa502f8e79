"""A slow tool does not freeze the call."""

import asyncio

import offhook
from offhook.testing import Conversation, ScriptedChat, tool_call


class Bank:
    def __init__(self):
        self.asked, self.done = [], asyncio.Event()

    def calling(self, *script, **options):
        async def balance(account: str):
            self.asked.append(account)
            if account == "savings":
                await self.done.wait()
            return f"{account}: 42"

        self.chat = ScriptedChat(tool_call("balance", account="savings"), *script)
        return Conversation(offhook.ChatAgent(tools=[balance], **options), chat=self.chat)

    async def waiting(self, caller):
        await caller.speak("What is my balance?")
        await caller.wait(4)

    def results(self):
        return [m["content"] for m in self.chat.requests[-1] if m["role"] == "tool"]


async def test_the_caller_is_answered_meanwhile_and_the_result_is_spoken_when_it_comes():
    bank = Bank()
    async with bank.calling("Yes, still checking.", "It is 42.", "Bye.") as caller:
        await bank.waiting(caller)
        assert await caller.say("Are you still there?") == "Yes, still checking."
        assert bank.results()[0].startswith("Still running")
        bank.done.set()
        await caller.wait(0.1)
        assert await caller.listen() == "It is 42."
        assert bank.results() == ["savings: 42"] and bank.chat.requests[-1][-1]["role"] == "user"
        await caller.wait(5)
        assert await caller.say("Thanks.") == "Bye."


async def test_the_request_can_be_changed():
    bank, script = Bank(), (tool_call("balance", account="checking"), "Checking has 42.")
    async with bank.calling(*script, "Savings too.") as caller:
        await bank.waiting(caller)
        assert await caller.say("I meant checking.") == "Checking has 42."
        bank.done.set()
        await caller.wait(0.1)
        assert await caller.listen() == "Savings too."


async def test_a_tool_that_is_asked_for_again_runs_once():
    bank = Bank()
    async with bank.calling(tool_call("balance", account="savings"), "It is 42.") as caller:
        await bank.waiting(caller)
        await caller.speak("Hello, what is my balance?")
        await caller.wait(1)
        bank.done.set()
        assert (await caller.listen()).endswith("It is 42.")
        await caller.wait(5)
    assert bank.asked == ["savings"]
    assert [use.result for use in caller.tool_calls] == ["savings: 42"] * 2


async def test_a_result_never_talks_over_the_caller_and_goes_with_their_turn():
    bank = Bank()
    async with bank.calling("Still checking.", "It is 42, and we close at five.") as caller:
        await bank.waiting(caller)
        await caller.say("Are you still there?")
        await caller.speak("And when")
        bank.done.set()
        assert await caller.say("do you close?") == "It is 42, and we close at five."
        assert bank.results() == ["savings: 42"]
        await caller.wait(5)
    assert len(bank.chat.requests) == 3


async def test_a_caller_who_waits_is_not_idle_and_is_told_of_the_timeout():
    bank = Bank()
    async with bank.calling("Still checking.", "It failed.", tool_timeout=100) as caller:
        await bank.waiting(caller)
        await caller.say("Are you still there?")
        await caller.wait(100)
        assert await caller.listen() == "It failed."
        bank.done.set()
