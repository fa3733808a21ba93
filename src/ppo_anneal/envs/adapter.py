"""Any Gymnasium environment as a batch, stepped one copy at a time."""

import traceback
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import gymnasium
import numpy as np

from ppo_anneal.envs.batch import CopyFault, Transition
from ppo_anneal.envs.interface import Interface, attribute
from ppo_anneal.settings.errors import InputError
from ppo_anneal.settings.streams import episode_seeds

# A copy is restored by replaying its episode from the seed, since simulators such as Box2D and
# MuJoCo do not survive pickling. Past this length the log is dropped, to keep memory flat.
MAX_REPLAY_STEPS = 10_000


class Copy:
    """One environment, with what it takes to replay its current episode."""

    def __init__(self, env: gymnasium.Env) -> None:
        self.env = env
        self.action_masks = attribute(env, "action_masks")
        self.episode = 0
        self.actions: list[bytes] | None = []
        self.attributes: list[tuple[int, dict[str, float]]] = []  # (from this step on, values)

    def set_attributes(self, values: Mapping[str, float]) -> None:
        for name, value in values.items():
            self.env.set_wrapper_attr(name, value)
        if self.actions is not None and values:
            self.attributes.append((len(self.actions), dict(values)))


class GymnasiumBatch:
    def __init__(
        self, make: Callable[[], gymnasium.Env], interface: Interface, copies: int
    ) -> None:
        self.interface = interface
        self.copies = [Copy(make()) for _ in range(copies)]
        self.observations = np.zeros((copies, interface.features), np.float32)
        self.masks: np.ndarray | None = None
        self._attributes: Mapping[str, float] = {}
        self._current = 0  # the copy to blame for an exception

    def reset(self, keys: np.ndarray) -> None:
        self._keys = keys
        self.observations = self.observations.copy()
        with self._blaming():
            for index in range(len(self.copies)):
                self._begin(index, episode=0)

    def step(self, actions: np.ndarray, live: np.ndarray | None = None) -> Transition:
        count = len(self.copies)
        rewards, terminated, truncated = (
            np.zeros(count),
            np.zeros(count, bool),
            np.zeros(count, bool),
        )
        decoded = self.interface.actions.decode(actions)
        self.observations = self.observations.copy()
        with self._blaming():
            for index in range(count) if live is None else np.flatnonzero(live).tolist():
                outcome = self._advance(index, decoded[index], actions[index])
                rewards[index], terminated[index], truncated[index] = outcome
            reached = self.observations.copy()
            for index in np.flatnonzero(terminated | truncated).tolist():
                self._begin(index, self.copies[index].episode + 1)
        return Transition(rewards, terminated, truncated, reached)

    def set_attributes(self, values: Mapping[str, float]) -> None:
        if values != self._attributes:
            self._attributes = values
            for copy in self.copies:
                copy.set_attributes(values)

    def state(self, copy: int) -> dict[str, Any]:
        own = self.copies[copy]
        log = None if own.actions is None else np.frombuffer(b"".join(own.actions), np.float32)
        return {
            "episode": own.episode,
            "actions": log,
            "attributes": list(own.attributes),
            "checksum": self._checksum(copy),
        }

    def restore(self, copy: int, state: dict[str, Any]) -> bool:
        with self._blaming():
            exact = state["actions"] is not None and self._replay(copy, state)
            self.copies[copy].set_attributes(self._attributes)
            if not exact:
                self._begin(copy, state["episode"] + 1)
        return exact

    def close(self) -> None:
        for copy in self.copies:
            copy.env.close()

    def _replay(self, index: int, state: dict[str, Any]) -> bool:
        copy = self.copies[index]
        (_, first), *later = state["attributes"]
        changes = dict(later)
        copy.set_attributes(first)
        self._begin(index, state["episode"], first)
        rows = np.asarray(state["actions"]).reshape(-1, self.interface.heads.columns)
        for step, action in enumerate(self.interface.actions.decode(rows)):
            if step in changes:
                copy.set_attributes(changes[step])
            try:
                ended = any(self._advance(index, action, rows[step])[1:])
            except Exception:  # a replay that has gone astray may take an illegal action
                return False
            if ended:
                return False
        return self._checksum(index) == state["checksum"]

    def _begin(
        self, index: int, episode: int, attributes: Mapping[str, float] | None = None
    ) -> None:
        self._current, copy = index, self.copies[index]
        copy.episode, copy.actions = episode, []
        copy.attributes = [(0, dict(attributes or self._attributes))]
        seed = episode_seeds(self._keys[index : index + 1], np.array([episode]))
        observation, info = copy.env.reset(seed=int(seed[0]))
        self.observations[index] = self.interface.flatten(observation)
        self._read_mask(index, info)

    def _advance(self, index: int, action: Any, row: np.ndarray) -> tuple[float, bool, bool]:
        self._current, copy = index, self.copies[index]
        observation, reward, terminated, truncated, info = copy.env.step(action)
        # Copied at once: an environment may hand out the same array every time.
        self.observations[index] = self.interface.flatten(observation)
        if copy.actions is not None:
            copy.actions.append(row.tobytes())
            if len(copy.actions) > MAX_REPLAY_STEPS:
                copy.actions = None
        if not (terminated or truncated):
            self._read_mask(index, info)
        return (
            reward if isinstance(reward, float) else np.asarray(reward).item(),
            terminated,
            truncated,
        )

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
        except Exception as error:
            frame = traceback.extract_tb(error.__traceback__)[-1]
            what = f"raised {type(error).__name__}: {error} ({frame.filename}, line {frame.lineno})"
            raise CopyFault(self._current, what) from error
