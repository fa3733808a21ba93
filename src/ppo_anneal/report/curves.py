"""Charts over a run: learning curves, schedules and what those act on. And a profile over tasks."""

import math
from collections.abc import Sequence

import numpy as np

from ppo_anneal.analysis.diagnostics import Curve
from ppo_anneal.analysis.results import ArmResult, mean
from ppo_anneal.outcome.outcome import Effect, Outcome
from ppo_anneal.report.svg import Axis, Chart, Series, chart, score_axis
from ppo_anneal.report.tables import is_marked

MEAN_POINTS, SEED_POINTS = 120, 50  # a curve is averaged over at most so many stretches
MOST_SEEDS, MOST_LINES = 100, 6  # in one chart
COLOURS = 8  # the classes c0 to c7 of the style sheet
RETURN, RETURN_COLUMN = "return during training", "train/episode_return"


def style(outcome: Outcome, arm: str) -> str:
    """Return classes of the style sheet. A control has a shade of its schedule's colour."""
    arms = [name for name, each in outcome.results.items() if not each.arm.control_of]
    owner = outcome.results[arm].arm.control_of
    twins = [
        name for name in arms if outcome.originals[name] == outcome.originals.get(owner or arm)
    ]
    index = arms.index(twins[0]) if twins else 0
    colour = f"c{(index - 1) % COLOURS}" if index else "base"
    return f"{colour} control {arm.rpartition('@')[2]}" if owner else colour


def ranking_axis(outcome: Outcome) -> Axis:
    """Return an axis for the runs and the intervals. Those of two runs are too wide to fit."""
    scores = [run.score for row in outcome.standings for run in row.runs]
    ends = [end for row in outcome.standings if len(row.runs) > 2 for end in row.interval]
    return score_axis([*scores, *ends], outcome.higher_is_better)


def overview(outcome: Outcome) -> list[Chart]:
    """Chart the leading arms' means. The first chart is the one for the first screen."""
    if outcome.is_overall:
        return [performance_profile(outcome)] if outcome.standings else []
    arms = [arm for arm in _leading(outcome) if outcome.results[arm].has_curves]
    own_curves, charts = {arm: _curves_of(outcome, arm) for arm in arms}, []
    for curve in dict.fromkeys(curve for each in own_curves.values() for curve in each):
        drawn = [arm for arm in arms if arm == outcome.baseline or curve in own_curves[arm]]
        charts.append(_means(outcome, drawn, *curve))
    return charts


def _leading(outcome: Outcome) -> list[str]:
    """Return the pick, the baseline and the user's own, then the best arms that are no controls."""
    marked = [row.arm for row in outcome.standings if is_marked(outcome, row)]
    others = [row.arm for row in outcome.standings if not outcome.results[row.arm].arm.control_of]
    return list(dict.fromkeys([*marked, *others]))[:MOST_LINES]


def of_arm(outcome: Outcome, name: str) -> list[Chart]:
    """Chart each run's return, and then the arm's means beside the baseline's and its controls'."""
    if outcome.is_overall or not outcome.results[name].has_curves:
        return []
    rivals = [outcome.baseline, *outcome.constants.get(name, ())]
    drawn = list({outcome.originals[each]: each for each in [*rivals, name]}.values())
    means = [_means(outcome, drawn, *curve) for curve in _curves_of(outcome, name)]
    return [_runs(outcome, name), *means]


def _curves_of(outcome: Outcome, name: str) -> list[Curve]:
    """List the return, the arm's schedules, what those act on, and whatever else it logged."""
    arm, found = outcome.results[name], [Curve(RETURN, RETURN_COLUMN)]
    for setting in arm.config.scheduled():
        found.append(Curve(f"{setting}, as applied", f"schedule/{setting}"))
        words = outcome.diagnostics.words_for(setting, arm.config)
        if words.effect_column:
            found.append(Curve(words.effect_title.removeprefix("the "), words.effect_column))
    found += [Curve(f"{ramp}, as applied", f"schedule/{ramp}") for ramp in arm.config.ramps()]
    if name not in outcome.study.logs:
        found += outcome.diagnostics.more_curves(arm)
    return list({curve.column: curve for curve in found}.values())


