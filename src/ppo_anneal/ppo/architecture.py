"""A network's parameters: their names, shapes and places in one flat vector."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from ppo_anneal.config.ppo import Network
from ppo_anneal.envs.heads import Heads
from ppo_anneal.envs.random_streams import stream

GROUPS = ("policy", "value", "shared")  # each has its own Adam, and they lie in this order


class EncoderShape(NamedTuple):
    features_dim: int
    parameters: Mapping[str, tuple[int, ...]]


class Parameter(NamedTuple):
    name: str
    shape: tuple[int, ...]
    gain: float = 0.0  # of its orthogonal initialisation; 0 starts it at zero
    by_column: bool = False  # whether the flat vector holds its transpose

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def view(self, flat: Any) -> Any:
        """Return `flat`, which is this parameter's slice of an array or tensor, in its shape."""
        return flat.reshape(self.shape[::-1]).T if self.by_column else flat.reshape(self.shape)


class Architecture:
    """A trunk is an optional encoder, an optional LSTM, then hidden layers.

    The policy's head and the value head each have a trunk, or share one.
    """

    def __init__(
        self, network: Network, features: int, heads: Heads, encoder: EncoderShape | None = None
    ) -> None:
        self.network, self.features, self.heads = network, features, heads
        self.inputs = encoder.features_dim if encoder else features  # of the LSTM or first layer
        self.state_size = 2 * (network.lstm or 0) * len(network.trunks)  # [h, c] for each trunk
        members: dict[str, list[Parameter]] = {group: [] for group in GROUPS}
        widths = {}
        for trunk, hidden in network.trunks.items():
            if encoder:
                for name, shape in encoder.parameters.items():
                    members[trunk].append(Parameter(f"{trunk}.encoder.{name}", shape))
            width = self.inputs
            if size := network.lstm:
                # Rows: inputs, previous output, bias. Columns: input, forget, output, candidate.
                members[trunk].append(Parameter(f"{trunk}.lstm", (width + size + 1, 4 * size), 1))
                width = size
            for index, outputs in enumerate(hidden):
                members[trunk] += _dense(f"{trunk}.hidden{index}", width, outputs, 2**0.5, True)
                width = outputs
            widths[trunk] = width
        for group, outputs, gain in (("policy", heads.outputs, 0.01), ("value", 1, 1.0)):
            width = widths["shared" if network.shared else group]
            members[group] += _dense(f"{group}.head", width, outputs, gain, False)

        self.parameters = [parameter for group in GROUPS for parameter in members[group]]
        self.groups: dict[str, slice] = {}
        self.size = 0
        for group in GROUPS:
            start, self.size = self.size, self.size + sum(each.size for each in members[group])
            self.groups[group] = slice(start, self.size)

    def views(self, flat: Any) -> dict[str, Any]:
        views, start = {}, 0
        for parameter in self.parameters:
            views[parameter.name] = parameter.view(flat[start : start + parameter.size])
            start += parameter.size
        return views

    def initialise(self, weights: Mapping[str, np.ndarray], seed: int, prefix: str = "") -> None:
        """Draw orthogonal weights (Saxe et al., 2014). An encoder draws its own."""
        for name, shape, gain, _ in self.parameters:
            if not gain:
                continue
            # A shared trunk starts as that seed's policy network would: a closer pair.
            generator = stream(seed, prefix + name.replace("shared.", "policy."))
            blocks = (self.inputs, shape[1] // 4) if name.endswith(".lstm") else shape[:1]
            weights[name][: sum(blocks)] = np.concatenate(
                [gain * _orthogonal(generator, rows, shape[1]) for rows in blocks]
            )
        # A log standard deviation is an output whose weights stay zero: its bias alone.
        for head in self.heads.all:
            weights["policy.head.weight"][head.log_std] = 0
            weights["policy.head.bias"][head.log_std] = self.network.log_std_init


def _dense(name: str, inputs: int, outputs: int, gain: float, by_column: bool) -> list[Parameter]:
    weight = Parameter(f"{name}.weight", (outputs, inputs), gain, by_column)
    return [weight, Parameter(f"{name}.bias", (outputs, 1))]


def _orthogonal(generator: np.random.Generator, *shape: int) -> np.ndarray:
    basis, triangle = np.linalg.qr(generator.standard_normal((max(shape), min(shape))))
    basis *= np.sign(np.diag(triangle))
    return basis if shape[0] >= shape[1] else basis.T
