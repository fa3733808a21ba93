"""The whole of params.yaml: the configured run, its studies, and where and how to run them."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import AfterValidator, BeforeValidator, Field

from ppo_anneal.config.compute import Compute
from ppo_anneal.config.run_config import RunConfig
from ppo_anneal.config.schedules import Schedule
from ppo_anneal.config.search import Search, Tunable
from ppo_anneal.config.value_types import (
    Section,
    count,
    count_or_null,
    matching,
    number_in,
)

CONFIGURED, REFERENCE = "configured", "reference"  # the arms for the user's settings and rule
# A search's arms: the user's own settings, and the best that it found of each kind.
SEARCH_BASELINE, BEST_CONSTANT, BEST_SCHEDULE = "constant", "best_constant", "best_schedule"
MAX_SEEDS, MAX_ARMS = 10_000, 200
FEW_SEEDS = 3  # that each arm starts with, under a budget
USUAL_MAX_SEEDS = 80  # of a study that says nothing, if `seeds` is not given either
FINAL_POLICY = "evaluation_return"


def _expand_seeds(seeds: Any) -> Any:
    if isinstance(seeds, list | tuple | range):
        listed = list(seeds[: MAX_SEEDS + 1])
    else:
        try:
            listed = list(range(count(1, MAX_SEEDS).func(seeds)))  # type: ignore[call-arg]
        except ValueError:
            listed = []
    if not 1 <= len(listed) <= MAX_SEEDS:
        raise ValueError(f"must be a count from 1 to {MAX_SEEDS:,}, or a list of that many seeds")
    return listed


def _distinct(seeds: tuple[int, ...]) -> tuple[int, ...]:
    if repeated := [seed for seed, times in Counter(seeds).items() if times > 1]:
        raise ValueError(f"must hold no duplicate seeds, but repeats {repeated}")
    return seeds


def _entries(mapping: Any) -> Any:
    """`name:` with nothing after it is an entry with no overrides, and `0.2:` is a name."""
    if not isinstance(mapping, dict):
        return mapping
    return {str(name): {} if entry is None else entry for name, entry in mapping.items()}


def _score_name(name: str) -> str:
    """Our scores' names are lower case. A key of `info` keeps its case."""
    return name if "/" in name else name.lower()


def _margin(margin: Any) -> Any:
    """A study has one margin, or one for each task."""
    check: Any = number_in(0, above=True, nullable=True, auto=True).func
    if isinstance(margin, dict):
        return {task: check(value) for task, value in margin.items()}
    return check(margin)


def _listed(lengths: object) -> object:
    return [lengths] if type(lengths) in (int, float) else lengths


def _rising(lengths: tuple[float, ...]) -> tuple[float, ...]:
    if not lengths or len({f"{each:g}" for each in lengths}) < len(lengths):
        raise ValueError("must be different multiples of the run's length, such as [1, 4]")
    return tuple(sorted(lengths))


Multiple = Annotated[float, number_in(0.001, 10_000)]
Lengths = Annotated[tuple[Multiple, ...], BeforeValidator(_listed), AfterValidator(_rising)]
Overrides = Annotated[dict[str, Any], BeforeValidator(_entries)]
Alpha = Annotated[float, number_in(0.001, 0.5)]
ScoreName = Annotated[str, AfterValidator(_score_name)]
# What an arm is to the user. `yours` is their settings, `unchanged` an arm that changes nothing,
# and `rule` their hand-written policy. A search finds the two that are tuned.
Role = Literal["yours", "unchanged", "tuned_constant", "tuned_schedule", "rule", "other"]
Margin = float | Literal["auto"] | None


class StudySection(Section):
    base: Overrides = {}
    arms: Annotated[dict[str, Overrides], BeforeValidator(_entries)] = {}
    controls: bool = False
    margin: Annotated[Margin | dict[str, Margin], BeforeValidator(_margin)] = "auto"
    max_seeds: Annotated[int | None, count_or_null(1, MAX_SEEDS)] = None
    max_runs: Annotated[int | None, count_or_null(2, 1_000_000)] = None
    max_hours: Annotated[float | None, number_in(0, above=True, nullable=True)] = None
    metric: ScoreName | None = None
    tiebreak: ScoreName | None = None
    tasks: Annotated[dict[str, Overrides], BeforeValidator(_entries)] = {}
    search: Search | None = None
    lengths: Lengths = (1.0,)
    pinned: dict[str, Any] | None = None  # the settings that it reads in place of the file's own


class Ablation(Section):
    metric: ScoreName = FINAL_POLICY
    tiebreak: ScoreName | None = "return_auc"
    alpha: Alpha = 0.05
    studies: Annotated[dict[str, StudySection], BeforeValidator(_entries)] = {}


class Tracking(Section):
    uri: str | None = None
    experiment: Annotated[str, matching(r"\S.{0,199}", "1 to 200 characters")] = "ppo-anneal"


class Params(Section):
    """The keys of params.yaml that are the same for every arm and trainer."""

    seeds: Annotated[
        tuple[Annotated[int, count(0, 2**32 - 1)], ...],
        BeforeValidator(_expand_seeds),
        AfterValidator(_distinct),
    ] = tuple(range(10))
    ablation: Ablation = Field(default_factory=Ablation)
    tracking: Tracking = Field(default_factory=Tracking)
    compute: Compute = Field(default_factory=Compute)


class UnknownSettings(RunConfig):
    """These stand for the settings of runs that exist already."""

    phases = ("train", "evaluate")
    start_section = ""
    no_effect = ()

    def schedules(self) -> dict[str, Schedule]:
        return {}


