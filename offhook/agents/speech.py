"""An agent that is a speech-to-speech model with instructions and tools."""

from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import aclosing
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from offhook.agents.chat import INSTRUCTIONS, MAX_ROUNDS, ChatAgent, Instructions, recent
from offhook.agents.tools import ToolSource, run_tool
from offhook.core.audio import STT_RATE
from offhook.core.call import Call, ToolRound
from offhook.core.chat import Attachments, Message, Tokens, ToolCall, attachments_of
from offhook.core.errors import BackendError
from offhook.core.observer import ModelRequest
from offhook.core.speech_model import (
    Conversation,
    Entry,
    SpeechModel,
    SpeechSession,
    Utterance,
    Voiced,
)
from offhook.tts.word_times import WORD

_SPEECH = "a speech model"  # whose attachments are the utterances of a message


class SpeechAgent(ChatAgent):
    """A `ChatAgent` whose model hears the caller's audio and answers in its own `voice`.

    `model` is `PROVIDER:MODEL`, or by default the server's --speech-model.
    """

    def __init__(
        self,
        instructions: Instructions = INSTRUCTIONS,
        *,
        model: SpeechModel | str | None = None,
        voice: str | None = None,
        tools: Sequence[Callable[..., Any] | ToolSource] = (),
        filler: str | None = None,
        tool_timeout: float = 30.0,
        max_messages: int = 100,
    ) -> None:
        limits: dict[str, Any] = {"tool_timeout": tool_timeout, "max_messages": max_messages}
        super().__init__(instructions, tools=tools, filler=filler, **limits)
        self.speech_model, self.voice = model, voice

    async def __call__(self, call: Any, said: str) -> AsyncIterator[str | ToolRound | Voiced]:
        tools, (model, session) = await self.tools.list(), await self._session(call)
        schemas, entries = [tool.schema for tool in tools.values()], self._entries(call)
        if said and entries and entries[-1].kind == "assistant":
            entries.pop()  # a filler, said since the question
        if call.said_audio and entries and entries[-1].kind == "user":
            entries[-1] = replace(entries[-1], audio=(audio := np.concatenate(call.said_audio)))
            model.used.seconds += len(audio) / STT_RATE
        for round in range(MAX_ROUNDS):
            asked = Conversation(await self._instructions_for(call), schemas, entries, self.voice)
            calls, utterances = list[ToolCall](), list[Utterance]()
            attachments = Attachments(_SPEECH, {"utterances": utterances})
            used = model.used
            used.requests += 1
            with ModelRequest("chat", tools=list(tools)) as request:
                request.facts |= {"text": "", "tool_calls": []}
                async with aclosing(session.reply(asked)) as reply:
                    async for item in reply:
                        request.answering()
                        if isinstance(item, ToolCall):
                            calls.append(item)
                            named = {"id": item.id, "name": item.name, "arguments": item.arguments}
                            request.facts["tool_calls"].append(named)
                            continue
                        utterances += [item.utterance] * (item.utterance not in utterances)
                        request.facts["text"] += item.text
                        used.seconds += 0 if item.audio is None else len(item.audio) / item.rate
                        yield replace(item, attachments=attachments)
            if not (calls or utterances or round):
                raise BackendError("the speech model answered with nothing")
            if not calls:
                return
            run = partial(run_tool, tools, call)
            yield (done := ToolRound(calls, run, self._filler, self._tool_timeout))
            spoken = (Entry("assistant", each.text, utterance=each) for each in utterances)
            turn = {"role": "assistant", "tool_calls": [each.as_json() for each in calls]}
            entries = [*entries, *spoken, *_entries([turn, *done.results])]
        raise BackendError(f"the speech model asked for tools {MAX_ROUNDS} times without answering")

    async def read_ahead(self, call: Call, words: str) -> None:
        if not words and isinstance(self.instructions, str):  # a function is for requests alone
            asked = Conversation(
                self.instructions, self.tools.known, self._entries(call), self.voice
            )
            await (await self._session(call))[1].prepare(asked)

    def _entries(self, call: Call) -> list[Entry]:
        return list(_entries(recent(call.history, self._max_messages)))

    async def _session(self, call: Any) -> tuple[Any, SpeechSession]:
        model = await call.engines.get("speech_model", self.speech_model)

        def count(tokens: Tokens) -> None:
            for usage in (call.usage, model.used):
                usage.prompt_tokens += tokens.prompt
                usage.completion_tokens += tokens.completion

        if model.engine not in call.sessions:
            call.sessions[model.engine] = model.session(count)
        return model, call.sessions[model.engine]


def _entries(messages: Sequence[Message]) -> Iterator[Entry]:
    names: dict[str, str] = {}
    for message in messages:
        role, content = message["role"], message.get("content") or ""
        text = content if isinstance(content, str) else " ".join(p.get("text", "") for p in content)
        own = attachments_of(message)
        if role == "tool":
            if (id := message["tool_call_id"]) in names:
                yield Entry("result", text, id, names[id])
        elif own and own.service == _SPEECH:
            yield from filter(None, (_heard(each, text) for each in own.message["utterances"]))
        elif text:
            yield Entry(role if role in ("user", "assistant") else "system", text)
        for call in message.get("tool_calls", ()):
            function = call["function"]
            names[call["id"]] = function["name"]
            yield Entry("call", function["arguments"], call["id"], function["name"])


def _heard(utterance: Utterance, message: str) -> Entry | None:
    """As much of an utterance as its message holds, which is what the caller heard."""
    found = list(WORD.finditer(utterance.text))
    words, held = [word[0] for word in found], f" {' '.join(WORD.findall(message))} "
    count = next((n for n in range(len(words), 0, -1) if f" {' '.join(words[:n])} " in held), 0)
    if not count:
        return None
    ends = utterance.word_ends
    cut = None if count == len(words) else min([*ends[count - 1 : count], utterance.seconds])
    text = " ".join(utterance.text[: found[count - 1].end()].split())
    return Entry("assistant", text, utterance=utterance, cut=cut)
