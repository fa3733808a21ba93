"""The report's figures, as SVG. Margins are fixed, because automatic layout is slow."""

import io
import math
from collections.abc import Callable
from typing import Any

import matplotlib.style
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator

from ppo_anneal.analysis.results import ArmResult, mean
from ppo_anneal.analysis.scores import SCORES
from ppo_anneal.analysis.studies import Study
from ppo_anneal.analysis.wording import confidence

# Okabe and Ito's colours, which colour-blind readers can tell apart. Dashes double them.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9")
DASHES = ("-", "--", ":", "-.")
BASELINE = "#444444"
VERDICT_MARKS = {"better": ("#0072B2", "o"), "worse": ("#D55E00", "X")}
WIDTH, MAX_POINTS = 10.0, 200
ACTS_ON = {
    "value_clip": ("train/value_clip_fraction", "share of values clipped"),
    "value_coef": ("train/value_grad_share", "critic's share of the trunk's gradient"),
    "entropy_coef": ("train/entropy", "entropy"),
    "policy_lr": ("train/approx_kl", "approximate KL"),
    "value_lr": ("train/value_loss", "value loss"),
    "clip_range": ("train/clip_fraction", "share of ratios clipped"),
}
STYLE: dict[Any, Any] = {
    "svg.hashsalt": "ppo-anneal",  # the same bytes on every run
    "svg.fonttype": "none",
    "text.parse_math": False,
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.titlelocation": "left",
    "axes.titley": 1.0,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "grid.color": "#e8e8e8",
    "legend.frameon": False,
}


def render(draw: Callable[[Study], Figure | None], study: Study, kind: str = "svg") -> bytes | None:
    with matplotlib.style.context(["default", STYLE]):
        figure = draw(study)
        if figure is None:
            return None
        buffer = io.BytesIO()
        figure.savefig(
            buffer, format=kind, dpi=110, metadata={"Date": None} if kind == "svg" else None
        )
    return buffer.getvalue()


def forest(study: Study) -> Figure | None:
    rows, score = study.comparisons, SCORES[study.metric]
    if not rows:
        return None
    height = 0.8 + 0.32 * len(rows)
    figure = Figure((WIDTH, height))
    left = 0.04 + 0.0075 * max(len(own.arm) for own in rows)
    axes = figure.add_axes((left, 0.6 / height, 0.86 - left, 1 - 0.7 / height))
    axes.axvline(0, color=BASELINE, linewidth=1)
    for position, own in enumerate(rows):
        colour, marker = VERDICT_MARKS.get(own.verdict, ("#777777", "s"))
        if math.isfinite(own.ci_low):
            axes.plot([own.ci_low, own.ci_high], [position] * 2, color=colour, linewidth=2)
        axes.plot(own.difference, position, marker, color=colour, markersize=7)
        axes.text(
            1.02,
            position,
            own.verdict,
            color=colour,
            va="center",
            transform=axes.get_yaxis_transform(),
        )
    axes.set_yticks(range(len(rows)), [own.arm for own in rows])
    axes.set_ylim(len(rows) - 0.5, -0.5)
    direction = "right" if score.higher_is_better else "left"
    axes.set_xlabel(
        f"{score.title}, minus {study.baseline.name}'s, with {confidence(study.alpha)} interval"
        f" ({direction} is better)"
    )
    return figure


