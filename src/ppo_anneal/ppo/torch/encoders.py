"""Encoders: torch modules that turn an observation into features, below the LSTM and the MLP.

The contract is that of Stable-Baselines3's feature extractors. An encoder is built from the
observation space, has `features_dim`, and gets what those get: a tensor, or a dict of them.
"""

import copy
import math
import time
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn

from ppo_anneal.envs.interface import Interface
from ppo_anneal.envs.observations import Part
from ppo_anneal.envs.random_streams import stream
from ppo_anneal.envs.spaces import leaves, nest_like, part_at
from ppo_anneal.errors import InputError

LARGE_PICTURE = 36  # pixels a side, from which the strided convolutions fit


def _is_image(space: spaces.Space) -> bool:
    """Stable-Baselines3 puts only these spaces channels first, and divides them by 255."""
    if not (isinstance(space, spaces.Box) and len(space.shape) == 3 and space.dtype == np.uint8):
        return False
    return bool((space.low == 0).all() and (space.high == 255).all())


def _channels_last(shape: tuple[int, ...]) -> bool:
    return shape[0] > min(shape)


class EncoderInputs:
    """This turns a batch's features and pixels into what an encoder takes."""

    def __init__(self, interface: Interface) -> None:
        codec, bounds = interface.observations, iter(interface.description["observation_bounds"])
        self._whole, self._parts = codec.space, []
        seen = []
        for part in codec.parts:
            space = part.space
            if isinstance(space, spaces.Box):
                low, high = (np.full(space.shape, end, space.dtype) for end in next(bounds))
                space = spaces.Box(low, high, dtype=space.dtype)
            self._parts.append((Part(part.path, space, part.columns), _is_image(space)))
            if _is_image(space) and _channels_last(space.shape):
                space = spaces.Box(0, 255, (space.shape[2], *space.shape[:2]), np.uint8)
            seen.append(space)
        self.space = nest_like(codec.space, iter(seen), spaces.Dict, spaces.Tuple)

    def blank(self, count: int) -> Any:
        sizes = [0, 0]
        for part, _ in self._parts:
            sizes[part.is_picture] += part.columns.stop - part.columns.start
        return self(torch.zeros(count, sizes[0]), torch.zeros(count, sizes[1], dtype=torch.uint8))

    def __call__(self, features: Tensor, pixels: Tensor) -> Any:
        sources, used, tensors = (features, pixels), [0, 0], []
        for part, is_image in self._parts:
            kind, size = part.is_picture, part.columns.stop - part.columns.start
            x = sources[kind][:, used[kind] : used[kind] + size]
            used[kind] += size
            if isinstance(part.space, spaces.Box | spaces.MultiBinary):
                x = x.reshape(-1, *part.space.shape)
            if is_image and _channels_last(part.space.shape):
                x = x.permute(0, 3, 1, 2)
            tensors.append(x / 255 if is_image else x.float())
        return nest_like(self._whole, iter(tensors))


class CNN(nn.Module):
    """A convolutional network for each part that is a picture or a grid. The rest passes through.

    From 36 pixels a side it is the network of Mnih et al. (2015). A smaller grid gets two 3×3
    convolutions, on an input that is standardised, since a grid's codes have no natural scale.
    """

    def __init__(
        self,
        observation_space: spaces.Space,
        features_dim: int | None = None,
        raw_pictures: bool = False,
    ) -> None:
        """With `raw_pictures`, as in checkpoints of format 2, it neither merges nor scales."""
        super().__init__()
        self.paths, self.parts, self.features_dim = [], nn.ModuleList(), 0
        grid_axes = (2, 3) if raw_pictures else (2, 3, 4)
        for path, space in leaves(observation_space):
            part: nn.Module = nn.Identity()
            if isinstance(space, spaces.Box | spaces.MultiBinary) and len(space.shape) in grid_axes:
                brightest = 1.0 if raw_pictures else _brightest(space)
                part = Convolutions(space.shape, features_dim, brightest)
            self.paths.append(path)
            self.parts.append(part)
            self.features_dim += getattr(part, "features_dim", None) or spaces.flatdim(space)
        if not any(isinstance(part, Convolutions) for part in self.parts):
            raise InputError(f"it needs a picture or a grid, and gets {observation_space}")

    def forward(self, observations: Any) -> Tensor:
        each = zip(self.paths, self.parts, strict=True)
        outputs = [part(part_at(observations, path)) for path, part in each]
        return torch.cat([output[..., None].flatten(1) for output in outputs], 1)


def _brightest(space: Any) -> float:
    """Return the largest value with which a picture reaches an encoder."""
    if space.dtype != np.uint8 or _is_image(space):
        return 1.0
    return max(float(space.high.max()), 1.0)


