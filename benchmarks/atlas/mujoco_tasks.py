"""The published claim: does annealing the rate help on MuJoCo, at CleanRL's settings?

Tasks, arms, length, margin and seeds were fixed before any of these seeds was trained.
"""

import ppo_anneal

TASKS = {"half_cheetah": "HalfCheetah-v5", "hopper": "Hopper-v5"}
STUDY, MARGIN, RATE = "cleanrl_lr", 100, 3e-4

# Those of ppo_continuous_action.py, with its 2,048 steps an update spread over eight copies.
CLEANRL = {
    "seeds": list(range(4000, 4020)),
    "env": {
        "num_envs": 8,
        "normalize_observations": True,
        "normalize_rewards": True,
        "scale_actions": False,
    },
    "network": {"hidden": [64, 64], "activation": "tanh", "log_std_init": 0.0},
    "pretrain": {"episodes": 0},
    "ppo": {
        "total_steps": 999_424,
        "rollout_steps": 256,
        "minibatch_size": 64,
        "epochs": 10,
        "gamma": 0.99,
        "gae_lambda": 0.95,
        "policy_lr": RATE,
        "value_lr": RATE,
        "clip_range": 0.2,
        "value_clip": 0.2,
        "entropy_coef": 0.0,
        "value_coef": 0.25,  # CleanRL halves its value loss, and then weighs it by 0.5
        "max_grad_norm": 0.5,
        "normalize_values": False,
    },
    "evaluate": {"episodes": 10},
}
ARMS = {
    "usual_constant": {},
    "usual_schedule": {"schedule": {"policy_lr_final": 0.0, "value_lr_final": 0.0}},
    "mean_constant": {"ppo": {"policy_lr": RATE / 2, "value_lr": RATE / 2}},
    "quarter_constant": {"ppo": {"policy_lr": RATE / 4, "value_lr": RATE / 4}},
}
RATES = dict(zip(ARMS, ("3e-4", "3e-4 → 0", "1.5e-4", "7.5e-5"), strict=True))  # for the table


def compare(task, out):
    return ppo_anneal.compare(TASKS[task], ARMS, CLEANRL, margin=MARGIN, max_seeds=None, out=out)
