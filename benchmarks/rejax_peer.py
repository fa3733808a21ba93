"""Time rejax, once for each line on standard input. `speed.py` runs this in its own environment."""

import json
import os
import sys
import time

if hasattr(os, "sched_setaffinity"):  # one core, before XLA sizes its thread pool
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})

import jax
from rejax import PPO

job = json.loads(sys.argv[1])
algorithm = PPO.create(
    env="CartPole-v1",
    agent_kwargs={"hidden_layer_sizes": (64, 64), "activation": "relu"},
    total_timesteps=job["steps"],
    eval_freq=job["steps"],
    skip_initial_evaluation=True,
    num_envs=8,
    num_steps=job["rollout_steps"],
    num_minibatches=8 * job["rollout_steps"] // job["minibatch_size"],
    num_epochs=job["epochs"],
    learning_rate=3e-4,
    ent_coef=0.05,
    max_grad_norm=0.5,
).replace(eval_callback=lambda *_: ())
keys = jax.random.split(jax.random.PRNGKey(0), job["runs"])

began = time.process_time()
train = jax.jit(jax.vmap(algorithm.train)).lower(keys).compile()
print(time.process_time() - began, flush=True)
for _ in sys.stdin:
    began = time.process_time()
    jax.block_until_ready(train(keys))
    print(job["runs"] * job["steps"] / (time.process_time() - began), flush=True)
