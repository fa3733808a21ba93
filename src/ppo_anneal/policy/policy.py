"""One trained policy, for use outside the pipeline."""

import os
import warnings
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from gymnasium import spaces
from gymnasium.vector.utils import batch_space, iterate

from ppo_anneal.config.ppo import FACTORY, PPOConfig
from ppo_anneal.envs.interface import Interface
from ppo_anneal.envs.random_streams import stream
from ppo_anneal.envs.spaces import batch_of
from ppo_anneal.envs.vec_env import EnvFault
from ppo_anneal.errors import InputError
from ppo_anneal.ppo.checkpoint import Checkpoint, acts_greedily, read_checkpoint
from ppo_anneal.ppo.rollout import draw_sampling_noise

if TYPE_CHECKING:
    from ppo_anneal.ppo.torch.backend import TorchBackend


def encoder_for(checkpoint: Checkpoint, encoder: Any) -> Any:
    """Return the user's `encoder` class if the checkpoint needs one, and otherwise None."""
    named = PPOConfig.model_validate(checkpoint["settings"]).network.encoder
    if not named or named.name == "cnn":
        return None
    if encoder is None:
        raise InputError(
            f"{checkpoint['source']} was trained with the encoder {named.name!r}, and a checkpoint"
            " never chooses code to import: pass the class as load_policy(path, encoder=...), or"
            " to a command as -S network.encoder=module:Class"
        )
    return encoder


def backend_of(checkpoint: Checkpoint, encoder: Any) -> "TorchBackend":
    """Build the checkpoint's network on the CPU, with its weights."""
    from ppo_anneal.ppo.torch.backend import TorchBackend  # `evaluate` can do without torch

    config = PPOConfig.model_validate(checkpoint["settings"])
    interface, kind = Interface(checkpoint["interface"]), encoder_for(checkpoint, encoder)
    backend = TorchBackend.build(config, interface, "cpu", kind, checkpoint["seed"])
    backend.agent.load(checkpoint)
    return backend.actor()


class Policy:
    """A trained policy, which turns observations into actions. `load_policy` makes one.

    It normalises observations and scales actions as in training, and learns nothing more.

    Attributes:
        deterministic: Whether it takes its most likely action unless told otherwise. It does,
            unless sampling was clearly better when its training ended.

    Example:
        policy = ppo_anneal.load_policy("models/ppo/seed_0.pt")
        observation, info = env.reset()
        policy.reset()
        observation, reward, terminated, truncated, info = env.step(policy.act(observation))
    """

    def __init__(self, checkpoint: Checkpoint, encoder: Any = None) -> None:
        self._backend = backend_of(checkpoint, encoder)
        self._agent = self._backend.agent
        self._interface = self._agent.interface
        self.deterministic = acts_greedily(checkpoint)
        self.reset(checkpoint["seed"])

    def reset(self, seed: int | None = None) -> None:
        """Clear an LSTM's memory. Call it whenever an episode starts.

        Args:
            seed: Restarts the random numbers of sampled actions. With None they go on.
        """
        self._state: np.ndarray | None = None
        self._batch_state: np.ndarray | None = None
        if seed is not None:
            self._generator = stream(seed, "policy")

    def act(
        self, observation: Any, deterministic: bool | None = None, action_mask: Any = None
    ) -> Any:
        """Return the action for one observation, ready for `env.step`.

        Args:
            observation: As the environment gives it, under the wrappers of training.
            deterministic: True takes the most likely action, and False samples one. None does as
                the attribute `deterministic` says.
            action_mask: The legal actions, as in `info["action_mask"]` or `env.action_masks()`.
        """
        actions, self._state = self._act([observation], [action_mask], self._state, deterministic)
        return actions[0]

    def act_batch(
        self,
        observations: Any,
        deterministic: bool | None = None,
        action_masks: Any = None,
        episode_starts: Any = None,
    ) -> Any:
        """Return an action for each of many environments, as a Gymnasium vector one takes them.

        Args:
            observations: A vector environment's batch, or a list with one for each environment.
            deterministic: As in `act`.
            action_masks: The legal actions, as a batch or a list in the same way.
            episode_starts: True for each environment whose episode has just begun. Each has its
                own LSTM memory, which this clears.

        Example:
            observations, infos = envs.reset()
            observations, *_ = envs.step(policy.act_batch(observations))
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


def missing_wrappers(checkpoint: Checkpoint, interface: Interface | None = None) -> str | None:
    """Return a message if the policy needs wrappers that the environment is not known to have."""
    settings = checkpoint["settings"]["env"]
    named = [wrapper["name"] for wrapper in settings["wrappers"]]
    by_class = checkpoint["interface"].get(
        "wrappers", [name.replace(":", ".").rpartition(".")[2] for name in named]
    )
    if interface:
        missing = [name for name in by_class if name not in interface.description["wrappers"]]
    elif not named and settings["id"] == FACTORY:
        missing = by_class
    else:  # those that an id brings with it will be there again
        missing = named
    if not missing:
        return None
    advice = "which this environment lacks" if interface else "so give it the same"
    return (
        f"{checkpoint['source']} was trained under the wrappers {', '.join(missing)}, {advice}."
        " Without them, its observations and actions may mean something else."
    )


def load_policy(path: str | os.PathLike[str], env: Any = None, encoder: Any = None) -> Policy:
    """Load a trained policy from a checkpoint. The file runs no code, and imports none.

    Args:
        path: A checkpoint, such as `models/ppo/seed_0.pt`.
        env: The environment that it will act in. If given, a policy for other spaces is refused
            with an `InputError`, and a warning names any wrapper of training that it lacks.
        encoder: Your encoder's class, if `network.encoder` named one of your own in training.

    Example:
        env = gymnasium.make("CartPole-v1")
        policy = ppo_anneal.load_policy("models/ppo/seed_0.pt", env)
        action = policy.act(env.reset()[0])
    """
    checkpoint = read_checkpoint(path)
    policy = Policy(checkpoint, encoder)
    interface = None if env is None else Interface.of(env)
    if message := missing_wrappers(checkpoint, interface):
        advice = "" if interface else " Pass `env` to have that checked."
        warnings.warn(message + advice, stacklevel=2)
    if interface:
        interface.require_same(policy._interface, str(path))
        policy._interface.adopt_space(env)
    return policy
