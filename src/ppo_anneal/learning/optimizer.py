"""Adam with a learning rate, a step count and an off switch for each learner.

`torch.optim.Adam` has none of the three. Weight decay is decoupled, as in AdamW.
"""

import math
from collections.abc import Mapping

import torch
from torch import Tensor

from ppo_anneal.networks.kernels import sqrt
from ppo_anneal.networks.parameters import Group

BETAS, EPSILON = (0.9, 0.999), 1e-5


class Adam:
    def __init__(self, group: Group, weight_decay: Tensor | None = None) -> None:
        self.group, self.weight_decay = group, weight_decay
        self.first, self.second = torch.zeros_like(group.data), torch.zeros_like(group.data)
        self.steps = group.data.new_zeros(len(group.data), 1, dtype=torch.int64)
        self._rates = group.data.new_tensor([1 - beta for beta in BETAS])
        self._log_betas = group.data.new_tensor([math.log(beta) for beta in BETAS])

    def tensors(self) -> dict[str, Tensor]:
        return {"first": self.first, "second": self.second, "steps": self.steps}

    def step(self, lr: Tensor, scale: Tensor, active: Tensor) -> None:
        """All arguments are [learners, 1]. Uses the gradient buffer as working memory."""
        data, work = self.group.data, self.group.grad.mul_(scale)
        self.steps += active
        first_rate, second_rate = (self._rates * active).split(1, 1)
        self.first.lerp_(work, first_rate)
        self.second.lerp_(work.mul_(work), second_rate)
        first_bias, second_bias = (
            (self.steps.clamp(min=1) * self._log_betas).expm1().neg().split(1, 1)
        )
        root, lr = second_bias.sqrt(), lr * active
        if self.weight_decay is not None:
            data.mul_(1 - lr * self.weight_decay)
        torch.div(self.first, sqrt(self.second, out=work).add_(root * EPSILON), out=work)
        data.sub_(work.mul_(lr * root / first_bias))


def clipped_step(steps: Mapping[Adam, Tensor], max_norm: Tensor, active: Tensor) -> Tensor:
    """Step optimisers, each at its learning rate, under one clip. Returns the norm before it."""
    norm, *others = (adam.group.gradient_norm() for adam in steps)
    if others:
        norm = sum((other.square() for other in others), norm.square()).sqrt()
    scale = (max_norm / (norm + 1e-6)).clamp(max=1)
    for adam, lr in steps.items():
        adam.step(lr, scale, active)
    return norm
