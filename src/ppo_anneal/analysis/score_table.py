"""A study as numbers alone: one score per task, arm and seed, and the rules to judge them by."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from ppo_anneal.analysis.statistics import PairedTest, fewest_seeds, sign_flip_test

Key = tuple[str | None, str]  # task and arm. The task is None with no tasks, and over all of them.


def looks_for(seeds: int, max_seeds: int | None, alpha: float) -> list[int]:
    """The numbers of seeds at which a study is judged. They double, and are fixed beforehand."""
    looks = [seeds]
    while looks[-1] < (max_seeds or 0):
        looks.append(min(2 * looks[-1], max_seeds or 0))
    return [count for count in looks if count >= fewest_seeds(1, alpha)] or looks[-1:]


@dataclass(frozen=True)
class ScoreTable:
    scores: Mapping[Key, np.ndarray]  # by seed. Some arms may have more seeds than others.
    arms: Sequence[str]  # those to judge, after the baseline; the rest are only controls
    higher_is_better: bool = True
    alpha: float = 0.05
    looks: Sequence[int] = ()
    margins: Mapping[str | None, float | None] = field(default_factory=dict)
    constants: Mapping[Key, Sequence[str]] = field(default_factory=dict)  # for each scheduled arm
    same_as: Mapping[Key, str] = field(default_factory=dict)  # an earlier arm with the same results
    not_comparable: Mapping[Key, str] = field(default_factory=dict)  # why
    diverged: Collection[Key] = ()  # arms with a diverged seed, which are equivalent to nothing
    reserved: int = 0  # comparisons that will join each family later
    # Over all tasks, `<arm>@best` stands for the constant that does best on each.
    mixtures: Mapping[str, Mapping[str | None, str]] = field(default_factory=dict)

    @property
    def tasks(self) -> list[str | None]:
        return list(dict.fromkeys(task for task, _ in self.scores))

    @property
    def shares(self) -> int:
        """Each look gets an equal share of α, so a result holds wherever the study stops."""
        return max(len(self.looks), 1)

    @property
    def sign(self) -> int:
        return 1 if self.higher_is_better else -1

    def original(self, key: Key) -> Key:
        return key[0], self.same_as.get(key, key[1])

    def on_task(self, task: str | None, name: str) -> str:
        """The arm that a name from the row over all tasks means on that one."""
        return self.mixtures[name][task] if name in self.mixtures else name

    def picked_from(self, key: Key, constant: str) -> int:
        """Among how many it is one. Each had its chance to beat the schedule by luck."""
        chances = len(self.constants[key])
        if constant in self.mixtures:
            chances *= math.prod(len(self.constants[task, key[1]]) for task in self.tasks if task)
        return chances

    def paired(self, key: Key, other: str) -> tuple[np.ndarray, np.ndarray]:
        """Two arms' scores, on the seeds that both have."""
        ours, theirs = self.scores[key], self.scores[key[0], other]
        return ours[: len(theirs)], theirs[: len(ours)]

    def test(self, key: Key, other: str) -> PairedTest | None:
        """None if a score is undefined."""
        differences = np.subtract(*self.paired(key, other))
        if not np.isfinite(differences).all():
            return None
        return sign_flip_test(differences, self.alpha / self.shares, self.margin(key, other))

    def margin(self, key: Key, other: str) -> float | None:
        failed = key in self.diverged or (key[0], other) in self.diverged
        return None if failed else self.margins.get(key[0])

    def _best_constant(self, key: Key) -> str:
        def lead(constant: str) -> float:
            difference = np.subtract(*self.paired(key, constant)).mean()
            return float(np.nan_to_num(self.sign * difference, nan=np.inf))

        return min(self.constants[key], key=lead)

    def with_overall(self, scales: Mapping[str | None, float]) -> "ScoreTable":
        """Add the task None: each seed's mean over the tasks, of its score over that task's scale.

        A seed has the same random streams on every task, so it stays the unit of the test. The
        margin is the smallest of the tasks', since one that is wide would hide the others' effects.
        A schedule that loses to another constant on each task may still beat every single one over
        all, so it also meets the mixture of each task's best.
        """
        tasks = self.tasks

        def common(names: Mapping[Key, Sequence[str]], arm: str) -> list[str]:
            each = [names.get((task, arm), ()) for task in tasks]
            return [name for name in each[0] if all(name in others for others in each)]

        def over_all(names: Mapping[str | None, str]) -> np.ndarray:
            seeds = min(len(self.scores[key]) for key in names.items())
            return np.mean([self.scores[key][:seeds] / scales[key[0]] for key in names.items()], 0)

        scores, constants, mixtures = dict(self.scores), dict(self.constants), {}
        for arm in dict.fromkeys(arm for _, arm in self.scores):
            if all((task, arm) in self.scores for task in tasks):
                scores[None, arm] = over_all(dict.fromkeys(tasks, arm))
        for arm in self.arms:
            names = common(self.constants, arm)
            if math.prod(len(self.constants.get((task, arm), ())) for task in tasks) > len(names):
                name = f"{arm}@best"
                mixtures[name] = {task: self._best_constant((task, arm)) for task in tasks}
                scores[None, name], names = over_all(mixtures[name]), [*names, name]
            if names:
                constants[None, arm] = names
        margins = [margin / scales[task] for task in tasks if (margin := self.margins.get(task))]
        twins = {key: [twin] for key, twin in self.same_as.items()}
        return replace(
            self,
            scores=scores,
            margins={**self.margins, None: min(margins) if len(margins) == len(tasks) else None},
            constants=constants,
            mixtures=mixtures,
            diverged={*self.diverged, *((None, arm) for _, arm in self.diverged)}
            | {(None, name) for name, each in mixtures.items() if each.items() & {*self.diverged}},
            same_as={**self.same_as}
            | {(None, arm): names[0] for arm in self.arms if (names := common(twins, arm))},
            not_comparable={**self.not_comparable}
            | {
                (None, arm): f"on {task}, {why}" for (task, arm), why in self.not_comparable.items()
            },
        )
