# Taxi-v4, which reports its legal actions in info["action_mask"].
env:
  id: Taxi-v4
  num_envs: 16
  normalize_observations: false
  normalize_rewards: false
network: {hidden: [64]}
pretrain: {episodes: 0}
ppo:
  total_steps: 299008
  rollout_steps: 128
  minibatch_size: 256
  epochs: 4
  gamma: 0.95
  gae_lambda: 0.8
  policy_lr: 5.0e-3
  value_lr: 5.0e-3
  entropy_coef: 0.05
  value_clip: null
schedule: {entropy_coef_final: 0.005}
evaluate: {episodes: 100}
ablation:
  studies:
    schedules:
      controls: true
      margin: auto
      max_seeds: 80
      arms:
        constant: {}
        entropy_decay: {schedule: {entropy_coef_final: 0.005}}
