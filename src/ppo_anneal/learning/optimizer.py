"""Adam with a learning rate, a step count and an off switch for each learner.

`torch.optim.Adam` has none of the three. Weight decay is decoupled, as in AdamW.
"""

import math
from collections import defaultdict
from collections.abc import Mapping

import torch
from torch import Tensor

from ppo_anneal.networks import kernels
from ppo_anneal.networks.parameters import Group

BETAS, EPSILON = (0.9, 0.999), 1e-5


class Adam:
    def __init__(self, group: Group, weight_decay: Tensor | None = None) -> None:
        self.group = group
        self.first, self.second = torch.zeros_like(group.data), torch.zeros_like(group.data)
        self.steps = group.data.new_zeros(len(group.data), 1)
        self.weight_decay = torch.zeros_like(self.steps) if weight_decay is None else weight_decay
        self._rows = list(
            zip(group.data, group.grad, self.first, self.second, self.steps, strict=True)
        )

    def tensors(self) -> dict[str, Tensor]:
        return {"first": self.first, "second": self.second, "steps": self.steps}

    def step(self, lr: Tensor, active: Tensor) -> None:
        """Both are [learners, 1]. A learner that is not active keeps weights, moments and count."""
        self.steps += active
        if kernels.on_host(lr):
            self._step_fused(lr, active)
            return
        data, grad, lr = self.group.data, self.group.grad, lr * active
        self.first.lerp_(grad, (1 - BETAS[0]) * active)
        self.second.lerp_(grad.square(), (1 - BETAS[1]) * active)
        first_bias, second_bias = (
            -(self.steps.clamp(min=1) * math.log(beta)).expm1() for beta in BETAS
        )
        data.mul_(1 - lr * self.weight_decay)
        data.addcdiv_(
            self.first * (-lr / first_bias), (self.second / second_bias).sqrt_().add_(EPSILON)
        )

    def _step_fused(self, lr: Tensor, active: Tensor) -> None:
        """The same step in one pass over memory. It reads `lr` and `active`, so it suits a CPU.

        Each learner is a tensor of its own here, which keeps its rounding its own.
        """
        alike = defaultdict(list)
        settings = torch.cat([lr, self.weight_decay, active], 1).tolist()
        for row, (rate, decay, moving) in zip(self._rows, settings, strict=True):
            if moving:
                alike[rate, decay].append(row)
        for (rate, decay), rows in alike.items():
            data, grad, first, second, steps = zip(*rows, strict=True)
            torch._fused_adamw_(
                data, grad, first, second, (), steps,
                lr=rate, beta1=BETAS[0], beta2=BETAS[1], weight_decay=decay, eps=EPSILON,
                amsgrad=False, maximize=False,
            )  # fmt: skip


def clipped_step(rates: Mapping[Adam, Tensor], max_norm: Tensor, active: Tensor) -> Tensor:
    """Step optimisers, each at its learning rate, under one clip. Returns the norm before it."""
    norm, *others = (adam.group.gradient_norm() for adam in rates)
    if others:
        norm = sum((other.square() for other in others), norm.square()).sqrt()
    scale = (max_norm / (norm + 1e-6)).clamp(max=1)
    for adam, lr in rates.items():
        adam.group.grad.mul_(scale)
        adam.step(lr, active)
    return norm
