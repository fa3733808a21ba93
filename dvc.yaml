# Each stage lists what its results depend on, and no more.
stages:
  inputs:
    desc: Digests of the code and files that the other stages depend on, wherever they live
    cmd: python stages/inputs.py
    always_changed: true
    outs:
      - data/inputs

  pretrain:
    cmd: python stages/pretrain.py
    deps:
      - stages/pretrain.py
      - data/inputs/pretrain.json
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
      - data/inputs/train.json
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
      - data/inputs/evaluate.json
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
        - data/inputs/studies/${key}.json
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

  controls:
    desc: The configured run's controls and added seeds, which no study may depend on
    cmd: python stages/controls.py
    deps:
      - stages/controls.py
      - data/inputs/controls.json
      - data/train
      - data/evaluate
      - data/ablation
    params: [ablation.studies]
    outs:
      - models/controls
      - data/controls

  report:
    cmd: python stages/report.py
    deps:
      - stages/report.py
      - data/inputs/report.json
      - data/pretrain
      - data/train
      - data/evaluate
      - data/ablation
      - data/controls
    params: [ablation]
    outs:
      - data/report
    metrics:
      - data/verdict.json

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
