"""The settings of one arm: all that decides a learner's results, apart from its seed."""

import json
import math
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, JsonValue

from ppo_anneal.settings.schedules import SCHEDULABLE, Ramp, Schedule, ScheduleSection
from ppo_anneal.settings.values import (
    NonNegative,
    Positive,
    PositiveOrNull,
    Section,
    Share,
    count,
    number,
)

Step = Literal["pretrain", "train", "evaluate"]
STEPS: tuple[Step, ...] = ("pretrain", "train", "evaluate")

# The `ppo` settings that may differ inside one population. All others fix its shape.
PER_LEARNER = (
    *SCHEDULABLE,
    "gamma",
    "gae_lambda",
    "max_grad_norm",
    "target_kl",
    "action_noise",
    "weight_decay",
)

# What each step may read. It sees defaults for the rest, so that the `params` lists in dvc.yaml
# cannot miss a setting that matters.
READS: dict[Step, tuple[str, ...]] = {
    "pretrain": (
        "env",
        "network",
        "pretrain",
        "ppo.rollout_steps",
        "ppo.minibatch_size",
        "ppo.epochs",
        "ppo.gamma",
        "ppo.value_lr",
        "ppo.normalize_values",
        "ppo.max_grad_norm",
        "ppo.action_noise",
        "ppo.weight_decay.value",
    ),
    "train": ("env", "network", "pretrain", "ppo", "schedule"),
    "evaluate": ("env", "network", "evaluate"),
}


class Wrapper(Section):
    name: str  # "module:Class"
    kwargs: dict[str, JsonValue] = {}


def _bare_name(wrapper: Any) -> Any:
    return {"name": wrapper} if isinstance(wrapper, str) else wrapper


class Env(Section):
    id: str = "CartPole-v1"
    kwargs: dict[str, JsonValue] = {}
    num_envs: Annotated[int, count(1, 4096)] = 8
    normalize_observations: bool = False
    normalize_rewards: bool = False
    wrappers: tuple[Annotated[Wrapper, BeforeValidator(_bare_name)], ...] = ()
    curriculum: dict[str, Ramp] = {}

    def attributes_at(self, progress: float) -> dict[str, float]:
        return {name: ramp.at(progress) for name, ramp in self.curriculum.items()}


class Network(Section):
    shared: bool = False
    hidden: tuple[Annotated[int, count(1, 65_536)], ...] = (64, 64)
    activation: Literal["relu", "tanh"] = "relu"
    lstm: Annotated[int | None, number(1, 65_536, whole=True, nullable=True)] = None
    lstm_chunk: Annotated[int, count(1, 65_536)] = 16
    log_std_init: Annotated[float, number(-10, 5)] = 0.0


class Pretrain(Section):
    method: Literal["value", "imitation", "iql"] = "value"
    episodes: Annotated[int, count(0, 10**9)] = 150
    max_steps: Annotated[int, count(1, 10**10)] = 200_000
    dataset: str | None = None
    gradient_steps: Annotated[int, count(1, 10**9)] = 3000
    batch_size: Annotated[int, count(2, 10**6)] = 256
    lr: Positive = 1e-3
    expectile: Annotated[float, number(0.5, 0.999)] = 0.7
    advantage_weight: NonNegative = 3.0


class WeightDecay(Section):
    policy: NonNegative = 0.0
    shared: NonNegative = 0.0
    value: NonNegative = 0.0


class PPO(Section):
    total_steps: Annotated[int, count(1, 10**10)] = 61_440
    rollout_steps: Annotated[int, count(1, 10**7)] = 256
    minibatch_size: Annotated[int, count(2, 10**9)] = 64
    epochs: Annotated[int, count(1, 1000)] = 10
    gamma: Share = 0.99
    gae_lambda: Share = 0.95
    clip_range: Positive = 0.2
    policy_lr: NonNegative = 3e-4
    value_lr: NonNegative = 1e-3
    entropy_coef: NonNegative = 0.05
    value_coef: NonNegative = 0.5
    value_clip: PositiveOrNull = 10.0
    normalize_values: bool = True
    max_grad_norm: PositiveOrNull = 0.5
    target_kl: PositiveOrNull = None
    action_noise: NonNegative = 0.0
    weight_decay: WeightDecay = Field(default_factory=WeightDecay)
    causal_credit: bool = True
    ratio_clip: Literal["joint", "per_head"] = "joint"
    normalize_entropy: bool = False
    entropy_weights: dict[str, NonNegative] = {}


