"""Any Gymnasium environment as a `VecEnv`, stepped one at a time.

Each is restored by replaying its episode from its seed, since simulators such as Box2D and MuJoCo
do not survive pickling.
"""

import zlib
from array import array
from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import VectorEnv

from ppo_anneal.envs.contract import explain, unpack_reset, unpack_step
from ppo_anneal.envs.episode_scores import Scorekeeper, Tally
from ppo_anneal.envs.gymnasium_vec_env import GymnasiumVecEnv
from ppo_anneal.envs.interface import MASK, Interface, attribute
from ppo_anneal.envs.make_env import Environment, close_env, make_env, wrap
from ppo_anneal.envs.random_streams import PrivateRandom, episode_seed, seed_globals
from ppo_anneal.envs.vec_env import EnvFault, VecEnv
from ppo_anneal.runner.workers.activity import ACTIVITY

MAX_STEPS = 10_000  # past this length an episode's actions are dropped, to keep memory flat


@dataclass(slots=True)
class ReplayLog:
    episode: int
    attributes: list[tuple[int, dict[str, float]]]  # (from this step on, a curriculum's values)
    actions: array | None = field(default_factory=lambda: array("f"))  # flat rows, end to end
    steps: int = 0
    earned: float = 0.0

    def add_step(self, action: list[float], reward: float) -> None:
        self.earned += reward
        if self.actions is not None:
            self.actions.fromlist(action)
            self.steps += 1
            if self.steps > MAX_STEPS:
                self.actions = None

    def add_attributes(self, values: Mapping[str, float]) -> None:
        if self.actions is not None and values:
            self.attributes.append((self.steps, dict(values)))

    def plain(self) -> dict[str, Any]:
        return {
            "episode": self.episode,
            "attributes": list(self.attributes),
            "actions": None if self.actions is None else np.array(self.actions, np.float32),
            "earned": self.earned,
        }


class SubEnv:
    """This is one environment, which writes into its rows of the `VecEnv`'s arrays."""

    def __init__(
        self, envs: VecEnv, index: int, env: gymnasium.Env, environment: Environment, training: bool
    ) -> None:
        config, traits = environment.config, environment.traits
        self.tally = Tally(index, config.metrics, envs.finished)
        self.scorekeeper = Scorekeeper(env, self.tally)
        self.env = wrap(self.scorekeeper, config.train_wrappers if training else ())
        if traits.uses_global_random:
            self.env = PrivateRandom(self.env)
        self._envs, self.interface, self.key = envs, envs.interface, 0
        self.observation, self.action_mask = envs.observations[index], envs.action_masks[index]
        self._ask_for_mask = attribute(self.env, "action_masks")
        self._masked = callable(self._ask_for_mask) or self.interface.observes_mask
        # The episode before the current one shows up state that outlives a reset.
        self.logs: deque[ReplayLog] = deque(maxlen=2)

    def begin(self, episode: int, attributes: Mapping[str, float]) -> None:
        self.logs.append(ReplayLog(episode, [(0, dict(attributes))]))
        ACTIVITY.enter(ACTIVITY.RESET)
        observation, info = unpack_reset(self.env.reset(seed=episode_seed(self.key, episode)))
        self.interface.observations.write(observation, self.observation)
        self._read_mask(observation, info)

    def step(self, action: Any, row: list[float]) -> tuple[float, bool, bool]:
        ACTIVITY.enter(ACTIVITY.STEP)
        result = self.env.step(action)
        observation, reward, terminated, truncated, info = (
            result if self.env is self.scorekeeper else unpack_step(result)
        )
        self.interface.observations.write(observation, self.observation)
        self.logs[-1].add_step(row, reward)
        if (self._masked or MASK in info) and not (terminated or truncated):
            self._read_mask(observation, info)
        return reward, terminated, truncated

    def set_attributes(self, values: Mapping[str, float]) -> None:
        for name, value in values.items():
            self.env.set_wrapper_attr(name, value)
        if self.logs:
            self.logs[-1].add_attributes(values)

    def state(self) -> dict[str, Any]:
        return {"logs": [log.plain() for log in self.logs], "checksum": self._checksum()}

    def restore(self, state: dict[str, Any], attributes: Mapping[str, float]) -> bool:
        *earlier, current = state["logs"]
        self.logs.clear()
        exact = (
            all(self._replay(log, ends=True) for log in earlier if log["actions"] is not None)
            and current["actions"] is not None
            and self._replay(current, ends=False)
            and self._checksum() == state["checksum"]
        )
        self.set_attributes(attributes)
        if not exact:
            self.logs.clear()
            self.tally.clear()
            self.begin(current["episode"] + 1, attributes)
        return exact

    def _replay(self, log: dict[str, Any], ends: bool) -> bool:
        """Play an episode again, and say whether it went as before."""
        (_, first), *later = log["attributes"]
        changes, done = dict(later), False
        self.set_attributes(first)
        self.begin(log["episode"], first)
        rows = log["actions"].reshape(-1, self.interface.heads.columns)
        for step, action in enumerate(self.interface.actions.decode(rows)):
            if done:
                return False
            self.set_attributes(changes.get(step, {}))
            try:
                done = any(self.step(action, rows[step].tolist())[1:])
            except Exception:  # a replay that has gone astray may take an illegal action
                return False
        return done == ends and self.logs[-1].earned == log["earned"]

    def _read_mask(self, observation: Any, info: Mapping[str, Any]) -> None:
        mask = info.get(MASK)
        if mask is None and callable(self._ask_for_mask):
            mask = self._ask_for_mask()
        if mask is not None:
            self._masked = self._envs.gave_masks = True
        if self._masked:
            self.interface.read_mask(observation, mask, self.action_mask)

    def _checksum(self) -> int:
        return zlib.crc32(self.observation.tobytes() + self.action_mask.tobytes())


