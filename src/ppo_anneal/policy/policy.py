"""One trained policy, for use outside the pipeline."""

import os
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.vector.utils import batch_space, iterate

from ppo_anneal.config.ppo import FACTORY, PPOConfig
from ppo_anneal.envs.interface import Interface, wrapper_names
from ppo_anneal.envs.random_streams import stream
from ppo_anneal.envs.spaces import batch_of
from ppo_anneal.envs.vec_env import EnvFault
from ppo_anneal.errors import InputError
from ppo_anneal.ppo.agent import Agent
from ppo_anneal.ppo.checkpoint import Checkpoint, read_checkpoint
from ppo_anneal.ppo.phases.action_choice import acts_greedily
from ppo_anneal.ppo.rollout import draw_sampling_noise
from ppo_anneal.ppo.torch.backend import TorchBackend


def backend_of(checkpoint: Checkpoint, encoder: Any) -> TorchBackend:
    """On the CPU, with the checkpoint's weights."""
    config, interface = (
        PPOConfig.model_validate(checkpoint["settings"]),
        Interface(checkpoint["interface"]),
    )
    named = config.network.encoder
    if named and named.name != "cnn" and encoder is None:
        raise InputError(
            f"{checkpoint['source']} was trained with the encoder {named.name!r}, and a checkpoint"
            " never chooses code to import: pass the class as load_policy(path, encoder=...), or"
            " to a command as -S network.encoder=module:Class"
        )
    if named:
        kind = None if named.name == "cnn" else encoder
        backend = TorchBackend.with_encoder(config, interface, "cpu", kind, checkpoint["seed"])
    else:
        backend = TorchBackend(Agent(config, interface), "cpu")
    backend.agent.load(checkpoint)
    return backend.actor()


class Policy:
    """Made by `load_policy`. Its normalisers are frozen.

    `deterministic` says whether it acts greedily unless told otherwise. It does, unless sampling
    was clearly better when its training ended.
    """

    def __init__(self, checkpoint: Checkpoint, encoder: Any = None) -> None:
        self._backend = backend_of(checkpoint, encoder)
        self._agent = self._backend.agent
        self._interface = self._agent.interface
        self.deterministic = acts_greedily(checkpoint)
        self.reset(checkpoint["seed"])

    def reset(self, seed: int | None = None) -> None:
        """Clear an LSTM's memory: call it when an episode starts. `seed` restarts sampling."""
        self._state: np.ndarray | None = None
        self._batch_state: np.ndarray | None = None
        if seed is not None:
            self._generator = stream(seed, "policy")

    def act(
        self, observation: Any, deterministic: bool | None = None, action_mask: Any = None
    ) -> Any:
        """The action for one observation, ready for `env.step`."""
        actions, self._state = self._act([observation], [action_mask], self._state, deterministic)
        return actions[0]

    def act_batch(
        self,
        observations: Any,
        deterministic: bool | None = None,
        action_masks: Any = None,
        episode_starts: Any = None,
    ) -> Any:
        """Actions for many environments, batched as a Gymnasium vector environment takes them.

        `observations` and `action_masks` are batched in the same way, or are lists with an item
        for each environment. Each environment has its own LSTM state, which is cleared where
        `episode_starts` is true, and by `reset`.
        """
        space, state = self._interface.observations.space, self._batch_state
        each = self._unbatched(observations, space)
        masks = [None] * len(each) if action_masks is None else _rows_of(action_masks)
        starts = (
            np.zeros(len(each), bool)
            if episode_starts is None
            else np.asarray(episode_starts, bool)
        )
        if not len(each) == len(masks) == starts.size or not each:
            raise InputError(
                f"there are {len(each)} observations, {len(masks)} action masks and {starts.size}"
                " episode starts: give one of each for every environment"
            )
        if state is None or not state.size or starts.all():
            state = None
        elif len(state) != len(each):
            raise InputError(
                f"the policy remembers {len(state)} environments, and now gets {len(each)}: call"
                " reset() when their number changes"
            )
        else:
            state = state * ~starts.reshape(-1, 1)
        actions, self._batch_state = self._act(each, masks, state, deterministic)
        return batch_of(self._interface.actions.space, actions)

    def _unbatched(self, observations: Any, space: spaces.Space) -> list[Any]:
        try:
            if isinstance(observations, Mapping) or (
                isinstance(observations, tuple) and isinstance(space, spaces.Tuple)
            ):
                return list(iterate(batch_space(space), observations))
            return list(observations)
        except (TypeError, ValueError, KeyError) as error:
            raise InputError(f"act_batch expects a batch of observations: {error!r}") from None

    def _act(
        self,
        observations: Sequence[Any],
        masks: Sequence[Any],
        state: np.ndarray | None,
        deterministic: bool | None,
    ) -> tuple[list[Any], np.ndarray]:
        interface, count = self._interface, len(observations)
        try:
            flat = np.stack([interface.observations.flatten(each) for each in observations])
        except InputError as error:
            raise InputError(
                f"the policy expects observations of {interface.features} features: {error}"
            ) from None
        if not np.isfinite(flat).all():
            raise InputError(f"the observation is not finite: {flat[~np.isfinite(flat).all(1)][0]}")
        legal = np.ones((count, *interface.heads.mask_shape), bool)
        for observation, mask, out in zip(observations, masks, legal, strict=True):
            interface.read_mask(observation, mask, out)
        noise = np.zeros((count, interface.heads.outputs), np.float32)
        greedy = self.deterministic if deterministic is None else deterministic
        if not greedy:
            draw_sampling_noise(interface.heads, self._generator, noise)
        if state is None:
            state = np.zeros((count, self._agent.architecture.state_size), np.float32)
        outputs, _, state = self._backend.forward(*self._agent.network_inputs(flat), state)
        try:
            actions, _ = self._backend.choose(outputs, legal, noise)
        except EnvFault as fault:
            raise InputError(str(fault)) from None
        return interface.actions.decode(actions.numpy()), state