class Convolutions(nn.Module):
    """A stack of colour frames, which has four axes, is one picture with all their channels."""

    def __init__(self, shape: tuple[int, ...], features_dim: int | None, brightest: float) -> None:
        super().__init__()
        self.shape = (1,) * (4 - len(shape)) + shape  # frames, then one frame's three axes
        self.order = (0, 1, 4, 2, 3) if _channels_last(self.shape[1:]) else (0, 1, 2, 3, 4)
        frames, channels, *sides = (self.shape[axis - 1] for axis in self.order[1:])
        channels *= frames
        large = min(sides) >= LARGE_PICTURE
        self.divisor = brightest if large else 1.0  # a small grid is standardised instead
        plan = [(32, 8, 4, 0), (64, 4, 2, 0), (64, 3, 1, 0)]  # outputs, kernel, stride, padding
        layers: list[nn.Module] = []
        if not large:
            plan = [(16, 3, 1, 1), (32, 3, 2, 1)]
            layers.append(nn.GroupNorm(1, channels, eps=1e-8, affine=False))
        for outputs, kernel, stride, padding in plan:
            layers += [nn.Conv2d(channels, outputs, kernel, stride, padding), nn.ReLU(True)]
            channels = outputs
            sides = [(side + 2 * padding - kernel) // stride + 1 for side in sides]
        self.features_dim = features_dim or (512 if large else 64)
        layers += [
            nn.Flatten(),
            nn.Linear(channels * math.prod(sides), self.features_dim),
            nn.ReLU(True),
        ]
        self.layers = nn.Sequential(*layers)
        for layer in layers:
            if isinstance(layer, nn.Conv2d | nn.Linear):
                nn.init.orthogonal_(layer.weight, math.sqrt(2))
                nn.init.zeros_(layer.bias)  # type: ignore[arg-type]

    def forward(self, x: Tensor) -> Tensor:
        x = x.reshape(-1, *self.shape).permute(self.order).flatten(1, 2)
        if self.divisor != 1:
            x = x / self.divisor
        return self.layers(x.contiguous(memory_format=torch.channels_last))


def build_encoder(
    kind: Any, kwargs: dict[str, Any], interface: Interface, trunk: str, seed: int
) -> nn.Module:
    """Build an encoder whose weights depend on the seed alone. A shared one gets the policy's."""
    with torch.random.fork_rng([]):
        purpose = f"{trunk.replace('shared', 'policy')}.encoder"
        torch.manual_seed(int(stream(seed, purpose).integers(2**63)))
        inputs = EncoderInputs(interface)
        encoder = kind(inputs.space, **copy.deepcopy(kwargs))
        if not isinstance(encoder, nn.Module) or not hasattr(encoder, "features_dim"):
            raise InputError("an encoder must be a torch.nn.Module with the attribute features_dim")
        modes = {module: module.training for module in encoder.modules()}
        with torch.no_grad():  # this also gives lazy modules their shapes
            shape = tuple(encoder.eval()(inputs.blank(2)).shape)
        for module, training in modes.items():  # those that the user put in eval mode stay in it
            module.training = training
    if shape != (2, encoder.features_dim):
        raise InputError(
            f"for 2 observations it gives shape {shape}, but its features_dim is"
            f" {encoder.features_dim}"
        )
    return encoder


def frozen_modules(encoder: nn.Module) -> list[nn.Module]:
    """List the parts of a new encoder that are in eval mode, or have no weight that learns."""
    frozen: list[nn.Module] = []
    for module in encoder.modules():
        learns = [parameter.requires_grad for parameter in module.parameters()]
        if learns and not any(learns):
            frozen += module.modules()
        elif not module.training:
            frozen.append(module)
    return frozen


def measure_encoder(
    kind: Any, kwargs: dict[str, Any], interface: Interface
) -> tuple[int, int, int, float]:
    """Count its features, its weights and one sample's activations, and time that sample."""
    encoder: Any = build_encoder(kind, kwargs, interface, "policy", 0).eval()
    count, sizes = 16, [interface.features * 2]
    for layer in encoder.modules():
        layer.register_forward_hook(
            lambda _, __, output: sizes.append(
                output.numel() // count if torch.is_tensor(output) else 0
            )
        )
    observations, began = EncoderInputs(interface).blank(count), time.perf_counter()
    with torch.no_grad():
        encoder(observations)
    seconds = (time.perf_counter() - began) / count
    weights = sum(parameter.numel() for parameter in encoder.parameters())
    return int(encoder.features_dim), weights, sum(sizes), seconds
