"""Dense layers with an explicit backward pass, which is faster than autograd at these sizes.

`forward` pushes what `backward` needs on a tape that the caller owns. Layers hold only weights.
"""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ppo_anneal.networks.kernels import matmul, tanh_
from ppo_anneal.networks.parameters import Parameter, orthogonal

Tape = list[Any]


class Dense:
    """In memory, a hidden layer's features are contiguous, and a head's samples are.

    The first suits the matrix products, and the second the loss, which works on a few long rows.
    """

    def __init__(
        self, name: str, inputs: int, outputs: int, gain: float, hidden: bool = False
    ) -> None:
        self.hidden = hidden
        self.weight = Parameter(
            f"{name}.weight", (outputs, inputs), orthogonal(gain), by_column=hidden
        )
        self.bias = Parameter(f"{name}.bias", (outputs, 1))
        self.parameters = [self.weight, self.bias]

    def forward(self, inputs: Tensor, tape: Tape) -> Tensor:
        tape.append(inputs)
        return matmul(self.weight.data, inputs, by_column=self.hidden).add_(self.bias.data)

    def backward(self, grad: Tensor, tape: Tape, to_inputs: bool = True) -> Tensor:
        """Overwrite the parameters' gradients. Return the inputs' only if `to_inputs`."""
        matmul(grad, tape.pop().mT, out=self.weight.grad, by_column=self.hidden)
        torch.sum(grad, 2, keepdim=True, out=self.bias.grad)
        return matmul(self.weight.data.mT, grad, by_column=True) if to_inputs else grad


class MLP:
    """Hidden layers, each followed by the activation."""

    def __init__(self, name: str, inputs: int, hidden: Sequence[int], activation: str) -> None:
        widths = [inputs, *hidden]
        self.layers = [
            Dense(f"{name}.hidden{i}", widths[i], widths[i + 1], math.sqrt(2), hidden=True)
            for i in range(len(hidden))
        ]
        self.relu = activation == "relu"
        self.features = widths[-1]
        self.parameters = [parameter for layer in self.layers for parameter in layer.parameters]

    def forward(self, inputs: Tensor, tape: Tape) -> Tensor:
        for layer in self.layers:
            inputs = layer.forward(inputs, tape)
            tape.append(inputs.relu_() if self.relu else tanh_(inputs))
        return inputs

    def backward(self, grad: Tensor, tape: Tape, to_inputs: bool = False) -> Tensor:
        """Reuses `grad` as working memory."""
        for layer in reversed(self.layers):
            if self.relu:
                torch.ops.aten.threshold_backward.grad_input(grad, tape.pop(), 0, grad_input=grad)
            else:
                grad.mul_(tape.pop().square().neg_().add_(1))
            grad = layer.backward(grad, tape, to_inputs or layer is not self.layers[0])
        return grad
