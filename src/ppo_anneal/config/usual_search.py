"""What a search of our PPO tunes if it is given no setting.

These are the settings that RL Baselines3 Zoo and our presets tune, in ranges that hold most of
their values. Width is left out, and epochs end at 12, since those decide what a candidate costs.
"""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ppo_anneal.config.ppo import PPOConfig


def usual_ranges(config: "PPOConfig") -> dict[str, Any]:
    """Sizes go by the user's own, so that they suit any number of environments."""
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
    if (
        config.pretrain.method == "value"
        and not config.pretrain.dataset
        and config.pretrain.episodes
    ):
        # Its steps come on top of total_steps, and the presets do without it.
        ranges["pretrain.episodes"] = {"choices": [0]}
    return ranges
