# CartPole-v1 in 100k steps.
env:
  id: CartPole-v1
  num_envs: 8
  normalize_observations: false
  normalize_rewards: false
network: {activation: tanh}
pretrain: {episodes: 0}
ppo:
  total_steps: 99328
  rollout_steps: 128
  minibatch_size: 256
  epochs: 10
  policy_lr: 1.0e-3
  entropy_coef: 0.01
  value_clip: null
schedule: {policy_lr_final: 0.0, value_lr_final: 0.0, clip_range_final: 0.0}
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
        clip_decay: {schedule: {clip_range_final: 0.0}}
