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
    name: str  # in the legend, and when the pointer is near the line
    style: str  # a class of the page's style sheet
    x: np.ndarray
    y: np.ndarray
    error: np.ndarray | None = None  # half the height of a band around the line


class Dot(NamedTuple):
    x: float
    y: float
    radius: float
    opacity: float
    style: str
    title: str  # shown when the pointer is on it
    label: str  # of its kind, in the legend


class Chart(NamedTuple):
    title: str
    svg: Markup
    legend: list[tuple[str, Markup]]  # each label with its sample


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
        """Place a value on an axis of 100 units, or at its end if the value lies beyond."""
        return round(float(np.clip(self.place(np.array(value)), 0, 100)), 1)

    def ticks(self) -> list[float]:
        """Return two to five round values."""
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
    """Return an axis in percent of a row's width, with the better end on the right."""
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
    title: str, x_label: str, series: Sequence[Series], y_range: Sequence[float] = ()
) -> Chart:
    """Draw lines. The y axis covers `y_range` too."""
    bands = [
        each.y + sign * each.error for each in series if each.error is not None for sign in (-1, 1)
    ]
    x = Axis(np.concatenate([each.x for each in series]).astype(float), LEFT, RIGHT, False)
    y = Axis(np.concatenate([*(each.y for each in series), *bands, y_range]), BOTTOM, TOP, False)
    parts = [*_grid(x, y), *(part for each in series for part in _marks(each, x, y))]
    sample = Markup('<polyline class="{}" points="0,6 22,6"/>')
    legend = [(each.name, sample.format(each.style)) for each in series]
    return Chart(title, _framed(title, x_label, parts, x, y), legend)


def scatter(
    title: str,
    x_label: str,
    dots: Sequence[Dot],
    log: tuple[bool, bool],
    marked_x: float,
    x_names: Sequence[str] = (),
) -> Chart:
    """A dashed line stands at `marked_x`. With `x_names`, each x is the index of a name."""
    across = [marked_x, *(dot.x for dot in dots)]
    if x_names:
        across += [-0.4, len(x_names) - 0.6]
    x = Axis(np.array(across, float), LEFT, RIGHT, log[0])
    y = Axis(np.array([dot.y for dot in dots], float), BOTTOM, TOP, log[1])
    parts, legend = list(_grid(x, y, x_names)), {}
    if math.isfinite(marked_x):
        at = x.place(np.array(marked_x))
        parts.append(f'<path class="reference" d="M{at:.1f} {TOP}V{BOTTOM}"/>')
    circle = Markup(
        '<circle class="{}" cx="{:.1f}" cy="{:.1f}" r="{:.1f}" fill-opacity="{:.2f}">'
        "<title>{}</title></circle>"
    )
    for index, dot in enumerate(sorted(dots, key=lambda dot: (dot.style, dot.radius))):
        jitter = (index * 31 % 51 / 50 - 0.5) * 0.4 if x_names else 0
        place = (float(x.place(np.array(dot.x + jitter))), float(y.place(np.array(dot.y))))
        parts.append(circle.format(dot.style, *place, dot.radius, dot.opacity, dot.title))
        legend[dot.label] = circle.format(dot.style, 14, 6, min(dot.radius, 6), 0.6, "")
    return Chart(title, _framed(title, x_label, parts, x, y), list(legend.items()))


def _framed(title: str, x_label: str, parts: Sequence[str], x: Axis, y: Axis) -> Markup:
    # With these, the page's script reads values off the lines.
    axes = json.dumps([[axis.start, axis.end, axis.low, axis.high] for axis in (x, y)])
    return Markup(
        '<svg viewBox="0 0 {} {}" role="img" aria-label="{}" data-axes="{}">{}'
        '<text x="{}" y="{}" text-anchor="middle">{}</text></svg>'
    ).format(
        WIDTH, HEIGHT, title, axes, Markup("".join(parts)), (LEFT + RIGHT) // 2, HEIGHT - 5, x_label
    )


def _grid(x: Axis, y: Axis, x_names: Sequence[str] = ()) -> Iterator[str]:
    for value in y.ticks():
        at = y.place(np.array(value))
        yield f'<path class="grid" d="M{LEFT} {at:.1f}H{RIGHT}"/>'
        yield f'<text x="{LEFT - 4}" y="{at + 4:.1f}" text-anchor="end">{tick_label(value)}</text>'
    labels = [(value, tick_label(value)) for value in x.ticks()]
    for value, label in list(enumerate(x_names)) or labels:
        at = x.place(np.array(value))
        yield f'<path class="grid" d="M{at:.1f} {TOP}V{BOTTOM}"/>'
        yield f'<text x="{at:.1f}" y="{BOTTOM + 15}" text-anchor="middle">{escape(label)}</text>'


def _marks(series: Series, x: Axis, y: Axis) -> Iterator[str]:
    known = np.isfinite(series.y)
    across, values = x.place(series.x[known]), series.y[known]

    def points(xs: np.ndarray, ys: np.ndarray) -> str:
        return " ".join(
            f"{a:.2f},{b:.2f}" for a, b in zip(xs.tolist(), y.place(ys).tolist(), strict=True)
        )

    if len(values) == 1:
        place = f'cx="{across[0]:.1f}" cy="{y.place(values)[0]:.1f}" r="4"'
        yield f'<circle class="{series.style}" {place}/>'
        return
    if series.error is not None:
        error = series.error[known]
        outline = points(np.r_[across, across[::-1]], np.r_[values + error, (values - error)[::-1]])
        yield f'<polygon class="{series.style}" points="{outline}"/>'
    name = escape(series.name)
    yield f'<polyline class="{series.style}" data-name="{name}" points="{points(across, values)}"/>'