class SyncVecEnv(VecEnv):
    def __init__(
        self,
        environment: Environment,
        interface: Interface,
        envs: Sequence[gymnasium.Env],
        training: bool,
    ) -> None:
        super().__init__(interface, len(envs))
        interface.adopt_space(envs[0])
        self.sub_envs = [SubEnv(self, i, env, environment, training) for i, env in enumerate(envs)]
        self.tallies = [sub_env.tally for sub_env in self.sub_envs]
        self.reports_episodes = environment.traits.reports_episodes
        self._attributes: Mapping[str, float] = {}

    def reset(self, keys: Sequence[int]) -> None:
        def start(index: int, sub_env: SubEnv) -> None:
            sub_env.key = keys[index]
            sub_env.tally.clear()
            sub_env.begin(0, self._attributes)

        self._each(start, range(len(keys)))
        self.require_finite(self.observations)

    def step(self, actions: np.ndarray, live: np.ndarray | None = None) -> None:
        decoded, rows = self.interface.actions.decode(actions), actions.tolist()

        def step_one(index: int, sub_env: SubEnv) -> None:
            self.rewards[index], terminated, truncated = sub_env.step(decoded[index], rows[index])
            if terminated or truncated:
                self.terminated[index], self.truncated[index] = terminated, truncated
                self.require_finite(self.observations)
                self.final_obs[index] = sub_env.observation
                sub_env.begin(sub_env.logs[-1].episode + 1, self._attributes)

        self.terminated.fill(False)
        self.truncated.fill(False)
        self._each(step_one, None if live is None else np.flatnonzero(live).tolist())
        self.require_finite(self.observations)

    def set_attributes(self, values: Mapping[str, float]) -> None:
        if values != self._attributes:
            self._attributes = values
            self._each(lambda _, sub_env: sub_env.set_attributes(values))

    def begin_rollout(self, seed: int) -> None:
        seed_globals(seed)

    def state(self) -> list[dict[str, Any]]:
        return [sub_env.state() for sub_env in self.sub_envs]

    def restore(self, state: list[dict[str, Any]]) -> np.ndarray:
        exact = self._each(lambda index, sub_env: sub_env.restore(state[index], self._attributes))
        self.finished.clear()  # the replay has played them a second time
        self.take_cut_episodes()
        return np.array(exact)

    def close(self) -> None:
        for sub_env in self.sub_envs:
            close_env(sub_env.env)

    def _each(self, method: Any, indices: Sequence[int] | None = None) -> list[Any]:
        """Call `method(index, sub_env)` for these environments or all, and blame one that fails."""
        results = []
        try:
            for index in range(self.num_envs) if indices is None else indices:
                results.append(method(index, self.sub_envs[index]))
        except EnvFault:
            raise
        except (Exception, SystemExit) as error:
            raise EnvFault(index, explain(error)) from error
        finally:
            ACTIVITY.leave()
        return results


def make_vec_env(
    environment: Environment, interface: Interface, num_envs: int, seed: int, training: bool
) -> SyncVecEnv | GymnasiumVecEnv:
    """Make `num_envs` environments that step in Python. A vector environment has its own number.

    `seed` is for constructors that use global generators. `train_wrappers` apply in `training`.
    """
    seed_globals(seed)
    made: list[Any] = []
    try:
        while len(made) < num_envs:
            made.append(make_env(environment.config, environment.source))
            if isinstance(made[0], VectorEnv):
                return GymnasiumVecEnv(environment, interface, made[0], training)
        return SyncVecEnv(environment, interface, made, training)
    except BaseException:
        for env in made:
            close_env(env)
        raise
