"""One trained policy, for use outside the pipeline."""

import os
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
import torch

from ppo_anneal.envs.batch import CopyFault
from ppo_anneal.envs.interface import Interface
from ppo_anneal.learning.acting import choose, draw_choices
from ppo_anneal.learning.agents import Agents, by_copy
from ppo_anneal.learning.checkpoint import Checkpoint, decode, load_learner
from ppo_anneal.settings.errors import InputError
from ppo_anneal.settings.run import Run
from ppo_anneal.settings.streams import stream


class Policy:
    """Made by `load_policy`. Its normalisers are frozen."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        self._interface = Interface(checkpoint["interface"])
        self._agents = Agents(
            Run.model_validate(checkpoint["settings"]), self._interface, 1, torch.device("cpu")
        )
        load_learner(self._agents.tensors(), 0, checkpoint)
        self.reset(checkpoint["seed"])

    def reset(self, seed: int | None = None) -> None:
        """Clear an LSTM's memory: call it when an episode starts. `seed` restarts sampling."""
        self._state = self._agents.blank_state(1)
        if seed is not None:
            self._generator = stream(seed, "policy")

    def act(self, observation: Any, deterministic: bool = True, action_mask: Any = None) -> Any:
        """The action for one observation, ready for `env.step`."""
        interface, agents = self._interface, self._agents
        try:
            flat = interface.flatten(observation).astype(np.float32)
        except (ValueError, TypeError, KeyError, IndexError) as error:
            raise InputError(
                f"the policy expects one observation of {interface.features} features: {error}"
            ) from None
        if not np.isfinite(flat).all():
            raise InputError(f"the observation is not finite: {flat}")
        prediction = agents.predict(
            agents.normalize(flat[None, None]), self._state, np.zeros((1, 1), bool)
        )
        self._state = prediction.state
        draws = None if deterministic else draw_choices(interface.heads, self._generator, 1)
        return decide(interface, by_copy(prediction.outputs), action_mask, draws)


def decide(interface: Interface, outputs: np.ndarray, mask: Any, draws: np.ndarray | None) -> Any:
    """One legal member of the action space, from one row of outputs."""
    masks = np.ones((1, *interface.heads.mask_shape), bool)
    interface.mask_reader.read(mask, masks[0])
    try:
        actions, _ = choose(interface.heads, outputs, masks, draws)
    except CopyFault as fault:
        raise InputError(str(fault)) from None
    return interface.actions.decode(actions)[0]


def read_checkpoint(path: str | os.PathLike[str]) -> Checkpoint:
    try:
        return decode(Path(path).read_bytes(), str(path))
    except OSError as error:
        raise InputError(f"cannot read the checkpoint {path}: {error.strerror}") from None


def load_policy(path: str | os.PathLike[str], env: gymnasium.Env | None = None) -> Policy:
    """Load a checkpoint. If `env` is given, refuse one whose spaces or heads differ from its."""
    policy = Policy(read_checkpoint(path))
    if env is not None:
        interface = Interface.of(env)
        interface.require_same(policy._interface, str(path))
        policy._interface = interface
    return policy
