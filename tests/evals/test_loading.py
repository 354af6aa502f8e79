"""Files of scenarios, as people type them."""

import json
from pathlib import Path

import pytest

from offhook.core.errors import OffhookError
from offhook.evals.loading import load

LINES = ["yes", "no", "007", "10:30", "1.50", "null", "2026-01-02", "1e3", "off", "Café, s'il"]
TYPED = "scenarios:\n  - name: 1\n    caller:\n" + "".join(f"      - {line}\n" for line in LINES)
START = "scenarios:\n  - name: A\n    caller:\n      - Hi\n"


@pytest.fixture
def read(tmp_path):
    def read(data, name="calls.yaml", **overrides):
        (tmp_path / name).write_bytes(data if isinstance(data, bytes) else data.encode())
        return load(tmp_path / name, **overrides)

    return read


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_unquoted_lines_stay_as_they_were_typed(read, encoding, line_end):
    (scenario,) = read(TYPED.replace("\n", line_end).encode(encoding)).scenarios
    assert [step.say for step in scenario.caller] == LINES


def test_json_may_have_tabs_and_escapes(read):
    data = {"repeat": 2, "scenarios": [{"name": "A", "audio": True, "caller": ["Hi 😀", 7]}]}
    (scenario,) = read(json.dumps(data, indent="\t"), "calls.json").scenarios
    assert [step.say for step in scenario.caller] == ["Hi 😀", "7"]
    assert (scenario.repeat, scenario.audio) == (2, True)


def test_a_scenario_s_options_beat_the_file_s_and_flags_beat_both(read, tmp_path):
    text = "agent: a.py:b\nrepeat: 3\npass_rate: 80%\nmetadata: {a: 1, b: 2}\n" + START
    suite = read(text + "    repeat: 5\n    metadata: {b: +03}\n")
    (scenario,) = suite.scenarios
    assert (scenario.repeat, scenario.pass_rate) == (5, 0.8)
    assert scenario.metadata == {"a": "1", "b": "+03"}
    assert suite.agent == f"{tmp_path / 'a.py'}:b"
    assert read(text + "    repeat: 5\n", repeat=7).scenarios[0].repeat == 7


def test_scenarios_can_share_parts(read):
    text = "scenarios:\n  - &a {name: A, caller: Hi, repeat: 2}\n  - <<: *a\n    name: B\n"
    assert [(each.name, each.repeat) for each in read(text).scenarios] == [("A", 2), ("B", 2)]


@pytest.mark.parametrize(
    ("more", "line", "says"),
    [
        ("    expct: {}\n", 5, 'unknown key "expct"; did you mean expect?'),
        ("    expect:\n      said: a\n      caled: b\n", 7, "did you mean called?"),
        ("    expect:\n      said: a\n      said: b\n", 7, "said was already given on line 6"),
        ("    expect:\n", 5, "expect must be keys with values"),
        ("    expect:\n      said:\n", 6, "said is empty"),
        ("    expect:\n      said: /(/\n", 6, "not a regular expression"),
        ("    expect:\n      not_called: a, b\n", 6, "one tool in each item"),
        ("    expect:\n      transferred: the nurse\n", 6, "must be a number"),
        ("    expect:\n      max_wait: fast\n", 6, "max_wait: Input should be a valid number"),
        ("    expect:\n      max_talk_overs: 0\n", 6, "max_talk_overs needs audio: true"),
        ("    expect:\n      said: [$2,500]\n", 6, "the comma after $2 would split it"),
        ("    pass_rate: 80\n", 5, "pass_rate"),
        ("    replay: .\n", 2, "either caller or replay"),
        ("      - My name: Ada\n", 5, "put it in quotes"),
        ("      - say: My name: Ada\n", 5, "in quotes"),
        ("      - I live at #4\n", 5, "#4 would be a comment"),
        ("      - !loudly Hello\n", 5, "put it in quotes"),
        ("      - [coughs]\n", 5, "caller must be"),
        ('      - "Hello\n      - there\n', 5, "quotes"),
        ("      - press: #\n", 5, "keys in quotes"),
        ("      - press: *9\n", 5, "in quotes"),
        ("      - say: Hi\n        expect: {said: a}\n", 5, "begin each with a dash"),
        ("      - play: lost.wav\n", 5, "there is no"),
        ("\t- Hello\n", 5, "not tabs"),
        ("      - Caf\udce9\n", 5, "save the file as UTF-8"),
        ("  - name: A\n    caller: Hi\n", 5, 'two scenarios are named "A"'),
        ("  - caller: Hi\n", 5, "name is missing"),
        ("  - name: B\n    caller:\n      gaol: Tea\n", 7, "did you mean goal?"),
        ("---\nrepeat: 2\n", 5, "only one"),
    ],
)
def test_a_mistake_is_one_line_with_its_place(read, more, line, says):
    with pytest.raises(OffhookError) as raised:
        read((START + more).encode(errors="surrogateescape"))
    message = str(raised.value)
    assert f"calls.yaml, line {line}: " in message and says in message and "\n" not in message


@pytest.mark.parametrize(
    ("text", "says"), [("# later\n", "is empty"), ("- a\n", "the file must"), ("&a [*a]", "deeply")]
)
def test_a_file_that_holds_no_scenarios_is_refused(read, text, says):
    with pytest.raises(OffhookError, match=says):
        read(text)


def test_the_example_loads():
    suite = load(Path(__file__).parents[2] / "examples" / "barista.eval.yaml")
    assert Path(suite.agent.removesuffix(":barista")).is_file() and len(suite.scenarios) == 3
