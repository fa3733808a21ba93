"""Charts over a run: learning curves, schedules and what those act on. And a profile over tasks."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from ppo_anneal.analysis.results import ArmResult, mean
from ppo_anneal.outcome.outcome import Effect, Outcome
from ppo_anneal.report.svg import Axis, Chart, Series, chart, score_axis
from ppo_anneal.report.tables import is_marked

MEAN_POINTS, SEED_POINTS = 120, 50  # a curve is averaged over at most so many stretches
MOST_SEEDS, MOST_LINES = 100, 6  # in one chart
COLOURS = 8  # the classes c0 to c7 of the style sheet
RETURN = "return during training"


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
    scores = [run.score for row in outcome.standings for run in row.runs]
    return score_axis(scores, outcome.higher_is_better)


def overview(outcome: Outcome) -> list[Chart]:
    """Chart the leading arms' returns, and each setting that one of them schedules."""
    if outcome.is_overall:
        return [performance_profile(outcome)] if outcome.standings else []
    arms = [arm for arm in _leading(outcome) if outcome.results[arm].has_curves]
    if not arms:
        return []
    charts = [_means(outcome, arms, RETURN, None)]
    scheduled = {arm: outcome.results[arm].config.scheduled() for arm in arms}
    for setting in dict.fromkeys(name for each in scheduled.values() for name in each):
        drawn = [outcome.baseline, *(arm for arm in arms if setting in scheduled[arm])]
        title, column = f"{setting}, as applied", f"schedule/{setting}"
        charts.append(_means(outcome, list(dict.fromkeys(drawn)), title, column))
    return charts


def _leading(outcome: Outcome) -> list[str]:
    """Return the pick, the baseline and the user's own, then the best arms that are no controls."""
    marked = [row.arm for row in outcome.standings if is_marked(outcome, row)]
    others = [row.arm for row in outcome.standings if not outcome.results[row.arm].arm.control_of]
    return list(dict.fromkeys([*marked, *others]))[:MOST_LINES]


def of_arm(outcome: Outcome, name: str) -> Iterator[Chart]:
    """Chart each run's return. Then, beside the baseline and the arm's controls, chart its mean
    return, each of its schedules and what that acts on."""
    arm = outcome.results[name]
    if outcome.is_overall or not arm.has_curves:
        return
    yield _runs(outcome, name)
    rivals = [outcome.baseline, *outcome.constants.get(name, ())]
    drawn = list({outcome.originals[each]: each for each in [*rivals, name]}.values())
    yield _means(outcome, drawn, RETURN, None)
    for setting in arm.config.scheduled():
        yield _means(outcome, drawn, f"{setting}, as applied", f"schedule/{setting}")
        words = outcome.diagnostics.words_for(setting, arm.config)
        if words.effect_column:
            title = words.effect_title.removeprefix("the ")
            yield _means(outcome, drawn, title, words.effect_column)
    for ramp in arm.config.ramps():
        yield _means(outcome, drawn, f"{ramp}, as applied", f"schedule/{ramp}")
    if name not in outcome.study.logs:
        for title, column in outcome.diagnostics.more_curves(arm):
            yield _means(outcome, drawn, title, column)


def _thinned(arm: ArmResult, curves: np.ndarray, points: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the steps at which stretches of updates end, and each run's mean over them."""
    size = math.ceil(len(arm.steps) / points)
    padded = np.pad(curves, ((0, 0), (0, -len(arm.steps) % size)), constant_values=np.nan)
    steps = np.append(arm.steps[size - 1 : -1 : size], arm.steps[-1])
    return steps, mean(padded.reshape(len(curves), -1, size), 2)


def _means(outcome: Outcome, arms: Sequence[str], title: str, column: str | None) -> Chart:
    """Chart the mean of that column, or else of the return. A band is one standard error."""
    series = []
    for name in arms:
        arm = outcome.results[outcome.originals[name]]
        steps, curves = _thinned(arm, arm.curves(column) if column else arm.returns, MEAN_POINTS)
        centre, error = mean(curves, 0), None
        if column is None:
            steps = steps + arm.pretraining_steps.mean()
        if column is None and not arm.arm.control_of:
            error = np.sqrt(mean((curves - centre) ** 2, 0) / max(len(curves) - 1, 1))
        legend, look = outcome.with_settings(name), style(outcome, name)
        series.append(Series(legend, look, steps, centre, error, name=outcome.titles[name]))
    defined = [each for each in series if np.isfinite(each.y).any()]
    x_label = outcome.diagnostics.step_name if column else _charged_steps_label(outcome)
    return chart(title, x_label, defined or series[-1:])


def _charged_steps_label(outcome: Outcome) -> str:
    """A return is drawn after the steps that its score is charged."""
    if any(each.pretraining_steps.any() for each in outcome.results.values()):
        return "steps, with those of pretraining"
    return outcome.diagnostics.step_name


def _runs(outcome: Outcome, name: str) -> Chart:
    arm, look = outcome.results[outcome.originals[name]], f"{style(outcome, name)} seed"
    steps, curves = _thinned(arm, arm.returns[:MOST_SEEDS], SEED_POINTS)
    series = []
    for run, curve, before in zip(arm.ordered, curves, arm.pretraining_steps, strict=False):
        if run.state != "finished":  # its curve ends early
            curve[steps > run.table("train")["step"].max(initial=0)] = np.nan
        series.append(Series("", look, steps + before, curve, name=run.id))
    which = "each run" if len(arm.runs) <= MOST_SEEDS else f"the first {MOST_SEEDS} runs"
    return chart(f"{RETURN} of {which}", _charged_steps_label(outcome), series)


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
        legend, look = outcome.with_settings(arm), style(outcome, arm)
        series.append(Series(legend, look, levels, np.mean(shares, 0), name=outcome.titles[arm]))
    title = "share of runs above each level (performance profile)"
    return chart(title, "the score, as a share of its task's range", series, y_range=[0, 1])


def effect_axis(outcome: Outcome, effects: Sequence[Effect]) -> Axis:
    """It covers zero and the margin too."""
    margin = outcome.margin or 0.0
    values = [-margin, margin]
    for effect in effects:
        values += [effect.test.ci_low, effect.test.difference, effect.test.ci_high]
    return score_axis(values, outcome.higher_is_better)
