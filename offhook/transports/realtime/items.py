"""The conversation's items. Each stands for some messages of the call's own history."""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass, field

from offhook.core.call import MAX_MESSAGES, remove_messages
from offhook.core.chat import Message, ToolCall
from offhook.transports.realtime.requests import CallItem, MessageItem, OutputItem
from offhook.transports.realtime.wire import Fault, Json, Send, new_id

MAX_CREATED = 4_000_000  # characters in the items that a client has made
NO_OUTPUT = "Still running."


@dataclass(eq=False)
class Item:
    body: Json
    messages: list[Message] = field(default_factory=list)
    size: int = 0
    seconds: float = 0.0
    """Of the audio sent."""
    kept: float = math.inf
    """The seconds at which it was truncated."""
    cut: Callable[[float], str] | None = None
    """Keeps in the history the words that so many seconds of its audio hold, and returns them."""
    result: Message | None = None
    """For a function's output, the message that it filled in."""

    @property
    def id(self) -> str:
        return str(self.body["id"])


def item_of(type: str, id: str | None = None, status: str = "completed", **fields: object) -> Item:
    id = id or new_id("item")
    return Item({"id": id, "object": "realtime.item", "type": type, "status": status, **fields})


def call_item(call: ToolCall, call_id: str, id: str | None = None) -> Item:
    """`call_id` is what the client knows it by.

    Chat models want a result straight after each call, so one stands in until it comes.
    """
    item = item_of("function_call", id, call_id=call_id, name=call.name, arguments=call.arguments)
    item.messages = [
        {"role": "assistant", "content": None, "tool_calls": [call.as_json()]},
        {"role": "tool", "tool_call_id": call.id, "content": NO_OUTPUT},
    ]
    return item


class Items:
    def __init__(self, history: list[Message], send: Send) -> None:
        self.id = new_id("conv")
        self._history = history
        self._send = send
        self._items: list[Item] = []

    @property
    def last_id(self) -> str | None:
        return self._items[-1].id if self._items else None

    @property
    def awaits_output(self) -> bool:
        """Whether the conversation ends in function calls, and one has no output yet."""
        last = itertools.takewhile(lambda item: "call_id" in item.body, reversed(self._items))
        return any(item.messages and item.messages[1]["content"] == NO_OUTPUT for item in last)

    def find(self, id: str, action: str, param: str = "item_id") -> Item:
        if item := next((item for item in reversed(self._items) if item.id == id), None):
            return item
        raise Fault(f"item_{action}_invalid_item_id", f"there is no item {id!r}", param)

    def add(self, item: Item, index: int | None = None) -> None:
        self._items.insert(len(self._items) if index is None else index, item)
        self.place(item)
        self._announce("conversation.item.added", item)
        if len(self._items) > MAX_MESSAGES // 2:
            self.delete(next(old for old in self._items if old is not item))

    def done(self, item: Item) -> None:
        self._announce("conversation.item.done", item)

    def place(self, item: Item) -> None:
        """See that its messages are in the history, before those of the items after it."""
        if item not in self._items:
            return
        after = self._items[self._items.index(item) + 1 :]
        later = {id(message) for each in after for message in each.messages}
        remove_messages(self._history, item.messages)
        spots = (n for n, message in enumerate(self._history) if id(message) in later)
        spot = next(spots, len(self._history))
        self._history[spot:spot] = item.messages

    def create(self, given: MessageItem | CallItem | OutputItem, after: str | None) -> None:
        if any(item.id == given.id for item in self._items):
            why = f"there is already an item {given.id!r}"
            raise Fault("item_create_duplicate_item_id", why, "item.id")
        index = None if after is None else 0
        if after not in (None, "root"):
            index = self._items.index(self.find(str(after), "create", "previous_item_id")) + 1
        size = len(given.model_dump_json())
        if size + sum(item.size for item in self._items) > MAX_CREATED:
            raise Fault("conversation_full", f"items may have {MAX_CREATED:,} characters in all")
        match given:
            case MessageItem():
                item = item_of(**given.model_dump(exclude={"object"}))
                text = "\n".join(part.text for part in given.content)
                item.messages = [{"role": given.role, "content": text}]
            case CallItem():
                call = ToolCall(given.call_id or new_id("call"), given.name, given.arguments)
                item = call_item(call, call.id, given.id)
            case OutputItem():
                item = item_of(**given.model_dump(exclude={"object"}))
                item.result = self._awaited(given.call_id)
                item.result["content"] = given.output
        item.size = size
        self.add(item, index)
        self.done(item)

    def delete(self, item: Item) -> None:
        self._items.remove(item)
        remove_messages(self._history, item.messages)
        if item.result:
            item.result["content"] = NO_OUTPUT
        self._send("conversation.item.deleted", item_id=item.id)

    def truncate(self, item: Item, seconds: float) -> None:
        """It can only get shorter."""
        assert item.cut
        item.kept = min(item.kept, seconds)
        item.body["content"] = [{"type": "output_audio", "transcript": item.cut(item.kept)}]
        self.place(item)

    def _awaited(self, call_id: str) -> Message:
        for item in reversed(self._items):
            if item.body.get("call_id") == call_id and item.messages:
                if any(other.result is item.messages[1] for other in self._items):
                    raise Fault("invalid_value", "that call already has its output", "item.call_id")
                return item.messages[1]
        raise Fault("invalid_value", f"there is no function call {call_id!r}", "item.call_id")

    def _announce(self, type: str, item: Item) -> None:
        index = self._items.index(item) if item in self._items else 0
        self._send(
            type, item=item.body, previous_item_id=self._items[index - 1].id if index else None
        )
