# CartPole whose pole shrinks, and so falls faster, between 20% and 80% of the run.
# Does decay of learning rate and entropy prevent collapse while the task gets harder?
env:
  id: CartPole-v1
  curriculum:
    length: {start: 0.5, final: 0.05, shape: geometric, begin: 0.2, end: 0.8}
  normalize_observations: false
  normalize_rewards: false
ppo: {total_steps: 122880, policy_lr: 3.0e-4, entropy_coef: 0.05}
ablation:
  metric: max_drawdown
  studies:
    collapse:
      controls: true
      margin: auto
      max_seeds: 80
      arms:
        constant: {}
        lr_decay: {schedule: {policy_lr_decay: 0.9}}
        entropy_decay: {schedule: {entropy_coef_decay: 0.9}}
        both_decay: {schedule: {policy_lr_decay: 0.9, entropy_coef_decay: 0.9}}
