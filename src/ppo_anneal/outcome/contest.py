"""One table's pick and verdicts, and the phrases in which every sentence speaks of them."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from ppo_anneal.analysis.formatting import in_units, told_apart
from ppo_anneal.analysis.importance import Importance, search_importances
from ppo_anneal.analysis.odds import Odds
from ppo_anneal.analysis.race import Race
from ppo_anneal.analysis.results import ArmResult
from ppo_anneal.analysis.score_table import ScoreTable
from ppo_anneal.analysis.study_scores import StudyScores
from ppo_anneal.analysis.table import Row
from ppo_anneal.analysis.task_scores import TaskScores
from ppo_anneal.analysis.verdicts import ArmComparison, ControlComparison
from ppo_anneal.config.project import Study
from ppo_anneal.outcome import names
from ppo_anneal.outcome.outcome import PROBABLE, VERY_LIKELY

Direction = Literal["better", "worse", "level", "open"]


@dataclass(frozen=True)
class Circumstances:
    """What an outcome mentions beyond the study's own runs."""

    candidates: Sequence[Row] = ()  # of its search
    run_seconds: Mapping[str, float | None] | None = None  # about, by the arm's label
    workers: int = 1
    yours: ArmResult | None = None  # the runs of the user's settings, if another study has them
    stopped: str = ""  # why it has fewer runs than were planned
    remarks: Sequence[str] = ()  # on how runs that exist were read


