"""A study as numbers alone: one score per task, arm and seed, and the rules to judge them by."""

import math
from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from ppo_anneal.analysis.statistics import (
    Lead,
    lead_of,
    looks,
    pairs_first,
    seeds_to_see_failures,
    share_of_alpha,
    smallest_p_value,
    unseen_rate,
)

Key = tuple[str | None, str]  # task and arm. The task is None with no tasks, and over all of them.

# Where no untrained score says how bad a seed can be, it may be this many deviations out.
OUTLIER = 5
MOST_SEEDS = 10_000
# Room for the scores that are still to come, in an estimate of the seeds that a claim will take.
HEADROOM = 1.2


@dataclass(frozen=True)
class ScoreTable:
    scores: Mapping[Key, np.ndarray]  # by seed. Some arms may have more seeds than others.
    arms: Sequence[str]  # those to judge, after the baseline; the rest are only controls
    higher_is_better: bool = True
    alpha: float = 0.05
    first_seeds: int | None = None  # of a study that may go on; None spends all of α on one look
    # Seeds with the same id are paired. Without ids, they are paired by their position.
    seed_ids: Mapping[Key, Sequence[Hashable]] = field(default_factory=dict)
    margins: Mapping[str | None, float | None] = field(default_factory=dict)
    starts: Mapping[Key, float] = field(default_factory=dict)  # the score before any training
    tiebreak: "ScoreTable | None" = None  # the same seeds, by the score that decides among ties
    simplest_first: Sequence[str] = ()  # the order of preference among ties; else that of `scores`
    constants: Mapping[Key, Sequence[str]] = field(default_factory=dict)  # for each scheduled arm
    same_as: Mapping[Key, str] = field(default_factory=dict)  # an earlier arm with the same results
    not_comparable: Mapping[Key, str] = field(default_factory=dict)  # why
    diverged: Collection[Key] = ()  # arms with a diverged seed, which are equivalent to nothing
    all_diverged: Collection[Key] = ()  # arms with no other seed, which are never picked
    averaged: Sequence[str | None] = ()  # the tasks that make up the one over all
    # Over all tasks, `<arm>@best` stands for the constant that does best on each.
    mixtures: Mapping[str, Mapping[str | None, str]] = field(default_factory=dict)

    @cached_property
    def tasks(self) -> list[str | None]:
        return list(dict.fromkeys(task for task, _ in self.scores))

    @property
    def sign(self) -> int:
        return 1 if self.higher_is_better else -1

    def is_overall(self, task: str | None) -> bool:
        return task is None and bool(self.averaged)

    @property
    def distinct_tasks(self) -> list[str | None]:
        """Over a single task, the row over all repeats that task's own."""
        return self.tasks[:-1] if len(self.averaged) == 1 else self.tasks

    def original(self, key: Key) -> Key:
        return key[0], self.same_as.get(key, key[1])

    def seeds(self, key: Key) -> int:
        return len(self.scores[self.original(key)])

    def gains(self, key: Key) -> np.ndarray:
        """Its scores, with the sign that makes higher better."""
        return self.sign * self.scores[self.original(key)]

    def is_defined(self, key: Key) -> bool:
        return bool(np.isfinite(self.gains(key)).all())

    def on_task(self, task: str | None, name: str) -> str:
        """The arm that a name from the row over all tasks means on that one."""
        return self.mixtures[name][task] if name in self.mixtures else name

    def picked_from(self, key: Key, constant: str) -> int:
        """Among how many it is one. Each had its chance to beat the schedule by luck."""
        chances = len(self.constants[key])
        if constant in self.mixtures:
            chances *= math.prod(len(self.constants[task, key[1]]) for task in self.averaged)
        return chances

    def margin(self, key: Key, other: str) -> float | None:
        failed = key in self.diverged or (key[0], other) in self.diverged
        return None if failed else self.margins.get(key[0])

    def paired(self, key: Key, other: str) -> tuple[np.ndarray, np.ndarray]:
        """Two arms' scores, on the seeds that both have."""
        ours, theirs, pairs = self._aligned(key, other)
        return ours[:pairs], theirs[:pairs]

    def _aligned(self, key: Key, other: str) -> tuple[np.ndarray, np.ndarray, int]:
        """Both arms' scores, the paired seeds first, and the number of those."""
        key, other_key = self.original(key), self.original((key[0], other))
        ours, theirs = self.scores[key], self.scores[other_key]
        if not self.seed_ids:
            return ours, theirs, min(len(ours), len(theirs))
        our_order, their_order, pairs = pairs_first(self.seed_ids[key], self.seed_ids[other_key])
        return ours[our_order], theirs[their_order], pairs

    def smallest_p_value(self, key: Key, other: str) -> float:
        ours, theirs, pairs = self._aligned(key, other)
        return smallest_p_value(len(ours), len(theirs), pairs)

    def lead(self, key: Key, other: str, claims: int = 1) -> Lead:
        """How much better that arm is than `other`, as one of so many claims that must all hold."""
        if self.original(key) == self.original((key[0], other)):
            return Lead(0.0, 0.0, 1)
        ours, theirs, pairs = self._aligned(key, other)
        return self._guarded(key, self.sign * ours, self.sign * theirs, pairs, claims)

    def lead_over_best_seed(self, key: Key, claims: int) -> Lead:
        """Over an arm whose every seed is as good as the best seed of any."""
        ours = self.gains(key)
        best = np.full(len(ours), self._extremes[key[0]][1])
        return replace(self._guarded(key, ours, best, len(ours), claims), unseen_successes=0.0)

    def _guarded(
        self, key: Key, ours: np.ndarray, theirs: np.ndarray, pairs: int, claims: int
    ) -> Lead:
        """A seed that fails may end untrained, and one that succeeds as well as any of the two."""
        lead, seeds = lead_of(ours, theirs, pairs), min(len(ours), len(theirs))
        fall = ours.mean() - self._extremes[key[0]][0]
        if seeds > 1 and not self._rose_from_start(key):
            fall = max(fall, OUTLIER * lead.error * math.sqrt(seeds))
        rise = max(ours.max(), theirs.max()) - theirs.mean()
        return replace(
            lead,
            unseen_failures=float(fall * self._unseen_rate(len(ours), claims)),
            unseen_successes=float(rise * self._unseen_rate(len(theirs), claims)),
            share=self._share(seeds),
        )

    def _rose_from_start(self, key: Key) -> bool:
        """Whether its untrained score is known, and no seed has ended below that."""
        return key in self.starts and bool(self.gains(key).min() >= self.sign * self.starts[key])

    def sees_failures(self, seeds: int, claims: int) -> bool:
        """Whether so many seeds would have shown rare failures, in any of the `claims` + 1 arms."""
        return seeds >= seeds_to_see_failures(self.alpha / (claims + 1))

    def _unseen_rate(self, seeds: int, claims: int) -> float:
        if self.sees_failures(seeds, claims):
            return 0.0
        return unseen_rate(seeds, self.alpha / (claims + 1))

    def _share(self, seeds: int) -> float:
        return share_of_alpha(seeds, self.first_seeds) if self.first_seeds else 1.0

    @cached_property
    def _extremes(self) -> dict[str | None, tuple[float, float]]:
        """Each task's worst gain, an untrained policy's included, and its best seed's."""
        extremes = dict.fromkeys(self.tasks, (math.inf, -math.inf))
        for key in self.scores:
            if key not in self.not_comparable and self.is_defined(key):
                (worst, best), gains = extremes[key[0]], self.gains(key)
                start = self.sign * self.starts[key] if key in self.starts else math.inf
                extremes[key[0]] = min(worst, start, gains.min()), max(best, gains.max())
        return extremes

    def seeds_to_show(self, key: Key, other: str, threshold: float, claims: int) -> int | None:
        """About how many seeds of both would show a lead above `threshold`, if the scores go on as
        they began. None if no number that a study can have would."""
        ours, theirs, pairs = self._aligned(key, other)
        now = min(len(ours), len(theirs))
        lead = self.lead(key, other, claims)
        for seeds in looks(self.first_seeds or now):
            if seeds > MOST_SEEDS:
                break
            if seeds <= now or not self.sees_failures(seeds, claims):
                continue
            variance = lead_of(ours[:now], theirs[:now], pairs).error ** 2 * now
            if len(ours) != len(theirs):  # the added seeds may have shown more than the first did
                variance = max(variance, lead.error**2 * now)
            later = Lead(
                lead.estimate,
                HEADROOM * math.sqrt(variance / seeds),
                seeds - 1,
                lead.lopsidedness * now / seeds,
                share=self._share(seeds),
            )
            if later.at_least(self.alpha / claims) >= threshold:
                return seeds
        return None

    def with_overall(self, scales: Mapping[str | None, float]) -> "ScoreTable":
        """Add the task None: each seed's mean over these tasks, of its score over their scale.

        A seed has the same random streams on every task, so it stays the unit of the test. The
        margin is the smallest of the tasks', since one that is wide would hide the others' effects.
        A schedule that loses to another constant on each task may still beat every single one over
        all, so it also meets the mixture of each task's best.
        """
        tasks = list(scales)

        def common(names: Mapping[Key, Sequence[str]], arm: str) -> list[str]:
            each = [names.get((task, arm), ()) for task in tasks]
            return [name for name in each[0] if all(name in others for others in each)]

        names = dict.fromkeys(arm for _, arm in self.scores)
        everywhere = [arm for arm in names if all((task, arm) in self.scores for task in tasks)]
        constants, mixtures = dict(self.constants), {}
        for arm in self.arms:
            rivals = common(self.constants, arm)
            if math.prod(len(self.constants.get((task, arm), ())) for task in tasks) > len(rivals):
                mixtures[f"{arm}@best"] = {task: self._best_constant((task, arm)) for task in tasks}
                rivals.append(f"{arm}@best")
            if rivals:
                constants[None, arm] = rivals

        scores, seed_ids, starts = dict(self.scores), dict(self.seed_ids), dict(self.starts)
        diverged, all_diverged = set(self.diverged), set(self.all_diverged)
        for name, each in (
            {arm: dict.fromkeys(tasks, arm) for arm in everywhere} | mixtures
        ).items():
            keys = [self.original(key) for key in each.items()]
            by_task, ids = self._side_by_side(keys)
            scores[None, name] = np.mean(by_task / np.array([[scales[t]] for t in tasks]), axis=0)
            if self.seed_ids:
                seed_ids[None, name] = ids
            if all(key in self.starts for key in keys):
                starts[None, name] = float(np.mean([starts[key] / scales[key[0]] for key in keys]))
            if any(key in self.diverged for key in keys):
                diverged.add((None, name))
            if all(key in self.all_diverged for key in keys):
                all_diverged.add((None, name))

        overall_margin = None
        if all(self.margins.get(task) is not None for task in tasks):
            margins = [(self.margins[task] or 0) / scales[task] for task in tasks]
            overall_margin = min(filter(None, margins), default=0.0)  # 0 where all scores tie
        twins = {key: [twin] for key, twin in self.same_as.items()}
        same_as = {(None, arm): twin[0] for arm in everywhere if (twin := common(twins, arm))}
        whys = {
            (None, arm): f"on {task}, {why}"
            for (task, arm), why in self.not_comparable.items()
            if task in tasks
        }
        return replace(
            self,
            scores=scores,
            averaged=tasks,
            seed_ids=seed_ids,
            margins={**self.margins, None: overall_margin},
            starts=starts,
            constants=constants,
            mixtures=mixtures,
            diverged=diverged,
            all_diverged=all_diverged,
            same_as={**self.same_as} | same_as,
            not_comparable={**self.not_comparable} | whys,
        )

    def _best_constant(self, key: Key) -> str:
        def gain(constant: str) -> float:
            return float(np.nan_to_num(self.gains((key[0], constant)).mean(), nan=-np.inf))

        return max(self.constants[key], key=gain)

    def _side_by_side(self, keys: Sequence[Key]) -> tuple[np.ndarray, list[Hashable]]:
        """An arm's scores as [tasks, seeds], and those seeds' ids, if the table has any.

        Runs whose ids differ between the tasks are averaged in groups, so that each of them counts.
        """
        seeds = min(len(self.scores[key]) for key in keys)
        if not self.seed_ids:
            return np.array([self.scores[key][:seeds] for key in keys]), []
        ids = list(self.seed_ids[keys[0]])
        if all(set(self.seed_ids[key]) == set(ids) for key in keys):
            orders = [pairs_first(ids, self.seed_ids[key])[1] for key in keys]
            return np.array([self.scores[k][o] for k, o in zip(keys, orders, strict=True)]), ids
        groups = [np.array_split(self.scores[key], seeds) for key in keys]
        means = np.array([[group.mean() for group in task] for task in groups])
        return means, [(tuple(keys), index) for index in range(seeds)]
