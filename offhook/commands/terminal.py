"""The lines of `offhook chat`: what a person types, and what the call does."""

import json
import signal
import sys

from prompt_toolkit import PromptSession
from prompt_toolkit.patch_stdout import patch_stdout

from offhook.core.events import Event
from offhook.core.functions import invoke
from offhook.core.observer import CallObserver

_PROMPT = "you: "


class Terminal(CallObserver):
    def __init__(self) -> None:
        self.failed = False
        self._editor: PromptSession[str] | None = None
        if sys.stdin.isatty() and sys.stdout.isatty():
            self._editor = PromptSession(_PROMPT, interrupt_exception=InterruptedError)
        # Unbuffered, since Python aborts at exit if a thread is still waiting in a buffered read.
        self._input = open(sys.stdin.fileno(), "rb", 0, closefd=False)  # noqa: SIM115
        self._words = ""

    async def read(self) -> str | None:
        """The next line, or None at the end of the input."""
        if not self._editor:
            line = await invoke(self._input.readline)
            return line.decode(sys.stdin.encoding, "replace").strip() if line else None
        try:
            with patch_stdout():  # what the agent says unasked goes above the line being typed
                return (await self._editor.prompt_async(handle_sigint=False)).strip()
        except InterruptedError:  # the editor takes Ctrl-C as a key
            signal.raise_signal(signal.SIGINT)
        except EOFError:
            pass
        return None

    def entered(self, line: str | None) -> None:
        """Piped input is echoed, so that the output reads as a whole conversation."""
        if line and not self._editor:
            self._show(_PROMPT + line)

    def note(self, event: Event) -> None:
        match event:
            case {"type": "word", "text": text}:
                self._words += text
            case {"type": "reply" | "interruption"}:
                self.show_words()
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

    def show_words(self) -> None:
        if self._words:
            self._show()

    def _show(self, line: str = "") -> None:
        """The agent's words so far go first."""
        words, self._words = self._words.strip(), ""
        for each in filter(None, (words and f"agent: {words}", line)):
            print(each, flush=True)
