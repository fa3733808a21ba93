"""What a study's runs have shown, as flat data. The pages and MLflow only show it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ppo_anneal.analysis.diagnostics import Diagnostics
from ppo_anneal.analysis.formatting import in_units
from ppo_anneal.analysis.results import ArmResult
from ppo_anneal.analysis.scores import Score
from ppo_anneal.analysis.table import Row
from ppo_anneal.config.project import Study

if TYPE_CHECKING:
    from ppo_anneal.analysis.importance import Importance
    from ppo_anneal.analysis.verdicts import ArmComparison, ControlComparison

VERY_LIKELY, PROBABLE = 0.95, 0.75  # the chances that the pages call so


class Dot(NamedTuple):
    """One run in the ranking."""

    name: str
    score: float
    failed: bool


@dataclass(frozen=True)
class Standing:
    """One row of the ranking. Over all tasks, its scores are counted from the pick's mean."""

    arm: str
    names: Sequence[str]  # of all the arms that have these settings, and so these runs
    marks: Sequence[str]  # "baseline" and "your settings", as they apply
    mean: float
    deviation: float
    interval: tuple[float, float]  # of that mean alone, for drawing
    runs: Sequence[Dot]
    chance_best: float | None
    tiebreak: float  # its mean of that score, or NaN
    status: str  # how it stands beside the pick, in a few words
    note: str  # what its schedules did to the telemetry that they act on


@dataclass(frozen=True)
class Effect:
    """An arm against the baseline, or a schedule against its best constant."""

    arm: str
    other: str
    test: "ArmComparison | ControlComparison"  # the strict verdict
    chance_better: float | None  # that the arm's true mean beats the other's
    chance_worse: float | None  # that it is worse than the other's by more than the margin
    runs: str  # of each of the two, such as "8 and 5"
    word: str  # the verdict, as the pages write it
    explanation: str
    levels: Row | None = None  # the settings at which that constant holds the schedules


@dataclass(frozen=True, eq=False)
class Outcome:
    """The answer of a study on one task, or over all its tasks."""

    study: Study
    task: str | None
    is_overall: bool  # then a score is a share of each task's range
    is_alone: bool  # it is no study, but the user's settings with nothing to set them against
    title: str

    metric: str
    tiebreak: str | None  # None unless it told arms apart
    margin: float | None
    pick: str | None  # None if no arm can be ranked
    reason: str
    has_settings_to_use: bool  # False if the pick is a rule, or runs that exist
    chance_best: float | None
    expected_regret: float | None
    likely_regret: float | None
    regret_bound: float  # infinite if there is none
    settled: bool
    tied: Sequence[str]  # the arms that are not shown to be behind the pick
    standings: Sequence[Standing]  # the best mean first
    comparisons: Mapping[str, Effect]  # by arm
    controls: Mapping[str, Effect]

    # The first screen, in its order.
    answers: Sequence[str]  # to the questions that the user asked
    headline: str
    risk: str
    why: str
    notices: Sequence[str]  # reasons to think twice
    remarks: Sequence[str]  # on how the runs were counted
    to_settle: str  # what it would take, if the study is not settled
    warnings: Sequence[tuple[str, str]]  # diagnoses, each with its arm

    # The runs themselves, for tables and charts. Over all tasks, they are those of the first.
    baseline: str
    yours: str | None  # the arm that the top of params.yaml describes, if it is among these
    results: Mapping[str, ArmResult]
    originals: Mapping[str, str]  # of arms that have the same settings, the one with most runs
    titles: Mapping[str, str]  # what the pages call each arm
    settings: Mapping[str, str]  # what sets each arm apart, in words
    constants: Mapping[str, Sequence[str]]  # those that each scheduled arm has to beat
    scores: Mapping[str, Mapping[str, np.ndarray]]  # by score and arm
    kinds: Mapping[str, Score]
    span: tuple[float, float]  # from about an untrained policy's score to the best run's
    diagnostics: Diagnostics
    candidates: Sequence[Row]  # of a search
    importances: "Mapping[str, Importance]"  # of the settings that it varied
    tasks: Sequence["Outcome"] = ()  # each other task's own, if this one has the study's pick

    @property
    def name(self) -> str:
        return self.study.name

    @property
    def higher_is_better(self) -> bool:
        return self.kinds[self.metric].higher_is_better

    @property
    def every_task(self) -> list["Outcome"]:
        """The outcome of each single task, in the study's order."""
        found = {each.task: each for each in (*self.tasks, self) if not each.is_overall}
        return [found[task] for task in dict.fromkeys([*self.study.tasks, *found]) if task in found]

    def gap(self, value: float, sign: str = "") -> str:
        return in_units(value, self.is_overall, sign)

    def with_settings(self, arm: str) -> str:
        """Such as "lr_decay (policy_lr 0.0003→1e-05)"."""
        settings = self.settings[arm]
        return f"{self.titles[arm]} ({settings})" if settings else self.titles[arm]