def _rows_of(masks: Any) -> list[Any]:
    if not isinstance(masks, Mapping):
        return list(masks)
    parts = {key: _rows_of(part) for key, part in masks.items() if not str(key).startswith("_")}
    return [dict(zip(parts, row, strict=True)) for row in zip(*parts.values(), strict=True)]


def missing_wrappers(checkpoint: Checkpoint, env: Any = None) -> str | None:
    """A message, if the policy was trained under wrappers that `env` is not known to have."""
    settings = checkpoint["settings"]["env"]
    named = [wrapper["name"] for wrapper in settings["wrappers"]]
    by_class = checkpoint["interface"].get(
        "wrappers", [n.replace(":", ".").rpartition(".")[2] for n in named]
    )
    if env is None:  # those that an id brings with it will be there again
        missing = named
        if not named and settings["id"] == FACTORY:
            missing = by_class
    else:
        missing = [name for name in by_class if name not in wrapper_names(env)]
    if not missing:
        return None
    advice = "which this environment lacks" if env is not None else "so give it the same"
    check = "" if env is not None else " Pass `env` to have that checked."
    return (
        f"{checkpoint['source']} was trained under the wrappers {', '.join(missing)}, {advice}."
        f" Without them, its observations and actions may mean something else.{check}"
    )


def load_policy(path: str | os.PathLike[str], env: Any = None, encoder: Any = None) -> Policy:
    """Load a checkpoint. If `env` is given, refuse one whose spaces or heads differ from its.

    `encoder` is the class, if the policy was trained with one of your own. A warning says if the
    policy needs wrappers that `env` does not have.
    """
    checkpoint = read_checkpoint(path)
    policy = Policy(checkpoint, encoder)
    if message := missing_wrappers(checkpoint, env):
        warnings.warn(message, stacklevel=2)
    if env is not None:
        Interface.of(env).require_same(policy._interface, str(path))
        policy._interface.adopt_space(env)
    return policy
