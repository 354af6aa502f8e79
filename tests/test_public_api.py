"""What programs may rely on. A name may be added here, and never removed."""

import offhook
import offhook.testing
from offhook.core.settings import Settings, flag
from scripts import reference

NAMES = {
    offhook: """App AudioDelta BackendError Call Capabilities ChatAgent ChatModel CumulativeVoice
    Dialled Digits Email EngineSpec MCPTools NoAnswer OffhookError PhoneNumber Recogniser
    RecogniserOptions RecogniserStream Rejected SpeechAgent Spelling Splitter Synthesizer TimedWord
    Tokens ToolCall Transcriber Transcript Transcription TurnModel TurnOptions TurnSoFar Utterances
    VoiceOptions Word create_app cumulative dial serve speculative""",
    offhook.testing: """Conversation ScriptedCaller ScriptedChat check_chat_model check_recogniser
    check_synthesizer check_transcriber tool_call""",
}


def test_the_exported_names_load_and_are_described():
    page = reference.PAGE.read_text(encoding="utf-8")
    for module, names in NAMES.items():
        assert sorted(module.__all__) == names.split()
        for name in module.__all__:
            assert getattr(module, name)
            assert f"`{name}`" in page
            summary = reference.summary(module, name)
            assert summary and not summary.startswith(f"{name}("), f"{name} needs a docstring"


def test_every_flag_is_in_the_reference():
    page = reference.PAGE.read_text(encoding="utf-8").replace("--no-", "--")
    assert not [name for name in Settings.model_fields if f"- `{flag(name)}`" not in page]


def test_the_reference_is_current():
    page = reference.PAGE.read_text(encoding="utf-8")
    assert page == reference.render(), "run `python -m scripts.reference`"
