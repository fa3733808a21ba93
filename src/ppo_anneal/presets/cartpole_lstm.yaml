# CartPole with its velocities hidden, in 100k steps. It takes memory to solve.
env:
  id: ppo_anneal/HiddenVelocityCartPole-v1
  num_envs: 8
  normalize_observations: true
  normalize_rewards: true
network: {lstm: 32, hidden: [64]}
pretrain: {episodes: 0}
ppo:
  total_steps: 99840
  rollout_steps: 64
  minibatch_size: 256
  policy_lr: 2.0e-3
  value_lr: 4.0e-3
  gamma: 0.995
  entropy_coef: 0.1
  target_kl: 0.05
  normalize_values: false
  value_clip: null
schedule: {policy_lr_final: 0.0, value_lr_final: 1.0e-3}
evaluate: {episodes: 100}
ablation:
  studies:
    memory:
      controls: true
      margin: auto
      max_seeds: 80
      arms:
        constant: {}
        lr_decay: {schedule: {policy_lr_final: 0.0, value_lr_final: 1.0e-3}}
        no_memory: {network: {lstm: null, hidden: [64, 64]}}
