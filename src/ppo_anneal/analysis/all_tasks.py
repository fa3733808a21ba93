"""Turn the tables of several tasks into one table over all of them."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ppo_anneal.analysis.score_table import Sample, ScoreTable
from ppo_anneal.analysis.statistics import pairs_first


def over_all_tasks(tables: Sequence[ScoreTable], scales: Sequence[float]) -> ScoreTable:
    """A seed's score is its mean over the tasks, after dividing each task's score by its scale.

    A seed has the same random streams on every task, so it stays the unit of the test. The margin
    is the smallest of the tasks', since one that is wide would hide the effects on the others.
    A schedule that loses to another constant on each task may still beat every single constant
    over all of them. So it also meets `<arm>@best`, the mixture of each task's best constant.
    """
    first = tables[0]
    everywhere = [arm for arm in first.samples if all(arm in table.samples for table in tables)]
    parts = {arm: tuple(table.samples[arm] for table in tables) for arm in everywhere}
    constants = {}
    for arm in everywhere:
        each = [table.constants.get(arm, {}) for table in tables]
        names = [name for name in each[0] if all(name in others for others in each)]
        mixtures = math.prod(map(len, each))
        if mixtures > len(names):
            constants[arm] = dict.fromkeys(names, len(names) + 1)
            constants[arm][mixture_name(arm)] = (len(names) + 1) * mixtures
            parts[mixture_name(arm)] = tuple(t.samples[best_constant(t, arm)] for t in tables)
        elif names:
            constants[arm] = dict.fromkeys(names, len(names))
    # Names that share their samples on every task share their average too.
    averages = {each: _average(each, scales) for each in parts.values()}
    samples = {name: averages[each] for name, each in parts.items()}
    ranked: dict[Sample, str] = {}
    for arm in dict.fromkeys(arm for table in tables for arm in table.ranked):
        if arm in everywhere:
            ranked.setdefault(samples[arm], arm)
    scaled = list(zip(tables, scales, strict=True))
    margin = None
    if all(table.margin is not None for table in tables):
        margin = min((table.margin / scale for table, scale in scaled if table.margin), default=0.0)
    return replace(
        first,
        samples=samples,
        ranked=list(ranked.values()),
        failure=float(np.mean([table.failure / scale for table, scale in scaled])),
        margin=margin,
        tiebreak=None,
        constants=constants,
    )


def mixture_name(arm: str) -> str:
    return f"{arm}@best"


def best_constant(table: ScoreTable, arm: str) -> str:
    return max(table.constants[arm], key=lambda name: table.samples[name].mean)


def _average(samples: Sequence[Sample], scales: Sequence[float]) -> Sample:
    """Runs whose ids differ between the tasks are averaged in groups, so that each one counts."""
    shortest = min(samples, key=len)
    ids = shortest.ids
    if all(set(ids) <= set(sample.ids) for sample in samples):
        by_task = [each.gains[pairs_first(ids, each.ids)[1][: len(ids)]] for each in samples]
    else:
        groups = [np.array_split(sample.gains, len(ids)) for sample in samples]
        by_task = [np.array([group.mean() for group in task]) for task in groups]
        ids = tuple((id(shortest), index) for index in range(len(ids)))
    starts = np.array([sample.start for sample in samples], float) / scales
    return Sample(
        np.mean(np.array(by_task) / np.array(scales)[:, None], axis=0),
        ids,
        None if np.isnan(starts).any() else float(starts.mean()),
        shortest.added,
        any(sample.has_failures for sample in samples),
        shortest.can_fail,
    )
