# Each stage lists the code and settings that its results depend on, and no more.
stages:
  pretrain:
    cmd: python stages/pretrain.py
    deps:
      - stages/pretrain.py
      - src/ppo_anneal/settings
      - src/ppo_anneal/envs
      - src/ppo_anneal/networks
      - src/ppo_anneal/learning
      - src/ppo_anneal/pipeline/runs
      - src/user_envs
      - data/datasets
    params:
      - seeds
      - env
      - network
      - pretrain
      - ppo.rollout_steps
      - ppo.minibatch_size
      - ppo.epochs
      - ppo.gamma
      - ppo.value_lr
      - ppo.normalize_values
      - ppo.max_grad_norm
      - ppo.action_noise
      - ppo.weight_decay.value
      - compute.device
    outs:
      - models/pretrained
      - data/pretrain

  train:
    cmd: python stages/train.py
    deps:
      - stages/train.py
      - src/ppo_anneal/settings
      - src/ppo_anneal/envs
      - src/ppo_anneal/networks
      - src/ppo_anneal/learning
      - src/ppo_anneal/pipeline/runs
      - src/user_envs
      - models/pretrained
      - data/pretrain
    params: [seeds, env, network, pretrain, ppo, schedule, compute.device]
    outs:
      - models/ppo
      - data/train

  evaluate:
    cmd: python stages/evaluate.py
    deps:
      - stages/evaluate.py
      - src/ppo_anneal/settings
      - src/ppo_anneal/envs
      - src/ppo_anneal/networks
      - src/ppo_anneal/learning
      - src/ppo_anneal/pipeline/runs
      - src/user_envs
      - models/ppo
      - data/train
    params: [seeds, env, network, evaluate, compute.device]
    outs:
      - data/evaluate/episodes.csv
      - data/evaluate/run.json
    metrics:
      - data/evaluate/metrics.json

  ablate:
    foreach: ${ablation.studies}
    do:
      cmd: python stages/ablate.py
      deps:
        - stages/ablate.py
        - src/ppo_anneal/settings
        - src/ppo_anneal/envs
        - src/ppo_anneal/networks
        - src/ppo_anneal/learning
        - src/ppo_anneal/pipeline/runs
        - src/user_envs
        - data/datasets
      params:
        - seeds
        - env
        - network
        - pretrain
        - ppo
        - evaluate
        - ablation.studies.${key}
        - compute.device
      outs:
        - models/ablation/${key}
        - data/ablation/${key}

  report:
    cmd: python stages/report.py
    deps:
      - stages/report.py
      - src/ppo_anneal/settings
      - src/ppo_anneal/analysis
      - src/ppo_anneal/pipeline/reporting.py
      - src/ppo_anneal/pipeline/runs/outputs.py
      - data/pretrain
      - data/train
      - data/evaluate
      - data/ablation
    params: [ablation]
    outs:
      - data/report

artifacts:
  pretrained:
    path: models/pretrained
    type: model
    desc: Each seed's agent after pretraining
  ppo:
    path: models/ppo
    type: model
    desc: Each seed's agent after PPO

plots:
  - return:
      x: step
      y: {data/train/curves.csv: train/episode_return}
  - value_loss:
      x: step
      y: {data/train/curves.csv: train/value_loss}
  - entropy:
      x: step
      y: {data/train/curves.csv: train/entropy}
  - approx_kl:
      x: step
      y: {data/train/curves.csv: train/approx_kl}
  - value_clip:
      x: step
      y: {data/train/curves.csv: schedule/value_clip}
  - value_clip_fraction:
      x: step
      y: {data/train/curves.csv: train/value_clip_fraction}
