"""Tool calls that are always well formed: llguidance allows only tokens that fit a schema."""

import json
import secrets
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from llguidance import LLMatcher, LLTokenizer

from offhook.core.chat import ToolCall
from offhook.core.errors import BackendError
from offhook.llm.schemas import portable

_STYLE = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}


class CallGrammars:
    def __init__(self, tokenizer: Path, vocabulary: int, end: int) -> None:
        self._file, self._vocabulary, self._end = tokenizer, vocabulary, end

    @cached_property
    def tokenizer(self) -> LLTokenizer:
        """It takes up to a second to build, and an agent without tools never needs it."""
        return LLTokenizer(self._file.read_text(encoding="utf-8"), self._vocabulary, self._end)

    def begin(self, tools: Sequence[dict[str, Any]]) -> "WrittenCall":
        return WrittenCall(self.tokenizer, tools)


class WrittenCall:
    """The JSON of one call, as it is written."""

    def __init__(self, tokenizer: LLTokenizer, tools: Sequence[dict[str, Any]]) -> None:
        choices, rules = [], []
        for n, tool in enumerate(tools):
            function = portable(tool)["function"]
            schema = {"type": "object", "additionalProperties": False}
            schema |= function.get("parameters") or {}
            opening = f'{{"name": {json.dumps(function["name"])}, "arguments": '
            choices.append(f"{json.dumps(opening)} arguments{n}")
            guidance = {"x-guidance": _STYLE | {"lenient": True}}
            rules.append(f"arguments{n}: %json {json.dumps(schema | guidance)}")
        grammar = "\n".join([f'start: "\\n" ({" | ".join(choices)}) "}}"', *rules])
        self._tokenizer, self._tokens = tokenizer, list[int]()
        self._matcher = LLMatcher(tokenizer, grammar, log_level=0)

    @property
    def done(self) -> bool:
        return self._matcher.is_accepting()

    def choose(self, scores: np.ndarray) -> list[int]:
        """The likeliest token that fits, and those that must follow it."""
        allowed = np.frombuffer(self._matcher.compute_logit_bias(), np.uint8)[: len(scores)]
        token = int(np.where(allowed, scores, -np.inf).argmax())
        self._take([token])
        return [token, *self.forced()]

    def forced(self) -> list[int]:
        """Tokens that leave no choice. The model reads them in one step, and writes none."""
        return self._take(self._matcher.compute_ff_tokens())

    def result(self) -> ToolCall:
        call = json.loads(self._tokenizer.decode_str(self._tokens), strict=False)
        arguments = json.dumps(call["arguments"], ensure_ascii=False)
        return ToolCall(secrets.token_hex(5)[:9], call["name"], arguments)

    def _take(self, tokens: list[int]) -> list[int]:
        self._matcher.consume_tokens(tokens)
        if self._matcher.is_error():
            cause = self._matcher.get_error().splitlines()[0]
            raise BackendError("the embedded chat model cannot follow a tool's schema", cause)
        self._tokens += tokens
        return tokens
