# Hopper-v5 in 1M steps. Needs the mujoco extra.
env:
  id: Hopper-v5
  num_envs: 8
  normalize_observations: true
  normalize_rewards: false
network: {activation: tanh, log_std_init: -0.5}
pretrain: {episodes: 0}
ppo:
  total_steps: 999424
  rollout_steps: 256
  minibatch_size: 128
  epochs: 10
  gamma: 0.995
  gae_lambda: 0.95
  policy_lr: 4.0e-4
  entropy_coef: 0.0
  value_clip: null
schedule: {policy_lr_final: 0.0, value_lr_final: 0.0}
evaluate: {episodes: 20}
ablation:
  studies:
    schedules:
      controls: true
      margin: auto
      max_seeds: 80
      arms:
        constant: {}
        lr_decay: {schedule: {policy_lr_final: 0.0, value_lr_final: 0.0}}