class Evaluate(Section):
    episodes: Annotated[int, count(1, 100_000)] = 20
    deterministic: bool = True
    max_episode_steps: Annotated[int, count(1, 10**9)] = 100_000


class Run(Section):
    env: Env = Field(default_factory=Env)
    network: Network = Field(default_factory=Network)
    pretrain: Pretrain = Field(default_factory=Pretrain)
    ppo: PPO = Field(default_factory=PPO)
    schedule: ScheduleSection = Field(default_factory=ScheduleSection)
    evaluate: Evaluate = Field(default_factory=Evaluate)

    @property
    def steps_per_update(self) -> int:
        return self.env.num_envs * self.ppo.rollout_steps

    @property
    def updates(self) -> int:
        return math.ceil(self.ppo.total_steps / self.steps_per_update)

    @property
    def chunk_steps(self) -> int:
        """Consecutive steps that are replayed together: one, unless there is an LSTM."""
        if not self.network.lstm:
            return 1
        return min(self.network.lstm_chunk, self.ppo.rollout_steps, self.ppo.minibatch_size)

    def schedules(self) -> dict[str, Schedule]:
        forms = ("final", "shape", "warmup", "decay", "floor", "points")
        return {
            name: Schedule(
                getattr(self.ppo, name),
                **{form: getattr(self.schedule, f"{name}_{form}") for form in forms},
            )
            for name in SCHEDULABLE
        }

    def describe_schedules(self) -> str:
        """Such as `value_clip 10→0.2`. Empty when nothing is scheduled."""
        return ", ".join(
            f"{name} {schedule.at(0):.3g}→{schedule.at(1):.3g}"
            for name, schedule in self.schedules().items()
            if schedule.forms
        )

    def read_by(self, step: Step) -> dict[str, Any]:
        """The settings that `step` may read, as nested plain data."""
        everything = self.model_dump(mode="json")
        chosen: dict[str, Any] = {}
        for key in READS[step]:
            *parents, leaf = key.split(".")
            source, target = everything, chosen
            for parent in parents:
                source, target = source[parent], target.setdefault(parent, {})
            target[leaf] = source[leaf]
        return chosen

    def population_key(self) -> str:
        """Equal for runs that can train side by side on stacked weights."""
        shape = self.model_dump(mode="json", exclude={"schedule"})
        shape["ppo"] = {key: value for key, value in shape["ppo"].items() if key not in PER_LEARNER}
        return json.dumps(shape)

    def dotted(self) -> dict[str, Any]:
        """Every setting under its dotted name."""

        def flatten(prefix: str, value: Any) -> dict[str, Any]:
            if not isinstance(value, dict) or not value:
                return {prefix[1:]: value}
            return {
                k: v for key in value for k, v in flatten(f"{prefix}.{key}", value[key]).items()
            }

        return flatten("", self.model_dump(mode="json"))

    def changes_from(self, other: "Run") -> dict[str, Any]:
        """Our value of each setting that differs. None if only `other` has it."""
        ours, theirs = self.dotted(), other.dotted()
        return {key: ours.get(key) for key in ours | theirs if ours.get(key) != theirs.get(key)}

    def contradictions(self) -> list[str]:
        found = []
        for name, schedule in self.schedules().items():
            found += schedule.contradictions(name)
        for name, ramp in self.env.curriculum.items():
            found += ramp.contradictions(name)
        method = f"pretrain.method = {self.pretrain.method}"
        if self.pretrain.method != "value" and self.pretrain.dataset is None:
            found.append(f"{method} needs a folder in pretrain.dataset, not null")
        if self.pretrain.method == "iql" and self.network.lstm:
            found.append(
                f"{method} does not support network.lstm = {self.network.lstm}: use imitation"
            )
        return found
