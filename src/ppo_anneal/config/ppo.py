"""The settings of our own PPO: `env`, `network`, `pretrain`, `ppo`, `schedule` and `evaluate`."""

import math
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from types import FunctionType
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, JsonValue, TypeAdapter, ValidationError

from ppo_anneal.config.dotted import nest, value_at
from ppo_anneal.config.run_config import AUTO, PHASES, Phase, RunConfig
from ppo_anneal.config.schedules import Ramp, Schedulable, progress, schedule_section
from ppo_anneal.config.usual_search import usual_ranges
from ppo_anneal.config.value_types import (
    AnyCase,
    NonNegative,
    OneOrMany,
    Positive,
    PositiveOrNull,
    Section,
    Share,
    count,
    count_or_null,
    number_in,
)

# Every `ppo` setting that can be scheduled. The value clip is geometric because a straight line
# from 10 to 0.2 binds only at the very end.
SCHEDULABLE = {
    "value_coef": Schedulable(usual_range=(1e-3, 2.0)),
    "value_clip": Schedulable(shape="geometric"),
    "policy_lr": Schedulable(floor=1e-5, adapts_to_kl=True, usual_range=(1e-5, 1e-2)),
    "value_lr": Schedulable(floor=1e-5, usual_range=(1e-5, 1e-1)),
    "entropy_coef": Schedulable(floor=0.005, learns_at_zero=True, usual_range=(1e-4, 0.3)),
    "clip_range": Schedulable(usual_range=(0.02, 0.8)),
    "gamma": Schedulable(highest=1, learns_at_zero=True, usual_range=(0.8, 0.999)),
    "gae_lambda": Schedulable(highest=1, learns_at_zero=True, usual_range=(0.5, 1.0)),
}
ScheduleSection: Any = schedule_section(SCHEDULABLE, __name__)

