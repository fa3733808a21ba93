"""One study's whole analysis, from its arms' results: scores, verdicts and what to recommend."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from ppo_anneal.analysis.results import ArmResult
from ppo_anneal.analysis.scores import (
    TRAINING_CURVE_SCORES,
    Score,
    score_arms,
    score_named,
    score_names,
)
from ppo_anneal.analysis.table import Key, ScoreTable, looks_for
from ppo_anneal.analysis.verdicts import (
    Comparison,
    ControlComparison,
    compare_arms,
    compare_controls,
)
from ppo_anneal.settings.parsing import SEARCH_BASELINE
from ppo_anneal.settings.project import CONFIGURED, Study

BEST_CONSTANT, BEST_SCHEDULE = "best_constant", "best_schedule"


@dataclass(frozen=True, eq=False)
class StudyResult:
    study: Study
    members: Sequence[ArmResult]  # arms and controls. Each task's first is its baseline.
    other_rewards: Sequence[Key] = ()  # arms whose wrappers pay differently from the baseline's
    candidates: Sequence[Mapping[str, Any]] = field(default_factory=list)  # of a search
    reserved: int = 0  # 1 if the configured run will join later

    @property
    def name(self) -> str:
        return self.study.name

    @property
    def metric(self) -> str:
        return self.study.metric

    @property
    def score(self) -> Score:
        return score_named(self.metric)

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

    def scores_by(self, metric: str) -> dict[Key, np.ndarray]:
        scores: dict[Key, np.ndarray] = {}
        for task in self.study.tasks:
            members = self.on(task)
            # A study that adds seeds has made its decisions before the configured run joins it.
            late = CONFIGURED if self.study.options.max_seeds else None
            reference = [m for m in members if not m.arm.control_of and m.name != late]
            each = score_arms(members, metric, reference, self.first_seeds)
            scores |= {(task, m.name): values for m, values in zip(members, each, strict=True)}
        return scores

    @cached_property
    def all_scores(self) -> dict[str, dict[Key, np.ndarray]]:
        return {name: self.scores_by(name) for name in score_names(self.members, self.metric)}

    @cached_property
    def spans(self) -> dict[str | None, tuple[float, float]]:
        """Each task's lowest and highest score in the first seeds, whichever arm made them.

        For a return, the lowest is that of any rollout, and so about an untrained policy's.
        """
        scores, spans = self.scores_by(self.metric), {}
        for task in self.study.tasks:
            seen = np.concatenate([scores[task, m.name][: self.first_seeds] for m in self.on(task)])
            rollouts = [m.returns[: self.first_seeds].ravel() for m in self.on(task)]
            low = np.fmin.reduce(
                np.concatenate([seen, *rollouts]) if self.score.is_return else seen
            )
            spans[task] = (float(low), float(np.fmax.reduce(seen)))
        return spans

    @cached_property
    def table(self) -> ScoreTable:
        study = self.study
        judged = [(key, result) for key, result in self.results.items() if key[1] in self.arms]
        reasons = {key: why for key, result in judged if (why := self._why_not_comparable(result))}
        same_as = {}
        for index, (key, result) in enumerate(judged):
            twins = (
                k for k, other in judged[:index] if k[0] == key[0] and result.same_results(other)
            )
            if twin := next(twins, None):
                same_as[key] = twin[1]
        table = ScoreTable(
            self.scores_by(self.metric),
            self.arms,
            self.score.higher_is_better,
            study.alpha,
            looks_for(self.first_seeds, study.options.max_seeds, study.alpha),
            margins={task: study.margin(task) for task in study.tasks},
            constants={key: names for key, _ in judged if (names := self._constants_of(key))},
            same_as=same_as,
            not_comparable=reasons,
            reserved=self.reserved,
        )
        if not study.options.tasks:
            return table
        return table.with_overall(
            {task: high - low or 1 for task, (low, high) in self.spans.items()}
        )

    @cached_property
    def comparisons(self) -> dict[Key, Comparison]:
        return compare_arms(self.table)

    @cached_property
    def controls(self) -> dict[Key, ControlComparison]:
        return compare_controls(self.table)

    def _constants_of(self, key: Key) -> list[str]:
        task, arm = key
        names = [each.name for each in self.on(task) if each.arm.control_of == arm]
        if self.study.options.search and arm == BEST_SCHEDULE:
            searched = (
                self.baseline(task).config.scheduled().keys() & self.study.options.search.ranges
            )
            return [BEST_CONSTANT, *([] if searched else [SEARCH_BASELINE]), *names]
        return names

    def _why_not_comparable(self, result: ArmResult) -> str | None:
        baseline = self.baseline(result.arm.task)
        if result.config.env.id != baseline.config.env.id:
            return f"it plays {result.config.env.id}, not {baseline.config.env.id}. Use `tasks`"
        if (result.arm.task, result.name) in self.other_rewards:
            return (
                "the same seed and actions earn other rewards under its env.wrappers. To shape only"
                " what is learned, use env.train_wrappers"
            )
        cut = any(np.nansum(each.curves("train/cut_episodes")) for each in (result, baseline))
        differs = result.config.env.train_wrappers != baseline.config.env.train_wrappers
        if cut and differs and self.metric in TRAINING_CURVE_SCORES:
            return (
                "env.train_wrappers end episodes early, so training has no true returns. Judge by"
                " evaluation_return or evaluation_auc"
            )
        return None

    def recommended(self, task: str | None) -> str:
        """The best arm that is shown to beat the baseline, or else the baseline.

        A schedule gives way to its best constant if that does as well, or if that too beats the
        baseline and the schedule is not shown to add anything.
        """
        verdicts = {arm: each for (on, arm), each in self.comparisons.items() if on == task}
        better = [arm for arm, each in verdicts.items() if each.verdict == "better"]

        def simplest(arm: str) -> str:
            control = self.controls.get((task, arm))
            if not control or control.verdict == "schedule_better":
                return arm
            does_as_well = control.verdict != "inconclusive" or control.constant in better
            return control.constant if does_as_well else arm

        def gain(arm: str) -> float:
            return (
                self.table.sign * np.subtract(*self.table.paired((task, arm), self.arms[0])).mean()
            )

        best = max(map(simplest, better), key=gain, default=simplest(self.arms[0]))
        if task is None and self.study.options.tasks:
            return best
        # A control may be an arm that has a name of its own.
        chosen = self.results[task, best]
        return next(
            (arm for arm in self.arms if self.results[task, arm].config == chosen.config), best
        )
