"""Search for the best constant and the best schedule, on seeds that never judge."""

import time
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ppo_anneal.analysis.results import ArmResult
from ppo_anneal.analysis.scores import Score, score_arms
from ppo_anneal.analysis.study_result import declared_score, metric_for
from ppo_anneal.config.project import BEST_CONSTANT, BEST_SCHEDULE, MAX_SEEDS, Arm, Search, Study
from ppo_anneal.config.run_config import PHASES, Phase
from ppo_anneal.study.study_arms import Runner
from ppo_anneal.study.tuner import RACE_SEEDS, Candidate, Tuner
from ppo_anneal.trainers.protocol import Row

FIRST_TUNING_SEED, TUNING_SEEDS = 2**30, RACE_SEEDS + 100_000


def run_search(runner: Runner, study: Study, search: Search) -> tuple[list[Arm], list[Row]]:
    """Each task's `best_constant` and `best_schedule`, and a row for every candidate.

    All sides advance together.
    """
    sides = [
        (
            replace(baseline, name=name),
            Tuner(search, name == BEST_SCHEDULE, baseline.config.start_section),
        )
        for baseline in study.arms
        for name in (BEST_CONSTANT, BEST_SCHEDULE)
    ]
    first_seed = first_tuning_seed(study.arms[0].seeds)
    phases: Sequence[Phase] = PHASES
    runs = {index: tuner.run() for index, (_, tuner) in enumerate(sides)}
    wanted = {index: next(run) for index, run in runs.items()}
    began, done, total = time.monotonic(), 0, len(sides) * search.budget
    while wanted:
        arms = [
            replace(_with(sides[index][0], search, candidate), seeds=(first_seed + seed,))
            for index, each in wanted.items()
            for candidate, seed in each
        ]
        results = runner.try_out(arms, phases)
        metric = metric_for(results, study.metric)
        score = declared_score(runner.trainer.diagnostics.scores(results, metric), metric)
        if not score.needs_evaluation:
            phases = PHASES[:2]
        sign = 1 if score.higher_is_better else -1
        scores = iter([sign * _score_of(result, score) for result in results])
        for index, each in list(wanted.items()):
            try:
                wanted[index] = runs[index].send([next(scores) for _ in each])
            except StopIteration:
                del wanted[index]
        done += len(arms)
        best = ", ".join(
            f"{' on '.join(filter(None, (arm.name, arm.task)))} {sign * tuner.leaders[0].mean:.4g}"
            for arm, tuner in sides[:4]
        )
        left = (time.monotonic() - began) * (total - done) / done
        note = (
            f"{best} so far, about {left:.0f} s left" if wanted else f"{best} on the tuning seeds"
        )
        runner.show_search(study.name, done, total if wanted else done, note)

    rows = [_row(arm, tuner, each, sign) for arm, tuner in sides for each in tuner.candidates]
    return [_with(arm, search, tuner.leaders[0]) for arm, tuner in sides], rows


def first_tuning_seed(study_seeds: Sequence[int]) -> int:
    """Tuning seeds are below 2**32, as other trainers need, and are never any that judge."""
    judging = np.array([*study_seeds, max(study_seeds) + MAX_SEEDS])
    first = FIRST_TUNING_SEED
    while ((judging >= first) & (judging < first + TUNING_SEEDS)).any():
        first += TUNING_SEEDS
    return first


def _with(arm: Arm, search: Search, candidate: Candidate) -> Arm:
    config = arm.config.without_schedules(search.ranges.keys() & arm.config.schedulable())
    return replace(arm, config=config.with_settings(candidate.settings))


def _score_of(result: ArmResult, score: Score) -> float:
    """Of a candidate on one seed. NaN if it diverged."""
    if result.diverged.any():
        return np.nan
    return float(score_arms([result], score, [result], 1)[0][0])


def _row(arm: Arm, tuner: Tuner, candidate: Candidate, sign: int) -> Row:
    score: Any = sign * candidate.mean if np.isfinite(candidate.mean) else None
    return {
        "task": arm.task,
        "side": "schedule" if tuner.scheduled else "constant",
        "chosen": candidate is tuner.leaders[0],
        "seeds": len(candidate.scores),
        "score": score,
        **candidate.settings,
    }