def _thinned(arm: ArmResult, column: str, points: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the steps at which stretches of updates end, each run's mean over them, and whether
    the run logged during each. Before and after that, a run's nearest value stands in."""
    curves = arm.returns if column == RETURN_COLUMN else arm.curves(column)
    size = math.ceil(len(arm.steps) / points)
    padded = np.pad(curves, ((0, 0), (0, -len(arm.steps) % size)), constant_values=np.nan)
    steps = np.append(arm.steps[size - 1 : -1 : size], arm.steps[-1])
    first, last = (arm.per_seed("train", "step", end)[:, None] for end in (np.min, np.max))
    is_outside = (steps < first) | (np.append(-1, steps[:-1]) >= last)
    return steps, mean(padded.reshape(len(curves), -1, size), 2), ~is_outside


def _means(outcome: Outcome, arms: Sequence[str], title: str, column: str) -> Chart:
    """Chart the mean of that column. The return has a band of one standard error."""
    series, is_return = [], column == RETURN_COLUMN
    for name in arms:
        arm = outcome.results[outcome.originals[name]]
        steps, curves, was_running = _thinned(arm, column, MEAN_POINTS)
        centre, error = np.where(was_running.any(0), mean(curves, 0), np.nan), None
        if is_return:
            steps = steps + arm.pretraining_steps.mean()
        if is_return and not arm.arm.control_of:
            error = np.sqrt(mean((curves - centre) ** 2, 0) / max(len(curves) - 1, 1))
        series.append(Series(outcome.titles[name], style(outcome, name), steps, centre, error))
    defined = [each for each in series if np.isfinite(each.y).any()]
    x_label = _charged_steps_label(outcome) if is_return else outcome.diagnostics.step_name
    return chart(title, x_label, defined or series[-1:])


def _charged_steps_label(outcome: Outcome) -> str:
    """A return is drawn after the steps that its score is charged."""
    if any(each.pretraining_steps.any() for each in outcome.results.values()):
        return "steps, with those of pretraining"
    return outcome.diagnostics.step_name


def _runs(outcome: Outcome, name: str) -> Chart:
    arm, look = outcome.results[outcome.originals[name]], f"{style(outcome, name)} seed"
    steps, curves, was_running = _thinned(arm, RETURN_COLUMN, SEED_POINTS)
    curves = np.where(was_running, curves, np.nan)[:MOST_SEEDS]
    series = [
        Series(run.id, look, steps + before, curve)
        for run, curve, before in zip(arm.ordered, curves, arm.pretraining_steps, strict=False)
    ]
    which = "each run" if len(arm.runs) <= MOST_SEEDS else f"the first {MOST_SEEDS} runs"
    return chart(f"{RETURN} of {which}", _charged_steps_label(outcome), series)._replace(legend=[])


def performance_profile(outcome: Outcome) -> Chart:
    """Chart the share of runs, over tasks and seeds, above each level (Agarwal et al., 2021)."""
    levels, series = np.linspace(0, 1, 101), []
    tasks = [each for each in outcome.every_task if each.task in outcome.study.longest_tasks]
    for arm in _leading(outcome):
        shares = []
        for task in tasks or outcome.every_task:
            low, high = task.span
            normalised = (task.scores[task.metric][task.originals[arm]] - low) / (high - low or 1)
            if not outcome.higher_is_better:
                normalised = 1 - normalised
            shares.append((normalised[:, None] > levels).mean(0))
        series.append(Series(outcome.titles[arm], style(outcome, arm), levels, np.mean(shares, 0)))
    title = "share of runs that score above each level (performance profile)"
    return chart(title, "the level, as a share of the task's range", series, y_range=[0, 1])


def effect_axis(outcome: Outcome, effects: Sequence[Effect]) -> Axis:
    """Return an axis that covers the intervals, zero and the margin."""
    margin = outcome.margin or 0.0
    values = [-margin, margin]
    for effect in effects:
        values += [effect.test.ci_low, effect.test.difference, effect.test.ci_high]
    return score_axis(values, outcome.higher_is_better)
