"""Messages to tokens: the model's chat template, and what to forget when they do not fit."""

import re
from collections.abc import Sequence
from datetime import datetime
from typing import Any, NoReturn

from jinja2 import TemplateError
from jinja2.sandbox import ImmutableSandboxedEnvironment
from tokenizers import Tokenizer

from offhook.core.chat import Message
from offhook.core.errors import BackendError, Failure, OffhookError
from offhook.engines.hub import fetch, fetch_json
from offhook.llm.dialect import Dialect, Quirk
from offhook.llm.request import CALL_BEGINS, build_request

_SEAM = "\ufdd0"  # a noncharacter: the text on each side of it is tokenised apart
_MARKUP = 6  # about the tokens that a template puts round a message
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
        self._template = ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
        ).from_string(source, names)
        self._takes_greeting = self._takes("system", "assistant", "user")
        quirks = Quirk(0) if self._takes("system", "user") else Quirk.NO_SYSTEM_ROLE
        self._dialect = Dialect(quirks=quirks | Quirk.CALLS_AS_TEXT)

        tokenizer = Tokenizer.from_file(fetch(model, "tokenizer.json"))
        tokenizer.truncation = tokenizer.padding = None
        self.tokenizer = tokenizer.compile()
        self.special = {n: t.content for n, t in self.tokenizer.added_tokens.items() if t.special}
        self.digits = {n for text, n in self.tokenizer.get_vocab().items() if text.isdecimal()}
        self._spelled = re.compile(f"(?={'|'.join(map(re.escape, self.special.values()))})(.)")

    def encode(self, messages: Sequence[Message], reply: bool = True) -> tuple[list[int], int]:
        """The prompt, and how many of its tokens the same call's next request will share."""
        messages = self._shaped(messages, reply)
        turns = self._fit([m | {"content": self._plain(m["content"])} for m in messages])
        tokens = self._render(turns, reply)
        asked = [n for n, turn in enumerate(turns) if turn["role"] == "user"]
        if reply and len(asked) > 1:  # the last words may be said again at greater length
            return tokens, len(self._render(turns[: asked[-1]], reply=False))
        return tokens, len(tokens)

    def begun(self, messages: Sequence[Message]) -> tuple[list[int], int]:
        """Like `encode`, up to the last message's last word, which a recogniser may yet change."""
        *earlier, last = messages
        said = last["content"].rpartition(" ")[0]

        def ending(word: str) -> tuple[list[int], int]:
            return self.encode([*earlier, last | {"content": f"{said} {word}".lstrip()}])

        (tokens, settled), (other, _) = ending("a"), ending("the")
        shared = next(
            n for n, pair in enumerate(zip(tokens, other, strict=False)) if len({*pair}) > 1
        )
        return tokens[:shared], min(settled, shared - len(self._tokens(self._plain(said))))

    def _shaped(self, messages: Sequence[Message], reply: bool) -> list[Message]:
        """As for a strict service, but with no opening line that this template can do without."""
        shaped: list[Message] = build_request(messages, (), self._dialect)["messages"]
        if self._takes_greeting and (not reply or len(shaped) > 2):
            return [message for message in shaped if message["content"] != CALL_BEGINS]
        return shaped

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

    def _fit(self, turns: list[Message]) -> list[Message]:
        """Keep the instructions and the newest turns.

        Cuts are rare and deep, and fall in the same places as a conversation grows, so that the
        turns between two cuts find their history in the cache.
        """
        head = 1 if turns and turns[0]["role"] == "system" else 0
        sizes = [len(self._tokens(turn["content"])) + _MARKUP for turn in turns]
        room = self._room - sum(sizes[:head])
        if room < _TURN:
            raise BackendError(
                f"the instructions are over the embedded chat model's {self._room - _TURN} tokens;"
                " shorten them or use --llm-url"
            )
        first, size = head, 0
        for n in range(head, len(turns)):
            size += sizes[n]
            if size > (room if turns[n]["role"] == "user" else room - _TURN):
                while first < n and (size > _KEPT or turns[first]["role"] != "user"):
                    size -= sizes[first]
                    first += 1
        kept = turns[:head] + turns[first:]
        if size > room:  # one enormous message: its end is what wants an answer
            end = self._tokens(kept[-1]["content"])[-_KEPT:]
            kept[-1]["content"] = self._plain(self.tokenizer.decode(end))
        return kept

    def _render(self, turns: list[Message], reply: bool) -> list[int]:
        try:
            text = self._template.render(messages=turns, add_generation_prompt=reply)
        except TemplateError as error:
            raise BackendError("the chat template refused the messages", str(error)) from error
        return self._tokens(text)

    def _tokens(self, text: str) -> list[int]:
        pieces = (self.tokenizer.encode(p, add_special_tokens=False) for p in text.split(_SEAM))
        return [token for piece in pieces for token in piece.ids]


def _refuse(message: str) -> NoReturn:
    raise TemplateError(message)