@dataclass(frozen=True, eq=False)
class Contest:
    everything: StudyScores
    parts: Sequence[TaskScores]  # the task, or all those that the table is over
    race: Race
    is_overall: bool
    comparisons: Mapping[str, ArmComparison]
    controls: Mapping[str, ControlComparison]
    # For each other way of counting the runs that matters: the arm that gains, and if it then wins.
    doubts: Mapping[str, tuple[str, bool]]
    circumstances: Circumstances

    @property
    def study(self) -> Study:
        return self.everything.study

    @property
    def scores(self) -> TaskScores:
        """Over all tasks, names and settings are those of the first."""
        return self.parts[0]

    @property
    def baseline(self) -> str:
        return self.scores.baseline

    @property
    def table(self) -> ScoreTable:
        return self.race.table

    @property
    def pick(self) -> str | None:
        return self.race.pick.arm if self.table.ranked else None

    @cached_property
    def learned_nothing(self) -> bool:
        return all(part.learned_nothing for part in self.parts)

    @cached_property
    def says_nothing(self) -> bool:
        """Whether the scores hold no sign of learning, so that no bound or chance is given."""
        return self.learned_nothing or self.table.is_blank

    @property
    def odds(self) -> Odds | None:
        return self.race.odds if self.pick and not self.says_nothing else None

    @cached_property
    def bound(self) -> float:
        if self.pick is None or (self.says_nothing and len(self.table.ranked) > 1):
            return math.inf
        return self.race.bound(self.pick)

    @property
    def lacks_search_winner(self) -> bool:
        """Whether the study has a search, but no run of anything that it found."""
        has_winner = any(self.study.is_tuned(arm) for arm in self.scores.results)
        return bool(self.study.options.search) and not has_winner

    @property
    def settled(self) -> bool:
        """An arm with no run yet, or only crashes, could be the best, so nothing is settled."""
        tasks = self.study.longest_tasks if self.is_overall else [self.scores.task]
        if self.lacks_search_winner or any(arm.task in tasks for arm in self.everything.waiting):
            return False
        results = [result for part in self.parts for result in part.results.values()]
        if any(all(run.has_crashed for run in result.runs) for result in results):
            return False
        return self.bound <= (self.table.margin or 0) and not self.doubts

    def chance_best(self, arm: str) -> float | None:
        if not self.odds or arm not in self.table.ranked:
            return None
        if arm == self.pick and self.bound == 0:  # the strict bound shows it to be the best
            return max(self.odds.chance_best(arm), 1 - self.table.alpha)
        return self.odds.chance_best(arm)

    def chance_ahead(self, arm: str, other: str, by: float = 0.0) -> float | None:
        if not self.odds or arm not in self.table.samples or other not in self.table.samples:
            return None
        return 0.0 if self.table.is_same(arm, other) else self.odds.chance_ahead(arm, other, by)

    def relation(self, arm: str, other: str, verdict: str) -> tuple[Direction, str]:
        """Return how the arm's score stands to the other's, and how surely, such as "probably"."""
        margin = self.table.margin or 0.0
        ahead = self.chance_ahead(arm, other)
        if verdict in ("better", "worse"):
            return "better" if verdict == "better" else "worse", ""
        if verdict in ("equivalent", "identical"):
            return "level", ""
        if ahead is None or self.odds is None:
            return "open", ""
        if np.ptp([*self.table.samples[arm].gains, *self.table.samples[other].gains]) == 0:
            return "level", ""
        apart = self.odds.chance_ahead(arm, other, margin)
        apart += self.odds.chance_ahead(other, arm, margin)
        if 1 - apart >= PROBABLE and self.table.margin_between(arm, other):
            return "level", "" if 1 - apart >= VERY_LIKELY else "probably"
        sureness = round(max(ahead, 1 - ahead), 2)  # as the pages show it
        if sureness < PROBABLE:
            return "open", ""
        surely = "very likely" if sureness >= VERY_LIKELY else "probably"
        return "better" if ahead > 0.5 else "worse", surely

    def has_role(self, arm: str, role: str) -> bool:
        """Whether an arm with these very settings has that role."""
        return any(self.study.role(name) == role for name in self.names_of(arm))

    def names_of(self, arm: str) -> list[str]:
        if arm not in self.table.samples:
            return [arm]
        samples = self.table.samples
        return [name for name in self.scores.results if samples.get(name) is samples[arm]]

    @cached_property
    def candidates(self) -> list[Row]:
        """The rows of its search. A task is searched once, whatever its lengths."""
        if self.is_overall or self.scores.task not in self.study.longest_tasks:
            return []
        task = self.study.declared_task(self.scores.task)
        return [row for row in self.circumstances.candidates if row["task"] == task]

    @cached_property
    def importances(self) -> dict[str, Importance]:
        if not self.candidates:
            return {}
        tunables = self.study.tunables(self.scores.task)
        return search_importances(self.candidates, tunables, self.table.sign)

    # Phrases.

    def title(self, arm: str) -> str:
        return names.title(self.scores, arm)

    def settings(self, arm: str) -> str:
        """Over all tasks, it is empty if the arm's settings differ between them."""
        if not all(arm in part.results for part in self.parts):
            return ""
        important = list(self.importances)
        first, *others = {names.settings_in_words(part, arm, important) for part in self.parts}
        return "" if others else first

    def with_settings(self, arm: str) -> str:
        settings = self.settings(arm)
        return f"{self.title(arm)} ({settings})" if settings else self.title(arm)

    def gap(self, value: float, sign: str = "") -> str:
        return in_units(value, self.is_overall, sign)

    def amount(self, value: float, sign: str = "") -> str:
        """Write a difference in the score, with its unit where that is not the score's own."""
        return self.gap(value, sign) + (" of a task's range" if self.is_overall else "")

    def versus(self, arm: str, other: str, table: ScoreTable | None = None) -> str:
        """Such as "381 against 399, lower in all 10 seeds". It speaks of one set of runs."""
        table = table or self.table
        ours, theirs = table.samples[arm], table.samples[other]
        means = " against ".join(told_apart(table.sign * ours.mean, table.sign * theirs.mean))
        if self.is_overall:
            difference = table.sign * (ours.mean - theirs.mean)
            means = f"{self.amount(abs(difference))} {'less' if difference < 0 else 'more'}"
        if len(ours) != len(theirs):
            return f"{means}, from {len(ours)} and {len(theirs)} runs"
        our_pairs, their_pairs = table.paired(arm, other)
        if len(our_pairs) < max(len(ours), 2) or ours.mean == theirs.mean:
            return means
        differences = table.sign * (our_pairs - their_pairs)
        is_higher, ties = differences.mean() > 0, int((differences == 0).sum())
        count = int((differences > 0 if is_higher else differences < 0).sum())
        agreeing = f"all {count}" if count == len(ours) else f"{count} of {len(ours)}"
        tied = f" and tied in {ties}" if ties else ""
        way = "higher" if is_higher else "lower"
        if 2 * count < len(ours) - ties:
            return f"{means}, though {way} in only {agreeing} seeds{tied}"
        return f"{means}, {way} in {agreeing} seeds{tied}"

    def on_tiebreak(self, is_better: bool, title: str = "it") -> str:
        """Such as "learns faster"."""
        if self.scores.tiebreak == "return_auc":
            learns = names.verb(title, "learns", "learn")
            return f"{learns} faster" if is_better else f"{learns} more slowly"
        does = names.verb(title, "does", "do")
        return f"{does} {'better' if is_better else 'worse'} on {self.scores.tiebreak}"

    def tiebreak_figures(self, arm: str, other: str) -> str:
        meaning = self.scores.kinds[str(self.scores.tiebreak)].meaning
        return f"{meaning} is {self.versus(arm, other, self.table.tiebreak)}"
