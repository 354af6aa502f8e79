"""What programs may rely on. A name may be added here, and never removed."""

import re
from pathlib import Path

import offhook
import offhook.testing
from offhook.core.settings import Settings, flag

ROOT = Path(__file__).parents[1]
MANUAL = "".join(path.read_text() for path in [ROOT / "README.md", *ROOT.glob("docs/*.md")])
NAMES = {
    offhook: """App AudioDelta BackendError Call Capabilities ChatAgent ChatModel CumulativeVoice
    Dialled Digits Email EngineSpec MCPTools NoAnswer OffhookError PhoneNumber Recogniser
    RecogniserOptions RecogniserStream Rejected SpeechAgent Spelling Splitter Synthesizer TimedWord
    Tokens ToolCall Transcriber Transcript Transcription TurnModel TurnOptions TurnSoFar Utterances
    VoiceOptions Word create_app cumulative dial serve speculative""",
    offhook.testing: """Conversation ScriptedCaller ScriptedChat check_chat_model check_recogniser
    check_synthesizer check_transcriber tool_call""",
}


def test_the_exported_names_load_and_are_in_the_manual():
    for module, names in NAMES.items():
        assert sorted(module.__all__) == names.split()
        for name in module.__all__:
            assert getattr(module, name)
            assert f"`{name}`" in (ROOT / "docs/architecture.md").read_text()


def test_every_flag_is_in_the_manual():
    written = set(re.findall(r"--[a-z*-]+", MANUAL.replace("--no-", "--")))
    written |= {flag(name.lower()) for name in re.findall(r"OFFHOOK_(\w+)", MANUAL)}
    written |= {name.replace("*", kind) for name in written for kind in ("llm", "stt", "tts")}
    assert {flag(name) for name in Settings.model_fields} <= written
