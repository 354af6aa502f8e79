"""Chooses a reply's tokens: short speech that does not loop, and perhaps one tool call."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from tokenizers.decoders import DecodeStream

from offhook.core.chat import RequiredTool, ToolCall
from offhook.core.errors import BackendError
from offhook.llm.embedded.calls import CallGrammars, WrittenCall
from offhook.llm.embedded.prompt import OPENING, Prompter

SOFT_CAP = 32  # tokens, after which speech stops at the end of a sentence
HARD_CAP = 120
MOST_TOKENS = 256  # with a tool call
_PENALTY = 1.5  # off the logit of a token, for each time after its first that the reply holds it
LOOP = 6  # no run of this many tokens comes twice in a reply
_SENTENCE_END = re.compile(r"""[.!?…。！？।؟]["'”’)]*$""")
_NOT_AN_END = re.compile(r"(\b[A-Z][a-z]{0,2}|\.[a-z]|(^|\n)\d+)\.$")  # Dr., p.m., a list's 2.
_MARKUP = ("<", "{", "[{", "```")  # a line that starts so is some model's way to begin a call


class Writer:
    def __init__(
        self, prompter: Prompter, grammars: CallGrammars, tools: Sequence[dict[str, Any]]
    ) -> None:
        self.tokens: list[int] = []
        self.ended = False
        self._prompter, self._grammars, self._tools = prompter, grammars, tools
        self._decoder, self._text = DecodeStream(skip_special_tokens=False), ""
        self._call: WrittenCall | None = None
        if any(isinstance(tool, RequiredTool) for tool in tools):
            self._begin_call()

    def write(self, scores: np.ndarray) -> str | ToolCall:
        """Add to `tokens`, given the scores of the next one. The text may be empty."""
        if not self._call:
            if said := self._speak(scores):
                return said
        elif not self._call.done:  # one tool with no arguments leaves nothing to choose
            self.tokens += self._call.choose(scores)
        if self._call and self._call.done:
            self.ended = True
            return self._call.result()
        if len(self.tokens) >= MOST_TOKENS:
            raise BackendError(f"the embedded chat model's tool call ran over {MOST_TOKENS} tokens")
        return ""

    def _speak(self, scores: np.ndarray) -> str:
        prompter = self._prompter
        if not self.tokens:  # a caller is never answered with nothing
            scores[list(prompter.ends)] = -np.inf
        token = choose(scores, self.tokens, prompter.digits)
        delta = (
            "" if token in prompter.ends else self._decoder.step(prompter.tokenizer, token) or ""
        )
        new_line = not self._text.rpartition("\n")[2].strip()
        if self._tools and (OPENING in delta or (new_line and delta.lstrip().startswith(_MARKUP))):
            self._begin_call()
            return ""
        # With tools, a long answer may yet lead up to a call.
        enough = len(self.tokens) >= SOFT_CAP * (2 if self._tools else 1)
        if token in prompter.special or (enough and between_sentences(self._text, delta)):
            self.ended = True
            return ""
        self.tokens.append(token)
        self._text += delta
        self.ended = len(self.tokens) >= HARD_CAP
        return delta

    def _begin_call(self) -> None:
        self._call = self._grammars.begin(self._tools)
        self.tokens += [*self._prompter.opening, *self._call.forced()]


def choose(scores: np.ndarray, reply: list[int], digits: set[int]) -> int:
    tail = reply[1 - LOOP :]
    for n, token in enumerate(reply):
        if token in digits:  # numbers really do repeat, and must be read back as they were
            continue
        if token in reply[:n]:
            scores[token] -= _PENALTY
        if n >= LOOP - 1 and reply[n + 1 - LOOP : n] == tail:
            scores[token] = -np.inf
    return int(scores.argmax())


def between_sentences(text: str, delta: str) -> bool:
    if text.endswith(("。", "！", "？")):
        return True
    ended = _SENTENCE_END.search(text) and not _NOT_AN_END.search(text)
    return bool(ended) and delta[:1].isspace()
