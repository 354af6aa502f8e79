import pytest

from offhook.testing import Conversation


async def parrot(call, said):
    yield said


class Fixed:
    def __init__(self, probability):
        self.probability, self.turns = probability, []

    async def predict(self, turn):
        self.turns.append(turn)
        return self.probability


def waited(caller):
    return next(event["total_ms"] for event in caller.events if event["type"] == "latency")


@pytest.mark.parametrize(("probability", "ms"), [(1, 350), (0.5, 750), (0, 2400)])
async def test_a_model_of_one_s_own_sets_the_wait(probability, ms):
    async with Conversation(parrot, greeting="Which one?") as caller:
        caller.call.turn_model = model = Fixed(probability)
        await caller.listen()
        await caller.say("The red one.")
    assert waited(caller) == pytest.approx(ms, abs=60)
    (turn,) = model.turns
    assert (turn.prompt, turn.text) == ("Which one?", "The red one.")
    assert len(turn.audio) == pytest.approx(0.75 * 16_000, abs=1600)


@pytest.mark.parametrize("probability", [None, 2, float("nan")])
async def test_one_that_fails_is_reported_and_the_built_in_one_decides(probability):
    async with Conversation(parrot, strict=False) as caller:
        caller.call.turn_model = Fixed(probability)
        assert await caller.say("The red one.") == "The red one."
    assert any(event["type"] == "error" for event in caller.events)
