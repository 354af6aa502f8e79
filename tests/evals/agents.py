"""The agents that these tests evaluate."""

import asyncio
import contextlib
import datetime
import itertools

import offhook


async def parrot(call, said):
    call.state.setdefault("said", []).append(said)
    yield f"You said {said}"


async def talker(call, said):
    yield "One two three four five six seven eight nine ten eleven twelve."


_turns = itertools.count()


async def fickle(call, said):
    yield "Wrong." if next(_turns) % 4 == 3 else "Right."


async def desk(call, said):
    match said:
        case "nurse":
            yield "One moment. "
            try:
                await call.transfer("+15550111", briefing="It is Ada.")
            except offhook.OffhookError:
                yield "Nobody is free."
        case "cold" | "cold to +15550111":
            with contextlib.suppress(offhook.OffhookError):
                await call.transfer("+15550111")
        case "bye":
            yield "Goodbye."
            call.hang_up()
        case "crash":
            raise KeyError("slot")
        case "slow":
            await asyncio.sleep(0.2)
            yield "At last."
        case "ignored":
            pass
        case "never":
            await asyncio.Event().wait()
        case "pin":
            call.state["pin"] = await call.ask("Your PIN?", offhook.Digits(3), confirm=False)
            yield "Thank you."
        case _:
            yield "It costs $5.00. You can't book now."


def book(call: offhook.Call, day: datetime.date, seats: int = 1) -> str:
    """Book a table."""
    if seats > 8:
        raise offhook.OffhookError("too many")
    call.state["booking"] = {"day": day, "seats": seats, "paid": False, "code": "007"}
    return "Booked."


def crash():
    raise KeyError("slot")


async def abort():
    raise asyncio.CancelledError


async def dawdle():
    await asyncio.Event().wait()


def decline():
    raise offhook.OffhookError("the tool failed to find a table")


async def linger(call: offhook.Call):
    """Lasts until the filler has been heard."""
    while not any(str(each["content"]).endswith(("momento.", "on.")) for each in call.history):
        await asyncio.sleep(0.01)


async def linguist(call, said):
    yield call.language


def on_start(call):
    if call.metadata.get("from") == "spam":
        raise offhook.Rejected("not you")
    call.state |= call.metadata
    call.tts, call.stt = "missing:voice", "missing:recogniser"


def on_app(call, data):
    call.say(f"Got {data['count'] + 1} and {data['code']}.")


booker = offhook.ChatAgent(tools=[book])
clumsy = offhook.ChatAgent(tools=[crash, abort, dawdle, decline], tool_timeout=1)
patient = offhook.ChatAgent(tools=[linger])
casual = offhook.ChatAgent(tools=[linger], filler="Hang on.")
hooked = offhook.App(parrot, on_start=on_start, on_app=on_app)


async def diary(call, said):
    yield str(await call.ask("Which day?", datetime.date))
