# Pendulum-v1, warm-started from 45 random and 5 good episodes. To make the data:
#   ppo-anneal train --preset pendulum --seeds 1 --out runs/teacher
#   ppo-anneal record runs/teacher/models/ppo/seed_0.pt --preset pendulum \
#     --episodes 5 --random-episodes 45 --out data/datasets/pendulum-mixed
env:
  id: Pendulum-v1
  num_envs: 8
  normalize_observations: false
  normalize_rewards: false
  scale_actions: false
pretrain: {method: iql, dataset: data/datasets/pendulum-mixed, gradient_steps: 5000}
ppo:
  total_steps: 32000
  rollout_steps: 200
  gamma: 0.95
  gae_lambda: 0.9
  policy_lr: 1.0e-3
  entropy_coef: 0.0
  value_clip: null
ablation:
  studies:
    warm_start:
      controls: true
      margin: auto
      max_seeds: 80
      arms:
        none: {pretrain: {method: value, dataset: null, episodes: 0}}
        value: {pretrain: {method: value}}
        imitation: {pretrain: {method: imitation}}
        iql: {}
        imitation_warmup: {pretrain: {method: imitation}, schedule: {policy_lr_warmup: 0.3}}
        iql_warmup: {schedule: {policy_lr_warmup: 0.3}}
