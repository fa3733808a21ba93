# docs/parameters.md explains every key. `ppo-anneal check` validates this file.
seeds: 10  # a count (seeds 0 to 9), or a list of seeds

env:
  id: CartPole-v1  # any Gymnasium id, or module:Id for one in src/user_envs
  kwargs: {}  # passed to gymnasium.make
  wrappers: []  # "module:Class", or {name: "module:Class", kwargs: {...}}
  train_wrappers: []  # like wrappers, but they shape only what is learned, never a score
  files: []  # files that only C code reads, which nothing else would notice
  metrics: {}  # a key of info to log and score: sum, mean or last
  num_envs: 8  # copies of the environment per seed
  vector: false  # true: use its own vector_entry_point
  max_instances: null  # how many may exist at once, over all workers
  timeout: null  # seconds that one reset or step may take
  scale_actions: auto  # -1 and 1 stand for a Box's finite bounds; false is off
  normalize_observations: auto  # by running mean and deviation; auto: if a feature is off scale
  normalize_rewards: auto  # the size of a usual reward, or true for a running scale
  curriculum: {}  # attribute: {start: ..., final: ...} ramps it over the run

network:
  shared: false  # true: one trunk under both heads
  hidden: [64, 64]  # widths of the hidden layers
  value_hidden: null  # the critic's widths, if they differ
  activation: relu  # relu, tanh or elu
  encoder: null  # cnn or "module:Class", below the LSTM and the hidden layers
  lstm: null  # size of an LSTM below the hidden layers
  lstm_chunk: 16  # steps that the LSTM's gradient reaches back
  log_std_init: 0.0  # initial log standard deviation of Box actions

pretrain:
  method: value  # value, checkpoint, or with a dataset also imitation or iql
  episodes: 150  # episodes of the initial policy to fit the critic to; 0 is off
  max_steps: 200000  # ends pretraining if those episodes take longer
  dataset: null  # a Minari dataset's folder under data/datasets
  checkpoint: null  # a file for all seeds, or a folder of seed_<n>.pt
  gradient_steps: 3000  # with a dataset: minibatch steps
  batch_size: 256  # with a dataset: recorded steps per minibatch
  lr: 1.0e-3  # with a dataset: learning rate
  expectile: 0.7  # iql: the expectile of Q that V is fitted to
  advantage_weight: 3.0  # iql: how strongly the policy prefers good actions; 0 is imitation

ppo:
  total_steps: 61440  # per seed; rounded up to whole updates
  extra_steps: 0  # steps after those, with every schedule held at its end
  evaluate_every: null  # steps between evaluations during training
  rollout_steps: 256  # per environment and update
  minibatch_size: 64  # steps per gradient step
  epochs: 10  # passes over each rollout
  gamma: 0.99  # discount
  gae_lambda: 0.95  # of generalised advantage estimation
  clip_range: 0.2  # how far the probability ratio may leave 1
  policy_lr: 3.0e-4  # learning rate of the policy, and of a shared trunk
  value_lr: 1.0e-3  # learning rate of the critic
  entropy_coef: auto  # weight of the entropy bonus; auto is 0.05, or 0.01 with Box actions
  value_coef: 0.5  # weight of the value loss; matters on a shared trunk
  value_clip: auto  # in units of return; auto is ten usual rewards, 10 on CartPole; null is off
  normalize_values: true  # fit the critic to normalised targets
  max_grad_norm: 0.5  # gradient clip; null is off
  target_kl: null  # stop an update's policy steps past 1.5 times this KL
  action_noise: 0.0  # deviation of Gaussian noise on logits and means in training
  weight_decay:  # decoupled, per parameter group
    policy: 0.0  # the policy network, or its head on a shared trunk
    shared: 0.0  # the shared trunk
    value: 0.0  # the critic, or its head on a shared trunk
  causal_credit: true  # train only the heads that the chosen operation uses
  ratio_clip: joint  # clip the whole action's ratio, or per_head
  normalize_entropy: false  # divide a head's entropy by the log of its legal choices
  entropy_weights: {}  # head: its weight in the entropy bonus, 1 by default

