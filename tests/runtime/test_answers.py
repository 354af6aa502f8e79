"""Whether the caller's words are an answer depends on what the agent is saying."""

import pytest

import offhook
from offhook.testing import Conversation, ScriptedChat

READ_BACK = "Let me check that I have it all. So that is Tuesday at ten, is that right?"
STORY = "This is a long story that goes on and on for a while. " * 3


async def parrot(call, said):
    yield f"Got {said}"


def heard_by_agent(caller):
    return [message["content"] for message in caller.call.history if message["role"] == "user"]


@pytest.mark.parametrize(
    "answer",
    ["Yep.", "Correct.", "Right.", "Yes.", "That's right.", "Mm-hmm.", "AM.", "Him.", "And then?"],
)
@pytest.mark.parametrize("early", [1, 4])
async def test_words_over_the_end_of_a_question_are_its_answer(answer, early):
    async with Conversation(parrot, greeting=READ_BACK) as caller:
        await caller.listen(words=len(READ_BACK.split()) - early)
        assert await caller.say(answer) == f"Got {answer}"


@pytest.mark.parametrize(
    "prompt",
    ["Please confirm: Tuesday at ten, for two.", "Is that right? I can still change it for you."],
)
async def test_so_are_words_over_a_request_or_just_after_a_question(prompt):
    async with Conversation(parrot, greeting=prompt) as caller:
        await caller.listen(words=5)
        assert await caller.say("Yes.") == "Got Yes."


@pytest.mark.parametrize("hum", ["Mm-hmm.", "Uh-uh.", "Mhm", "Mm-mm.", "Uh-huh.", "Hmm."])
async def test_a_hum_answers_a_finished_question(hum):
    async with Conversation(parrot, greeting="Anything else?") as caller:
        await caller.listen()
        assert await caller.say(hum) == f"Got {hum}"


@pytest.mark.parametrize("sound", ["Um...", "Uh, uh...", ""])
async def test_a_hesitation_or_a_cough_answers_nothing(sound):
    async with Conversation(parrot, greeting=READ_BACK) as caller:
        await caller.listen(words=14)
        await caller.noise()
        assert (await caller.say(sound)).endswith("right?")
        await caller.noise()
        assert await caller.say(sound) == ""
    assert not heard_by_agent(caller)


async def test_a_question_that_is_far_off_leaves_a_backchannel_one():
    async with Conversation(parrot, greeting=STORY + "Shall I go on?") as caller:
        await caller.listen(words=4)
        assert (await caller.say("Yeah.")).endswith("Shall I go on?")


async def test_a_backchannel_is_told_with_the_next_turn_and_only_once():
    asked = []

    @offhook.speculative
    async def agent(call, said):
        asked.append((said, heard_by_agent(caller)))
        yield "Fine."

    async with Conversation(agent, greeting=STORY) as caller:
        await caller.listen(words=4)
        await caller.say("Oh, I see.")
        assert not heard_by_agent(caller)
        await caller.speak("Tell me more.")
        await caller.wait(0.3)  # a reply is begun, and dropped
        await caller.say("About the dragon.")
        await caller.say("Thanks.")
    note, *turns = heard_by_agent(caller)
    assert "Oh, I see." in note and turns == ["Tell me more. About the dragon.", "Thanks."]
    assert asked[-2] == (turns[0], [note, turns[0]])


async def test_the_chat_model_is_sent_it():
    chat = ScriptedChat("Fine.")
    async with Conversation(offhook.ChatAgent(), chat=chat, greeting=STORY) as caller:
        await caller.listen(words=4)
        await caller.say("Gotcha.")
        await caller.say("Tell me more.")
    assert "Gotcha." in chat.requests[-1][-1]["content"]


async def test_the_start_of_a_backchannel_does_not_cancel_the_reply():
    async with Conversation(parrot, greeting=STORY) as caller:
        await caller.listen(words=4)
        await caller.speak("I")
        caller.recogniser.out.put_nowait(offhook.Transcript("partial", "I"))
        await caller.say("see.")
    assert caller.call.usage.interruptions == 0


@pytest.mark.parametrize(
    "statement",
    [
        "I'll go ahead and book that.",
        "Give me a moment.",
        "State law requires it.",
        "Pick up is at five.",
    ],
)
async def test_a_statement_is_not_taken_for_a_request(statement):
    async with Conversation(parrot, greeting=f"{statement} {STORY}") as caller:
        await caller.listen(words=6)
        await caller.say("Okay.")
    assert caller.call.usage.interruptions == 0


async def test_a_hummed_no_is_a_no_over_a_statement_too():
    async with Conversation(parrot, greeting=STORY) as caller:
        await caller.listen(words=4)
        assert await caller.say("Uh-uh.") == "Got Uh-uh."
