"""Messages to tokens: the model's chat template, and what to forget when they do not fit."""

import json
import re
from collections.abc import Sequence
from datetime import datetime
from functools import partial
from typing import Any, NoReturn

from jinja2 import TemplateError
from jinja2.sandbox import ImmutableSandboxedEnvironment
from tokenizers import Tokenizer

from offhook.core.chat import Message
from offhook.core.errors import BackendError, Failure, OffhookError
from offhook.core.validation import read_json
from offhook.engines.hub import fetch, fetch_json
from offhook.llm.dialect import Dialect, Quirk
from offhook.llm.request import CALL_BEGINS, build_request

OPENING = "<tool_call>"
"""Then JSON. A model that was trained on another form is told of this one."""
_SEAM = "\ufdd0"  # a noncharacter: the text on each side of it is tokenised apart
_MARKUP = 6  # about the tokens that a template puts round a message
_ABOUT_TOOLS = 130  # the same, round the tools that it offers
_KEPT = 256  # tokens of history left by a cut. They are read again, so they are few
_TURN = 384  # tokens held free for the newest message: over a minute of speech


class Prompter:
    def __init__(self, model: str, room: int) -> None:
        """`room` is the most tokens that a prompt may hold."""
        self._room = room
        config = fetch_json(model, "tokenizer_config.json")
        try:
            source = config.get("chat_template")
            source = source or fetch(model, "chat_template.jinja").read_text(encoding="utf-8")
        except OffhookError:
            raise Failure(f"{model} has no chat template; use an instruct model") from None
        names = {
            name: token["content"] if isinstance(token, dict) else token
            for name, token in config.items()
            if name.endswith("_token")
        }
        names |= {"raise_exception": _refuse, "strftime_now": lambda f: datetime.now().strftime(f)}
        environment = ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
        )
        environment.filters["tojson"] = partial(json.dumps, ensure_ascii=False)
        self._template = environment.from_string(source, names | {"enable_thinking": False})
        self._takes_greeting = self._takes("system", "assistant", "user")
        quirks = Quirk(0) if self._takes("system", "user") else Quirk.NO_SYSTEM_ROLE
        own_tools = Quirk.CALLS_NEED_TOOLS if self._writes_calls() else Quirk.TOOLS_IN_PROMPT
        self._dialect = Dialect(quirks=quirks | own_tools)

        try:
            self.tokenizer = Tokenizer.from_file(str(fetch(model, "tokenizer.json")))
        except Exception as error:  # tokenizers raises nothing narrower
            raise ValueError(f"tokenizer.json: {error}") from error
        self.tokenizer.no_truncation()
        self.tokenizer.no_padding()
        added = self.tokenizer.get_added_tokens_decoder()
        self.special = {n: token.content for n, token in added.items() if token.special}
        self.ends = {n for n, text in self.special.items() if text != OPENING}
        self.opening = self._tokens(OPENING)
        self.digits = {n for text, n in self.tokenizer.get_vocab().items() if text.isdecimal()}
        tags = [t.content for t in added.values() if t.special or t.content.startswith("<")]
        self._spelled = re.compile(f"(?={'|'.join(map(re.escape, tags))})(.)")

    def encode(
        self, messages: Sequence[Message], tools: Sequence[Message] = (), *, reply: bool = True
    ) -> tuple[list[int], int]:
        """The prompt, and how many of its tokens the same call's next request will share."""
        request = build_request(list(map(self._clipped, messages)), tools, self._dialect)
        turns, offered = request["messages"], request.get("tools")
        if self._takes_greeting and (not reply or len(turns) > 2):  # it needs no opening line
            turns = [turn for turn in turns if turn["content"] != CALL_BEGINS]
        described = self._size(offered) + _ABOUT_TOOLS if offered else 0
        turns = self._fit([self._for_template(turn) for turn in turns], self._room - described)
        tokens = self._render(turns, offered, reply)
        if len(tokens) > self._room:
            raise BackendError("one turn's tool calls are too long for the embedded chat model")
        asked = [n for n, turn in enumerate(turns) if turn["role"] == "user"]
        if reply and len(asked) > 1:  # the last words may be said again at greater length
            return tokens, len(self._render(turns[: asked[-1]], offered, reply=False))
        return tokens, len(tokens)

    def begun(
        self, messages: Sequence[Message], tools: Sequence[Message] = ()
    ) -> tuple[list[int], int]:
        """Like `encode`, up to the last message's last word, which a recogniser may yet change."""
        *earlier, last = messages
        said = last["content"].rpartition(" ")[0]

        def ending(word: str) -> tuple[list[int], int]:
            return self.encode([*earlier, last | {"content": f"{said} {word}".lstrip()}], tools)

        (tokens, settled), (other, _) = ending("a"), ending("the")
        shared = next(
            n for n, pair in enumerate(zip(tokens, other, strict=False)) if len({*pair}) > 1
        )
        return tokens[:shared], min(settled, shared - len(self._tokens(self._plain(said))))

    def _clipped(self, message: Message) -> Message:
        """A tool's result may not push out the question that it answers."""
        if message.get("role") != "tool":
            return message
        text = str(message.get("content"))[: 16 * _TURN].encode(errors="replace").decode()
        if len(tokens := self._tokens(text)) <= _TURN:
            return message
        return message | {"content": self.tokenizer.decode(tokens[:_TURN]) + " [...]"}

    def _for_template(self, message: Message) -> Message:
        """Templates take a call's arguments as an object."""
        message["content"] = self._plain(message["content"] or "")
        for call in message.get("tool_calls", ()):
            written = json.dumps(read_json(call["function"]["arguments"]), ensure_ascii=False)
            call["function"]["arguments"] = json.loads(self._spelled.sub(rf"\1{_SEAM}", written))
        return message

    def _writes_calls(self) -> bool:
        """Whether the template offers tools, and shows a call as `OPENING` and JSON."""
        tool = {"name": "listed", "description": "A tool.", "parameters": {"properties": {}}}
        call = {"id": "123456789", "type": "function", "function": {"name": "f", "arguments": {}}}
        turns: list[Message] = [{"role": "user", "content": "Hi"}]
        turns.append({"role": "assistant", "content": "", "tool_calls": [call]})
        try:
            text = self._template.render(messages=turns, tools=[{"function": tool}])
        except (TemplateError, TypeError):
            return False
        return "listed" in text and bool(re.search(OPENING + r'\s*\{"name": "f"', text))

    def _takes(self, *roles: str) -> bool:
        try:
            self._template.render(messages=[{"role": role, "content": "Hi"} for role in roles])
        except TemplateError:
            return False
        return True

    def _plain(self, content: str | list[dict[str, Any]]) -> str:
        """A message's text, with a seam inside anything that spells a special token."""
        if not isinstance(content, str):
            content = " ".join(part.get("text", "") for part in content)
        return self._spelled.sub(rf"\1{_SEAM}", content[-16 * self._room :])

    def _fit(self, turns: list[Message], room: int) -> list[Message]:
        """Keep the instructions and the newest turns.

        Cuts are rare and deep, and fall in the same places as a conversation grows, so that the
        turns between two cuts find their history in the cache.
        """
        head = 1 if turns and turns[0]["role"] == "system" else 0
        sizes = [len(self._tokens(turn["content"])) + _MARKUP for turn in turns]
        room -= sum(sizes[:head])
        if room < _TURN:
            raise BackendError(
                "the instructions and tools are over the embedded chat model's "
                f"{self._room - _TURN} tokens; shorten them or use --llm-url"
            )
        first, asked, size = head, head, 0
        for n in range(head, len(turns)):
            calls, role = turns[n].get("tool_calls"), turns[n]["role"]
            sizes[n] += self._size(calls) if calls else 0
            size, asked = size + sizes[n], n if role == "user" else asked
            if size > (room - _TURN if role == "assistant" and not calls else room):
                last = asked if calls or role == "tool" else n  # a result needs its question
                while first < last and (size > _KEPT or turns[first]["role"] != "user"):
                    size -= sizes[first]
                    first += 1
        kept = turns[:head] + turns[first:]
        if size > room:  # one enormous message: its end is what wants an answer
            end = self._tokens(turns[asked]["content"])[-_KEPT:]
            turns[asked]["content"] = self._plain(self.tokenizer.decode(end))
        return kept

    def _render(self, turns: list[Message], tools: object, reply: bool) -> list[int]:
        try:
            text = self._template.render(messages=turns, tools=tools, add_generation_prompt=reply)
        except TemplateError as error:
            raise BackendError("the chat template refused the messages", str(error)) from error
        return self._tokens(text)

    def _size(self, value: object) -> int:
        return len(self._tokens(json.dumps(value)))

    def _tokens(self, text: str) -> list[int]:
        pieces = (self.tokenizer.encode(p, add_special_tokens=False) for p in text.split(_SEAM))
        return [token for piece in pieces for token in piece.ids]


def _refuse(message: str) -> NoReturn:
    raise TemplateError(message)
