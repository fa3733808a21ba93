"""The torch backend, which holds an agent's arrays as a module on a device."""

import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ppo_anneal.config.ppo import PPOConfig
from ppo_anneal.envs.interface import Interface
from ppo_anneal.envs.masks import no_legal_action
from ppo_anneal.envs.vec_env import EnvFault, VecEnv
from ppo_anneal.ppo.agent import Agent
from ppo_anneal.ppo.architecture import GROUPS, EncoderShape
from ppo_anneal.ppo.batch import Batch, Hyperparameters, Minibatches
from ppo_anneal.ppo.rollout import Live, Rollout
from ppo_anneal.ppo.torch import ppo
from ppo_anneal.ppo.torch.distributions import evaluate_actions, sample_actions
from ppo_anneal.ppo.torch.encoders import CNN, build_encoder
from ppo_anneal.ppo.torch.networks import ActorCritic
from ppo_anneal.ppo.torch.optimizer import Optimizer, TensorBatch, minibatches


def make_cuda_repeat() -> None:
    """Stop cuDNN from picking algorithms that do not repeat, and from rounding to TF32."""
    torch.backends.cudnn.deterministic = True
    torch.backends.cudnn.benchmark = False
    torch.backends.cudnn.allow_tf32 = False
    torch.backends.cuda.matmul.allow_tf32 = False


class TorchBackend:
    iteration = ppo.iteration

    def __init__(
        self, agent: Agent, device: str, encoders: dict[str, nn.Module] | None = None
    ) -> None:
        self.agent, self.device = agent, torch.device(device)
        if self.device.type == "cuda":
            make_cuda_repeat()
        self.network = ActorCritic(agent, encoders or {}).to(self.device)
        self.has_dropout = any("Dropout" in type(part).__name__ for part in self.network.modules())

    @classmethod
    def build(
        cls, config: PPOConfig, interface: Interface, device: str, kind: Any, seed: int
    ) -> "TorchBackend":
        """Make an agent too. Its encoders are of the class `kind`, or with None built in."""
        if not config.network.encoder:
            return cls(Agent(config, interface), device)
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

    def _buffers(self) -> Iterator[tuple[str, Tensor]]:
        """Yield the state that Adam does not move: an encoder's buffers and frozen weights."""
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
        """Return the policy's outputs, the values and the next LSTM state, for one step."""
        never = torch.zeros(1, len(features), dtype=torch.bool, device=self.device)
        inputs = (self.tensor(array) for array in (features[None], pixels[None], lstm_state))
        outputs, values, state = self.network(*inputs, never)
        return outputs[0], values[0].cpu().numpy(), state.cpu().numpy()

    def choose(
        self, outputs: Tensor, masks: np.ndarray, noise: np.ndarray
    ) -> tuple[Tensor, Tensor]:
        """Return legal actions, and the mask that held for them."""
        heads = self.agent.heads
        actions, legal, empty = sample_actions(heads, outputs, *map(self.tensor, (masks, noise)))
        stuck = empty.cpu().numpy() & heads.head_mask(actions.cpu().numpy())
        if stuck.any():
            env, head = np.argwhere(stuck)[0].tolist()
            raise EnvFault(env, no_legal_action(heads.all[head].name))
        return actions, legal

    def act(
        self, rollout: Rollout, t: int, envs: VecEnv, lstm_state: np.ndarray, live: Live
    ) -> None:
        features, pixels = self.agent.network_inputs(envs.observations, learn=live is None)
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

    @contextmanager
    def learning(
        self, batch: Batch, order: Minibatches, hp: Hyperparameters
    ) -> Iterator[tuple[TensorBatch, Optimizer]]:
        """Put a batch and an optimizer on the device. Afterwards, the agent has what it learned."""
        optimizer = Optimizer(self.agent, self.network, hp, self.device)
        with torch.random.fork_rng([self.device] if self.device.type == "cuda" else []):
            torch.manual_seed(zlib.crc32(order.permutations.tobytes()))  # for dropout
            yield Batch._make(map(self.tensor, batch)), optimizer
        self.network.set_modes(policy_trains=False, critic_trains=False)
        self.network.zero_grad()
        optimizer.save()
        self.save_buffers()

    @torch.no_grad()
    def update_encoder_statistics(
        self, batch: TensorBatch, order: Minibatches, critic_only: bool
    ) -> None:
        """Move buffers such as batch norm's, by one pass over the batch in train mode.

        PPO's ratio compares with the network that acted, so its losses are taken in eval mode,
        and these statistics change only between updates.
        """
        if not self.network.has_statistics:
            return
        self.network.set_modes(policy_trains=not critic_only, critic_trains=True)
        whole_minibatches = order.permutations.shape[1] // order.size
        for minibatch in islice(minibatches(batch, order, epoch=0), whole_minibatches):
            self.network.replay(minibatch)

    def fit(
        self, batch: Batch, order: Minibatches, hp: Hyperparameters, critic_only: bool, step: bool
    ) -> tuple[float, float]:
        network = self.actor().network
        with self.learning(batch, order, hp) as (tensors, optimizer):
            network.set_modes(policy_trains=step and not critic_only, critic_trains=step)
            (data,) = minibatches(tensors, order, epoch=0)
            outputs, values = network.replay(data)
            log_probs, _ = evaluate_actions(network.heads, outputs, data.action_masks, data.actions)
            policy_loss = -(data.advantages * (log_probs * data.head_mask).sum(-1)).mean()
            value_loss = (data.value_weights * (values - data.returns).square()).mean()
            if step:
                loss = value_loss if critic_only else policy_loss + value_loss
                gradient = optimizer.gradient(loss)
                for group in ["value"] if critic_only else GROUPS:
                    optimizer.step(gradient, group)
        return 0.0 if critic_only else policy_loss.item(), value_loss.item()
