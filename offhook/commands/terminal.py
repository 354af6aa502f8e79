"""The lines of `offhook chat`: what a person types, and what the call does."""

import json
import sys

from offhook.core.events import Event
from offhook.core.observer import CallObserver

_PROMPT = "you: "


class Terminal(CallObserver):
    def __init__(self) -> None:
        self.failed = False
        self._interactive = sys.stdin.isatty() and sys.stdout.isatty()
        # Unbuffered, since Python aborts at exit if a thread is still waiting in a buffered read.
        self._input = open(sys.stdin.fileno(), "rb", 0, closefd=False)  # noqa: SIM115
        self._prompting = False
        self._words = ""

    def read(self) -> str | None:
        """Blocks until there is a line. It is None at the end of the input."""
        line = self._input.readline()
        return line.decode(sys.stdin.encoding, "replace").strip() if line else None

    def prompt(self) -> None:
        self._show_words()
        if self._interactive and not self._prompting:
            print(_PROMPT, end="", flush=True)
            self._prompting = True

    def entered(self, line: str | None) -> None:
        """Piped input is echoed, so that the output reads as a whole conversation."""
        if line is not None:
            self._prompting = False
        if line and not self._interactive:
            self._show(_PROMPT + line)

    def note(self, event: Event) -> None:
        match event:
            case {"type": "word", "text": text}:
                self._words += text
            case {"type": "reply" | "interruption"}:
                self._show_words()
            case {"type": "tool_call", "name": name, "arguments": arguments}:
                self._show(f"  tool: {name}({arguments})")
            case {"type": "tool_result", "name": name, "result": result}:
                self._show(f"  result of {name}: {result}")
            case {"type": "app", "data": data}:
                self._show(f"  sent: {json.dumps(data, ensure_ascii=False)}")
            case {"type": "error", "message": message}:
                self.failed = True
                self._show(f"  error: {message}")
            case {"type": "failure"}:  # also after the hang-up, when no `error` is sent
                self.failed = True
            case {"type": "hangup", "reason": reason}:
                self._show(f"  call ended: {reason}")

    def _show_words(self) -> None:
        if self._words:
            self._show()

    def _show(self, line: str = "") -> None:
        """The agent's words so far go first."""
        words, self._words = self._words.strip(), ""
        if self._prompting:
            print()
            self._prompting = False
        for each in filter(None, (words and f"agent: {words}", line)):
            print(each, flush=True)
