"""One ranking of a study's arms and controls, with each seed's score, on one scale."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ppo_anneal.analysis.formatting import number
from ppo_anneal.analysis.race import Standing
from ppo_anneal.analysis.results import mean
from ppo_anneal.analysis.study_result import StudyResult
from ppo_anneal.config.project import CONFIGURED
from ppo_anneal.report import names
from ppo_anneal.report.notices import reference_returns
from ppo_anneal.report.phrases import gap, is_overall
from ppo_anneal.report.svg import Axis, score_axis

FIRST_ROWS = 10  # the first screen has so many, and always the pick, the baseline and your run


@dataclass(frozen=True)
class Seed:
    name: str
    score: float
    diverged: bool


@dataclass(frozen=True)
class RankedArm:
    """An arm, together with any that have exactly its results."""

    arm: str
    label: str
    settings: str  # in words
    style: str
    marks: list[str]  # "pick", "baseline" and "your run", as they apply
    same: list[str]  # the other arms with these results, without controls
    mean: float
    interval: tuple[float, float]  # of that mean
    status: str  # beside the pick, in words
    tiebreak: float  # its mean of that score; NaN if there is none
    seeds: list[Seed]


@dataclass(frozen=True)
class Ranking:
    study: StudyResult
    task: str | None

    @cached_property
    def rows(self) -> list[RankedArm]:
        """The best mean first. Among equal means, the pick, and then by the tiebreak."""
        table = self.study.table
        tiebreak_sign = table.tiebreak.sign if table.tiebreak else 1
        return sorted(
            map(self._row, self.study.decision(self.task).ranking),
            key=lambda row: (
                -table.sign * row.mean,
                "pick" not in row.marks,
                -tiebreak_sign * np.nan_to_num(row.tiebreak),
            ),
        )

    @cached_property
    def first_rows(self) -> list[RankedArm]:
        if len(self.rows) <= FIRST_ROWS + 2:  # "and 1 more" would take as much room
            return self.rows
        unmarked = [row.arm for row in self.rows if not row.marks]
        room = FIRST_ROWS - (len(self.rows) - len(unmarked))
        return [row for row in self.rows if row.marks or row.arm in unmarked[:room]]

    @property
    def other_rows(self) -> list[RankedArm]:
        first = {row.arm for row in self.first_rows}
        return [row for row in self.rows if row.arm not in first]

    @property
    def shows_tiebreak(self) -> bool:
        """Only where it told arms apart."""
        decision = self.study.decision(self.task)
        return decision.reason == "tiebreak" or bool(decision.slower)

    @cached_property
    def reference(self) -> float | None:
        """The return of the user's own rule on the pick's episodes, if that is on this scale."""
        pick = self.study.recommended(self.task)
        if pick is None or is_overall(self.study, self.task):
            return None
        if not (self.study.score.is_return and self.study.score.needs_evaluation):
            return None
        value = float(mean(reference_returns(self.study.results[self.task, pick])))
        return value if math.isfinite(value) else None

    @cached_property
    def scale(self) -> Axis:
        values = [seed.score for row in self.rows for seed in row.seeds]
        if self.reference is not None:
            values.append(self.reference)
        return score_axis(values, self.study.table.higher_is_better)

    def text(self, score: float) -> str:
        """Over all tasks, only differences mean something, so it is the one from the pick."""
        if not is_overall(self.study, self.task):
            return number(score)
        return gap(self.study, None, score, "+")

    def _row(self, standing: Standing) -> RankedArm:
        study, task, arm = self.study, self.task, standing.arm
        everyone, marks = (arm, *standing.same), []
        if arm == study.recommended(task):
            marks.append("pick")
        if study.arms[0] in everyone:
            marks.append("baseline")
        if CONFIGURED in everyone:
            marks.append(names.YOUR_RUN)
        key, tiebreak = study.table.original((task, arm)), math.nan
        if study.table.tiebreak and key in study.table.tiebreak.scores:
            tiebreak = float(study.table.tiebreak.scores[key].mean())
        zero = self._zero()
        return RankedArm(
            arm,
            names.label(study, arm),
            names.settings_in_words(study, task, arm),
            names.style(study, arm),
            marks,
            [name for name in standing.same if name in study.arms and name != CONFIGURED],
            standing.mean - zero,
            (standing.ci_low - zero, standing.ci_high - zero),
            self._status(standing),
            tiebreak,
            self._seeds(key[1], zero),
        )

    def _zero(self) -> float:
        """Over all tasks, scores are counted from the pick's mean."""
        decision = self.study.decision(self.task)
        if not is_overall(self.study, self.task):
            return 0.0
        return next(row.mean for row in decision.ranking if row.arm == decision.pick)

    def _seeds(self, arm: str, zero: float) -> list[Seed]:
        result = names.result_of(self.study, self.task, arm)
        scores = self.study.table.scores[self.task, arm] - zero
        if is_overall(self.study, self.task):
            return [Seed("a seed", score, False) for score in scores.tolist()]
        seeds = zip(result.run_names, scores.tolist(), result.diverged, strict=True)
        return [Seed(name, score, bool(diverged)) for name, score, diverged in seeds]

    def _status(self, standing: Standing) -> str:
        decision = self.study.decision(self.task)
        if standing.arm == decision.pick:
            return "pick"
        could_win = standing.may_lead_by > (decision.margin or 0)
        if standing.arm not in decision.tied:
            return "behind so far" if could_win else "behind"
        if could_win:
            return "not ruled out"
        if standing.arm in decision.slower:
            return "loses tiebreak"
        return "no better"
