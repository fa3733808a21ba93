"""One study's whole analysis, from its arms' results: scores, verdicts and what to recommend."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import combinations
from typing import Any

import numpy as np

from ppo_anneal.analysis.diagnostics import Diagnostics
from ppo_anneal.analysis.results import ArmResult
from ppo_anneal.analysis.score_table import Key, ScoreTable, looks_for
from ppo_anneal.analysis.scores import Score, score_arms
from ppo_anneal.analysis.verdicts import (
    ArmComparison,
    ControlComparison,
    compare_arms,
    compare_controls,
    constants_ahead,
)
from ppo_anneal.config.project import BEST_CONSTANT, BEST_SCHEDULE, SEARCH_BASELINE, Study
from ppo_anneal.errors import InputError, did_you_mean


@dataclass(frozen=True, eq=False)
class StudyResult:
    study: Study
    members: Sequence[ArmResult]  # arms and controls. Each task's first is its baseline.
    diagnostics: Diagnostics
    other_rewards: Sequence[Key] = ()  # arms whose wrappers pay differently from the baseline's
    candidates: Sequence[Mapping[str, Any]] = field(default_factory=list)  # of a search

    @property
    def name(self) -> str:
        return self.study.name

    @property
    def metric(self) -> str:
        return self.study.metric

    @cached_property
    def score_kinds(self) -> dict[str, Score]:
        return self.diagnostics.scores(self.members, self.metric)

    @property
    def score(self) -> Score:
        return declared_score(self.score_kinds, self.metric)

    @cached_property
    def results(self) -> dict[Key, ArmResult]:
        return {(member.arm.task, member.name): member for member in self.members}

    @cached_property
    def arms(self) -> list[str]:
        """The baseline, then the arms that are judged against it."""
        return list(dict.fromkeys(each.name for each in self.members if not each.arm.control_of))

    @property
    def first_seeds(self) -> int:
        return min(len(self.study.arms[0].seeds), *(len(each.seeds) for each in self.members))

    def baseline(self, task: str | None) -> ArmResult:
        return self.results[task, self.arms[0]]

    def on(self, task: str | None) -> list[ArmResult]:
        return [member for member in self.members if member.arm.task == task]

    def comparable(self, task: str | None) -> list[ArmResult]:
        """Those whose scores are in the baseline's units."""
        return [
            member
            for member in self.on(task)
            if (task, member.arm.control_of or member.name) not in self._not_comparable
        ]

    @cached_property
    def _not_comparable(self) -> dict[Key, str]:
        judged = (key for key in self.results if key[1] in self.arms)
        return {key: why for key in judged if (why := self._why_not_comparable(self.results[key]))}

    def scores_by(self, metric: str) -> dict[Key, np.ndarray]:
        scores: dict[Key, np.ndarray] = {}
        for task in self.study.tasks:
            members = self.on(task)
            reference = [member for member in self.comparable(task) if not member.arm.control_of]
            each = score_arms(
                members, declared_score(self.score_kinds, metric), reference, self.first_seeds
            )
            scores |= {(task, m.name): values for m, values in zip(members, each, strict=True)}
        return scores

    @cached_property
    def all_scores(self) -> dict[str, dict[Key, np.ndarray]]:
        return {name: self.scores_by(name) for name in self.score_kinds}

    @cached_property
    def spans(self) -> dict[str | None, tuple[float, float]]:
        """Each task's lowest and highest score in the first seeds, whichever arm made them.

        For a return, the lowest is that of any rollout, and so about an untrained policy's.
        """
        scores, spans = self.scores_by(self.metric), {}
        for task in self.study.tasks:
            members = self.comparable(task)
            seen = np.concatenate([scores[task, m.name][: self.first_seeds] for m in members])
            rollouts = [m.returns[: self.first_seeds].ravel() for m in members]
            low = np.fmin.reduce(
                np.concatenate([seen, *rollouts]) if self.score.is_return else seen
            )
            spans[task] = (float(low), float(np.fmax.reduce(seen)))
        return spans

    @cached_property
    def table(self) -> ScoreTable:
        study, scores = self.study, self.scores_by(self.metric)
        judged = [(key, result) for key, result in self.results.items() if key[1] in self.arms]
        same_as: dict[Key, str] = {}
        for (first, earlier), (key, result) in combinations(judged, 2):
            ours, theirs = (scores[each][: self.first_seeds] for each in (key, first))
            same = first[0] == key[0] and np.array_equal(ours, theirs, equal_nan=True)
            if same and result.same_results(earlier):
                same_as.setdefault(key, first[1])
        table = ScoreTable(
            scores,
            self.arms,
            self.score.higher_is_better,
            study.alpha,
            looks_for(self.first_seeds, study.options.max_seeds, study.alpha),
            margins={task: study.margin(task) for task in study.tasks},
            constants={key: names for key, _ in judged if (names := self._constants_of(key))},
            same_as=same_as,
            not_comparable=self._not_comparable,
            diverged={key for key, result in self.results.items() if result.diverged.any()},
        )
        if not study.options.tasks:
            return table
        return table.with_overall(
            {t: max(high - low, study.margin(t) or 0) or 1 for t, (low, high) in self.spans.items()}
        )

    @cached_property
    def comparisons(self) -> dict[Key, ArmComparison]:
        return compare_arms(self.table)

    @cached_property
    def controls(self) -> dict[Key, ControlComparison]:
        return compare_controls(self.table)

    @cached_property
    def _constants_ahead(self) -> set[Key]:
        return constants_ahead(self.table)

    def _constants_of(self, key: Key) -> list[str]:
        task, arm = key
        controls = [each.arm for each in self.on(task) if each.arm.control_of]
        # A configured run that equals an arm is given no controls, since it has that arm's.
        owners = (str(each.control_of) for each in controls)
        equal = [a for a in owners if self.results[task, a].config == self.results[key].config]
        owner = equal[0] if equal and arm not in equal else arm
        names = [each.name for each in controls if each.control_of == owner]
        if self.study.options.search and arm == BEST_SCHEDULE:
            searched = (
                self.baseline(task).config.scheduled().keys() & self.study.options.search.ranges
            )
            if searched:  # then the user's own settings are no constant
                return [BEST_CONSTANT, *names]
            return [BEST_CONSTANT, SEARCH_BASELINE, *names]
        return names

    def _why_not_comparable(self, result: ArmResult) -> str | None:
        baseline = self.baseline(result.arm.task)
        rewards_differ = (result.arm.task, result.name) in self.other_rewards
        return self.diagnostics.why_not_comparable(result, baseline, self.metric, rewards_differ)

    def recommended(self, task: str | None) -> str:
        """The best arm or control that is shown to beat the baseline, or else the baseline.

        A schedule gives way to its best constant if that does as well, or if that too beats the
        baseline and the schedule is not shown to add anything. One that beats the baseline also
        gives way to a constant that is ahead of it by its whole interval.
        """
        verdicts = {arm: each for (on, arm), each in self.comparisons.items() if on == task}
        better = [arm for arm, each in verdicts.items() if each.verdict == "better"]
        better += sorted(arm for on, arm in self._constants_ahead if on == task)

        def simplest(arm: str) -> str:
            control = self.controls.get((task, arm))
            if not control or control.verdict == "schedule_better":
                return arm
            if control.constant in self.table.mixtures:  # no single arm: each task has its answer
                return arm
            constant = self.results.get((task, control.constant))
            is_baseline = constant and constant.config == self.baseline(task).config
            if is_baseline and arm != self.arms[0]:  # which the arm is shown to beat
                return arm
            does_as_well = control.verdict != "inconclusive" or control.constant in better
            behind = max(self.table.sign * end for end in (control.ci_low, control.ci_high)) < 0
            return control.constant if does_as_well or (behind and arm in better) else arm

        def gain(arm: str) -> float:
            return (
                self.table.sign * np.subtract(*self.table.paired((task, arm), self.arms[0])).mean()
            )

        best = max([*map(simplest, better), simplest(self.arms[0])], key=gain)
        if task is None and self.study.options.tasks:
            return best
        # A control may be an arm that has a name of its own.
        chosen = self.results[task, best]
        return next(
            (arm for arm in self.arms if self.results[task, arm].config == chosen.config), best
        )


def declared_score(scores: Mapping[str, Score], metric: str) -> Score:
    """Which scores a user's own trainer gives is known only once it has run."""
    if metric not in scores:
        raise InputError(
            f"the trainer gave no score named {metric!r}; {did_you_mean(metric, scores)}"
        )
    return scores[metric]
