import math
from typing import Literal

import pytest
from pydantic import BaseModel, ValidationError

from offhook.core.validation import problems, read_json, read_object


@pytest.mark.parametrize("lenient", [False, True])
def test_a_byte_order_mark_is_skipped_and_deep_nesting_refused(lenient):
    for text in ("\ufeff[1]", "\ufeff[1]".encode()):
        assert read_json(text, lenient=lenient) == [1]
    with pytest.raises(ValueError):
        read_json("[" * 100_000, lenient=lenient)


@pytest.mark.parametrize("text", ["NaN", "-Infinity", r'"\ud800"', '"\ud800"', b'"\xff"'])
def test_only_lenient_reading_takes_what_is_not_quite_json(text):
    value = read_json(text, lenient=True)
    assert len(value) == 1 if isinstance(value, str) else not math.isfinite(value)
    with pytest.raises(ValueError):
        read_json(text)


def test_an_object_is_asked_for_by_name():
    assert read_object('{"a": 1}', "the body") == {"a": 1}
    with pytest.raises(ValueError, match=r"^the body is not valid JSON: .*column 1"):
        read_object("{", "the body")
    with pytest.raises(ValueError, match=r"^the body must be a JSON object$"):
        read_object("[]", "the body")


class Voice(BaseModel):
    id: str


class Item(BaseModel):
    voice: str | Voice
    speed: int | Literal["auto"] = 1


class Batch(BaseModel):
    items: list[Item]


def test_each_bad_field_has_one_problem_with_no_union_member_in_its_path():
    given = {"items": [{"voice": {}}, {"voice": 1, "speed": []}]}
    with pytest.raises(ValidationError) as raised:
        Batch.model_validate(given)
    assert list(map(str, problems(raised.value, given))) == [
        "items.0.voice.id: Field required",
        "items.1.voice: Input should be a valid string",
        "items.1.speed: Input should be 'auto'",
    ]
