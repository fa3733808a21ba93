env: CartPole-v1
seed: 0
total_steps: 20000
agent:
  lr: 3.0e-4
  lr_end: ${agent.lr}
  hidden: [64, 64]
  target_kl: 0.05
  normalize_advantage: true
