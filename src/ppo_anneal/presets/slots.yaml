# A synthetic task with eight action heads, masks and a table of which heads each operation uses.
env:
  id: ppo_anneal/SyntheticSlots-v0
  num_envs: 16
  normalize_observations: false
  normalize_rewards: false
pretrain: {episodes: 0}
ppo:
  total_steps: 153600
  rollout_steps: 80
  minibatch_size: 256
  epochs: 6
  gamma: 0.97
  gae_lambda: 0.9
  policy_lr: 2.0e-3
  value_lr: 2.0e-3
  entropy_coef: 0.025
  normalize_entropy: true
  value_clip: null
evaluate: {episodes: 100}
ablation:
  studies:
    credit:
      controls: true
      margin: auto
      max_seeds: 80
      arms:
        causal: {}
        all_heads: {ppo: {causal_credit: false}}
        entropy_decay: {schedule: {entropy_coef_final: 0.002}}
