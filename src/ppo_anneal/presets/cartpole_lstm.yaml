# CartPole with its velocities hidden, in 100k steps. It takes memory to solve.
env: {id: ppo_anneal/HiddenVelocityCartPole-v1, num_envs: 8, normalize_observations: true}
network: {lstm: 64, hidden: [64]}
pretrain: {episodes: 0}
ppo:
  total_steps: 99840
  rollout_steps: 32
  minibatch_size: 256
  epochs: 20
  gamma: 0.98
  gae_lambda: 0.8
  policy_lr: 1.0e-3
  entropy_coef: 0.0
  value_clip: null
schedule: {policy_lr_final: 0.0, value_lr_final: 0.0, clip_range_final: 0.0}
evaluate: {episodes: 100}
ablation:
  studies:
    memory:
      arms:
        constant: {}
        lr_decay: {schedule: {policy_lr_final: 0.0, value_lr_final: 0.0}}
        no_memory: {network: {lstm: null, hidden: [64, 64]}}
