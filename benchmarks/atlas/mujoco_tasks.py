"""The published claim: does annealing the rate help on MuJoCo, at CleanRL's settings?

Tasks, arms, length, margin and seeds were fixed before any of these seeds was trained.
"""

import ppo_anneal

TASKS = {"half_cheetah": "HalfCheetah-v5", "hopper": "Hopper-v5"}
MARGIN, RATE = 100, 3e-4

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
COOL_DOWN = [[0.8, RATE], [1, 0.0]]  # the rate is held for four fifths of the run
ARMS = {
    "cool_down": {
        "usual_constant": {},
        "cool_down": {"schedule": {"policy_lr_points": COOL_DOWN, "value_lr_points": COOL_DOWN}},
    },
    "cleanrl_lr": {
        "usual_constant": {},
        "usual_schedule": {"schedule": {"policy_lr_final": 0.0, "value_lr_final": 0.0}},
        "mean_constant": {"ppo": {"policy_lr": RATE / 2, "value_lr": RATE / 2}},
        "quarter_constant": {"ppo": {"policy_lr": RATE / 4, "value_lr": RATE / 4}},
    },
}


def compare(study, task, out):
    env, arms = TASKS[task], ARMS[study]
    return ppo_anneal.compare(env, arms, CLEANRL, margin=MARGIN, max_seeds=None, out=out)
