"""Cells, rows and tables in Markdown."""

import math
from collections.abc import Iterable

Row = list[str]
NONE = "–"


def ms(seconds: float | None) -> str:
    if seconds == math.inf:
        return "no answer"
    return NONE if seconds is None else f"{seconds * 1000:,.{int(0 < seconds < 0.001)}f} ms"


def row(
    measure: str, ours: str, theirs: str, target: str, met: bool | None, ratio: float | None = None
) -> Row:
    verdict = NONE if met is None else "yes" if met else "**no**"
    return [measure, ours, theirs, NONE if ratio is None else f"{ratio:.2f}", target, verdict]


def table(header: Row, rows: Iterable[Row]) -> str:
    lines = [f"| {' | '.join(cells)} |" for cells in (header, ["---"] * len(header), *rows)]
    return "\n".join(lines) if len(lines) > 2 else ""
