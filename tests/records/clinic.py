"""The agents whose calls are made into tests."""

import asyncio
import datetime

import offhook


def book(day: str, seats: int = 1) -> str:
    """Book a visit."""
    return f"Booked for {day}."


async def search() -> str:
    """Look through the archive."""
    await asyncio.sleep(1.3)
    return "Found."


async def identify(call: offhook.Call) -> str:
    """Ask who is calling."""
    return await call.ask("What is your number?", offhook.Digits(4), confirm=False)


async def pick_day(call: offhook.Call) -> str:
    """Ask for the day of the visit."""
    return str(await call.ask("Which day?", datetime.date))


def take_card(call: offhook.Call) -> str:
    """Call this before asking for a card."""
    call.recording = False
    return "Ask now."


def finish(call: offhook.Call) -> str:
    """End the call."""
    call.hang_up()
    return "Say goodbye."


async def pass_on(call: offhook.Call, briefing: str | None = None) -> str:
    """Transfer the caller."""
    call.say("I'll put you through.")
    return await call.transfer("+15550111", briefing=briefing)


def on_app(call, data):
    call.say(f"Page {data['page']} of {call.metadata['shop']}.")


tools = [book, search, identify, pick_day, take_card, finish, pass_on]
app = offhook.App(offhook.ChatAgent("Book visits.", tools=tools), on_app=on_app)


async def caller(call, said):
    """It has no model, and the name of a variable in the test."""
    call.state["turns"] = call.state.get("turns", 0) + 1
    yield f"Turn {call.state['turns']} had {len(said)} letters, if I have counted them well."
