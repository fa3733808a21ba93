"""The ranges in which PPO's settings are usually tuned, for a search that is given none."""

import re
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ppo_anneal.config.ppo import PPOConfig

TARGET_KL_RANGE = [1e-3, 0.1]
# These go by the names that other trainers give the settings, written without underscores.
RANGES_BY_NAME = {
    r"gamma|discount(ing|factor)?": (0.9, 0.999),
    r"(gae)?(lam|lmbda|lambda?)": (0.8, 1.0),
    r"(ppo)?clip(range|coef|eps|epsilon|param|ratio)|epsclip|eclip": (0.05, 0.4),
    r"ent(ropy)?(coeff?|coefficient|cost|weight)": (1e-4, 0.1),
    r"(vf|value|critic)(loss)?(coeff?|weight)": (0.1, 2.0),
    r"maxgradnorm|gradclip": (0.1, 10.0),
    r"(target|desired)kl": (1e-3, 0.1),
}


def range_by_name(name: str, own: float) -> list[float] | None:
    """Return the range that suits another trainer's setting, widened to hold the user's value."""
    plain = re.sub("[_-]", "", name.rpartition(".")[2].lower())
    for pattern, (low, high) in RANGES_BY_NAME.items():
        if re.fullmatch(pattern, plain) and 0 <= own <= max(high, 1):
            return [min(low, own or low), max(high, own)]
    return None


def usual_ranges(config: "PPOConfig") -> dict[str, Any]:
    """Return what a search of our PPO tunes if it is given no setting.

    RL Baselines3 Zoo and our presets tune these settings, and the ranges hold most of their values.
    Width is left out, and epochs end at 12, since those decide what a candidate costs. Sizes go by
    the user's own, so that they suit any number of environments.
    """
    rollouts = [max(1, round(config.ppo.rollout_steps * times)) for times in (0.25, 0.5, 1, 2)]
    minibatches = [max(2, config.steps_per_update // parts) for parts in (32, 16, 8, 4)]
    ranges: dict[str, Any] = {
        "policy_lr": [1e-4, 1e-2],
        "value_lr": [1e-4, 1e-2],
        "entropy_coef": [1e-4, 0.1],
        "gamma": {"range": [0.9, 0.999], "schedule": False},
        "gae_lambda": {"range": [0.8, 0.99], "schedule": False},
        "clip_range": {"range": [0.1, 0.4], "schedule": False},
        "epochs": [3, 12],
        "rollout_steps": {"choices": rollouts},
        "minibatch_size": {"choices": minibatches},
    }
    if config.ppo.value_clip is not None:
        ranges["value_clip"] = {"choices": [None, config.ppo.value_clip]}
    if not config.pretrain.checkpoint_in_use:  # whose weights are for its own activation
        ranges["network.activation"] = {"choices": ["relu", "tanh"]}
    pretrain = config.pretrain
    if pretrain.method == "value" and not pretrain.dataset and pretrain.episodes:
        # Its steps come on top of total_steps, and the presets do without it.
        ranges["pretrain.episodes"] = {"choices": [0]}
    return ranges
