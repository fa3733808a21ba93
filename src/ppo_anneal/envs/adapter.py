"""Any Gymnasium environment as a batch, stepped one copy at a time."""

import traceback
import zlib
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import gymnasium
import numpy as np

from ppo_anneal.envs.batch import CopyFault, Transition
from ppo_anneal.envs.interface import Interface, attribute
from ppo_anneal.envs.replay_log import ReplayLog
from ppo_anneal.settings.errors import InputError
from ppo_anneal.settings.streams import episode_seeds


class Copy:
    def __init__(self, env: gymnasium.Env) -> None:
        self.env = env
        self.action_masks = attribute(env, "action_masks")
        # The episode before the current one shows up state that outlives a reset.
        self.logs: deque[ReplayLog] = deque(maxlen=2)

    def set_attributes(self, values: Mapping[str, float]) -> None:
        for name, value in values.items():
            self.env.set_wrapper_attr(name, value)
        if self.logs:
            self.logs[-1].add_attributes(values)


class GymnasiumBatch:
    def __init__(
        self, make: Callable[[], gymnasium.Env], interface: Interface, copies: int
    ) -> None:
        self.interface = interface
        self.copies = [Copy(make()) for _ in range(copies)]
        if len({id(copy.env.unwrapped) for copy in self.copies}) < copies:
            raise InputError(
                "the function that makes the environment returns the same instance again:"
                " it must make a new one at every call"
            )
        self.observations = np.zeros((copies, interface.features), np.float32)
        self.masks: np.ndarray | None = None
        self._attributes: Mapping[str, float] = {}
        self._current = 0  # the copy to blame for an exception

    def reset(self, keys: np.ndarray) -> None:
        self._keys = keys
        self.observations = self.observations.copy()
        with self._blaming():
            for index in range(len(self.copies)):
                self._begin(index, 0, self._attributes)

    def step(self, actions: np.ndarray, live: np.ndarray | None = None) -> Transition:
        count = len(self.copies)
        rewards, (terminated, truncated) = np.zeros(count), np.zeros((2, count), bool)
        decoded = self.interface.actions.decode(actions)
        self.observations = self.observations.copy()
        with self._blaming():
            for index in range(count) if live is None else np.flatnonzero(live).tolist():
                outcome = self._advance(index, decoded[index], actions[index])
                rewards[index], terminated[index], truncated[index] = outcome
            reached = self.observations.copy()
            for index in np.flatnonzero(terminated | truncated).tolist():
                self._begin(index, self.copies[index].logs[-1].episode + 1, self._attributes)
        return Transition(rewards, terminated, truncated, reached)

    def set_attributes(self, values: Mapping[str, float]) -> None:
        if values != self._attributes:
            self._attributes = values
            for copy in self.copies:
                copy.set_attributes(values)

    def state(self, copy: int) -> dict[str, Any]:
        return {
            "logs": [log.plain() for log in self.copies[copy].logs],
            "checksum": self._checksum(copy),
        }

    def restore(self, copy: int, state: dict[str, Any]) -> bool:
        *earlier, current = state["logs"]
        self.copies[copy].logs.clear()
        with self._blaming():
            exact = (
                all(
                    self._replay(copy, log, ends=True)
                    for log in earlier
                    if log["actions"] is not None
                )
                and current["actions"] is not None
                and self._replay(copy, current, ends=False)
                and self._checksum(copy) == state["checksum"]
            )
            self.copies[copy].set_attributes(self._attributes)
            if not exact:
                self.copies[copy].logs.clear()
                self._begin(copy, current["episode"] + 1, self._attributes)
        return exact

    def close(self) -> None:
        for copy in self.copies:
            copy.env.close()

    def _replay(self, index: int, log: dict[str, Any], ends: bool) -> bool:
        """Whether the episode went as it did before."""
        copy, ((_, first), *later) = self.copies[index], log["attributes"]
        changes, ended = dict(later), False
        copy.set_attributes(first)
        self._begin(index, log["episode"], first)
        rows = np.asarray(log["actions"]).reshape(-1, self.interface.heads.columns)
        for step, action in enumerate(self.interface.actions.decode(rows)):
            if ended:
                return False
            copy.set_attributes(changes.get(step, {}))
            try:
                ended = any(self._advance(index, action, rows[step])[1:])
            except Exception:  # a replay that has gone astray may take an illegal action
                return False
        return ended == ends and copy.logs[-1].earned == log["earned"]

    def _begin(self, index: int, episode: int, attributes: Mapping[str, float]) -> None:
        self._current, copy = index, self.copies[index]
        copy.logs.append(ReplayLog(episode, [(0, dict(attributes))]))
        seed = episode_seeds(self._keys[index : index + 1], np.array([episode]))
        observation, info = copy.env.reset(seed=int(seed[0]))
        self.observations[index] = self.interface.flatten(observation)
        self._read_mask(index, info)

    def _advance(self, index: int, action: Any, row: np.ndarray) -> tuple[float, bool, bool]:
        self._current, copy = index, self.copies[index]
        observation, reward, terminated, truncated, info = copy.env.step(action)
        # Copied at once: an environment may hand out the same array every time.
        self.observations[index] = self.interface.flatten(observation)
        reward = float(reward.item() if isinstance(reward, np.ndarray) else reward)
        copy.logs[-1].add_step(row, reward)
        if not (terminated or truncated):
            self._read_mask(index, info)
        return reward, terminated, truncated

    def _read_mask(self, index: int, info: dict[str, Any]) -> None:
        mask, ask = info.get("action_mask"), self.copies[index].action_masks
        if mask is None and callable(ask):
            mask = ask()
        if mask is not None and self.masks is None:
            self.masks = np.ones((len(self.copies), *self.interface.heads.mask_shape), bool)
        if self.masks is not None:
            self.masks[index] = True
            self.interface.mask_reader.read(mask, self.masks[index])

    def _checksum(self, index: int) -> int:
        illegal = b"" if self.masks is None else np.flatnonzero(~self.masks[index]).tobytes()
        return zlib.crc32(self.observations[index].tobytes() + illegal)

    @contextmanager
    def _blaming(self) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            raise CopyFault(self._current, str(error)) from None
        except (Exception, SystemExit) as error:
            raise CopyFault(self._current, describe(error)) from error


def describe(error: BaseException) -> str:
    frame = traceback.extract_tb(error.__traceback__)[-1]
    return f"raised {type(error).__name__}: {error} ({frame.filename}, line {frame.lineno})"