def learning_curves(study: Study) -> Figure:
    """One panel per arm, each with the baseline, so that bands stay readable with many arms."""
    shown = list(enumerate(study.arms))[1:] or [(0, study.baseline)]
    columns = min(len(shown), 3 if len(shown) in (5, 6, 9) else 4)
    figure, panels = _panels(math.ceil(len(shown) / columns), columns, sharey=True)
    for axes, (index, arm) in zip(panels, shown, strict=False):
        for style, own in ((_style(0), study.baseline), (_style(index), arm)):
            steps, curves = _thinned(own, own.returns)
            centre = mean(curves, 0)
            error = np.sqrt(mean((curves - centre) ** 2, 0) / max(len(curves) - 1, 1))
            axes.fill_between(
                steps, centre - error, centre + error, color=style["color"], alpha=0.2, linewidth=0
            )
            axes.plot(steps, centre, **style | {"linestyle": "--" if own is not arm else "-"})
        axes.set_title(
            _shortened(arm.name, 96 // columns), color=_style(index)["color"], fontweight="bold"
        )
    for axes in panels[::columns]:
        axes.set_ylabel("episode return")
    for axes in panels[len(shown) :]:
        axes.remove()
    return figure


def schedules(study: Study) -> Figure | None:
    """Each setting that moves or differs, as it was applied, beside what it acts on."""
    rows = {}
    for column in dict.fromkeys(
        c for arm in study.arms for c in arm.telemetry if c.startswith("schedule/")
    ):
        applied = [mean(arm.curves(column), 0) for arm in study.arms]
        moves = [np.fmax.reduce(own) > np.fmin.reduce(own) for own in applied]
        differs = [not np.array_equal(own[:1], applied[0][:1], equal_nan=True) for own in applied]
        if chosen := [i for i in range(len(applied)) if moves[i] or differs[i]]:
            rows[column] = sorted({0, *chosen})
    if not rows:
        return None
    figure, panels = _panels(len(rows), 2, right=0.8)
    for (column, indices), left, right in zip(rows.items(), panels[::2], panels[1::2], strict=True):
        name = column.removeprefix("schedule/")
        effect, title = ACTS_ON.get(name, ("train/episode_return", "episode return"))
        if name == "value_coef" and not any(study.arms[i].run.network.shared for i in indices):
            effect, title = "train/value_grad_norm", "critic's gradient norm"
        for axes, shown, label in ((left, column, f"{name}, as applied"), (right, effect, title)):
            for index in indices:
                steps, curves = _thinned(study.arms[index], study.arms[index].curves(shown))
                axes.plot(steps, mean(curves, 0), **_style(index))
            axes.set_title(label)
        right.legend(
            right.lines,
            [_shortened(study.arms[i].name, 24) for i in indices],
            loc="upper left",
            bbox_to_anchor=(1.01, 1.15),
            labelspacing=0.15,
        )
    return figure


def _shortened(name: str, most: int) -> str:
    """Cut in the middle, because arms' names tend to differ at the end."""
    half = (most - 1) // 2
    return name if len(name) <= most else f"{name[:half]}…{name[-half:]}"


def _style(index: int) -> dict[str, Any]:
    turn, colour = divmod(index - 1, len(COLOURS))
    if not index:
        return {"color": BASELINE, "linewidth": 1.2}
    dashes = DASHES[(colour + turn) % len(DASHES)]  # so that equal curves both show
    return {"color": COLOURS[colour], "linestyle": dashes, "linewidth": 1.7}


def _thinned(arm: ArmResult, curves: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Means over at most MAX_POINTS stretches of updates."""
    stretches = np.array_split(np.arange(len(arm.steps)), min(MAX_POINTS, len(arm.steps)))
    return arm.steps[[own[-1] for own in stretches]], np.stack(
        [mean(curves[:, own], 1) for own in stretches], 1
    )


def _panels(
    rows: int, columns: int, right: float = 0.985, sharey: bool = False
) -> tuple[Figure, list[Any]]:
    height = 2.25 * rows + 0.15
    figure = Figure((WIDTH, height))
    spacing = {"left": 0.07, "right": right, "top": 1 - 0.3 / height, "bottom": 0.55 / height}
    gaps = {"hspace": 0.42, "wspace": 0.08 if sharey else 0.2}
    panels = list(
        figure.subplots(
            rows, columns, sharey=sharey, squeeze=False, gridspec_kw=spacing | gaps
        ).flat
    )
    for axes in panels:
        axes.xaxis.set(
            major_locator=MaxNLocator(4, steps=[1, 2, 2.5, 5, 10]),
            major_formatter=EngFormatter(sep=""),
        )
        axes.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    figure.supxlabel("PPO steps", y=0.08 / height, fontsize=9)
    return figure, panels
