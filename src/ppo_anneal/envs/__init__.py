"""Environments, as the trainer steps them. Importing this registers the built-in tasks."""

import gymnasium

gymnasium.register(
    "ppo_anneal/HiddenVelocityCartPole-v1",
    "ppo_anneal.envs.tasks.hidden_velocity:HiddenVelocityCartPoleEnv",
    max_episode_steps=500,
    reward_threshold=475.0,
)
gymnasium.register("ppo_anneal/SyntheticSlots-v0", "ppo_anneal.envs.tasks.slots:SyntheticSlotsEnv")