# Each schedule starts at its ppo value. Nothing is scheduled by default.
schedule:
  value_clip_final: null  # value at the last update
  value_clip_shape: geometric  # linear, cosine or geometric
  value_coef_final: null  # value at the last update
  value_coef_shape: linear  # linear, cosine or geometric
  value_coef_warmup: 0.0  # share of the run spent rising from a tenth of the start
  policy_lr_final: null  # value at the last update
  policy_lr_shape: linear  # linear, cosine or geometric
  policy_lr_decay: 0.0  # instead of final: share of the start lost by the end
  policy_lr_target_kl: null  # instead of final: adapt the rate to this KL per update
  policy_lr_floor: 1.0e-5  # decay and adaptation stop here
  policy_lr_ceiling: 1.0e-2  # adaptation stops here
  value_lr_final: null  # value at the last update
  value_lr_shape: linear  # linear, cosine or geometric
  value_lr_decay: 0.0  # instead of final: share of the start lost by the end
  value_lr_floor: 1.0e-5  # decay stops here
  entropy_coef_final: null  # value at the last update
  entropy_coef_shape: linear  # linear, cosine or geometric
  entropy_coef_decay: 0.0  # instead of final: share of the start lost by the end
  entropy_coef_floor: 0.005  # decay stops here
  clip_range_final: null  # value at the last update
  clip_range_shape: linear  # linear, cosine or geometric
  gamma_final: null  # value at the last update
  gae_lambda_final: null  # value at the last update

evaluate:
  episodes: 20  # per seed, on held-out environment seeds
  deterministic: auto  # greedy actions, unless sampling is clearly better
  reference: null  # "module:function", from observation to action: your own rule, to score too
  max_episode_steps: 100000  # ends an episode that never would

ablation:
  metric: evaluation_return  # the score that decides the pick and the verdicts
  tiebreak: return_auc  # decides among arms that the metric cannot tell apart; null is off
  alpha: 0.05  # the risk of a wrong bound, and of each kind of false verdict, within a study
  studies:  # an arm is this file without its schedule, then base, then its own keys
    schedules:  # the usual schedules on the default architecture
      controls: true  # also hold each schedule constant at its first, mean and last value
      margin: auto  # the smallest difference that matters; auto is 2% of what was learned
      max_seeds: 80  # add seeds until the pick is settled, up to this many; null adds none
      max_runs: null  # the most runs in all, which the study shares out
      max_hours: null  # no run starts that would end later than this
      base: {}  # overrides for every arm
      arms:  # the first arm is the baseline
        constant: {}  # no schedule
        lr_decay:  # both learning rates fall
          schedule: {policy_lr_final: 1.0e-5, value_lr_final: 1.0e-4}  # in straight lines
        entropy_decay:  # the entropy bonus falls
          schedule: {entropy_coef_final: {times: 0.1}}  # to a tenth
        value_clip:  # the value clip tightens
          schedule: {value_clip_final: {times: 0.02}}  # geometrically: on CartPole from 10 to 0.2
        no_pretraining:  # PPO starts from an untrained critic
          pretrain: {episodes: 0}  # off
    shared_trunk:  # one trunk, on which the critic's gradient outweighs the policy's
      controls: true  # also hold each schedule constant at its first, mean and last value
      margin: auto  # the smallest difference that matters; auto is 2% of what was learned
      max_seeds: 80  # add seeds until the pick is settled, up to this many; null adds none
      max_runs: null  # the most runs in all, which the study shares out
      max_hours: null  # no run starts that would end later than this
      base:  # overrides for every arm
        network: {shared: true}  # one trunk
        pretrain: {episodes: 0}  # off
        ppo: {normalize_values: false, entropy_coef: 0.01}  # raw value targets
      arms:  # the first arm is the baseline
        constant: {}  # no schedule
        value_coef_decay:  # the value loss's weight falls
          schedule: {value_coef_final: 0.01}  # from 0.5
        value_coef_rising:  # the value loss's weight rises
          ppo: {value_coef: 0.01}  # the start
          schedule: {value_coef_final: 0.5}  # the end
        value_clip:  # the value clip tightens
          schedule: {value_clip_final: {times: 0.02}}  # geometrically: on CartPole from 10 to 0.2
        separate_networks:  # the policy and the critic share nothing
          network: {shared: false}  # two networks

tracking:  # changing these reruns nothing
  uri: null  # an MLflow URI; null is MLFLOW_TRACKING_URI, or else mlflow.db here
  experiment: ppo-anneal  # one run per arm; <experiment>-seeds has one per seed

compute:  # changing these reruns nothing, except for the device and the backend
  workers: auto  # processes; auto is one per core
  device: cpu  # cpu, cuda, or auto: a GPU only for a network.encoder
  scheduler: null  # tcp:// or tls://host:port of a Dask scheduler
  gpus: null  # [0, 1]: one worker for each entry, which sees only that GPU
  backend: auto  # compiled or torch; auto is compiled on a CPU, unless there is an encoder
  store_gb: 10  # size limit of the store of runs
