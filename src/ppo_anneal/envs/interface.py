"""All that a policy must know of its environment: what it sees and how it acts."""

import json
from collections.abc import Mapping
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv

from ppo_anneal.config.ppo import PPOConfig
from ppo_anneal.envs.actions import ActionCodec
from ppo_anneal.envs.masks import MaskReader
from ppo_anneal.envs.observations import ObservationCodec
from ppo_anneal.envs.spaces import describe, differences, is_custom, leaves, ones_like, rebuild
from ppo_anneal.errors import InputError

MASK = "action_mask"  # its key in `info`, and in a Dict observation
HARMLESS_WRAPPERS = (
    "TimeLimit", "OrderEnforcing", "PassiveEnvChecker", "RecordEpisodeStatistics", "Monitor",
    "NormalizeReward", "Scorekeeper", "SuperSuitAdapter",
)  # fmt: skip
# What a checkpoint and an environment must agree on, and what to call it.
MATCHED = {
    "observations": "the observation",
    "actions": "the action",
    "operation_head": "operation_head",
    "heads_used": "heads_used",
}


def layer_with(env: Any, name: str) -> Any:
    """Return the outermost layer of an environment that has this attribute, or None."""
    while env is not env.unwrapped:
        if name in vars(env) or hasattr(type(env), name):  # its own, and not one passed through
            return env
        env = env.env
    return env if hasattr(env, name) else None


def attribute(env: Any, name: str) -> Any:
    """Return an attribute from the outermost layer that has it, or None."""
    layer = layer_with(env, name)
    return None if layer is None else getattr(layer, name)


def sub_envs_have(env: Any, name: str) -> bool:
    """Say whether `env` is a Gymnasium vector of single environments that all have `name`."""
    is_vector = isinstance(env.unwrapped, SyncVectorEnv | AsyncVectorEnv)
    return is_vector and all(env.unwrapped.call("has_wrapper_attr", name))


def value_of(env: Any, name: str) -> Any:
    """Return an attribute, from the first sub-environment if a vector has it only there."""
    value = attribute(env, name)
    return env.unwrapped.call(name)[0] if value is None and sub_envs_have(env, name) else value


def wrapper_names(env: Any) -> list[str]:
    """List the wrappers that may change what an observation or an action means."""
    names = []
    while env is not env.unwrapped:
        for_policy = not isinstance(env, gymnasium.RewardWrapper)
        if for_policy and type(env).__name__ not in HARMLESS_WRAPPERS:
            names.append(type(env).__name__)
        env = env.env
    return names[::-1]


def spaces_of(env: Any) -> tuple[spaces.Space, spaces.Space]:
    """Return the observation and action space of a single environment, also within a vector."""
    prefix = "single_" if hasattr(env, "single_action_space") else ""
    found = [getattr(env, f"{prefix}{kind}_space", None) for kind in ("observation", "action")]
    for kind, space in zip(("observation", "action"), found, strict=True):
        if not isinstance(space, spaces.Space):
            raise InputError(f"its {kind}_space is {space!r:.60}: set one from gymnasium.spaces")
    return found[0], found[1]  # type: ignore[return-value]


