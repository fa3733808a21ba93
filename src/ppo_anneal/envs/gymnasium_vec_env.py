"""A Gymnasium `VectorEnv` as a `VecEnv`, in any of its three autoreset modes."""

import copy
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, VectorEnv, VectorWrapper
from gymnasium.vector.utils import batch_space, iterate

from ppo_anneal.envs.contract import FIVE_VALUES, explain, unpack_reset
from ppo_anneal.envs.episode_scores import Tally
from ppo_anneal.envs.interface import MASK, Interface, attribute, layer_with, sub_envs_have
from ppo_anneal.envs.make_env import Environment, close_env, make_env, wrap
from ppo_anneal.envs.random_streams import episode_seed, seed_globals
from ppo_anneal.envs.spaces import batch_of
from ppo_anneal.envs.vec_env import EnvFault, VecEnv
from ppo_anneal.envs.vector_packages import merged_infos
from ppo_anneal.errors import InputError
from ppo_anneal.runner.workers.activity import ACTIVITY

STEP = ("reward", "terminated", "truncated")


class Tap(VectorWrapper):
    """This wrapper lies below `train_wrappers`, and keeps the last step there for the scores."""

    def reset(self, *, seed: Any = None, options: Any = None) -> Any:
        return self._with_merged_infos(self.env.reset(seed=seed, options=options))

    def step(self, actions: Any) -> Any:
        result = self._with_merged_infos(self.env.step(actions))
        if not isinstance(result, tuple) or len(result) != 5 or not isinstance(result[4], Mapping):
            raise InputError(f"step must {FIVE_VALUES}, with a dict as the info")
        self.last = [_per_env(result[i], name, self.num_envs) for i, name in enumerate(STEP, 1)]
        self.infos = result[4]
        return result

    def _with_merged_infos(self, result: Any) -> Any:
        if isinstance(result, tuple) and result:
            return (*result[:-1], merged_infos(self, result[-1]))
        return result


class OwnOptions(VectorWrapper):
    """This wrapper passes down a copy of the options of `reset`.

    Gymnasium's layers remove `reset_mask` from them. A wrapper above, such as
    RecordEpisodeStatistics, would then take a reset of one environment for a reset of all.
    """

    def reset(self, *, seed: Any = None, options: Any = None) -> Any:
        return self.env.reset(seed=seed, options=copy.copy(options))


