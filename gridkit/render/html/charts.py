"""Charts as inline SVG. The marks stretch with the page, and the labels keep their size."""

from __future__ import annotations

import math
import time

from gridkit.render.html.markup import text

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from typing import Literal

    from gridkit.base.answers import LevelRow, PoolRow, ThroughputRow, WaveRow


_HEIGHT = 1000  # of the drawing, whose width is one for each step
_MOST_TICKS = 5
_TICK_SECONDS = [
    *(minutes * 60 for minutes in (1, 5, 10, 15, 30)),
    *(hours * 3600 for hours in (1, 2, 3, 6, 12, 24, 48, 96, 192)),
]


def throughput_chart(rows: Sequence[ThroughputRow], step: int) -> str:
    stacks = [
        (
            f"{clock(row['time'])}: {row['good_runs']:,} good, {row['bad_runs']:,} bad",
            {"done": row["good_runs"], "failed": row["bad_runs"]},
        )
        for row in rows
    ]
    return _columns("Runs over time", stacks, _time_ticks(rows, step))


def wave_chart(rows: Sequence[WaveRow]) -> str:
    """A column for each wave, with gaps for up to 20 planned waves that have not begun."""
    first, last = rows[0]["wave"], rows[-1]["wave"]
    count = max(last, min(rows[0]["planned"], last + 20)) - first + 1
    stacks = [
        (
            f"Wave {row['wave']}: {row['done']:,} done and {row['failed']:,} failed"
            f" of {row['workunits']:,}",
            {
                "done": row["done"],
                "failed": row["failed"],
                "open": row["workunits"] - row["done"] - row["failed"],
            },
        )
        for row in rows
    ]
    stacks += [("", {})] * (count - len(rows))
    ticks = [((at + 0.5) / count, str(first + at)) for at in range(0, count, -(-count // 10))]
    return _columns("Workunits in each wave", stacks, ticks)


def unsent_chart(rows: Sequence[LevelRow], step: int, pool: PoolRow) -> str:
    """A band from the lowest to the highest level of each step."""
    top = max(pool["max"], *(row["high"] for row in rows)) * 1.15

    def stairs(field: Literal["low", "high"], *, back: bool = False) -> str:
        steps = [
            f"V{_y(row[field], top)}h{-1 if back else 1}" for row in rows[:: -1 if back else 1]
        ]
        return "".join(steps)

    start = f"M0 {_y(rows[0]['high'], top)}{stairs('high')}"
    tips = (f"{clock(row['time'])}: {row['low']:,} to {row['high']:,}" for row in rows)
    marks = (
        f'<path class="under" d="{start}V{_HEIGHT}H0Z"/>'
        f'<path class="band" d="{start}{stairs("low", back=True)}Z"/>'
        + "".join(_tip(at, tip) for at, tip in enumerate(tips))
    )
    # MIN's figure gives way where it would run into another.
    crowded = not 0.08 < pool["min"] / top < pool["max"] / top - 0.08
    rules = [
        (0, "0", ""),
        (pool["min"] / top, "" if crowded else _short(pool["min"]), "min"),
        (pool["max"] / top, _short(pool["max"]), "max"),
    ]
    return _frame("Unsent workunits over time", len(rows), marks, rules, _time_ticks(rows, step))


def clock(epoch: float, layout: str = "%d %b %H:%M") -> str:
    return time.strftime(layout, time.localtime(epoch)).removeprefix("0" * layout.startswith("%d"))


def _columns(
    title: str, stacks: Sequence[tuple[str, dict[str, int]]], ticks: Sequence[tuple[float, str]]
) -> str:
    top = _round_up(max(sum(parts.values()) for _, parts in stacks))
    marks = []
    for at, (tip, parts) in enumerate(stacks):
        below = 0
        for name, count in parts.items():
            if count > 0:
                below += count
                height = max(8, round(_HEIGHT * count / top))  # one failure must still show
                y = min(_y(below, top), _HEIGHT - height)
                marks.append(
                    f'<rect class="{name}" x="{at}.1" y="{y}" width=".8" height="{height}"/>'
                )
        marks.append(_tip(at, tip) if below else "")
    rules = [(share, _short(top * share), "") for share in (0, 0.5, 1)]
    return _frame(title, len(stacks), "".join(marks), rules, ticks)


def _frame(
    title: str,
    width: int,
    marks: str,
    rules: Sequence[tuple[float, str, str]],
    ticks: Sequence[tuple[float, str]],
) -> str:
    """The SVG around a chart's marks. Rules and ticks are placed by fractions of its size."""
    lines = "".join(
        f'<line class="{kind}" x2="100%" y1="{1 - share:.1%}" y2="{1 - share:.1%}"/>'
        f'<text x="-6" y="{1 - share:.1%}" dy="4" text-anchor="end">{label}</text>'
        for share, label, kind in rules
    )
    labels = "".join(
        f'<text x="{share:.1%}" y="100%" dy="17" text-anchor="middle">{text(label)}</text>'
        for share, label in ticks
    )
    return (
        f'<div class="chart"><svg role="img" aria-label="{title}">{lines}{labels}'
        f'<svg viewBox="0 0 {width} {_HEIGHT}" preserveAspectRatio="none">{marks}</svg></svg></div>'
    )


def _tip(at: int, tip: str) -> str:
    return (
        f'<rect class="tip" x="{at}" width="1" height="{_HEIGHT}"><title>{text(tip)}</title></rect>'
    )


def _time_ticks(rows: Sequence[ThroughputRow | LevelRow], step: int) -> list[tuple[float, str]]:
    start, span = rows[0]["time"], len(rows) * step
    apart = next(each for each in _TICK_SECONDS if span <= each * _MOST_TICKS)
    first = start + -(start + time.localtime(start).tm_gmtoff) % min(apart, 86400)
    return [
        ((at - start) / span, clock(at, "%d %b" if clock(at, "%R") == "00:00" else "%R"))
        if apart < 86400
        else ((at - start) / span, clock(at + 3600, "%d %b"))  # the clocks may have gone back
        for at in range(first, start + span, apart)
    ]


def _y(value: float, top: float) -> int:
    return round(_HEIGHT * (1 - value / top))


def _round_up(count: int) -> int:
    """The next round number whose half is whole."""
    unit = 10 ** int(math.log10(max(1, count)))
    tops = (unit * tenths // 10 for tenths in (10, 12, 16, 20, 30, 40, 50, 60, 80, 100))
    return int(next(top for top in tops if top >= count and top % 2 == 0))


def _short(count: float) -> str:
    for size, suffix in ((10**9, "G"), (10**6, "M"), (10**3, "k")):
        if count >= size:
            return f"{count / size:.3g}{suffix}"
    return f"{count:.0f}"
