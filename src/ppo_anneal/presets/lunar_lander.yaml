# LunarLander-v3 in 1M steps. Needs the box2d extra.
env:
  id: LunarLander-v3
  num_envs: 16
  normalize_observations: true
  normalize_rewards: false
pretrain: {episodes: 0}
ppo:
  total_steps: 999424
  rollout_steps: 256
  minibatch_size: 256
  epochs: 8
  gamma: 0.999
  gae_lambda: 0.98
  policy_lr: 1.0e-3
  entropy_coef: 0.01
  value_clip: null
schedule: {policy_lr_final: 0.0, value_lr_final: 0.0}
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
