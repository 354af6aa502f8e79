"""A tool whose schema uses most of what a chat service may refuse."""

import datetime
import enum
from typing import Annotated, Literal

import pydantic


class Size(enum.Enum):
    SMALL = "small"
    LARGE = "large"


class Item(pydantic.BaseModel):
    title: Literal["tea"]
    size: Size = Size.SMALL
    extras: list["Item"] = []


def order(
    items: list[Item],
    shots: Literal[1, 2],
    tip: Annotated[float, pydantic.Field(gt=0)] | None = None,
    when: datetime.date | None = None,
    notes: dict[str, str] | None = None,
    table: tuple[int, str] = (1, "a"),
    anything: list = (),
):
    """Places an order."""
