"""Small charts as inline SVG, whose text stays text and whose colours follow the page's theme.

A chart is about as wide as a phone, so its text is never scaled down far.
"""

import json
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from markupsafe import Markup, escape

WIDTH, HEIGHT = 320, 190
LEFT, RIGHT, TOP, BOTTOM = 48, 306, 8, 152  # the edges of the plot


class Series(NamedTuple):
    label: str
    style: str  # a class of the page's style sheet
    x: np.ndarray
    y: np.ndarray
    error: np.ndarray | None = None  # half the height of a band around the line
    dots: np.ndarray | None = None  # if given, each point is a dot of this opacity
    name: str = ""  # what the page calls the line when the pointer is near it


class Chart(NamedTuple):
    title: str
    svg: Markup
    legend: list[tuple[str, str]]  # label and style


class Axis:
    def __init__(self, values: np.ndarray, start: float, end: float, log: bool) -> None:
        self.log, self.start, self.end = log, start, end
        values = self._scaled(values[np.isfinite(values) & (values > 0 if log else True)])
        low, high = (values.min(), values.max()) if len(values) else (0.0, 1.0)
        room = (high - low) * 0.04 if high - low > 1e-9 * abs(high) else abs(high) * 0.1 or 1
        self.low, self.high = low - room, high + room

    def _scaled(self, values: np.ndarray) -> np.ndarray:
        return np.log10(values) if self.log else values

    def place(self, values: np.ndarray) -> np.ndarray:
        share = (self._scaled(np.asarray(values, float)) - self.low) / (self.high - self.low)
        return self.start + share * (self.end - self.start)

    def percent(self, value: float) -> float:
        """Its place on an axis of 100 units, and at the end of that if it lies beyond."""
        return round(float(np.clip(self.place(np.array(value)), 0, 100)), 1)

    def ticks(self) -> list[float]:
        """Two to five round values."""
        if self.log and self.high - self.low > 2:
            step = math.ceil((self.high - self.low) / 4.5)
            return [
                10.0**power for power in range(math.ceil(self.low), math.floor(self.high) + 1, step)
            ]
        if self.log:
            powers = range(math.floor(self.low), math.ceil(self.high) + 1)
            round_values = (digit * 10.0**power for power in powers for digit in (1, 3))
            return [value for value in round_values if self.low <= math.log10(value) <= self.high]
        rough = (self.high - self.low) / 4.5
        unit = 10.0 ** math.floor(math.log10(rough))
        spacing = next(unit * factor for factor in (1, 2, 5, 10) if unit * factor >= rough)
        return [
            spacing * i
            for i in range(math.ceil(self.low / spacing), math.floor(self.high / spacing) + 1)
        ]


def score_axis(values: Iterable[float], higher_is_better: bool) -> Axis:
    """In percent of a row's width, with the better end on the right."""
    left, right = (0, 100) if higher_is_better else (100, 0)
    return Axis(np.array(list(values), float), left, right, log=False)


def tick_label(value: float) -> str:
    for size, suffix in ((1e9, "G"), (1e6, "M"), (1e4, "k")):
        if abs(value) >= size:
            return f"{value / (1e3 if suffix == 'k' else size):.4g}{suffix}".replace("-", "−")
    text = (
        f"{value:.0e}".replace("e-0", "e-")
        if 0 < abs(value) < 1e-3 and float(f"{value:.0e}") == float(f"{value:.6g}")
        else f"{value:.4g}"
    )
    return text.replace("-", "−")


def chart(
    title: str,
    x_label: str,
    series: Sequence[Series],
    log: tuple[bool, bool] = (False, False),
    y_range: Sequence[float] = (),
) -> Chart:
    """The y axis covers `y_range` too, so that charts can share one."""
    bands = [
        each.y + sign * each.error for each in series if each.error is not None for sign in (-1, 1)
    ]
    x = Axis(np.concatenate([each.x for each in series]).astype(float), LEFT, RIGHT, log[0])
    y = Axis(np.concatenate([*(each.y for each in series), *bands, y_range]), BOTTOM, TOP, log[1])
    parts = [*_grid(x, y), *(part for each in series for part in _marks(each, x, y))]
    # With these, the page's script reads values off the lines.
    axes = json.dumps([[axis.start, axis.end, axis.low, axis.high] for axis in (x, y)])
    svg = Markup(
        '<svg viewBox="0 0 {} {}" role="img" aria-label="{}" data-axes="{}">{}'
        '<text x="{}" y="{}" text-anchor="middle">{}</text></svg>'
    ).format(
        WIDTH, HEIGHT, title, axes, Markup("".join(parts)), (LEFT + RIGHT) // 2, HEIGHT - 5, x_label
    )
    return Chart(title, svg, [(each.label, each.style) for each in series if each.label])


def _grid(x: Axis, y: Axis) -> Iterator[str]:
    for value in y.ticks():
        at = y.place(np.array(value))
        yield f'<path class="grid" d="M{LEFT} {at:.1f}H{RIGHT}"/>'
        yield f'<text x="{LEFT - 4}" y="{at + 4:.1f}" text-anchor="end">{tick_label(value)}</text>'
    for value in x.ticks():
        at = x.place(np.array(value))
        yield f'<path class="grid" d="M{at:.1f} {TOP}V{BOTTOM}"/>'
        label = tick_label(value)
        yield f'<text x="{at:.1f}" y="{BOTTOM + 15}" text-anchor="middle">{label}</text>'


def _marks(series: Series, x: Axis, y: Axis) -> Iterator[str]:
    known = np.isfinite(series.y)
    across, values = x.place(series.x[known]), series.y[known]

    def points(xs: np.ndarray, ys: np.ndarray) -> str:
        return " ".join(
            f"{a:.2f},{b:.2f}" for a, b in zip(xs.tolist(), y.place(ys).tolist(), strict=True)
        )

    if series.dots is not None or len(values) == 1:
        opacities = np.ones(1) if series.dots is None else series.dots[known]
        for a, b, opacity in zip(across, y.place(values), opacities, strict=True):
            place = f'cx="{a:.1f}" cy="{b:.1f}" r="4"'
            yield f'<circle class="{series.style}" {place} fill-opacity="{opacity:.2f}"/>'
        return
    if series.error is not None:
        error = series.error[known]
        outline = points(np.r_[across, across[::-1]], np.r_[values + error, (values - error)[::-1]])
        yield f'<polygon class="{series.style}" points="{outline}"/>'
    name = f' data-name="{escape(series.name)}"' if series.name else ""
    yield f'<polyline class="{series.style}"{name} points="{points(across, values)}"/>'
