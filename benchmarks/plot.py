"""The benchmark's charts, as small SVGs."""

import math
from collections.abc import Mapping, Sequence
from html import escape

from benchmarks.crowd import Step
from benchmarks.load import held

Point = tuple[float, float]

_LEFT, _RIGHT, _TOP, _BOTTOM = 50, 430, 34, 250
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#999999")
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
    return _document(parts)


def cut_offs(curves: Mapping[str, Sequence[Point]], defaults: Mapping[str, Point]) -> str:
    """A point is a mean wait in seconds and a share of pauses."""

    def place(point: Point) -> tuple[int, int]:
        wait, share = point
        return round(_LEFT + (_RIGHT - _LEFT) * wait / 3), round(_BOTTOM - (_BOTTOM - _TOP) * share)

    parts = [
        _text(_LEFT, 18, "pauses within a turn that are cut off (dot: the default)"),
        _text((_LEFT + _RIGHT) // 2, _BOTTOM + 36, "mean wait at the end of a turn", "middle"),
    ]
    for share in (0, 0.25, 0.5, 0.75, 1):
        parts.append(f'<path d="M{_LEFT} {(y := place((0, share))[1])}H{_RIGHT}" stroke="#ddd"/>')
        parts.append(_text(_LEFT - 10, y + 4, f"{share:.0%}", "end"))
    parts += [_text(place((n / 2, 0))[0], _BOTTOM + 18, f"{n / 2:g} s", "middle") for n in range(7)]
    for n, (name, curve) in enumerate(curves.items()):
        points = " ".join("{},{}".format(*place(point)) for point in curve if point[0] <= 3)
        (x, y), colour = place(defaults[name]), _COLOURS[n]
        parts.append(
            f'<g stroke="{colour}" stroke-width="2"><polyline points="{points}" fill="none"/>'
        )
        parts.append(f'<circle cx="{x}" cy="{y}" r="4" fill="{colour}"/>')
        parts.append(f'<path d="M{_RIGHT + 20} {_TOP + 20 * n}h16"/></g>')
        parts.append(_text(_RIGHT + 42, _TOP + 20 * n + 4, name))
    return _document(parts)


def stages(bars: Mapping[str, Mapping[str, float]]) -> str:
    """Each bar has the seconds of its stages, and last those of the whole wait."""
    left, parts = 170, list[str]()
    scale = 400 / max(sum(bar.values()) - bar["wait"] for bar in bars.values())
    for row, (name, bar) in enumerate(bars.items()):
        x, y = left, 44 + 34 * row
        parts.append(_text(left - 8, y + 16, name, "end"))
        for n, (stage, colour) in enumerate(zip(bar, _COLOURS, strict=False)):
            width = max(0, round(bar[stage] * scale))
            parts.append(f'<path d="M{x} {y}h{width}v24H{x}z" fill="{colour}"/>')
            x += width
            if not row:
                parts.append(f'<path d="M{60 + 92 * n} 12h12v12h-12z" fill="{colour}"/>')
                parts.append(_text(76 + 92 * n, 22, stage))
        parts.append(_text(x + 6, y + 16, f"{bar['wait'] * 1000:,.0f} ms"))
    return _document(parts, 48 + 34 * len(bars))


def _document(parts: list[str], height: int = 296) -> str:
    parts = [f'<rect width="640" height="{height}" fill="white"/>', *parts]
    head = f'xmlns="http://www.w3.org/2000/svg" viewBox="0 0 640 {height}" font-family="sans-serif"'
    return "\n".join([f'<svg {head} font-size="12">', *parts, "</svg>\n"])


def _text(x: int, y: int, text: str, anchor: str = "start") -> str:
    return f'<text x="{x}" y="{y}" text-anchor="{anchor}">{escape(text)}</text>'
