"""From the runs of one task to its table of scores."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from ppo_anneal.analysis.diagnostics import Diagnostics
from ppo_anneal.analysis.race import Race
from ppo_anneal.analysis.results import ArmResult, mean, starting_return
from ppo_anneal.analysis.score_table import Sample, ScoreTable
from ppo_anneal.analysis.scores import Score, failure_gain, has_risen, score_arms
from ppo_anneal.config.project import Study

AUTO_MARGIN = 0.02  # of what was learned
FEWEST_POINTS = 10  # of a noisy curve, to say that it shows no learning
SIMPLEST_ROLES = ("rule", "yours", "unchanged")


class TaskScores:
    def __init__(
        self,
        study: Study,
        results: Sequence[ArmResult],
        kinds: Mapping[str, Score],
        metric: str,
        diagnostics: Diagnostics,
        decisions: int,
    ) -> None:
        """Each of `results` has a run, and the first is the baseline. `kinds` holds every score,
        and `decisions` is the number of picks in the study, which share α."""
        self.study, self.kinds, self.metric = study, kinds, metric
        self.diagnostics, self._decisions = diagnostics, decisions
        self.results = {result.name: result for result in results}
        self.task, self.baseline = results[0].arm.task, results[0].name
        # A control counts as an arm while its own arm has no run.
        self.arms = [each.name for each in results if each.arm.control_of not in self.results]
        # So many runs of each arm set the scales. Those that a race adds must rewrite nothing.
        self.first_seeds = max(len(study.seeds), *map(_runs_that_existed, results), 1)
        self._scores: dict[str, dict[str, np.ndarray]] = {}
        self._not_comparable: dict[str, dict[str, str]] = {}

    def is_trained(self, arm: str) -> bool:
        """Whether the study can give it more runs."""
        if arm in self.study.logs:
            return any(declared.name == arm for declared in self.study.arms)
        return self.study.role(arm) != "rule"

    @cached_property
    def trained_baseline(self) -> ArmResult:
        """Settings are described beside this arm's, the first that is trained."""
        trained = (result for name, result in self.results.items() if self.is_trained(name))
        return next(trained, self.results[self.baseline])

    @cached_property
    def originals(self) -> dict[str, str]:
        """Arms with the same settings have the same runs. Each is mapped to the one that has most.

        Equal scores merge nothing, and an arm that has only logs stands alone.
        """
        groups: dict[str, list[ArmResult]] = {}
        for name, result in self.results.items():
            is_alone = not self.is_trained(name)
            groups.setdefault(name if is_alone else repr(result.config), []).append(result)
        return {
            result.name: max(group, key=lambda each: len(each.runs)).name
            for group in groups.values()
            for result in group
        }

    def same_as(self, arm: str) -> list[str]:
        """Return every name of that arm, its own included."""
        return [name for name in self.results if self.originals[name] == self.originals[arm]]

    def not_comparable(self, metric: str) -> dict[str, str]:
        """Return the arms whose scores are not in the baseline's units, each with the reason."""
        if metric in self._not_comparable:
            return self._not_comparable[metric]
        found, baseline = {}, self.trained_baseline
        for name, result in self.results.items():
            arm = self.results.get(result.arm.control_of or name, result)
            if self.study.role(name) == "rule":
                if not self.kinds[metric].needs_evaluation or self.kinds[metric].beside:
                    found[name] = f"a rule is not trained, and so has no {metric}"
            elif self.is_trained(name):
                differ = arm.facts.get("rewards_differ", False)
                if why := self.diagnostics.why_not_comparable(arm, baseline, metric, differ):
                    found[name] = why
        self._not_comparable[metric] = found
        return found

    @cached_property
    def _comparable(self) -> list[ArmResult]:
        """The trained arms and controls whose scores are in the baseline's units."""
        others = {*self.not_comparable(self.metric), self.study.named("rule")}
        return [result for name, result in self.results.items() if name not in others]

    @cached_property
    def _scale_setters(self) -> list[ArmResult]:
        """Controls may be trained later than the arms, so they set no scale."""
        return [result for result in self._comparable if result.name in self.arms]

    def scores_by(self, metric: str) -> dict[str, np.ndarray]:
        """Return each arm's score in each of its runs. It is NaN where it is undefined."""
        if metric not in self._scores:
            score, rule = self.kinds[metric], self.study.named("rule")
            scored = [result for name, result in self.results.items() if name != rule]
            each = score_arms(scored, score, self._scale_setters, self.first_seeds)
            scores = {result.name: values for result, values in zip(scored, each, strict=True)}
            if rule in self.results:
                scores[rule] = np.full(len(self.results[rule].runs), np.nan)
                if rule not in self.not_comparable(metric):
                    scores[rule] = score.of(self.results[rule])
            self._scores[metric] = scores
        return self._scores[metric]

    def span(self, metric: str) -> tuple[float, float]:
        """Return the lowest and highest score in the first seeds, whichever arm made them.

        For a return, the lowest is that of any rollout, and so about an untrained policy's.
        """
        scores, first = self.scores_by(metric), self.first_seeds
        seen = np.concatenate([scores[result.name][:first] for result in self._comparable])
        low = np.fmin.reduce(seen)
        if self.kinds[metric].is_return:
            for result in self._comparable:
                low = np.fmin(low, np.fmin.reduce(result.returns[:first], axis=None))
        return float(low), float(np.fmax.reduce(seen))

    @cached_property
    def starts(self) -> dict[str, float]:
        """The return with which each arm's curve began, where it has one."""
        starts = {
            result.name: float(starting_return(mean(result.returns[: self.first_seeds], 0)))
            for result in self._comparable
            if result.has_curves and len(result.steps) > 1
        }
        return {name: start for name, start in starts.items() if np.isfinite(start)}

    def _margin(self) -> float | None:
        """`auto` is a share of the way from the start to the best arm's mean. For a score that is
        no return, or without a rising curve, that way begins at the worst run."""
        margin, score = self.study.margin(self.task), self.kinds[self.metric]
        if not isinstance(margin, str):
            return margin
        sign, scores = 1 if score.higher_is_better else -1, self.scores_by(self.metric)
        names = [result.name for result in self._scale_setters]
        gains = [sign * scores[name][: self.first_seeds] for name in names]
        best, learned = np.fmax.reduce([each.mean() for each in gains]), 0.0
        if score.is_return:
            learned = best - min(self.starts.get(name, np.inf) for name in names)
        if not learned > 0:
            learned = best - np.fmin.reduce(np.concatenate(gains))
        return float(f"{AUTO_MARGIN * learned:.3g}") if np.isfinite(learned) else None

    @cached_property
    def complexity(self) -> dict[str, int]:
        """What the user has is the least complex, then come constants, and then schedules."""
        places: dict[str, int] = {}
        for name, result in self.results.items():
            role, original = self.study.role(name), self.originals[name]
            place = len(SIMPLEST_ROLES) + bool(result.config.scheduled())
            if role in SIMPLEST_ROLES:
                place = SIMPLEST_ROLES.index(role)
            places[original] = min(place, places.get(original, place))
        return {name: places[self.originals[name]] for name in self.results}

    @cached_property
    def simplest_first(self) -> list[str]:
        """Of those that are equally simple, arms precede controls."""
        return sorted(self.results, key=lambda name: (self.complexity[name], name not in self.arms))

    def _constants_of(self, arm: str) -> list[str]:
        """Return the constants that a scheduled arm has to beat."""
        if not self.results[arm].config.scheduled():
            return []
        twins = self.same_as(arm)
        names = [name for name, result in self.results.items() if result.arm.control_of in twins]
        if self.study.role(arm) == "tuned_schedule":
            searched = {each.name for each in self.study.tunables(self.task)}
            if not searched & set(self.results[self.baseline].config.scheduled()):
                names.insert(0, self.baseline)
            names.insert(0, str(self.study.named("tuned_constant")))
        return names

    def table_by(self, metric: str) -> ScoreTable:
        """Return a table by any score, with no margin and no tiebreak."""
        score, scores = self.kinds[metric], self.scores_by(metric)
        sign, others = 1 if score.higher_is_better else -1, self.not_comparable(metric)
        knows_start = score.is_return and any(
            has_risen(result, self.first_seeds) for result in self._scale_setters
        )
        distinct = {}
        for name in dict.fromkeys(self.originals.values()):
            result = self.results[name]
            if name not in others and np.isfinite(scores[name]).all():
                at_first_look = max(_runs_that_existed(result), len(self.study.seeds))
                distinct[name] = Sample(
                    sign * scores[name],
                    tuple(run.id for run in result.ordered),
                    self.starts.get(name) if knows_start else None,
                    max(0, len(result.runs) - at_first_look),
                    has_failures=bool(result.diverged.any()),
                    can_fail=self.study.role(name) != "rule",
                )
        samples = {name: distinct[of] for name, of in self.originals.items() if of in distinct}
        ranked: dict[Sample, str] = {}
        for name in self.simplest_first:
            if name in samples and not self.results[self.originals[name]].diverged.all():
                ranked.setdefault(samples[name], name)
        constants = {}
        for arm in self.arms:
            names = [name for name in self._constants_of(arm) if name in samples]
            if names and arm in samples:
                constants[arm] = dict.fromkeys(names, len(names))
        worst = min((float(sample.gains.min()) for sample in distinct.values()), default=0.0)
        if knows_start:
            worst = min([worst, *self.starts.values()])
        if not any(sample.has_failures for sample in distinct.values()):
            worst = failure_gain(worst, score, self._scale_setters, self.first_seeds)
        return ScoreTable(
            samples,
            list(ranked.values()),
            worst,
            sign,
            self.study.alpha,
            first_seeds=len(self.study.seeds) or self.first_seeds,
            decisions=self._decisions,
            constants=constants,
            complexity={name: (self.complexity[name], name != self.baseline) for name in samples},
        )

    @property
    def tiebreak(self) -> str | None:
        return None if self.study.tiebreak == self.metric else self.study.tiebreak

    @cached_property
    def table(self) -> ScoreTable:
        """The table by the score that decides."""
        tiebreak = self.table_by(self.tiebreak) if self.tiebreak else None
        margin = None if self.learned_nothing else self._margin()
        return replace(self._plain_table, margin=margin, tiebreak=tiebreak)

    @cached_property
    def _plain_table(self) -> ScoreTable:
        return self.table_by(self.metric)

    @cached_property
    def learned_nothing(self) -> bool:
        """Whether the curves show that no arm ends above where it began, and all arms end alike."""
        table = self._plain_table
        arms = [self.results[name] for name in table.ranked]
        if not self.kinds[self.metric].is_return or not arms:
            return False
        if any(arm.name not in self.starts or has_risen(arm, len(arm.runs)) for arm in arms):
            return False
        for arm in arms:
            noise = 0.0
            if not table.all_tie:
                if len(arm.steps) < FEWEST_POINTS:
                    return False
                noise = 2 * float(np.nanstd(starting_return(arm.returns)))
            if table.samples[arm.name].mean > self.starts[arm.name] + noise:
                return False
        race = Race(table)
        return not any(race.is_behind(arm.name, race.best_first[0]) for arm in arms)

    @property
    def not_ranked(self) -> dict[str, str]:
        """The arms that cannot be picked, each with the reason."""
        found = dict(self.not_comparable(self.metric))
        for name, original in self.originals.items():
            if self.results[original].diverged.all():
                found.setdefault(name, "every run failed")
            elif name not in self.table.samples:
                found.setdefault(name, "its score is undefined in some runs")
        return found


def _runs_that_existed(result: ArmResult) -> int:
    return sum(bool(run.name) for run in result.runs)
