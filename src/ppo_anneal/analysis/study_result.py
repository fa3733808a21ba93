"""One study's whole analysis, from its arms' results: scores, the decision and the verdicts."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import combinations
from typing import Any

import numpy as np

from ppo_anneal.analysis.diagnostics import Diagnostics
from ppo_anneal.analysis.race import Decision, decide, seeds_wanted, shown_ahead
from ppo_anneal.analysis.results import ArmResult, mean, starting_return
from ppo_anneal.analysis.score_table import Key, ScoreTable
from ppo_anneal.analysis.scores import Score, declared_score, metric_for, score_arms
from ppo_anneal.analysis.statistics import next_look
from ppo_anneal.analysis.verdicts import (
    ArmComparison,
    ControlComparison,
    compare_arms,
    compare_controls,
)
from ppo_anneal.config.project import (
    BEST_CONSTANT,
    BEST_SCHEDULE,
    CONFIGURED,
    FINAL_POLICY,
    SEARCH_BASELINE,
    Study,
)

AUTO_MARGIN = 0.02  # of what was learned


@dataclass(frozen=True, eq=False)
class StudyResult:
    study: Study
    members: Sequence[ArmResult]  # arms and controls. Each task's first is its baseline.
    diagnostics: Diagnostics
    other_rewards: Sequence[Key] = ()  # arms whose wrappers pay differently from the baseline's
    candidates: Sequence[Mapping[str, Any]] = field(default_factory=list)  # of a search
    run_seconds: Mapping[Key, float | None] = field(default_factory=dict)  # about, in a worker
    workers: int = 1
    made_elsewhere: bool = False  # then its runs need not be paired, and no more will come

    @property
    def name(self) -> str:
        return self.study.name

    @cached_property
    def metric(self) -> str:
        return metric_for(self.members, self.study.metric)

    @property
    def tiebreak(self) -> str | None:
        return None if self.study.tiebreak == self.metric else self.study.tiebreak

    @cached_property
    def score_kinds(self) -> dict[str, Score]:
        kinds = self.diagnostics.scores(self.members, self.metric)
        if self.tiebreak and self.tiebreak not in kinds:  # it may say that less of one is better
            kinds.pop(self.tiebreak.removeprefix("-"), None)
            named = self.diagnostics.scores(self.members, self.tiebreak)
            kinds[self.tiebreak] = declared_score(named, self.tiebreak)
        return kinds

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

    @cached_property
    def first_seeds(self) -> int:
        """So many seeds of each arm set the scales. Those that a race adds have no say."""
        if self.made_elsewhere:
            return max(len(each.seeds) for each in self.members)
        return min(len(self.study.arms[0].seeds), *(len(each.seeds) for each in self.members))

    def baseline(self, task: str | None) -> ArmResult:
        return self.results[task, self.arms[0]]

    def on(self, task: str | None) -> list[ArmResult]:
        return [member for member in self.members if member.arm.task == task]

    def comparable(self, task: str | None) -> list[ArmResult]:
        """Those whose scores are in the baseline's units."""
        return [each for each in self.on(task) if (task, each.name) not in self._not_comparable]

    def _reference(self, task: str | None) -> list[ArmResult]:
        """The arms that set a task's scales. Controls may come later, so they have no say."""
        return [member for member in self.comparable(task) if not member.arm.control_of]

    @cached_property
    def _not_comparable(self) -> dict[Key, str]:
        return self._not_comparable_by(self.metric)

    def _not_comparable_by(self, metric: str) -> dict[Key, str]:
        """The arms, and their controls, with the reason."""
        found = {}
        for (task, name), member in self.results.items():
            arm = self.results[task, member.arm.control_of or name]
            rewards_differ = (task, arm.name) in self.other_rewards
            baseline = self.baseline(task)
            if why := self.diagnostics.why_not_comparable(arm, baseline, metric, rewards_differ):
                found[task, name] = why
        return found

    def scores_by(self, metric: str) -> dict[Key, np.ndarray]:
        if metric not in self._scores:
            score, scores = declared_score(self.score_kinds, metric), dict[Key, np.ndarray]()
            for task in self.study.tasks:
                members = self.on(task)
                each = score_arms(members, score, self._reference(task), self.first_seeds)
                scores |= {(task, m.name): values for m, values in zip(members, each, strict=True)}
            self._scores[metric] = scores
        return self._scores[metric]

    @cached_property
    def _scores(self) -> dict[str, dict[Key, np.ndarray]]:
        return {}

    @cached_property
    def all_scores(self) -> dict[str, dict[Key, np.ndarray]]:
        return {name: self.scores_by(name) for name in self.score_kinds}

    @cached_property
    def spans(self) -> dict[str | None, tuple[float, float]]:
        return {task: self._span(task, self.metric) for task in self.study.tasks}

    def _span(self, task: str | None, metric: str) -> tuple[float, float]:
        """A task's lowest and highest score in the first seeds, whichever arm made them.

        For a return, the lowest is that of any rollout, and so about an untrained policy's.
        """
        scores, members = self.scores_by(metric), self.comparable(task)
        seen = np.concatenate([scores[task, each.name][: self.first_seeds] for each in members])
        low = np.fmin.reduce(seen)
        if self.score_kinds[metric].is_return:
            for member in members:
                low = np.fmin(low, np.fmin.reduce(member.returns[: self.first_seeds], axis=None))
        return float(low), float(np.fmax.reduce(seen))

    @cached_property
    def _starts(self) -> dict[Key, float]:
        """The return with which each arm's curve began, where it has one."""
        starts = {
            key: float(starting_return(mean(member.returns[: self.first_seeds], 0)))
            for key, member in self.results.items()
        }
        return {key: start for key, start in starts.items() if np.isfinite(start)}

    def margin(self, task: str | None) -> float | None:
        """In the score's units, with `auto` worked out. Over all tasks, in units of their spans."""
        return self.table.margins[task]

    def _margin_on(self, task: str | None) -> float | None:
        """`auto` is a share of the way from the start to the best arm's mean. For a score that is
        no return, or if nothing was learned, that way begins at the worst seed."""
        margin = self.study.margin(task)
        if not isinstance(margin, str):
            return margin
        sign, scores = 1 if self.score.higher_is_better else -1, self.scores_by(self.metric)
        keys = [(task, member.name) for member in self._reference(task)]
        gains = [sign * scores[key][: self.first_seeds] for key in keys]
        best, learned = np.fmax.reduce([each.mean() for each in gains]), 0.0
        if self.score.is_return:
            learned = best - min(self._starts.get(key, np.inf) for key in keys)
        if not learned > 0:
            learned = best - np.fmin.reduce(np.concatenate(gains))
        return float(f"{AUTO_MARGIN * learned:.3g}") if np.isfinite(learned) else None

    @cached_property
    def _same_as(self) -> dict[Key, str]:
        same_as: dict[Key, str] = {}
        scores = self.scores_by(self.metric)
        for (first, earlier), (key, result) in combinations(self.results.items(), 2):
            if first[0] != key[0] or first in same_as or key in same_as:
                continue
            if self.made_elsewhere and result.run_names != earlier.run_names:
                continue
            common = min(len(result.seeds), len(earlier.seeds))
            ours, theirs = scores[key][:common], scores[first][:common]
            if np.array_equal(ours, theirs, equal_nan=True) and result.same_results(earlier):
                same_as[key] = first[1]
        return same_as

    @cached_property
    def _simplest_first(self) -> list[str]:
        """The user's own settings, then constants, then schedules. Arms come before controls."""
        configured = self.results.get((None, CONFIGURED))

        def rank(member: ArmResult) -> int:
            if configured and member.config == configured.config:
                return 0
            if self.study.options.search and member.name == SEARCH_BASELINE:
                return 1
            if self.study.options.arms.get(member.name) == {}:  # it changes nothing
                return 1
            return 3 if member.config.scheduled() else 2

        ranked = sorted(self.members, key=lambda each: (rank(each), bool(each.arm.control_of)))
        return list(dict.fromkeys(member.name for member in ranked))

    def _table_by(self, metric: str, margins: Mapping[str | None, float | None]) -> ScoreTable:
        score, judged = self.score_kinds[metric], [k for k in self.results if k[1] in self.arms]
        table = ScoreTable(
            self.scores_by(metric),
            self.arms,
            score.higher_is_better,
            self.study.alpha,
            self.first_seeds,
            margins=margins,
            starts=self._starts if score.is_return else {},
            simplest_first=self._simplest_first,
            constants={key: names for key in judged if (names := self._constants_of(key))},
            same_as=self._same_as,
            not_comparable=self._not_comparable_by(metric),
            diverged={key for key, result in self.results.items() if result.diverged.any()},
            all_diverged={key for key, result in self.results.items() if result.diverged.all()},
        )
        if self.made_elsewhere:
            ids = {key: result.run_names for key, result in self.results.items()}
            table = replace(table, first_seeds=None, seed_ids=ids)
        if not self.study.options.tasks or self.study.main_task:
            return table
        scales = {}
        for task in self.study.longest_tasks:
            low, high = self._span(task, metric)
            scales[task] = max(high - low, margins.get(task) or 0) or 1
        return table.with_overall(scales)

    @cached_property
    def table(self) -> ScoreTable:
        declared_score(self.score_kinds, self.metric)
        margins = {task: self._margin_on(task) for task in self.study.tasks}
        tiebreak = self._table_by(self.tiebreak, {}) if self.tiebreak else None
        return replace(self._table_by(self.metric, margins), tiebreak=tiebreak)

    @cached_property
    def comparisons(self) -> dict[Key, ArmComparison]:
        return compare_arms(self.table)

    @cached_property
    def controls(self) -> dict[Key, ControlComparison]:
        return compare_controls(self.table)

    @cached_property
    def _decisions(self) -> dict[str | None, Decision]:
        return {task: decide(self.table, task) for task in self.table.tasks}

    def decision(self, task: str | None) -> Decision:
        """With tasks, None is the decision over all of them, at the longest of `lengths`."""
        return self._decisions[task or self.study.main_task]

    def recommended(self, task: str | None) -> str | None:
        return self.decision(task).pick

    def minutes_to_settle(self, task: str | None) -> float | None:
        """To one digit, since it is a rough guide. None if it is settled, or not known."""
        runs = self.decision(task).runs_to_settle
        known = [each for (on, _), each in self.run_seconds.items() if each and task in (on, None)]
        if not runs or not known:
            return None
        return max(1.0, float(f"{runs * np.mean(known) / self.workers / 60:.1g}"))

    def final_policy_prefers(self, task: str | None) -> str | None:
        """If another score decided: the arm whose final policy is shown to beat the pick's."""
        final, pick = metric_for(self.members, FINAL_POLICY), self.recommended(task)
        if pick is None or final == self.metric or final not in self.score_kinds:
            return None
        return shown_ahead(self._table_by(final, {}), (task, pick))

    def seeds_wanted(self) -> dict[Key, int]:
        """The arms that could still change a pick, and how many seeds each should have next."""
        if not self.study.options.max_seeds:
            return {}
        wanted = seeds_wanted(self.table, self.study.options.max_seeds)
        # The user asked about their own run, so it gets the seeds that a plain verdict takes.
        if (None, CONFIGURED) in self.results and not wanted:
            wanted = self._seeds_for_a_verdict((None, CONFIGURED), self.study.options.max_seeds)
        # Settings that have changed nothing so far may still do so in a rare seed.
        for key, name in self._same_as.items():
            twin, original = self.results[key], self.results[key[0], name]
            seeds = wanted.get((key[0], name), len(original.seeds))
            if twin.config != original.config and len(twin.seeds) < seeds:
                wanted[key] = seeds
        return wanted

    def _seeds_for_a_verdict(self, key: Key, max_seeds: int) -> dict[Key, int]:
        """For that arm and its baseline, if the number of seeds alone keeps its verdict open."""
        found = self.comparisons.get(key)
        if not found or (
            found.verdict != "too_few_seeds" and found.open_because != "unseen_failures"
        ):
            return {}
        pair = [self.table.original(key), (key[0], self.arms[0])]
        look = min(next_look(found.seeds, self.first_seeds), max_seeds)
        return {each: look for each in pair if self.table.seeds(each) < look}

    def _constants_of(self, key: Key) -> list[str]:
        task, arm = key
        controls = [each.arm for each in self.on(task) if each.arm.control_of]
        # A configured run that equals an arm is given no controls, since it has that arm's.
        owners = (str(each.control_of) for each in controls)
        equal = [a for a in owners if self.results[task, a].config == self.results[key].config]
        owner = equal[0] if equal and arm not in equal else arm
        names = [each.name for each in controls if each.control_of == owner]
        if self.study.options.search and arm == BEST_SCHEDULE:
            searched = {each.name for each in self.study.tunables(task)}
            if searched & set(self.baseline(task).config.scheduled()):  # then those are no constant
                return [BEST_CONSTANT, *names]
            return [BEST_CONSTANT, SEARCH_BASELINE, *names]
        return names
