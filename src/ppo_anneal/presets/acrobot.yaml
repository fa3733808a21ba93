# Acrobot-v1 in 1M steps.
env:
  id: Acrobot-v1
  num_envs: 16
  normalize_observations: true
  normalize_rewards: false
network: {activation: tanh}
pretrain: {episodes: 0}
ppo:
  total_steps: 999424
  rollout_steps: 256
  minibatch_size: 256
  epochs: 8
  gae_lambda: 0.9
  policy_lr: 3.0e-3
  value_lr: 3.0e-3
  entropy_coef: 0.03
  value_clip: null
schedule: {policy_lr_final: 0.0, value_lr_final: 0.0, entropy_coef_final: 0.0}
evaluate: {episodes: 100}
ablation:
  studies:
    schedules:
      controls: true
      margin: auto
      max_seeds: 80
      arms:
        constant: {}
        lr_decay: {schedule: {policy_lr_final: 0.0, value_lr_final: 0.0}}
        entropy_decay: {schedule: {entropy_coef_final: 0.0}}
