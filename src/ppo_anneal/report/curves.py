"""Charts over a run: learning curves, schedules and what those act on. And a profile over tasks."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from ppo_anneal.analysis.results import ArmResult, mean
from ppo_anneal.analysis.study_result import StudyResult
from ppo_anneal.report import names
from ppo_anneal.report.notices import has_curves
from ppo_anneal.report.phrases import is_overall
from ppo_anneal.report.ranking import RankedArm, Ranking
from ppo_anneal.report.svg import Chart, Series, chart

MEAN_POINTS, SEED_POINTS = 120, 50  # a curve is averaged over at most so many stretches
MOST_SEEDS, MOST_LINES = 100, 6  # in one chart
RETURN = "episode return"


def overview(ranking: Ranking) -> list[Chart]:
    """The leading arms' returns, and each setting that one of them schedules."""
    study, task = ranking.study, ranking.task
    if is_overall(study, task):
        return [performance_profile(ranking)] if ranking.rows else []
    if not has_curves(study.baseline(task)) or not ranking.rows:
        return []
    arms = [row.arm for row in _leading(ranking)]
    charts = [_means(study, task, arms, RETURN, None)]
    scheduled = {arm: study.results[task, arm].config.scheduled() for arm in arms}
    for setting in dict.fromkeys(name for each in scheduled.values() for name in each):
        drawn = [arm for arm in arms if setting in scheduled[arm]]
        drawn = list(dict.fromkeys([study.arms[0], *drawn]))
        charts.append(_means(study, task, drawn, f"{setting}, as applied", f"schedule/{setting}"))
    return charts


def _leading(ranking: Ranking) -> list[RankedArm]:
    """The pick, the baseline and the user's run, then the best arms that are no controls."""
    marked = [row for row in ranking.rows if row.marks]
    others = [row for row in ranking.rows if not row.marks and row.arm in ranking.study.arms]
    return [*marked, *others][:MOST_LINES]


def of_arm(study: StudyResult, task: str | None, name: str) -> Iterator[Chart]:
    """Each seed's return. Then, beside the baseline and its controls: its mean return, each of its
    schedules and what that acts on."""
    if is_overall(study, task) or not has_curves(study.results[task, name]):
        return
    arm = study.results[task, name]
    yield _seeds(study, task, name)
    rivals = [study.arms[0], *study.table.constants.get((task, name), ())]
    distinct = {study.table.original((task, each)): each for each in reversed([name, *rivals])}
    drawn = [each for each in dict.fromkeys([*rivals, name]) if each in distinct.values()]
    yield _means(study, task, drawn, RETURN, None)
    for setting in arm.config.scheduled():
        yield _means(study, task, drawn, f"{setting}, as applied", f"schedule/{setting}")
        words = study.diagnostics.words_for(setting, arm.config)
        if words.effect_column:
            title = words.effect_title.removeprefix("the ")
            yield _means(study, task, drawn, title, words.effect_column)
    for ramp in arm.config.ramps():
        yield _means(study, task, drawn, f"{ramp}, as applied", f"schedule/{ramp}")
    for title, column in study.diagnostics.more_curves(arm):
        yield _means(study, task, drawn, title, column)


def _thinned(arm: ArmResult, curves: np.ndarray, points: int) -> tuple[np.ndarray, np.ndarray]:
    """The steps at which stretches of updates end, and each seed's mean over them."""
    size = math.ceil(len(arm.steps) / points)
    padded = np.pad(curves, ((0, 0), (0, -len(arm.steps) % size)), constant_values=np.nan)
    steps = np.append(arm.steps[size - 1 : -1 : size], arm.steps[-1])
    return steps, mean(padded.reshape(len(curves), -1, size), 2)


def _with_most_seeds(study: StudyResult, task: str | None, name: str) -> ArmResult:
    """Arms with the same settings share their seeds."""
    own, twin = study.results[task, name], study.results[study.table.original((task, name))]
    return twin if twin.config == own.config else own


def _means(
    study: StudyResult, task: str | None, arms: Sequence[str], title: str, column: str | None
) -> Chart:
    """Of that column, or else of the return. A band is one standard error."""
    series = []
    for name in arms:
        arm = _with_most_seeds(study, task, name)
        steps, curves = _thinned(arm, arm.curves(column) if column else arm.returns, MEAN_POINTS)
        centre, error = mean(curves, 0), None
        if column is None:
            steps = steps + arm.pretraining_steps.mean()
        if column is None and not arm.arm.control_of:
            error = np.sqrt(mean((curves - centre) ** 2, 0) / max(len(curves) - 1, 1))
        legend, style = names.with_settings(study, task, name), names.style(study, name)
        series.append(Series(legend, style, steps, centre, error, name=names.label(study, name)))
    defined = [each for each in series if np.isfinite(each.y).any()]
    x_label = study.diagnostics.step_name if column else _charged_steps_label(study, task)
    return chart(title, x_label, defined or series[-1:])


def _charged_steps_label(study: StudyResult, task: str | None) -> str:
    """A return is drawn after the steps that its score is charged."""
    if any(each.pretraining_steps.any() for each in study.on(task)):
        return "steps, with those of pretraining"
    return study.diagnostics.step_name


def _seeds(study: StudyResult, task: str | None, name: str) -> Chart:
    arm, style = _with_most_seeds(study, task, name), f"{names.style(study, name)} seed"
    steps, curves = _thinned(arm, arm.returns[:MOST_SEEDS], SEED_POINTS)
    series: list[Series] = []
    for run, run_name, curve in zip(arm.ordered, arm.run_names, curves, strict=False):
        if run.divergence:  # its curve ends there
            curve[steps > run.table("train")["step"][-1]] = np.nan
        before = arm.pretraining_steps[len(series)]
        series.append(Series("", style, steps + before, curve, name=run_name))
    which = "each seed" if len(arm.seeds) <= MOST_SEEDS else f"the first {MOST_SEEDS} seeds"
    return chart(f"{RETURN} of {which}", _charged_steps_label(study, task), series)


def performance_profile(ranking: Ranking) -> Chart:
    """The share of runs, over tasks and seeds, above each level (Agarwal et al., 2021)."""
    study, levels, series = ranking.study, np.linspace(0, 1, 101), []
    for row in _leading(ranking):
        shares = []
        for task in study.table.averaged:
            low, high = study.spans[task]
            normalised = (study.table.scores[task, row.arm] - low) / (high - low or 1)
            if not study.table.higher_is_better:
                normalised = 1 - normalised
            shares.append((normalised[:, None] > levels).mean(0))
        legend = names.with_settings(study, None, row.arm)
        series.append(Series(legend, row.style, levels, np.mean(shares, 0), name=row.label))
    title = "share of runs above each level (performance profile)"
    return chart(title, f"{study.metric}, as a share of its task's range", series, y_range=[0, 1])
