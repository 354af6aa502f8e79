"""Small agents, and views of a `Conversation`, that many tests use."""

import offhook

STORY = "One is first. Two comes after that one. Three is next. Four is last."
APOLOGY = "Sorry, something went wrong. Could you say that again?"


async def teller(call, said):
    yield STORY if "story" in said else "Stopped."


def recording(asked, early):
    """An agent that adds what it is asked to `asked`. If `early`, it may run speculatively."""

    async def agent(call, said):
        asked.append(said)
        yield "Fine."

    return offhook.speculative(agent) if early else agent


def of(caller, kind):
    return [event for event in caller.events if event["type"] == kind]


def contents(caller):
    return [message["content"] for message in caller.call.history]
