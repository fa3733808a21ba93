"""The twin Q networks of implicit Q-learning (Kostrikov, Nair and Levine, 2021)."""

import torch
from torch import Tensor

from ppo_anneal.learning.population import Population
from ppo_anneal.networks.layers import MLP, Dense, Tape
from ppo_anneal.networks.parameters import Group

TARGET_RATE = 0.01
MAX_WEIGHT = 100.0


class TwinQ:
    def __init__(self, population: Population) -> None:
        network, (self.head,) = population.shape.network, population.interface.heads.all
        inputs = population.interface.features + self.head.size
        self.cores = [
            MLP(f"q{twin}", inputs, network.hidden, network.activation) for twin in range(2)
        ]
        self.outputs = [
            Dense(f"q{twin}.head", core.features, 1, 1.0) for twin, core in enumerate(self.cores)
        ]
        parts: list[MLP | Dense] = [*self.cores, *self.outputs]
        parameters = [own for part in parts for own in part.parameters]
        self.group = Group(parameters, len(population), population.device)

    def forward(self, observations: Tensor, actions: Tensor, tape: Tape) -> Tensor:
        """[learners, 2, samples]"""
        if not self.head.continuous:
            actions = actions.new_zeros(len(actions), self.head.size, actions.shape[2]).scatter_(
                1, actions.long(), 1.0
            )
        inputs = torch.cat([observations, actions], 1)
        twins = zip(self.cores, self.outputs, strict=True)
        return torch.cat(
            [output.forward(core.forward(inputs, tape), tape) for core, output in twins], 1
        )

    def backward(self, grad: Tensor, tape: Tape) -> None:
        for twin in (1, 0):
            self.cores[twin].backward(
                self.outputs[twin].backward(grad[:, twin : twin + 1], tape), tape
            )


class ImplicitQ:
    def __init__(self, population: Population) -> None:
        self.online, self.target = TwinQ(population), TwinQ(population)
        self.settings = population.shape.pretrain
        self.online.group.initialise(population.seeds)
        self.follow(rate=1.0)

    def follow(self, rate: float = TARGET_RATE) -> None:
        self.target.group.data += rate * (self.online.group.data - self.target.group.data)

    def expectile_weights(self, advantages: Tensor) -> Tensor:
        """Errors above V weigh more, so V tends to the better of the recorded actions."""
        return torch.where(advantages > 0, self.settings.expectile, 1 - self.settings.expectile)

    def policy_weights(self, advantages: Tensor) -> Tensor:
        """Advantages are scaled by their own size, so one setting suits any reward."""
        size = advantages.square().mean(2, keepdim=True).sqrt() + 1e-8
        weights = (self.settings.advantage_weight * advantages / size).exp().clamp(max=MAX_WEIGHT)
        return weights / (weights.mean(2, keepdim=True) + 1e-8)
