"""The whole of params.yaml: the configured run, its studies, and where and how to run them."""

import re
from collections import Counter
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from ppo_anneal.settings.run import Run
from ppo_anneal.settings.values import Section, count, number

CONFIGURED = "configured"
MAX_SEEDS = 10_000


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


def _workers(value: Any) -> Any:
    try:
        return value if value == "auto" else count(1, 1024).func(value)  # type: ignore[call-arg]
    except ValueError as error:
        raise ValueError(f"{error}, or auto") from None


def _matching(pattern: str, allowed: str) -> AfterValidator:
    def check(text: str) -> str:
        if not re.fullmatch(pattern, text):
            raise ValueError(f"must be {allowed}")
        return text

    return AfterValidator(check)


def _entries(mapping: Any) -> Any:
    """`name:` with nothing after it is an entry with no overrides, and `0.2:` is a name."""
    if not isinstance(mapping, dict):
        return mapping
    return {str(name): {} if entry is None else entry for name, entry in mapping.items()}


Overrides = Annotated[dict[str, Any], BeforeValidator(_entries)]


class Study(Section):
    base: Overrides = {}
    arms: Annotated[dict[str, Overrides], BeforeValidator(_entries)] = {}


class Ablation(Section):
    metric: str = "return_auc"
    alpha: Annotated[float, number(0.001, 0.5)] = 0.05
    studies: Annotated[dict[str, Study], BeforeValidator(_entries)] = {}


class Tracking(Section):
    uri: str | None = None
    experiment: Annotated[str, _matching(r"\S.{0,199}", "1 to 200 characters")] = "ppo-anneal"


class Compute(Section):
    workers: Annotated[int | Literal["auto"], BeforeValidator(_workers)] = "auto"
    device: Annotated[str, _matching(r"cpu|auto|cuda(:\d+)?", "cpu, cuda, cuda:N or auto")] = "cpu"
    scheduler: Annotated[str, _matching(r"tcp://\S+:\d+", "tcp://host:port, or null")] | None = None
    compile: bool = False


class Params(Run):
    seeds: Annotated[
        tuple[Annotated[int, count(0, 2**32 - 1)], ...],
        BeforeValidator(_expand_seeds),
        AfterValidator(_distinct),
    ] = tuple(range(10))
    ablation: Ablation = Field(default_factory=Ablation)
    tracking: Tracking = Field(default_factory=Tracking)
    compute: Compute = Field(default_factory=Compute)


@dataclass(frozen=True)
class Arm:
    study: str | None  # None for the configured run
    name: str
    run: Run

    @property
    def label(self) -> str:
        return f"{self.study}/{self.name}" if self.study else self.name


@dataclass(frozen=True)
class Project:
    params: Params
    configured: Arm
    studies: dict[str, tuple[Arm, ...]]  # a study's first arm is its baseline

    @property
    def arms(self) -> list[Arm]:
        return [self.configured, *(arm for arms in self.studies.values() for arm in arms)]