class Interface:
    """An interface is built from a description in plain data, which checkpoints hold."""

    def __init__(self, description: dict[str, Any]) -> None:
        self.description = description
        self.observations = ObservationCodec(rebuild(description["observations"]))
        self.features = self.observations.features
        table = description["heads_used"]
        self.actions = ActionCodec(
            rebuild(description["actions"]),
            description["operation_head"],
            table and dict(table),
            description["scaled_actions"],
        )
        self.heads = self.actions.heads
        self.mask_reader = MaskReader(self.actions)
        self.observes_mask = bool(description["observes_mask"])

    @classmethod
    def of(cls, env: Any) -> "Interface":
        observation_space, action_space = spaces_of(env)
        operation_head, table = value_of(env, "operation_head"), value_of(env, "heads_used")
        # These refuse by name what they cannot use.
        ObservationCodec(observation_space)
        actions = ActionCodec(action_space, operation_head, table)
        boxes = [part for _, part in leaves(observation_space) if isinstance(part, spaces.Box)]
        description = {
            "observations": describe(observation_space, bounds=False),
            "actions": describe(action_space, bounds=True),
            "operation_head": operation_head,
            "heads_used": table and sorted([int(op), sorted(row)] for op, row in table.items()),
            "scaled_actions": [],
            "observes_mask": _observed_mask(observation_space, actions),
            "wrappers": wrapper_names(env),
            "observation_bounds": [[_compact(box.low), _compact(box.high)] for box in boxes],
        }
        interface = cls(json.loads(json.dumps(description)))
        interface.adopt_space(env)
        return interface

    def adopt_space(self, env: Any) -> None:
        """Take the observation space from `env` if it is custom, since no description holds it."""
        if is_custom(self.description["observations"]):
            self.observations = ObservationCodec(spaces_of(env)[0])

    def scaled_for(self, config: PPOConfig) -> "Interface":
        scaled = self.actions.bounded.tolist() if config.env.scale_actions else []
        return Interface(self.description | {"scaled_actions": scaled})

    def read_mask(self, observation: Any, given: Any, out: np.ndarray) -> None:
        """Fill `out`, [operations, outputs]. An action is legal if no mask forbids it."""
        out[:] = True
        self.mask_reader.read(given, out)
        if self.observes_mask and isinstance(observation, Mapping):
            observed = np.ones_like(out)
            mask = observation[MASK]
            # For a MultiBinary action, a 1 that could never be Gymnasium's 2 means "allowed".
            is_binary = self.description["observes_mask"] == "binary"
            self.mask_reader.read(2 * np.asarray(mask) if is_binary else mask, observed)
            out &= observed

    def forbidden_by_zeros(self) -> np.ndarray:
        """List each (feature, operation, output) where a 0 in the observed mask forbids that."""
        parts = self.observations.parts if self.observes_mask else []
        in_mask = [part.columns for part in parts if part.path[0] == MASK]
        features = np.arange(in_mask[0].start, in_mask[-1].stop) if in_mask else np.arange(0)
        space: Any = self.observations.space
        legal, entries = np.ones(self.heads.mask_shape, bool), []
        for feature in features:
            mask = spaces.unflatten(space[MASK], (features != feature).astype(np.float32))
            self.read_mask({MASK: mask}, None, legal)
            entries += [(feature, *place) for place in np.argwhere(~legal).tolist()]
        return np.array(entries, np.int64).reshape(-1, 3)

    def require_same(self, stored: "Interface", source: str) -> None:
        """Refuse a policy that was made for other spaces or heads than these."""
        found = [
            difference
            for key, name in MATCHED.items()
            for difference in differences(stored.description[key], self.description[key], name)
        ]
        if found:
            raise InputError(
                f"{source} does not match the environment. In it, {'; '.join(found[:4])}"
            )


def _observed_mask(space: spaces.Space, actions: ActionCodec) -> bool | str:
    """Say whether the observation holds a mask for these actions: "binary" if of 0 and 1."""
    if not isinstance(space, spaces.Dict) or MASK not in space.spaces:
        return False
    part = space[MASK]
    try:
        MaskReader(actions).read(ones_like(part), np.ones(actions.heads.mask_shape, bool))
    except InputError:
        return False
    narrow_box = isinstance(part, spaces.Box) and part.high.max() <= 1
    return "binary" if narrow_box or isinstance(part, spaces.MultiBinary) else True


def _compact(bounds: np.ndarray) -> Any:
    """Return one number if all the bounds are the same, as a picture's are."""
    if bounds.size and (bounds == bounds.flat[0]).all():
        return bounds.flat[0].item()
    return bounds.tolist()
