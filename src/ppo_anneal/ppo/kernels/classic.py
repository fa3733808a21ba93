"""A classic task as a `VecEnv`. From the same seeds, its episodes start as Gymnasium's do."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ppo_anneal.envs.interface import Interface
from ppo_anneal.envs.random_streams import episode_seed
from ppo_anneal.envs.tasks import ClassicTask
from ppo_anneal.envs.vec_env import Episode, VecEnv
from ppo_anneal.ppo.kernels import rollout
from ppo_anneal.ppo.kernels.physics import TASKS

RING = 16  # start states that a copy can hold
FEATURES = {"cartpole": 4, "hidden_velocity": 2, "pendulum": 3, "mountain_car": 2, "acrobot": 6}
SAVED = ("states", "episodes", "returns", "lengths")


class ClassicVecEnv(VecEnv):
    def __init__(
        self, task: ClassicTask, time_limit: int | None, interface: Interface, num_envs: int
    ) -> None:
        super().__init__(interface, num_envs)
        if (interface.features, interface.heads.columns) != (FEATURES[task.name], 1):
            raise ValueError(f"the spaces are not those of {task.name}")
        self.task = task
        self._low, high = np.array(task.start).T
        self._span = high - self._low
        self._reported = np.zeros(num_envs, np.int64)  # episodes that are in `finished`
        self.copies = rollout.EnvState(
            task=TASKS.index(task.name),
            time_limit=time_limit or 2**62,
            action_scale=(interface.actions.offset.item(), interface.actions.scale.item()),
            attributes=np.array([*task.attributes.values()], np.float64),
            states=np.zeros((num_envs, 4)),
            starts=np.zeros((num_envs, RING, 4)),
            episodes=np.zeros(num_envs, np.int64),
            drawn=np.zeros(num_envs, np.int64),
            returns=np.zeros(num_envs),
            lengths=np.zeros(num_envs, np.int64),
            ended=np.zeros((num_envs, RING, 2)),
            observations=self.observations,
            action_masks=self.action_masks,
            rewards=self.rewards,
            terminated=self.terminated,
            truncated=self.truncated,
            final_obs=self.final_obs,
        )

    def reset(self, keys: Sequence[int]) -> None:
        copies = self.copies
        self._keys = [*keys, *[0] * (self.num_envs - len(keys))]
        copies.episodes[:] = copies.returns[:] = copies.lengths[:] = self._reported[:] = 0
        copies.drawn[:] = -1
        self.catch_up(ahead=1)
        copies.states[:] = copies.starts[:, 0]
        rollout.observe_all(copies)

    def step(self, actions: np.ndarray, live: np.ndarray | None = None) -> None:
        if actions.shape != (self.num_envs, 1):
            raise ValueError(f"actions of shape {actions.shape} for {self.num_envs} environments")
        rollout.step(self.copies, actions)
        if np.count_nonzero(self.terminated) or np.count_nonzero(self.truncated):
            self.catch_up(ahead=1)

    def catch_up(self, ahead: int) -> None:
        """Report the episodes that have ended, and draw the starts of so many more."""
        copies, size = self.copies, len(self._low)
        counts = zip(
            self._reported.tolist(), copies.episodes.tolist(), copies.drawn.tolist(), strict=True
        )
        for env, (reported, current, drawn) in enumerate(counts):
            for episode in range(reported, current):
                total_reward, length = copies.ended[env, episode % RING].tolist()
                self.finished.append(Episode(env, total_reward, int(length), {}))
            if drawn > current + ahead // 4:  # several at a time are much cheaper than one
                continue
            for episode in range(drawn + 1, current + ahead + 1):
                generator = np.random.default_rng(episode_seed(self._keys[env], episode))
                start = self._low + self._span * generator.random(size)
                # Gymnasium's Acrobot alone rounds its start.
                start = start.astype(np.float32) if self.task.name == "acrobot" else start
                copies.starts[env, episode % RING, :size], copies.drawn[env] = start, episode
        self._reported[:] = copies.episodes

    def unfinished(self, env: int) -> Episode:
        return Episode(env, self.copies.returns.item(env), self.copies.lengths.item(env), {})

    def set_attributes(self, values: Mapping[str, float]) -> None:
        self.copies.attributes[:] = [*{**self.task.attributes, **values}.values()]

    def state(self) -> dict[str, Any]:
        return {name: getattr(self.copies, name) for name in SAVED}

    def restore(self, state: dict[str, Any]) -> np.ndarray:
        for name in SAVED:
            getattr(self.copies, name)[:] = state[name]
        self._reported[:] = self.copies.drawn[:] = self.copies.episodes
        self.catch_up(ahead=1)
        rollout.observe_all(self.copies)
        return np.ones(self.num_envs, bool)
