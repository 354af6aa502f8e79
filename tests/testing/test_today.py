"""A `Conversation` whose day is fixed."""

from datetime import date

import pytest
from pydantic import BaseModel, Field, FutureDate, PastDate, field_validator, model_validator

from offhook.testing import Conversation


class Visit(BaseModel):
    day: FutureDate


def asking(type):
    async def agent(call, said):
        call.state["answer"] = await call.ask("Which day?", type, confirm=False)
        yield "Thanks."

    return agent


@pytest.mark.parametrize("year", [2001, 2099])
@pytest.mark.parametrize(
    ("type", "said", "day"),
    [
        (date, "Tomorrow.", 11),
        (FutureDate, "Tomorrow.", 11),
        (PastDate, "Yesterday.", 9),
        (Visit, "Tomorrow.", 11),
    ],
)
async def test_dates_are_counted_from_it(year, type, said, day):
    async with Conversation(asking(type), today=date(year, 5, 10)) as caller:
        await caller.type("Hello.")
        await caller.type(said)
        await caller.type("Yes.")
    answer = caller.call.state["answer"]
    assert (answer.day if type is Visit else answer) == date(year, 5, day)


@pytest.mark.parametrize(
    ("type", "year", "wanted"), [(FutureDate, 2099, "future"), (PastDate, 2001, "past")]
)
async def test_the_day_itself_is_neither_past_nor_future(type, year, wanted):
    async with Conversation(asking(type), today=date(year, 5, 10)) as caller:
        await caller.type("Hello.")
        assert f"should be in the {wanted}" in await caller.type(f"May 10 {year}")


class Stay(BaseModel):
    name: str
    arrival: FutureDate = Field(alias="from")
    departure: FutureDate

    @field_validator("name")
    @classmethod
    def shouted(cls, name):
        return name.upper()

    @model_validator(mode="after")
    def in_order(self):
        if self.departure < self.arrival:
            raise ValueError("You would leave before you came")
        return self


async def test_a_model_s_own_validators_still_run():
    async with Conversation(asking(Stay), today=date(2001, 5, 10)) as caller:
        for said in "Hello.", "Ann", "May 20 2001":
            await caller.type(said)
        assert "leave before you came" in await caller.type("May 12 2001")
        for said in "Ann", "May 12 2001", "May 20 2001":
            await caller.type(said)
    stay = caller.call.state["answer"]
    assert (type(stay), stay.name, stay.arrival) == (Stay, "ANN", date(2001, 5, 12))
