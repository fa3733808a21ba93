"""Choose whether a policy ships with greedy or with sampled actions.

PPO optimises the sampled policy. Its greedy form is usually as good or better, but it can fail
outright: where states look alike and need different actions, it walks in circles.
"""

from contextlib import closing
from typing import Any

import numpy as np

from ppo_anneal.ppo.backend import Backend
from ppo_anneal.ppo.checkpoint import Checkpoint
from ppo_anneal.ppo.phases.episodes import Episodes, open_envs, play_episodes
from ppo_anneal.ppo.run_spec import RunSpec

EPISODE_COUNTS = (8, 16, 32, 64)  # of each kind, at which the two are compared
CLEAR_LEAD, POSSIBLE_LEAD = 3.0, 1.0  # of sampling, in standard errors


def acts_greedily(checkpoint: Checkpoint, setting: Any = "auto") -> bool:
    """Say whether a checkpoint acts greedily under this value of `evaluate.deterministic`."""
    if setting != "auto":
        return bool(setting)
    return not checkpoint.get("trainer", {}).get("samples_actions", False)


def sampling_is_better(
    spec: RunSpec,
    backend: Backend,
    uses_episode_info: bool,
    max_steps: int,
    training_return: float = np.inf,
) -> bool:
    """Play both ways from the same starts, which no score uses, until the answer is clear.

    Training samples too, so a greedy policy that reaches its `training_return` needs no more test.
    """
    greedy, sampled = list[float](), list[float]()
    with closing(open_envs(spec, backend, "choose", EPISODE_COUNTS[0], uses_episode_info)) as envs:

        def play_up_to(count: int, returns: list[float], deterministic: bool) -> None:
            episodes = Episodes("choose", count, deterministic, max_steps)
            rows = play_episodes(spec, backend, envs, episodes, first=len(returns))
            returns += [row["return"] for row in rows]

        for count in EPISODE_COUNTS:
            play_up_to(count, greedy, deterministic=True)
            if np.mean(greedy) >= training_return:
                return False
            play_up_to(count, sampled, deterministic=False)
            gains = np.subtract(sampled, greedy)
            standard_error = gains.std(ddof=1) / np.sqrt(count)
            if gains.mean() <= POSSIBLE_LEAD * standard_error:
                return False
            if gains.mean() > CLEAR_LEAD * standard_error:
                return True
    return False
