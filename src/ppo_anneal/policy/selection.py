"""Score checkpoints on common episodes, and choose the best of them.

In the pipeline each seed is evaluated on episodes of its own, so luck in those would choose too.
"""

import time
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ppo_anneal.analysis.table import Row
from ppo_anneal.config.ppo import Evaluate, PPOConfig
from ppo_anneal.envs.make_env import Environment
from ppo_anneal.policy.policy import encoder_for
from ppo_anneal.ppo.checkpoint import Checkpoint, acts_greedily, carried
from ppo_anneal.ppo.phases.episodes import Episodes
from ppo_anneal.ppo.phases.task import compile_kernels, single_threaded
from ppo_anneal.ppo.rollout import Actor
from ppo_anneal.ppo.run_spec import RunSpec, backend_for

EPISODE_COUNTS = (16, 32, 64, 128, 256, 512, 1024)
CLEARLY_BEHIND = 3.0  # standard errors
PATIENCE_SECONDS = 30.0  # after which no further round starts


class Best(NamedTuple):
    file: Path
    episodes: int  # how many it took to choose
    rivals: int  # how many others are not clearly behind it


@dataclass(frozen=True)
class CommonEpisodes:
    """Episodes that are the same for every checkpoint and for the user's rule.

    Those that choose never score, so being chosen does not flatter a checkpoint's score.
    """

    environment: Environment
    settings: Evaluate
    encoder: Any  # the user's class, if the checkpoints were trained with one

    def select_best(self, checkpoints: Mapping[Path, Checkpoint]) -> Best:
        """Each round doubles the episodes, and drops the checkpoints that are clearly behind."""
        returns = {file: list[float]() for file in checkpoints}
        deadline = time.monotonic() + PATIENCE_SECONDS
        for count in EPISODE_COUNTS:
            for file, own in returns.items():
                rows = self._play(checkpoints[file], "select", range(len(own), count))
                own += [row["return"] for row in rows]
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
        return Best(leader, count, len(returns) - 1)

    def score(self, checkpoint: Checkpoint) -> list[Row]:
        """Return the checkpoint's row of `episodes.csv` for each held-out episode."""
        sampled = not acts_greedily(checkpoint, self.settings.deterministic)
        rows = self._play(checkpoint, "evaluate", range(self.settings.episodes))
        return [{"seed": checkpoint["seed"], **row, "sampled": sampled} for row in rows]

    def score_rule(self, checkpoint: Checkpoint) -> list[Row]:
        """Return the rule's columns for the same episodes. Any of the checkpoints will do."""
        with self._opened(checkpoint, "evaluate", self.settings.episodes) as (episodes, _):
            return episodes.reference_columns(range(self.settings.episodes))

    def _play(self, checkpoint: Checkpoint, purpose: str, numbers: range) -> list[Row]:
        greedy = acts_greedily(checkpoint, self.settings.deterministic)
        with self._opened(checkpoint, purpose, numbers.stop) as (episodes, actor):
            return episodes.play(actor, greedy, numbers)

    @contextmanager
    def _opened(
        self, checkpoint: Checkpoint, purpose: str, count: int
    ) -> Iterator[tuple[Episodes, Actor]]:
        trained = PPOConfig.model_validate(checkpoint["settings"])
        # The weights mean something only under the scaling that they were trained with.
        scaling = {
            name: getattr(trained.env, name)
            for name in ("normalize_observations", "normalize_rewards", "scale_actions")
        }
        env = self.environment.config.model_copy(update=scaling)
        config = trained.model_copy(update={"env": env})
        backend_name = backend_for(config, "auto", "cpu")
        if backend_name == "compiled":
            compile_kernels()
        spec = RunSpec(
            "evaluate",
            config,
            0,
            self.environment,
            backend_name,
            encoder=encoder_for(checkpoint, self.encoder),
            reference=self.settings.reference,
        )
        actor, max_steps = spec.load(checkpoint).actor(), self.settings.max_episode_steps
        whole_games = carried(checkpoint, "whole_games")
        with single_threaded(backend_name):
            episodes = Episodes(spec, actor.agent, purpose, count, max_steps, whole_games)
            with closing(episodes):
                yield episodes, actor
