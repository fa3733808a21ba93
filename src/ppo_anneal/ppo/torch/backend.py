"""The torch backend's face: an agent's arrays as a module on a device."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from ppo_anneal.config.ppo import PPOConfig
from ppo_anneal.envs.interface import Interface
from ppo_anneal.envs.masks import no_legal_action
from ppo_anneal.envs.vec_env import EnvFault, VecEnv
from ppo_anneal.ppo.agent import Agent
from ppo_anneal.ppo.architecture import GROUPS, EncoderShape
from ppo_anneal.ppo.backend import Outcome, UpdateRequest
from ppo_anneal.ppo.batch import Batch, Hyperparameters, Minibatches
from ppo_anneal.ppo.rollout import Rollout
from ppo_anneal.ppo.torch import ppo
from ppo_anneal.ppo.torch.distributions import evaluate_actions, sample_actions
from ppo_anneal.ppo.torch.encoders import CNN, build_encoder
from ppo_anneal.ppo.torch.networks import ActorCritic
from ppo_anneal.ppo.torch.stacked_learners import StackedLearners, Tensors, WeightedBatch


class TorchBackend:
    """It is its own `ActorCritic`, on the weights that `actor` last copied in."""

    def __init__(
        self, agent: Agent, device: str, encoders: dict[str, nn.Module] | None = None
    ) -> None:
        self.agent, self.device = agent, torch.device(device)
        self.network = ActorCritic(agent, encoders or {}).to(self.device)
        self.has_dropout = any("Dropout" in type(part).__name__ for part in self.network.modules())

    @classmethod
    def with_encoder(
        cls, config: PPOConfig, interface: Interface, device: str, kind: Any, seed: int
    ) -> "TorchBackend":
        """`kind` is the user's class, or None for the built-in one."""
        assert config.network.encoder
        encoders = {
            trunk: build_encoder(kind or CNN, config.network.encoder.kwargs, interface, trunk, seed)
            for trunk in config.network.trunks
        }
        first: Any = next(iter(encoders.values()))
        shapes = {name: tuple(p.shape) for name, p in first.named_parameters() if p.requires_grad}
        agent = Agent(config, interface, EncoderShape(int(first.features_dim), shapes))
        backend = cls(agent, device, encoders)
        for name, parameter in backend.network.named_parameters():
            if ".encoder." in name and parameter.requires_grad:
                agent.named_weights[name][...] = parameter.detach().cpu().numpy()
        backend.save_buffers()
        return backend

    @staticmethod
    def iteration(requests: Sequence[UpdateRequest], critic_only: bool) -> list[Outcome]:
        return ppo.iteration(requests, critic_only)

    def _buffers(self) -> Iterator[tuple[str, Tensor]]:
        """An encoder's state that Adam does not move: its buffers and its frozen parameters."""
        state = self.network.state_dict(keep_vars=True)
        return ((name, tensor) for name, tensor in state.items() if not tensor.requires_grad)

    def save_buffers(self) -> None:
        self.agent.buffers |= {name: each.cpu().numpy().copy() for name, each in self._buffers()}

    def actor(self) -> "TorchBackend":
        for name, array in self.agent.named_weights.items():
            parameter = self.network.get_parameter(name)
            parameter.data = self.tensor(array).reshape(parameter.shape)  # a view, on a CPU
        for name, tensor in self._buffers():
            tensor.copy_(torch.from_numpy(self.agent.buffers[name]))
        return self

    def tensor(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(self.device)

    @torch.no_grad()
    def forward(
        self, features: np.ndarray, pixels: np.ndarray, lstm_state: np.ndarray
    ) -> tuple[Tensor, np.ndarray, np.ndarray]:
        """One step: the policy's outputs, the values, and the next LSTM state."""
        never = torch.zeros(1, len(features), dtype=torch.bool, device=self.device)
        inputs = (self.tensor(array) for array in (features[None], pixels[None], lstm_state))
        outputs, values, state = self.network(*inputs, never)
        return outputs[0], values[0].cpu().numpy(), state.cpu().numpy()

    def choose(
        self, outputs: Tensor, masks: np.ndarray, noise: np.ndarray
    ) -> tuple[Tensor, Tensor]:
        """Legal actions, and the mask that held for them."""
        heads = self.agent.heads
        actions, legal, empty = sample_actions(heads, outputs, *map(self.tensor, (masks, noise)))
        stuck = empty.cpu().numpy() & heads.head_mask(actions.cpu().numpy())
        if stuck.any():
            env, head = np.argwhere(stuck)[0].tolist()
            raise EnvFault(env, no_legal_action(heads.all[head].name))
        return actions, legal

    def act(
        self, rollout: Rollout, t: int, envs: VecEnv, lstm_state: np.ndarray, training: bool
    ) -> None:
        features, pixels = self.agent.network_inputs(envs.observations, learn=training)
        rollout.observations[t], rollout.pixels[t] = features, pixels
        rollout.lstm_states[t] = lstm_state
        outputs, rollout.values[t], lstm_state[:] = self.forward(features, pixels, lstm_state)
        outputs = outputs + self.tensor(rollout.action_noise[t])
        actions, legal = self.choose(outputs, envs.action_masks, rollout.sampling_noise[t])
        log_probs, _ = evaluate_actions(self.agent.heads, outputs, legal, actions)
        rollout.actions[t], rollout.action_masks[t], rollout.log_probs[t] = (
            tensor.cpu().numpy() for tensor in (actions, legal, log_probs)
        )

    def predict(
        self, observations: np.ndarray, lstm_state: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        return self.forward(*self.agent.network_inputs(observations), lstm_state.copy())[1:]

    def fit(
        self,
        batch: Batch,
        value_weights: np.ndarray,
        chunks: Minibatches,
        hp: Hyperparameters,
        critic_only: bool,
        step: bool,
    ) -> tuple[float, float]:
        weighted = WeightedBatch._make([*batch, value_weights])
        with StackedLearners([self.actor()], [weighted], [chunks], [hp]) as runs:
            ((minibatch, _),) = runs.minibatches()
            self.network.set_modes(policy_trains=step and not critic_only, critic_trains=step)
            losses = runs.each(supervised_loss, minibatch)
            if step:
                gradient = runs.gradient(
                    losses.value if critic_only else losses.policy + losses.value
                )
                groups = ["value"] if critic_only else GROUPS
                for group in groups:
                    runs.clipped_adam_step(gradient, [group], runs.everyone)
        return 0.0 if critic_only else losses.policy.item(), losses.value.item()


class SupervisedLosses(NamedTuple):
    policy: Tensor
    value: Tensor


def supervised_loss(network: ActorCritic, batch: Tensors, hp: Tensors) -> SupervisedLosses:
    """Weighted imitation, and weighted regression on the returns."""
    outputs, values, _ = network(
        batch.observations, batch.pixels, batch.lstm_states, batch.episode_starts
    )
    log_probs, _ = evaluate_actions(network.heads, outputs, batch.action_masks, batch.actions)
    policy = -(batch.advantages * (log_probs * batch.head_mask).sum(-1)).mean()
    return SupervisedLosses(
        policy, (batch.value_weights * (values - batch.returns).square()).mean()
    )
