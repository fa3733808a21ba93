"""Gradient clipping and AdamW (Loshchilov and Hutter, 2019), on one group's flat parameters.

`torch.optim` has no learning rate for each run, and no way to leave one as it is.
"""

import math

import torch
from torch import Tensor

from ppo_anneal.ppo.agent import ADAM_BETAS, ADAM_EPSILON


class Adam:
    """Tensors are [runs, ...], or for a single run have no such axis. It works in place."""

    def __init__(
        self,
        weights: Tensor,
        moments: tuple[Tensor, Tensor],
        steps: Tensor,
        lrs: list[float],
        decays: list[float],
    ) -> None:
        self.weights, (self.first, self.second), self.steps = weights, moments, steps
        self.lrs, self.decays = lrs, decays
        self.lr, self.decay = (weights.new_tensor(each)[:, None] for each in (lrs, decays))

    def step(self, grad: Tensor, divisor: Tensor, moves: Tensor) -> None:
        """On `grad / divisor`, for the runs where `moves` is 1. It overwrites `grad`."""
        self.steps.add_(moves)
        if self.weights.dim() == 1:
            self._fused_step(grad, divisor, moves)
            return
        moves, steps = moves[:, None], self.steps[:, None].clamp(min=1)
        first_bias, second_bias = (-(steps * math.log(beta)).expm1() for beta in ADAM_BETAS)
        self.first.lerp_(grad.div_(divisor[:, None]), (1 - ADAM_BETAS[0]) * moves)
        self.second.lerp_(grad.square_(), (1 - ADAM_BETAS[1]) * moves)
        denominator = torch.div(self.second, second_bias, out=grad).sqrt_().add_(ADAM_EPSILON)
        direction, lr = torch.div(self.first, denominator, out=grad), self.lr * moves
        self.weights.mul_(1 - lr * self.decay).addcmul_(direction, -lr / first_bias)

    def _fused_step(self, grad: Tensor, divisor: Tensor, moves: Tensor) -> None:
        """The same in one call, by the kernel behind `AdamW(fused=True)`."""
        torch._fused_adamw_(
            *([self.weights], [grad], [self.first], [self.second], [], [self.steps]),
            lr=self.lrs[0],
            beta1=ADAM_BETAS[0],
            beta2=ADAM_BETAS[1],
            weight_decay=self.decays[0],
            eps=ADAM_EPSILON,
            amsgrad=False,
            maximize=False,
            grad_scale=divisor,
            found_inf=1 - moves,
        )
