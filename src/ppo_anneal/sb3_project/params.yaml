# docs/trainers.md explains these keys. `ppo-anneal check` validates this file.
seeds: 10  # a count (seeds 0 to 9), or a list of seeds

trainer:
  function: train_sb3:train  # in src/train_sb3.py
  timeout: null  # seconds that one run may take
  retries: 1  # of a run that raises, crashes or times out

hyperparams:  # all but the first three go to PPO(...), so add any of its arguments
  env: CartPole-v1  # a Gymnasium id
  n_envs: 8  # copies of the environment
  total_timesteps: 20480  # per seed
  n_steps: 32  # per copy and update
  batch_size: 256  # steps per gradient step
  n_epochs: 10  # passes over each rollout
  learning_rate: 1.0e-3  # of both networks
  ent_coef: 0.01  # weight of the entropy bonus
  vf_coef: 0.5  # weight of the value loss
  clip_range: 0.2  # how far the probability ratio may leave 1
  gamma: 0.98  # discount
  gae_lambda: 0.8  # of generalised advantage estimation

# Each schedule starts at its value above. Nothing is scheduled by default.
schedule:
  learning_rate_final: null  # value at the last update
  learning_rate_shape: linear  # linear, cosine or geometric
  learning_rate_warmup: 0.0  # share of the run spent rising from a tenth of the start
  ent_coef_final: null  # value at the last update
  vf_coef_final: null  # value at the last update
  clip_range_final: null  # value at the last update
  gamma_final: null  # value at the last update
  gae_lambda_final: null  # value at the last update

ablation:
  metric: evaluation_return  # the score that decides the pick and the verdicts
  tiebreak: return_auc  # decides among arms that the metric cannot tell apart; null is off
  alpha: 0.05  # the risk of a wrong bound, and of each kind of false verdict, within a study
  studies:  # an arm is this file without its schedule, then its own keys
    schedules:
      controls: false  # true also holds each schedule constant at its first, mean and last value
      margin: auto  # the smallest difference that matters; auto is 2% of what was learned
      max_seeds: 40  # add seeds until the pick is settled, up to this many; null adds none
      arms:  # the first arm is the baseline
        constant: {}  # no schedule
        lr_decay:
          schedule: {learning_rate_final: 0.0}  # in a straight line
        entropy_decay:
          schedule: {ent_coef_final: 0.0}  # in a straight line

tracking:  # changing these reruns nothing
  uri: null  # an MLflow URI; null is MLFLOW_TRACKING_URI, or else mlflow.db here
  experiment: ppo-anneal  # one run per arm; <experiment>-seeds has one per seed

compute:  # changing these reruns nothing
  workers: auto  # processes; auto is one per core
  gpus: null  # [0, 1]: one worker for each entry, which sees only that GPU
  scheduler: null  # tcp:// or tls://host:port of a Dask scheduler
  store_gb: 10  # size limit of the store of runs
