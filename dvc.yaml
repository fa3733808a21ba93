# A stage reruns when its file under data/inputs changes, and that holds only what it reads.
stages:
  inputs:
    desc: The settings that each stage reads, and digests of its code and data, wherever they live
    cmd: python stages/inputs.py
    always_changed: true
    params:
      - params.yaml:
    outs:
      - data/inputs

  pretrain:
    cmd: python stages/pretrain.py
    deps:
      - stages/pretrain.py
      - data/inputs/pretrain.json
      - data/datasets
    outs:
      - models/pretrained
      - data/pretrain

  train:
    cmd: python stages/train.py
    deps:
      - stages/train.py
      - data/inputs/train.json
      - models/pretrained
      - data/pretrain
    outs:
      - models/ppo
      - data/train

  evaluate:
    cmd: python stages/evaluate.py
    deps:
      - stages/evaluate.py
      - data/inputs/evaluate.json
      - models/ppo
      - data/train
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
        - data/datasets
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
