"""What the settings that are `auto` become for a task. See docs/environments.md.

The rules read a fixed random play of the environment, and round what they measure coarsely, so
every machine gets the same values.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ppo_anneal.config.ppo import PPOConfig
from ppo_anneal.config.run_config import AUTO
from ppo_anneal.envs.interface import Interface
from ppo_anneal.envs.make_env import Environment
from ppo_anneal.envs.probe import naming_failures, play_randomly
from ppo_anneal.ppo.checkpoint import Checkpoint

STEPS = 512
STEPS_FOR_RARE_REWARDS = 4096
MOST_NUMBERS = 50_000_000  # of observations, which limits the steps on large pictures

# Features within these limits learn better as they are than normalised.
SMALLEST_STD, LARGEST_STD, LARGEST_MEAN = 0.05, 5.0, 1.5
VALUE_CLIP_IN_REWARDS = 10.0
DISCRETE_ENTROPY_COEF, CONTINUOUS_ENTROPY_COEF = 0.05, 0.01
RAW_PICTURES = "network.encoder.kwargs.raw_pictures"  # of a `cnn` from a checkpoint of format 2


class Scales(NamedTuple):
    """What a random policy showed of a task's units."""

    reward_unit: float | None  # the power of ten nearest a usual reward; None if it saw none
    off_scale_feature: str | None  # describes one that calls for normalisation
    continuous_actions: bool


class Choice(NamedTuple):
    value: Any
    why: str


def measure_scales(environment: Environment) -> Scales:
    interface = environment.interface()
    most_steps = max(MOST_NUMBERS // interface.features, 64)
    with naming_failures(environment.config):
        trace = play_randomly(environment, min(STEPS, most_steps))
        if not trace.learned_rewards.any():
            trace = play_randomly(environment, min(STEPS_FOR_RARE_REWARDS, most_steps))
    return Scales(
        reward_unit(trace.learned_rewards),
        off_scale_feature(interface, trace.observations),
        any(head.continuous for head in interface.heads.all),
    )


def reward_unit(rewards: np.ndarray) -> float | None:
    """Return the power of ten nearest a usual reward, leaving out the steps that pay none."""
    paid = rewards[rewards != 0]
    if not len(paid):
        return None
    size = math.hypot(*paid) / math.sqrt(len(paid))
    return float(f"1e{min(max(round(math.log10(size)), -12), 12)}")


def off_scale_feature(interface: Interface, observations: np.ndarray) -> str | None:
    """Describe a feature that calls for normalisation, if there is one.

    Flags and one-hot codes never do, since it would blow up those that are rarely set.
    """
    means, stds = observations.mean(0, np.float64), observations.std(0, np.float64)
    is_flag = ((observations == 0) | (observations == 1)).all(0)
    varies = np.ptp(observations, axis=0) > 1e-12  # less is a simulator's rounding
    too_small = varies & (stds < SMALLEST_STD)
    too_large = (stds > LARGEST_STD) | (abs(means) > LARGEST_MEAN)
    off_scale = ~is_flag & (too_small | too_large)
    if not off_scale.any():
        return None
    column = int(off_scale.argmax())
    return f"{interface.observations.name_of(column)} is {means[column]:.2g} ± {stds[column]:.2g}"


def inherited(checkpoint: Checkpoint) -> dict[str, Choice]:
    """Return a checkpoint's scaling, since its weights mean something only under that."""
    env, why = checkpoint["settings"]["env"], "as in pretrain.checkpoint"
    choices = {
        "env.normalize_observations": Choice(env["normalize_observations"], why),
        "env.normalize_rewards": Choice(env["normalize_rewards"], why),
        "env.scale_actions": Choice(bool(checkpoint["interface"]["scaled_actions"]), why),
    }
    encoder = checkpoint["settings"]["network"].get("encoder")
    if encoder and encoder["name"] == "cnn" and encoder["kwargs"].get("raw_pictures"):
        choices[RAW_PICTURES] = Choice(True, why)
    return choices


def choose(
    config: PPOConfig, measure: Callable[[], Scales], fixed: dict[str, Choice] | None = None
) -> dict[str, Choice]:
    """Choose a value for each setting that is `auto`. It calls `measure` only if it must."""
    choices = {"env.scale_actions": Choice(True, "−1 and 1 stand for any finite bounds")}
    choices |= fixed or {}
    unresolved, encoder = [*config.unresolved()], config.network.encoder
    if RAW_PICTURES in choices and encoder and encoder.name == "cnn":
        unresolved.append(RAW_PICTURES)
    if not set(unresolved) <= set(choices):
        scales = measure()
        choices.setdefault("env.normalize_observations", _normalize_observations(scales))
        choices.setdefault("env.normalize_rewards", _normalize_rewards(scales))
        normalize_rewards = config.env.normalize_rewards
        if normalize_rewards == AUTO:
            normalize_rewards = choices["env.normalize_rewards"].value
        choices["ppo.value_clip"] = _value_clip(scales, normalize_rewards)
        choices["ppo.entropy_coef"] = _entropy_coef(scales)
    return {key: choices[key] for key in unresolved}


def _normalize_observations(scales: Scales) -> Choice:
    if scales.off_scale_feature:
        return Choice(True, scales.off_scale_feature)
    return Choice(False, "the features are near unit scale")


def _normalize_rewards(scales: Scales) -> Choice:
    unit = scales.reward_unit
    if unit is None:
        return Choice(True, "random play earned nothing, so training finds the scale")
    return Choice(False if unit == 1 else unit, f"a reward is about {unit:g} in size")


def _value_clip(scales: Scales, normalize_rewards: bool | float) -> Choice:
    if normalize_rewards is True or scales.reward_unit is None:
        return Choice(VALUE_CLIP_IN_REWARDS, "for rewards of about 1")
    return Choice(float(f"{VALUE_CLIP_IN_REWARDS * scales.reward_unit:.1g}"), "ten usual rewards")


def _entropy_coef(scales: Scales) -> Choice:
    if scales.continuous_actions:
        return Choice(CONTINUOUS_ENTROPY_COEF, "there are continuous actions")
    return Choice(DISCRETE_ENTROPY_COEF, "the actions are discrete")
