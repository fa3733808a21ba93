"""The actor and the critic as torch modules, with the parameter names that checkpoints use."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from ppo_anneal.ppo.agent import Agent
from ppo_anneal.ppo.torch.encoders import EncoderInputs, frozen_modules


class Trunk(nn.Module):
    """A trunk is an optional encoder, an optional LSTM, then hidden layers."""

    def __init__(self, agent: Agent, hidden: tuple[int, ...], encoder: nn.Module | None) -> None:
        super().__init__()
        config, width = agent.config.network, agent.architecture.inputs
        self.encoder, self.activation = encoder, getattr(functional, config.activation)
        self.encoder_inputs = EncoderInputs(agent.interface) if encoder is not None else None
        self.lstm = None
        if size := config.lstm:
            self.lstm, width = nn.Parameter(torch.empty(width + size + 1, 4 * size)), size
        self.hidden_layers = []
        for index, outputs in enumerate(hidden):
            self.hidden_layers.append(Linear(width, outputs))
            width = outputs
            self.add_module(f"hidden{index}", self.hidden_layers[-1])
        self.width = width

    def forward(
        self, features: Tensor, pixels: Tensor, state: Tensor, episode_starts: Tensor
    ) -> tuple[Tensor, Tensor]:
        """`features`, `pixels` and the output have one row for each sample."""
        x = features
        if self.encoder is not None and self.encoder_inputs:
            x = self.encoder(self.encoder_inputs(features, pixels))
        if self.lstm is not None:
            x, state = lstm(self.lstm, x.unflatten(0, episode_starts.shape), state, episode_starts)
        for layer in self.hidden_layers:
            x = self.activation(layer(x))
        return x, state


def lstm(weight: Tensor, x: Tensor, state: Tensor, episode_starts: Tensor) -> tuple[Tensor, Tensor]:
    """Run an LSTM (Hochreiter and Schmidhuber, 1997), and clear it as each episode starts."""
    h, c = state.chunk(2, -1)
    outputs = []
    for x_t, keep in zip(x, ~episode_starts[..., None], strict=True):
        gates = torch.cat([x_t, h * keep], -1) @ weight[:-1] + weight[-1]
        write, forget, read, candidate = gates.chunk(4, -1)
        c = forget.sigmoid() * c * keep + write.sigmoid() * candidate.tanh()
        h = read.sigmoid() * c.tanh()
        outputs.append(h)
    return torch.cat(outputs), torch.cat([h, c], -1)


class Linear(nn.Linear):
    def reset_parameters(self) -> None:
        """Draw no weights, since they come from the agent. `skip_init` would import SymPy."""


class ActorCritic(nn.Module):
    def __init__(self, agent: Agent, encoders: Mapping[str, nn.Module]) -> None:
        super().__init__()
        config, self.heads = agent.config, agent.heads
        self.is_shared = config.network.shared
        self.clips_per_head = config.ppo.ratio_clip == "per_head"
        trunks = {
            name: Trunk(agent, hidden, encoders.get(name))
            for name, hidden in config.network.trunks.items()
        }
        self.shared = trunks.get("shared")
        self.policy, self.value = (trunks.get(name, nn.Module()) for name in ("policy", "value"))
        self.policy.head = Linear(trunks.get("policy", self.shared).width, self.heads.outputs)  # type: ignore[union-attr]
        self.value.head = Linear(trunks.get("value", self.shared).width, 1)  # type: ignore[union-attr]
        # A log standard deviation does not depend on the state: it is a bias alone.
        state_dependent = torch.ones(self.heads.outputs, 1)
        for head in self.heads.all:
            state_dependent[head.log_std] = 0
        self.register_buffer("state_dependent", state_dependent, persistent=False)
        self._has_log_std = any(head.continuous for head in self.heads.all)
        self._frozen = [part for encoder in encoders.values() for part in frozen_modules(encoder)]
        self.has_statistics = any(list(encoder.buffers()) for encoder in encoders.values())
        self._recurrent = [part for part in self.modules() if isinstance(part, nn.RNNBase)]
        for layer in self._recurrent:
            layer.dropout = 0.0
        self.set_modes(policy_trains=False, critic_trains=False)

    def set_modes(self, policy_trains: bool, critic_trains: bool) -> None:
        """Put the encoders in torch's train mode, in which dropout and batch norm act, or not.

        Frozen parts never are. Recurrent layers always are, since cuDNN gives no gradient
        otherwise, and so they have no dropout.
        """
        self.train(policy_trains)
        self.value.train(critic_trains)
        for part in self._frozen:
            part.training = False
        for layer in self._recurrent:
            layer.training = True

    def replay(self, batch: Any) -> tuple[Tensor, Tensor]:
        """Return the policy's outputs and the values for a minibatch, as it was played."""
        state = batch.lstm_states[0]
        return self(batch.observations, batch.pixels, state, batch.episode_starts)[:2]

    def forward(
        self, features: Tensor, pixels: Tensor, state: Tensor, episode_starts: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Inputs are [steps, chunks, ...], and the LSTM's `state` is [chunks, state_size].

        It returns the policy's outputs, the values in normalised units, and the next state.
        """
        inputs, shape = (features.flatten(0, 1), pixels.flatten(0, 1)), episode_starts.shape
        if self.shared is not None:
            actor, state = self.shared(*inputs, state, episode_starts)
            critic = actor
        else:
            first, second = state.tensor_split(2, -1)
            actor, first = self.policy(*inputs, first, episode_starts)
            critic, second = self.value(*inputs, second, episode_starts)
            state = torch.cat([first, second], -1)
        head: Any = self.policy.head
        weight = head.weight * self.state_dependent if self._has_log_std else head.weight
        outputs, values = functional.linear(actor, weight, head.bias), self.value.head(critic)  # type: ignore[operator]
        return outputs.view(*shape, -1), values.view(shape), state
