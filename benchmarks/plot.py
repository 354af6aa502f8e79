"""The wait against the number of calls, as a small SVG."""

import math
from collections.abc import Mapping, Sequence
from html import escape

from benchmarks.crowd import Step
from benchmarks.load import held

_LEFT, _RIGHT, _TOP, _BOTTOM = 50, 430, 34, 250
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7")
_HIGHEST = 5  # seconds; a longer wait, or none, is drawn at the top


def svg(lines: Mapping[str, Sequence[Step]]) -> str:
    """A filled point is a crowd that was held."""
    steps = [step for line in lines.values() for step in line]
    doublings = max(1, math.ceil(math.log2(max(step.calls for step in steps))))
    top = math.ceil(min(_HIGHEST, max(step.p95 for step in steps)))

    def x(calls: int) -> int:
        return round(_LEFT + (_RIGHT - _LEFT) * math.log2(calls) / doublings)

    def y(seconds: float) -> int:
        return round(_BOTTOM - (_BOTTOM - _TOP) * min(seconds, top) / top)

    parts = [
        '<rect width="640" height="296" fill="white"/>',
        _text(_LEFT, 18, "p95 wait (hollow: not held)"),
        _text((_LEFT + _RIGHT) // 2, _BOTTOM + 36, "calls at once", "middle"),
    ]
    for second in range(top + 1):
        parts.append(f'<path d="M{_LEFT} {y(second)}H{_RIGHT}" stroke="#ddd"/>')
        parts.append(_text(_LEFT - 10, y(second) + 4, f"{second} s", "end"))
    parts += [_text(x(2**n), _BOTTOM + 18, str(2**n), "middle") for n in range(doublings + 1)]
    for n, (name, line) in enumerate(lines.items()):
        colour = _COLOURS[n % len(_COLOURS)]
        points = " ".join(f"{x(step.calls)},{y(step.p95)}" for step in line)
        parts.append(f'<g stroke="{colour}" stroke-width="2">')
        parts.append(f'<polyline points="{points}" fill="none"/>')
        for step in line:
            fill = colour if held(step, line[0]) else "white"
            parts.append(f'<circle cx="{x(step.calls)}" cy="{y(step.p95)}" r="4" fill="{fill}"/>')
        parts.append(f'<path d="M{_RIGHT + 20} {_TOP + 20 * n}h16"/></g>')
        parts.append(_text(_RIGHT + 42, _TOP + 20 * n + 4, name))
    head = 'xmlns="http://www.w3.org/2000/svg" viewBox="0 0 640 296" font-family="sans-serif"'
    return "\n".join([f'<svg {head} font-size="12">', *parts, "</svg>\n"])


def _text(x: int, y: int, text: str, anchor: str = "start") -> str:
    return f'<text x="{x}" y="{y}" text-anchor="{anchor}">{escape(text)}</text>'