@dataclass(frozen=True)
class Arm:
    """One configuration, and the seeds to train it on."""

    study: str | None  # None for the configured run
    name: str
    config: RunConfig
    seeds: tuple[int, ...]
    task: str | None = None
    control_of: str | None = None  # the scheduled arm of which this is a constant
    fingerprint: str = ""  # of the settings, seeds, code and data that train it, once known
    may_fail: bool = False  # a search made it: a run that fails counts as diverged

    @property
    def label(self) -> str:
        return "/".join(filter(None, (self.study, self.task, self.name)))


class Length(NamedTuple):
    """A task at one of a study's `lengths`. Each is judged as a task of its own."""

    of: str | None  # the task that the user declared; None without `tasks`
    times: float

    @property
    def task(self) -> str:
        """The name of the task at this length, such as `x4` or `pendulum-x4`."""
        return f"{self.of}-x{self.times:g}" if self.of else f"x{self.times:g}"


@dataclass(frozen=True)
class Study:
    """A study's arms, and the rules by which they are judged."""

    name: str
    arms: tuple[Arm, ...]  # those that are trained, task by task
    options: StudySection
    metric: str
    alpha: float
    tiebreak: str | None = None
    roles: Mapping[str, Role] = field(default_factory=dict)  # by arm. The first is the baseline.
    logs: Mapping[str, Sequence[str]] = field(default_factory=dict)  # by arm: runs that exist
    lengths: Mapping[str, Length] = field(default_factory=dict)  # by task, if it has several
    unstretched: tuple[Arm, ...] = ()  # with `lengths`: the arms as they were declared

    @property
    def tasks(self) -> list[str | None]:
        return list(dict.fromkeys(arm.task for arm in self.arms)) or [None]

    @property
    def seeds(self) -> tuple[int, ...]:
        """The seeds that its arms start with."""
        return self.arms[0].seeds if self.arms else ()

    @property
    def has_budget(self) -> bool:
        return bool(self.options.max_runs or self.options.max_hours)

    def role(self, arm: str) -> Role:
        return self.roles.get(arm, "other")

    def is_tuned(self, arm: str) -> bool:
        """Say whether the study's search has found that arm."""
        return self.role(arm) in ("tuned_constant", "tuned_schedule")

    def place_of(self, arm: str) -> int:
        """Return the arm's place in the study's order. The baseline is first, and controls last."""
        return list(self.roles).index(arm) if arm in self.roles else len(self.roles)

    def named(self, role: Role) -> str | None:
        """Return the name of the last arm that has this role."""
        return next((arm for arm in reversed(list(self.roles)) if self.roles[arm] == role), None)

    @property
    def tuned_on(self) -> list[Arm]:
        """A search starts from these: the user's settings on each declared task, unstretched."""
        return [arm for arm in self.unstretched or self.arms if arm.name == SEARCH_BASELINE]

    def declared_task(self, task: str | None) -> str | None:
        """Return the same task without its length."""
        return self.lengths[task].of if task and task in self.lengths else task

    @property
    def longest_tasks(self) -> list[str | None]:
        """The pick is made for these tasks: all of them, at the longest of `lengths`."""
        if not self.lengths:
            return self.tasks
        longest = max(self.options.lengths)
        return [task for task, length in self.lengths.items() if length.times == longest]

    def at_each_length(self, arm: Arm) -> list[Arm]:
        """Stretch an arm on a declared task to each of the study's lengths."""
        if not self.lengths:
            return [arm]
        return [
            replace(arm, task=task, config=arm.config.stretched(length.times))
            for task, length in self.lengths.items()
            if length.of == arm.task
        ]

    def tunables(self, task: str | None) -> list[Tunable]:
        """Return the settings that its search tunes on that task, if it has a search."""
        for own in self.tuned_on:
            if self.options.search and own.task == self.declared_task(task):
                return self.options.search.tunables(own.config)
        return []

    @property
    def search_sides(self) -> int:
        """A search has one side for constants, and a second if it can try schedules."""
        if not self.options.search:
            return 0
        tunables = [each for own in self.tuned_on for each in self.tunables(own.task)]
        return 2 if any(each.scheduled for each in tunables) else 1

    def margin(self, task: str | None) -> Margin:
        """Return the margin as it was declared, which may be `auto`."""
        margin = self.options.margin
        return margin.get(task or "", "auto") if isinstance(margin, dict) else margin


@dataclass(frozen=True)
class Project:
    params: Params
    configured: Arm
    studies: dict[str, Study]
    unused_sections: tuple[str, ...] = ()  # of params.yaml, which are for another trainer
    judges_configured: bool = True  # False for a search or `compare` from Python

    @property
    def arms(self) -> list[Arm]:
        return [self.configured, *(arm for study in self.studies.values() for arm in study.arms)]

    @property
    def host(self) -> Study | None:
        """The user's settings are judged in this study, the first that has no `tasks`."""
        if not self.judges_configured:
            return None
        following = [study for study in self.studies.values() if study.options.pinned is None]
        return next((study for study in following if not study.options.tasks), None)

    def as_judged(self, study: Study) -> Study:
        """Return the study with the user's settings as its last arm, if it is their host."""
        if study is not self.host:
            return study
        roles: dict[str, Role] = {}
        for name, role in study.roles.items():  # a search's start may lack the user's schedules
            differs = role == "yours" and study.arms[0].config != self.configured.config
            roles[name] = "unchanged" if differs else role
        roles[CONFIGURED] = "yours"
        return replace(study, arms=(*study.arms, self.configured), roles=roles)

    def alone(self) -> Study:
        """Return a study of the user's settings alone, for a project in which none judges them."""
        ablation, roles = self.params.ablation, dict[str, Role]({CONFIGURED: "yours"})
        arms = (self.configured,)
        return Study(CONFIGURED, arms, StudySection(), ablation.metric, ablation.alpha, None, roles)
