"""Choose among checkpoints by letting them play the same episodes.

Each seed's evaluation has episodes of its own, so its luck in those would choose too.
"""

import time
from collections.abc import Mapping
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ppo_anneal.config.ppo import Evaluate, PPOConfig
from ppo_anneal.envs.make_env import Environment
from ppo_anneal.errors import InputError
from ppo_anneal.ppo.checkpoint import Checkpoint
from ppo_anneal.ppo.phases.action_choice import acts_greedily
from ppo_anneal.ppo.phases.episodes import Episodes, open_envs, play_episodes
from ppo_anneal.ppo.phases.task import compile_kernels, single_threaded
from ppo_anneal.ppo.run_spec import RunSpec, backend_for

EPISODE_COUNTS = (16, 32, 64, 128, 256, 512, 1024)
CLEARLY_BEHIND = 3.0  # standard errors
PATIENCE_SECONDS = 30.0  # after which no further round starts


class Best(NamedTuple):
    file: Path
    mean_return: float
    episodes: int
    rivals: int  # how many others are not clearly behind it


def select_best(
    checkpoints: Mapping[Path, Checkpoint],
    environment: Environment,
    settings: Evaluate,
    encoder: Any,
) -> Best:
    """Each round doubles the episodes, and drops those that are clearly behind the leader."""
    returns = {file: list[float]() for file in checkpoints}
    deadline = time.monotonic() + PATIENCE_SECONDS
    for count in EPISODE_COUNTS:
        for file, own in returns.items():
            own += _play(checkpoints[file], environment, settings, encoder, len(own), count)
        leader = max(returns, key=lambda file: np.mean(returns[file]))
        can_be_told_apart = False
        for file in [file for file in returns if file != leader]:
            lags = np.subtract(returns[leader], returns[file])
            if lags.mean() > CLEARLY_BEHIND * lags.std(ddof=1) / np.sqrt(count):
                del returns[file]
            elif lags.any():
                can_be_told_apart = True
        if not can_be_told_apart or time.monotonic() > deadline:
            break
    return Best(leader, float(np.mean(returns[leader])), count, len(returns) - 1)


def _play(
    checkpoint: Checkpoint,
    environment: Environment,
    settings: Evaluate,
    encoder: Any,
    first: int,
    total: int,
) -> list[float]:
    config = PPOConfig.model_validate(checkpoint["settings"])
    named = config.network.encoder
    if named and named.name != "cnn" and encoder is None:
        raise InputError(
            f"{checkpoint['source']} needs its encoder: -S network.encoder=module:Class"
        )
    if named and named.name == "cnn":
        encoder = None
    backend_name = backend_for(config, "auto", "cpu")
    if backend_name == "compiled":
        compile_kernels()
    spec = RunSpec("evaluate", config, 0, environment, backend_name, encoder=encoder)
    backend = spec.make_backend(spec.interface(checkpoint))
    backend.agent.load(checkpoint)
    greedy = acts_greedily(checkpoint, settings.deterministic)
    episodes = Episodes("select", total, greedy, settings.max_episode_steps)
    uses_episode_info = checkpoint.get("trainer", {}).get("whole_games", False)
    with (
        single_threaded(backend_name),
        closing(open_envs(spec, backend, "select", total - first, uses_episode_info)) as envs,
    ):
        return [row["return"] for row in play_episodes(spec, backend, envs, episodes, first)]
