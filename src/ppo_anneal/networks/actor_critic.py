"""The policy and the critic, on two cores or on one shared trunk."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from ppo_anneal.networks.layers import MLP, Dense, Tape
from ppo_anneal.networks.lstm import LSTM
from ppo_anneal.networks.parameters import Group
from ppo_anneal.settings.heads import Heads
from ppo_anneal.settings.run import Network


class Core:
    """An optional LSTM, then an MLP. Without an LSTM the state has no rows."""

    def __init__(self, name: str, inputs: int, settings: Network) -> None:
        self.lstm = LSTM(name, inputs, settings.lstm) if settings.lstm else None
        self.mlp = MLP(name, settings.lstm or inputs, settings.hidden, settings.activation)
        self.parameters = (self.lstm.parameters if self.lstm else []) + self.mlp.parameters

    def forward(
        self, inputs: Tensor, state: Tensor, resets: Tensor, tape: Tape
    ) -> tuple[Tensor, Tensor]:
        if self.lstm:
            inputs, state = self.lstm.forward(inputs, state, resets, tape)
        return self.mlp.forward(inputs, tape), state

    def backward(self, grad: Tensor, tape: Tape) -> None:
        grad = self.mlp.backward(grad, tape, to_inputs=self.lstm is not None)
        if self.lstm:
            self.lstm.backward(grad, tape)


class Prediction(NamedTuple):
    outputs: Tensor  # [learners, heads.outputs, samples]
    values: Tensor  # [learners, 1, samples], in the value normaliser's units
    state: Tensor
    tapes: dict[str, Tape]


class ActorCritic:
    def __init__(
        self, settings: Network, features: int, heads: Heads, learners: int, device: torch.device
    ) -> None:
        self.settings, self.shared = settings, settings.shared
        names = ["shared"] if self.shared else ["policy", "value"]
        self.cores = {name: Core(name, features, settings) for name in names}
        self.state_rows = 2 * (settings.lstm or 0) * len(names)
        width = self.cores[names[0]].mlp.features
        self.policy_head = Dense("policy.head", width, heads.outputs, gain=0.01)
        self.value_head = Dense("value.head", width, 1, gain=1.0)
        # A log standard deviation is an output whose weights stay zero: its bias alone.
        self._spreads = [head.spread for head in heads.all if head.continuous]
        members = {"policy": self.policy_head.parameters, "value": self.value_head.parameters}
        for name, core in self.cores.items():
            members[name] = core.parameters + members.get(name, [])
        self.groups = {name: Group(own, learners, device) for name, own in members.items() if own}

    def initialise(self, seeds: Sequence[int]) -> None:
        for group in self.groups.values():
            group.initialise(seeds)
        for rows in self._spreads:
            self.policy_head.weight.data[:, rows] = 0
            self.policy_head.bias.data[:, rows] = self.settings.log_std_init

    def weights(self) -> dict[str, Tensor]:
        return {own.name: own.data for group in self.groups.values() for own in group.parameters}

    def forward(self, observations: Tensor, state: Tensor, resets: Tensor) -> Prediction:
        if self.shared:
            tapes: dict[str, Tape] = {"policy": [], "value": [], "shared": []}
            actor, state = self.cores["shared"].forward(
                observations, state, resets, tapes["shared"]
            )
            critic = actor
        else:
            tapes = {"policy": [], "value": []}
            first, second = state.chunk(2, 1) if self.state_rows else (state, state)
            actor, first = self.cores["policy"].forward(
                observations, first, resets, tapes["policy"]
            )
            critic, second = self.cores["value"].forward(
                observations, second, resets, tapes["value"]
            )
            state = torch.cat([first, second], 1) if self.state_rows else state
        outputs = self.policy_head.forward(actor, tapes["policy"])
        return Prediction(outputs, self.value_head.forward(critic, tapes["value"]), state, tapes)

    def backward(
        self, prediction: Prediction, d_outputs: Tensor | None, d_values: Tensor | None
    ) -> None:
        """Overwrite the gradients of all that lies under the outputs whose gradient is given."""
        tapes = {name: list(tape) for name, tape in prediction.tapes.items()}
        below: dict[str, Tensor] = {}
        if d_values is not None:
            below["value"] = self.value_head.backward(d_values, tapes["value"])
        if d_outputs is not None:
            below["policy"] = self.policy_head.backward(d_outputs, tapes["policy"])
            for rows in self._spreads:
                self.policy_head.weight.grad[:, rows] = 0
        if self.shared:
            first, *other = below.values()
            below = {"shared": first.add_(other[0]) if other else first}
        for name, grad in below.items():
            self.cores[name].backward(grad, tapes[name])
