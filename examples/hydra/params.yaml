# Run `ppo-anneal compare` in this folder. It needs the sb3 extra.
seeds: 5

trainer:
  command: >-
    python train.py "hydra.run.dir='{folder}'" seed={spaced_seed} total_steps={total_steps}
    agent.lr={agent.lr} agent.lr_end={agent.lr_final} agent.hidden={agent.hidden}
    agent.target_kl={agent.target_kl} agent.normalize_advantage={agent.normalize_advantage}
  timeout: 600

hyperparams:
  total_steps: 20000
  agent:
    lr: 1.0e-3
    hidden: [64, 64]
    target_kl: null
    normalize_advantage: true

ablation:
  studies:
    rate:
      arms:
        constant: {}
        decay: {schedule: {agent: {lr_final: 0.0}}}
