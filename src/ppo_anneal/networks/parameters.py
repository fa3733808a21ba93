"""Parameter groups. Each is one flat buffer, so a clip or an optimiser step is a few passes."""

import math
from collections.abc import Callable, Iterable, Sequence

import numpy as np
import torch
from torch import Tensor

from ppo_anneal.settings.streams import stream

Initialiser = Callable[[np.random.Generator, tuple[int, int]], np.ndarray]


def orthogonal(gain: float) -> Initialiser:
    def draw(generator: np.random.Generator, shape: tuple[int, int]) -> np.ndarray:
        basis, triangle = np.linalg.qr(generator.standard_normal((max(shape), min(shape))))
        basis *= gain * np.sign(np.diag(triangle))
        return basis if shape[0] >= shape[1] else basis.T

    return draw


class Parameter:
    data: Tensor  # [learners, rows, columns]: views into the group's buffers
    grad: Tensor

    def __init__(
        self,
        name: str,
        shape: tuple[int, int],
        draw: Initialiser | None = None,
        by_column: bool = False,
    ) -> None:
        self.name, self.shape, self.draw, self.by_column = name, shape, draw, by_column

    def view(self, flat: Tensor) -> Tensor:
        if self.by_column:
            return flat.unflatten(1, self.shape[::-1]).mT
        return flat.unflatten(1, self.shape)


class Group:
    def __init__(
        self, parameters: Iterable[Parameter], learners: int, device: torch.device
    ) -> None:
        self.parameters = list(parameters)
        sizes = [math.prod(parameter.shape) for parameter in self.parameters]
        self.data = torch.zeros(learners, sum(sizes), device=device)
        self.grad = torch.zeros_like(self.data)
        views = zip(self.data.split(sizes, 1), self.grad.split(sizes, 1), strict=True)
        for parameter, (data, grad) in zip(self.parameters, views, strict=True):
            parameter.data, parameter.grad = parameter.view(data), parameter.view(grad)

    def initialise(self, seeds: Sequence[int]) -> None:
        for parameter in self.parameters:
            if parameter.draw is not None:
                # A shared trunk starts as that seed's policy network would: a closer pair.
                purpose = parameter.name.replace("shared.", "policy.")
                drawn = [parameter.draw(stream(seed, purpose), parameter.shape) for seed in seeds]
                parameter.data.copy_(torch.from_numpy(np.stack(drawn)))

    def gradient_norm(self) -> Tensor:
        return torch.linalg.vector_norm(self.grad, dim=1, keepdim=True)