class GymnasiumVecEnv(VecEnv):
    def __init__(
        self, environment: Environment, interface: Interface, env: VectorEnv, training: bool
    ) -> None:
        super().__init__(interface, env.num_envs)
        interface.adopt_space(env)
        config = environment.config
        self._environment, self._training = environment, training
        self._attributes: Mapping[str, float] = {}
        self._batch_space = batch_space(env.single_observation_space, self.num_envs)
        self._adopt(env)
        declared = attribute(env, "autoreset_mode") or env.metadata.get("autoreset_mode")
        if declared is None:
            raise InputError(
                "it does not say when it resets its copies: set metadata['autoreset_mode'] to a"
                " gymnasium.vector.AutoresetMode"
            )
        self.mode = AutoresetMode(declared)
        if self.mode == AutoresetMode.NEXT_STEP:
            self.autoreset_step = np.zeros(self.num_envs, bool)
        self.tallies = [Tally(i, config.metrics, self.finished) for i in range(self.num_envs)]
        # The attribute is that of Gymnasium's wrapper for this, and of Stable-Baselines3's.
        self.reports_episodes = environment.traits.reports_episodes or sub_envs_have(
            env, "episode_returns"
        )
        self._scored_keys = [*config.metrics, "episode"]

    def _adopt(self, env: VectorEnv) -> None:
        self.tap = Tap(env)
        train_wrappers = self._environment.config.train_wrappers if self._training else ()
        self.env = layer = wrap(self.tap, train_wrappers)
        while isinstance(layer, VectorWrapper):
            below = layer.env
            layer.env = OwnOptions(below)
            layer = below
        self._ask_for_masks = attribute(self.env, "action_masks")
        if self._ask_for_masks is None and sub_envs_have(env, "action_masks"):
            self._ask_for_masks = partial(env.unwrapped.call, "action_masks")  # type: ignore[attr-defined]

    def _start_episodes(self, seed: int) -> None:
        config, source = self._environment.config, self._environment.source
        seeded_when_made = self._environment.traits.seeded_when_made
        if seeded_when_made:
            close_env(self.env)
            with self._calling(ACTIVITY.CONSTRUCTOR):
                self._adopt(make_env(config, source, seed=seed))
            self.set_attributes(self._attributes)
        with self._calling(ACTIVITY.RESET):
            self._observe(*unpack_reset(self.env.reset(seed=seed)))

    def reset(self, keys: Sequence[int]) -> None:
        self._key, self._resets = keys[0], 0
        for tally in self.tallies:
            tally.clear()
        if self.autoreset_step is not None:
            self.autoreset_step[:] = False
        self._start_episodes(episode_seed(self._key, 0))

    def step(self, actions: np.ndarray, live: np.ndarray | None = None) -> None:
        space = self.env.single_action_space
        decoded = self.interface.actions.decode(actions)
        with self._calling(ACTIVITY.STEP):
            batched = batch_of(space, decoded)
            observations, *outcome, infos = self.env.step(batched)
            self.rewards[:], self.terminated[:], self.truncated[:] = (
                _per_env(values, name, self.num_envs)
                for values, name in zip(outcome, STEP, strict=True)
            )
            done = self.terminated | self.truncated
            self._score()
            self._observe(observations, infos)
            if self.autoreset_step is not None:
                self.autoreset_step[:] = done
                self.action_masks[done] = True  # the action is ignored
            if self.mode != AutoresetMode.SAME_STEP:
                self.final_obs[done] = self.observations[done]
            elif done.any():
                self._read_final_obs(infos, done)
            if self.mode == AutoresetMode.DISABLED and done.any():
                self._reset_only(done)

    def _score(self) -> None:
        outcomes = zip(self.tallies, *(values.tolist() for values in self.tap.last), strict=True)
        infos = self.tap.infos
        for env, (tally, reward, terminated, truncated) in enumerate(outcomes):
            if self.autoreset_step is None or not self.autoreset_step[env]:
                info = _info_of(infos, env, self._scored_keys)
                was_reset = (terminated or truncated) and self.mode == AutoresetMode.SAME_STEP
                if was_reset and "final_info" in infos:
                    # Apart from a wrapper's report, the rest belongs to the new episode.
                    final = _info_of(infos, env, ["final_info"]).get("final_info") or {}
                    info = final | _info_of(infos, env, ["episode"])
                tally.add(reward, terminated, truncated, info)

    def _observe(self, observations: Any, infos: Mapping[str, Any]) -> None:
        codec = self.interface.observations
        if isinstance(codec.space, spaces.Box):
            shape = (self.num_envs, *codec.space.shape)
            if np.shape(observations) != shape:
                raise InputError(
                    f"its observations have shape {np.shape(observations)}, not {shape}"
                )
            self.observations[:] = np.reshape(observations, (self.num_envs, -1))
            each = [None] * self.num_envs
        else:
            each = list(iterate(self._batch_space, observations))
            for observation, row in zip(each, self.observations, strict=True):
                codec.write(observation, row)
        self.require_finite(self.observations)
        if MASK not in infos and callable(self._ask_for_masks):
            infos = {MASK: self._ask_for_masks()}
        self.action_masks[:] = True
        self.gave_masks |= MASK in infos
        if MASK in infos or self.interface.observes_mask:
            for env in range(self.num_envs):
                mask = _info_of(infos, env, [MASK]).get(MASK)
                self.interface.read_mask(each[env], mask, self.action_masks[env])

    def _read_final_obs(self, infos: Mapping[str, Any], done: np.ndarray) -> None:
        if "final_obs" not in infos:
            raise InputError("it resets in the same step, so its info needs the key 'final_obs'")
        for env in np.flatnonzero(done).tolist():
            final = _info_of(infos, env, ["final_obs"]).get("final_obs")
            self.interface.observations.write(final, self.final_obs[env])
        self.require_finite(self.final_obs)

    def _reset_only(self, done: np.ndarray) -> None:
        observations, masks = self.observations.copy(), self.action_masks.copy()
        ACTIVITY.enter(ACTIVITY.RESET)
        self._observe(*unpack_reset(self.env.reset(options={"reset_mask": done.copy()})))
        self.action_masks[~done] = masks[~done]
        if not np.array_equal(self.observations[~done], observations[~done]):
            raise InputError(
                "reset changed copies outside options['reset_mask']: with autoreset disabled, it"
                " must reset only those"
            )

    def set_attributes(self, values: Mapping[str, float]) -> None:
        self._attributes = values
        with self._calling(ACTIVITY.STEP):
            for name, value in values.items():
                layer = layer_with(self.env, name)
                if layer is not None:
                    setattr(layer, name, value)
                elif sub_envs_have(self.env, name):
                    self.env.unwrapped.set_attr(name, value)

    def begin_rollout(self, seed: int) -> None:
        seed_globals(seed)

    def state(self) -> int:
        return self._resets

    def restore(self, state: int) -> np.ndarray:
        """Start fresh episodes, since environments that share state cannot be replayed."""
        self._resets = state + 1
        self._start_episodes(episode_seed(self._key, self._resets))
        return np.zeros(self.num_envs, bool)

    def close(self) -> None:
        close_env(self.env)

    @contextmanager
    def _calling(self, method: int) -> Iterator[None]:
        ACTIVITY.enter(method)
        try:
            yield
        except EnvFault:
            raise
        except (Exception, SystemExit) as error:
            raise EnvFault(None, explain(error)) from error
        finally:
            ACTIVITY.leave()


def _per_env(values: Any, name: str, num_envs: int) -> np.ndarray:
    array = np.array(values, float)  # a copy, since a wrapper may change it in place
    if array.size != num_envs:
        raise InputError(f"its {name} has shape {array.shape}: give one for each of its copies")
    if not np.isfinite(array).all():
        raise InputError(f"its {name} is {array[~np.isfinite(array)][0]}: it must be finite")
    return array.reshape(num_envs)


def _info_of(infos: Mapping[str, Any], env: int, keys: Any) -> dict[str, Any]:
    """Return one environment's part of a vector's info, where `_key` says which have `key`."""
    info = {}
    for key in keys:
        if key in infos and (f"_{key}" not in infos or infos[f"_{key}"][env]):
            values = infos[key]
            if isinstance(values, dict):
                inner_keys = [name for name in values if not str(name).startswith("_")]
                info[key] = _info_of(values, env, inner_keys)
            else:
                info[key] = values[env]
    return info
