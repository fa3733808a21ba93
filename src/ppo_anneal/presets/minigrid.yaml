# MiniGrid's DoorKey-5x5 in 100k steps. Needs the minigrid extra.
env:
  id: minigrid:MiniGrid-DoorKey-5x5-v0
  wrappers: [minigrid.wrappers:ImgObsWrapper]
  num_envs: 8
  normalize_observations: true
  normalize_rewards: false
pretrain: {episodes: 0}
ppo:
  total_steps: 99328
  rollout_steps: 128
  policy_lr: 1.0e-3
  entropy_coef: 0.01
  value_clip: null
schedule: {policy_lr_final: 0.0}
evaluate: {episodes: 100}
ablation:
  studies:
    schedules:
      controls: true
      margin: auto
      max_seeds: 80
      arms:
        constant: {}
        lr_decay: {schedule: {policy_lr_final: 0.0}}