# The settings that each phase may read. It sees defaults for the rest, so a run's key
# cannot miss a setting that matters.
READS: dict[Phase, tuple[str, ...]] = {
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
# What those that are `auto` become on a task in unit scale with discrete actions, such as CartPole.
UNIT_SCALE_VALUES: dict[str, Any] = {
    "env.normalize_observations": False,
    "env.normalize_rewards": False,
    "env.scale_actions": True,
    "ppo.value_clip": 10.0,
    "ppo.entropy_coef": 0.05,
}
# The rest of `env` says what the task is, so other values would be scored on another task.
SEARCHABLE_IN_ENV = ("num_envs", "normalize_observations", "normalize_rewards", "scale_actions")
FACTORY = "Factory-v0"  # the id that stands for a Python factory
Width = Annotated[int, count(1, 65_536)]


class Named(Section):
    """A class to import, as "module:Class", and the arguments to make it with."""

    name: str
    kwargs: dict[str, JsonValue] = {}


def _import_name(given: Any) -> Any:
    """From Python, a class or a function may stand in for its name."""
    if isinstance(given, type | FunctionType):
        return f"{given.__module__}:{given.__qualname__}"
    return given


def _bare_name(named: Any) -> Any:
    named = _import_name(named)
    if not isinstance(named, str):
        return named
    return {"name": "cnn" if named.lower() == "cnn" else named}


def _auto_or(kind: Any, allowed: str) -> Any:
    """Validate a setting of this kind, which may also be `auto`."""

    def check(value: Any) -> Any:
        if isinstance(value, str) and value.strip().lower() == AUTO:
            return AUTO
        try:
            return _adapter(kind).validate_python(value)
        except ValidationError:
            raise ValueError(f"must be {allowed}") from None

    return BeforeValidator(check)


_adapter = cache(TypeAdapter)
_RewardScaling = Annotated[
    bool | Annotated[float, number_in(1e-12, 1e12)], Field(union_mode="left_to_right")
]
AutoFlag = Annotated[Any, _auto_or(bool, "auto, true or false")]
Wrappers = Annotated[tuple[Annotated[Named, BeforeValidator(_bare_name)], ...], OneOrMany]


class Env(Section):
    id: str = "CartPole-v1"
    kwargs: dict[str, JsonValue] = {}
    num_envs: Annotated[int, count(1, 4096)] = 8
    normalize_observations: AutoFlag = AUTO
    normalize_rewards: Annotated[
        Any, _auto_or(_RewardScaling, "auto, true, false, or the size of a usual reward")
    ] = AUTO
    wrappers: Wrappers = ()
    curriculum: dict[str, Ramp] = {}
    scale_actions: AutoFlag = AUTO
    train_wrappers: Wrappers = ()
    metrics: dict[str, Annotated[Literal["sum", "mean", "last"], AnyCase]] = {}
    vector: bool = False
    max_instances: Annotated[int | None, count_or_null(1, 10**6)] = None
    timeout: PositiveOrNull = None
    files: Annotated[tuple[str, ...], OneOrMany] = ()

    @property
    def reward_unit(self) -> float:
        """The reward that the critic and the advantages count as 1. Nothing logged is scaled."""
        return self.normalize_rewards if isinstance(self.normalize_rewards, float) else 1.0

    @property
    def scales_rewards_as_it_goes(self) -> bool:
        return self.normalize_rewards is True

    def attributes_at(self, progress: float) -> dict[str, float]:
        return {name: ramp.at(progress) for name, ramp in self.curriculum.items()}


class Network(Section):
    shared: bool = False
    hidden: tuple[Width, ...] = (64, 64)
    activation: Annotated[Literal["relu", "tanh", "elu"], AnyCase] = "relu"
    lstm: Annotated[int | None, count_or_null(1, 65_536)] = None
    lstm_chunk: Width = 16
    log_std_init: Annotated[float, number_in(-10, 5)] = 0.0
    encoder: Annotated[Named | None, BeforeValidator(_bare_name)] = None
    value_hidden: tuple[Width, ...] | None = None

    @property
    def trunks(self) -> dict[str, tuple[int, ...]]:
        """The widths of each trunk's hidden layers, by the trunk's name."""
        if self.shared:
            return {"shared": self.hidden}
        value = self.hidden if self.value_hidden is None else self.value_hidden
        return {"policy": self.hidden, "value": value}


class Pretrain(Section):
    method: Annotated[Literal["value", "imitation", "iql", "checkpoint"], AnyCase] = "value"
    episodes: Annotated[int, count(0, 10**9)] = 150
    max_steps: Annotated[int, count(1, 10**10)] = 200_000
    dataset: str | None = None
    gradient_steps: Annotated[int, count(1, 10**9)] = 3000
    batch_size: Annotated[int, count(2, 10**6)] = 256
    lr: Positive = 1e-3
    expectile: Annotated[float, number_in(0.5, 0.999)] = 0.7
    advantage_weight: NonNegative = 3.0
    checkpoint: str | None = None

    @property
    def dataset_in_use(self) -> str | None:
        return None if self.method == "checkpoint" else self.dataset

    @property
    def checkpoint_in_use(self) -> str | None:
        return self.checkpoint if self.method == "checkpoint" else None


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
    entropy_coef: Annotated[Any, number_in(0, auto=True)] = AUTO
    value_coef: NonNegative = 0.5
    value_clip: Annotated[Any, number_in(0, above=True, nullable=True, auto=True)] = AUTO
    normalize_values: bool = True
    max_grad_norm: PositiveOrNull = 0.5
    target_kl: PositiveOrNull = None
    action_noise: NonNegative = 0.0
    weight_decay: WeightDecay = Field(default_factory=WeightDecay)
    causal_credit: bool = True
    ratio_clip: Annotated[Literal["joint", "per_head"], AnyCase] = "joint"
    normalize_entropy: bool = False
    entropy_weights: dict[str, NonNegative] = {}
    evaluate_every: Annotated[int | None, count_or_null(1, 10**10)] = None
    extra_steps: Annotated[int, count(0, 10**10)] = 0


class Evaluate(Section):
    episodes: Annotated[int, count(1, 100_000)] = 20
    deterministic: AutoFlag = AUTO  # each checkpoint says what that means for it
    max_episode_steps: Annotated[int, count(1, 10**9)] = 100_000
    reference: Annotated[str | None, BeforeValidator(_import_name)] = None  # the user's own rule


class PPOConfig(RunConfig):
    phases = PHASES
    start_section = "ppo"
    no_effect = ("env.timeout", "env.files")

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
    def scheduled_updates(self) -> int:
        """The updates over which schedules run. In those of `extra_steps` they stay at the end."""
        return math.ceil(self.ppo.total_steps / self.steps_per_update)

    @property
    def updates(self) -> int:
        return self.scheduled_updates + math.ceil(self.ppo.extra_steps / self.steps_per_update)

    @property
    def chunk_steps(self) -> int:
        """Consecutive steps that are replayed together: one, unless there is an LSTM."""
        if not self.network.lstm:
            return 1
        return min(self.network.lstm_chunk, self.ppo.rollout_steps, self.ppo.minibatch_size)

    @property
    def title(self) -> str:
        return self.env.id

    def schedulable(self) -> Mapping[str, Schedulable]:
        return SCHEDULABLE

    def unresolved(self) -> list[str]:
        settings = self.dotted()
        return [key for key in UNIT_SCALE_VALUES if settings[key] == AUTO]

    def at_unit_scale(self) -> Self:
        """Give each `auto` the value that it has on CartPole, without probing the task."""
        return self.with_settings({key: UNIT_SCALE_VALUES[key] for key in self.unresolved()})

    def searchable(self) -> dict[str, str]:
        names = {name: f"ppo.{name}" for name in PPO.model_fields}
        del names["weight_decay"]
        for trunk in WeightDecay.model_fields:
            names[f"weight_decay.{trunk}"] = f"ppo.weight_decay.{trunk}"
        for head in self.ppo.entropy_weights:
            names[f"entropy_weights.{head}"] = f"ppo.entropy_weights.{head}"
        keys = [f"network.{name}" for name in Network.model_fields]
        keys += [f"pretrain.{name}" for name in Pretrain.model_fields]
        keys += [f"env.{name}" for name in SEARCHABLE_IN_ENV]
        adaptive = {"policy_lr_target_kl": "schedule.policy_lr_target_kl"}
        return names | {key: key for key in keys} | adaptive

    def usual_search(self) -> dict[str, Any]:
        return usual_ranges(self)

    def length_keys(self) -> list[str]:
        return ["ppo.total_steps", "ppo.extra_steps"]

    def progress_points(self) -> list[float]:
        return [progress(update, self.scheduled_updates) for update in range(self.updates)]

    def row_steps(self) -> range:
        size = self.steps_per_update
        return range(size, size * (self.updates + 1), size)

    def can_train(self, seed: int) -> bool:
        start = self.pretrain.checkpoint_in_use
        return not start or not Path(start).is_dir() or Path(start, f"seed_{seed}.pt").exists()

    def extends(self) -> Self | None:
        if not self.ppo.extra_steps:
            return None
        return self.with_settings({"ppo.extra_steps": 0})

    def with_length_of(self, other: Self) -> Self:
        return self.with_settings({"ppo.extra_steps": other.ppo.extra_steps})

    def ramps(self) -> dict[str, Ramp]:
        return {f"env.{name}": ramp for name, ramp in self.env.curriculum.items()}

    def read_by(self, phase: Phase) -> dict[str, Any]:
        everything, keys = self.effective(), list(READS[phase])
        if phase == "train" and self.ppo.evaluate_every:
            keys += [f"evaluate.{name}" for name in Evaluate.model_fields if name != "reference"]
        return nest({key: value_at(everything, key) for key in keys})

    def remarks(self) -> list[str]:
        found = super().remarks()
        if self.pretrain.checkpoint and not self.pretrain.checkpoint_in_use:
            found.append("pretrain.checkpoint does nothing without pretrain.method = checkpoint")
        return found

    def contradictions(self) -> list[str]:
        found = super().contradictions()
        for name, ramp in self.env.curriculum.items():
            found += ramp.contradictions(name)
        pretrain, network = self.pretrain, self.network
        method = f"pretrain.method = {pretrain.method}"
        if pretrain.method in ("imitation", "iql") and pretrain.dataset is None:
            found.append(f"{method} needs a folder in pretrain.dataset, not null")
        if pretrain.method == "checkpoint" and pretrain.checkpoint is None:
            found.append(f"{method} needs a file or folder in pretrain.checkpoint, not null")
        if pretrain.method == "iql" and (network.lstm or network.encoder):
            part = f"lstm = {network.lstm}" if network.lstm else "encoder"
            found.append(f"{method} does not support network.{part}: use imitation")
        if network.shared and network.value_hidden not in (None, network.hidden):
            found.append("network.value_hidden needs a critic of its own: set network.shared false")
        if self.env.max_instances and self.env.max_instances < self.instances:
            extra = " and one for ppo.evaluate_every" if self.ppo.evaluate_every else ""
            found.append(
                f"env.max_instances = {self.env.max_instances} is too few for env.num_envs ="
                f" {self.env.num_envs}{extra}: lower env.num_envs"
            )
        return found

    @property
    def instances(self) -> int:
        """The environments that one run has at once, where their number is limited."""
        return self.env.num_envs + bool(self.ppo.evaluate_every)
