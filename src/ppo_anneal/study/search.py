"""Search for the best constant and the best schedule, on seeds that never judge."""

import time
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from ppo_anneal.analysis.results import ArmResult
from ppo_anneal.analysis.scores import score_arms, score_named
from ppo_anneal.analysis.study_result import BEST_CONSTANT, BEST_SCHEDULE
from ppo_anneal.config.ppo import PHASES
from ppo_anneal.config.project import Arm, Search, Study
from ppo_anneal.config.schedules import SCHEDULABLE
from ppo_anneal.outputs.files import Row, write_csv
from ppo_anneal.outputs.layout import CANDIDATES, study_folder
from ppo_anneal.runner.job import Job
from ppo_anneal.study.tuner import Candidate, Tuner

FIRST_TUNING_SEED = 2**40  # above any seed that a study can have


def run_search(job: Job, study: Study, search: Search) -> list[Arm]:
    """Each task's `best_constant` and `best_schedule`. All sides advance together."""
    sides = [
        (replace(baseline, name=name), Tuner(search, scheduled=name == BEST_SCHEDULE))
        for baseline in study.arms
        for name in (BEST_CONSTANT, BEST_SCHEDULE)
    ]
    sign = 1 if score_named(study.metric).higher_is_better else -1
    runs = {index: tuner.run() for index, (_, tuner) in enumerate(sides)}
    wanted = {index: next(run) for index, run in runs.items()}
    began, done, total = time.monotonic(), 0, len(sides) * search.budget
    while wanted:
        arms = [
            replace(_with(sides[index][0], search, candidate), seeds=(FIRST_TUNING_SEED + seed,))
            for index, each in wanted.items()
            for candidate, seed in each
        ]
        scores = iter(sign * _scores(job, arms, study.metric))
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
        job.progress.searching(study.name, done, total if wanted else done, note)

    rows = [_row(arm, tuner, each, sign) for arm, tuner in sides for each in tuner.candidates]
    columns = dict.fromkeys(name for row in rows for name in row)
    write_csv(
        study_folder(job.workspace.outputs, study) / CANDIDATES, (columns | row for row in rows)
    )
    return [_with(arm, search, tuner.leaders[0]) for arm, tuner in sides]


def _with(arm: Arm, search: Search, candidate: Candidate) -> Arm:
    config = arm.config.without_schedules(search.ranges.keys() & SCHEDULABLE)
    return replace(arm, config=config.with_settings(candidate.settings))


def _scores(job: Job, arms: list[Arm], metric: str) -> np.ndarray:
    """Candidates stay in the store, and get no files. One that diverges scores NaN."""
    phases, keys = PHASES if score_named(metric).needs_evaluation else PHASES[:2], None
    by_phase = [keys := job.ensure(arms, phase, keys) for phase in phases]
    scores = []
    for index, arm in enumerate(arms):
        tables = [
            pd.DataFrame(
                [{"seed": arm.seeds[0]} | row for row in job.learners.read(each[index][0]).rows()]
            )
            for each in by_phase
        ]
        pretraining, telemetry, episodes, *_ = *tables, pd.DataFrame()
        threshold = job.catalog.facts(arm.config)["reward_threshold"]
        result = ArmResult(arm, pretraining, telemetry, episodes, threshold)
        scores.append(
            np.nan if result.diverged.any() else score_arms([result], metric, [result], 1)[0][0]
        )
    return np.array(scores)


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
