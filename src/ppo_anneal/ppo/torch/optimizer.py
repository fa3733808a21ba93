"""Minibatches, gradient clipping and AdamW (Loshchilov and Hutter, 2019)."""

import math
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from torch.linalg import vector_norm

from ppo_anneal.ppo.agent import ADAM_BETAS, ADAM_EPSILON, Agent
from ppo_anneal.ppo.architecture import GROUPS
from ppo_anneal.ppo.batch import Batch, Hyperparameters, Minibatches
from ppo_anneal.ppo.torch.networks import ActorCritic

TensorBatch = Any  # a Batch whose fields are tensors
GATHER_BYTES = 2**20  # small minibatches are gathered several at a time, up to this size


def minibatches(batch: TensorBatch, order: Minibatches, epoch: int) -> Iterator[TensorBatch]:
    """Yield the minibatches of one epoch, whose fields are [steps, chunks, ...]."""
    device = batch.returns.device
    steps = order.stride * torch.arange(order.chunk_steps, device=device)[:, None]
    sample_bytes = sum(field.nbytes for field in batch) // len(batch.returns)
    at_once = max(1, GATHER_BYTES // (sample_bytes * order.size * order.chunk_steps))
    for starts in (
        torch.from_numpy(order.permutations[epoch]).to(device).split(at_once * order.size)
    ):
        fields = [field[starts + steps].split(order.size, dim=1) for field in batch]
        yield from map(Batch._make, zip(*fields, strict=True))


class Optimizer:
    """An optimizer moves the network's weights during one update, as one flat vector.

    On a CPU, its tensors are views of the agent's arrays. On a GPU, `save` copies them back.
    """

    def __init__(
        self, agent: Agent, network: ActorCritic, hp: Hyperparameters, device: torch.device
    ) -> None:
        self.agent, self.hp, self.groups = agent, hp, agent.architecture.groups
        self.learned = torch.from_numpy(agent.learned).to(device)  # the weights and two moments
        self.steps = torch.from_numpy(agent.adam_steps).to(device)
        self._gradient = torch.zeros_like(self.learned[0])
        self._adam_states = {  # weights, first moments, second moments and steps
            group: (*self.learned[:, place], self.steps[GROUPS.index(group)])
            for group, place in self.groups.items()
        }
        gradients = agent.architecture.views(self._gradient)
        for name, weights in agent.architecture.views(self.learned[0]).items():
            parameter = network.get_parameter(name)
            parameter.data = weights.view(parameter.shape)
            parameter.grad = gradients[name].view(parameter.shape)

    def gradient(self, loss: Tensor, keep_graph: bool = False) -> Tensor:
        self._gradient.zero_()
        loss.backward(retain_graph=keep_graph)
        return self._gradient.clone()

    def norm(self, gradient: Tensor, *groups: str) -> float:
        return math.hypot(*(vector_norm(gradient[self.groups[group]]).item() for group in groups))

    def step(self, gradient: Tensor, *groups: str) -> None:
        """Clip the gradient of these groups of parameters together, and take a step of AdamW."""
        hp, norm = self.hp, self.norm(gradient, *groups)
        factor = min(hp.max_grad_norm / (norm + 1e-6), 1.0)
        for group in groups:
            weights, first, second, steps = self._adam_states[group]
            if not len(weights):
                continue
            clipped = gradient[self.groups[group]] * factor
            # This is the kernel of torch.optim.AdamW(fused=True), which would own the moments.
            torch._fused_adamw_(
                *([weights], [clipped], [first], [second], [], [steps.add_(1)]),
                lr=hp.value_lr if group == "value" else hp.policy_lr,
                beta1=ADAM_BETAS[0],
                beta2=ADAM_BETAS[1],
                weight_decay=getattr(hp, f"{group}_weight_decay"),
                eps=ADAM_EPSILON,
                amsgrad=False,
                maximize=False,
            )

    def save(self) -> None:
        self.agent.learned[:] = self.learned.cpu().numpy()
        self.agent.adam_steps[:] = self.steps.cpu().numpy()
