"""Lay an agent's network out in padded, aligned buffers, as plain arrays that kernels can take."""

import math
from typing import NamedTuple

import numpy as np
from numpy import ndarray as Array

from ppo_anneal.ppo.agent import Agent
from ppo_anneal.ppo.architecture import GROUPS
from ppo_anneal.ppo.kernels.matrices import TILE
from ppo_anneal.ppo.kernels.vector import LANES

BLOCK_ROWS = 64  # a block's activations then stay in the L1 cache
NONE, RELU, TANH, ELU = range(4)
ACTIVATIONS = {"relu": RELU, "tanh": TANH, "elu": ELU}
POLICY, VALUE, SHARED = range(3)  # as in GROUPS


def _record(*fields: str) -> np.dtype:
    return np.dtype([(field, np.int64) for field in fields])


# `weight` and `bias` are offsets into the parameters, and `x` and `y` into the activations. A dense
# layer's weight is [inputs, outputs], and a head's is [outputs, x_width].
LAYER = _record("weight", "bias", "inputs", "outputs", "x", "x_width", "y", "activation")
# Its layers are `first` up to `stop`. With an LSTM, the first two are its input and recurrent
# parts, and the other fields are offsets into the activations.
TRUNK = _record("first", "stop", "cell", "cell_tanh", "output", "carried_h", "carried_c")
HEAD = _record("size", "continuous", "output", "column")


class NetworkLayout(NamedTuple):
    learned: Array  # [3, ...]: the weights and the two moments, as in `Agent.learned`
    weights: Array  # this and the next five are flat, and have the same layout
    grads: Array
    first_moments: Array
    second_moments: Array
    transposed: Array  # dense layers' weights as [outputs, inputs], for the backward pass
    policy_grads: Array  # the policy loss's part of `grads`, for the telemetry
    spans: Array  # [spans, 3]: where some weights start in the agent and here, and their number
    groups: Array  # [3, 2]: each parameter group's start and stop
    activations: Array  # flat; a block's observations come first
    d_activations: Array
    zeros: Array  # [1, width]
    keep: Array  # [1, rows]: 0 where the LSTM's state is cleared
    outputs: Array  # [outputs, rows]
    d_outputs: Array
    values: Array  # [4, rows], of which the first row is used
    d_values: Array
    layers: Array  # of LAYER: the policy's head, the value head, then the trunks' layers
    trunks: Array  # of TRUNK: the policy's and the critic's, or the shared one
    heads: Array  # of HEAD
    used_by_operation: Array  # [operations, heads]
    operation: int  # the head that picks the operation, or −1
    features: int
    features_width: int
    lstm_size: int  # 0 for none
    lstm_width: int


def round_up(count: int, multiple: int) -> int:
    return -(-count // multiple) * multiple


def padded(width: int) -> int:
    """Pad a width, avoiding large powers of two, whose rows compete for the same cache lines."""
    width = round_up(width, LANES)
    return width + LANES * (width % 256 == 0)


def aligned(*shape: int) -> Array:
    size = math.prod(shape)
    spare = np.zeros(size + LANES, np.float32)
    return spare[-spare.ctypes.data // 4 % LANES :][:size].reshape(shape)


def block_chunks(chunk_steps: int) -> int:
    """Return how many chunks a block holds."""
    return max(TILE, BLOCK_ROWS // chunk_steps // TILE * TILE)


class _Builder:
    """A builder hands out space in the two buffers, and notes where each weight goes."""

    def __init__(self, agent: Agent, rows: int) -> None:
        self.rows, self.parameters, self.activations = rows, 0, 0
        self.places = np.zeros(agent.architecture.size, np.int64)
        self.named = agent.architecture.views(self.places)
        self.layers: list[tuple[int, ...]] = [(), ()]

    def parameter(self, rows: int, columns: int) -> Array:
        """Return the positions of a new matrix's entries."""
        start, self.parameters = self.parameters, self.parameters + rows * columns
        return np.arange(start, self.parameters).reshape(rows, columns)

    def activation(self, width: int) -> int:
        start, self.activations = self.activations, self.activations + self.rows * width
        return start

    def dense(
        self, x: int, inputs: int, x_width: int, y: int, outputs: int, activation: int
    ) -> tuple[Array, Array]:
        # Nothing lies below the observations, so their weights are never transposed.
        rows = round_up(inputs, TILE) if x == 0 else x_width
        weight, bias = self.parameter(rows, outputs), self.parameter(1, outputs)
        self.layers.append((weight[0, 0], bias[0, 0], rows, outputs, x, x_width, y, activation))
        return weight[:inputs], bias

    def hidden(self, name: str, x: int, x_width: int, activation: int) -> tuple[int, int]:
        outputs, inputs = self.named[f"{name}.weight"].shape
        width = padded(outputs)
        y = self.activation(width)
        weight, bias = self.dense(x, inputs, x_width, y, width, activation)
        self.named[f"{name}.weight"][:] = weight[:, :outputs].T
        self.named[f"{name}.bias"][:] = bias[:, :outputs].T
        return y, width

    def lstm(self, name: str, inputs: int, x_width: int, size: int) -> None:
        """Lay out an LSTM as two dense layers, from x and from h, that add up to the gates."""
        width = round_up(size, LANES)
        gates_width = padded(4 * width)
        gates, previous_h = self.activation(gates_width), self.activation(width)
        from_x, bias = self.dense(0, inputs, x_width, gates, gates_width, NONE)
        from_h, _ = self.dense(previous_h, size, width, gates, gates_width, NONE)
        columns = (width * np.arange(4)[:, None] + np.arange(size)).ravel()
        self.named[name][:] = np.concatenate([from_x, from_h, bias])[:, columns]

    def head(self, index: int, x: int, x_width: int) -> None:
        name = f"{GROUPS[index]}.head"
        outputs, inputs = self.named[f"{name}.weight"].shape
        weight = self.parameter(round_up(outputs, TILE), x_width)
        bias = self.parameter(1, round_up(outputs, LANES))
        self.layers[index] = (weight[0, 0], bias[0, 0], inputs, outputs, x, x_width, 0, NONE)
        self.named[f"{name}.weight"][:] = weight[:outputs, :inputs]
        self.named[f"{name}.bias"][:] = bias[:, :outputs].T


def _spans(places: Array) -> Array:
    starts = np.flatnonzero(np.diff(places, prepend=-2) != 1)
    return np.stack([starts, places[starts], np.diff(starts, append=len(places))], axis=1)


def lay_out(agent: Agent) -> NetworkLayout:
    config, heads = agent.config.network, agent.heads
    size = config.lstm or 0
    # A block has at least four chunks, and no chunk is longer than the setting.
    chunk_steps = config.lstm_chunk if size else 0
    rows = round_up(max(BLOCK_ROWS, TILE * chunk_steps), LANES)
    build, features_width = _Builder(agent, rows), padded(agent.features)
    build.activation(features_width)
    trunks, groups = [], np.zeros((len(GROUPS), 2), np.int64)
    for name, hidden in config.trunks.items():
        start, first, x, width = build.parameters, len(build.layers), 0, features_width
        lstm_buffers = [0] * 5
        if size:
            build.lstm(f"{name}.lstm", agent.features, width, size)
            width = round_up(size, LANES)
            lstm_buffers = [build.activation(width) for _ in range(5)]
            x = lstm_buffers[2]
        for index in range(len(hidden)):
            x, width = build.hidden(
                f"{name}.hidden{index}", x, width, ACTIVATIONS[config.activation]
            )
        trunks.append((first, len(build.layers), *lstm_buffers))
        heads_on_trunk = [GROUPS.index(name)]
        if config.shared:
            groups[SHARED], start = (start, build.parameters), build.parameters
            heads_on_trunk = [POLICY, VALUE]
        for index in heads_on_trunk:
            build.head(index, x, width)
            groups[index], start = (start, build.parameters), build.parameters

    layers = np.array(build.layers, LAYER)
    weights, first_moments, second_moments = learned = aligned(3, build.parameters)
    grads, transposed, policy_grads = aligned(3, build.parameters)
    return NetworkLayout(
        learned, weights, grads, first_moments, second_moments, transposed, policy_grads,
        spans=_spans(build.places),
        groups=groups,
        activations=aligned(build.activations),
        d_activations=aligned(build.activations),
        zeros=aligned(1, layers["x_width"].max()),
        keep=aligned(1, rows),
        outputs=aligned(round_up(heads.outputs, TILE), rows),
        d_outputs=aligned(round_up(heads.outputs, TILE), rows),
        values=aligned(TILE, rows),
        d_values=aligned(TILE, rows),
        layers=layers,
        trunks=np.array(trunks, TRUNK),
        heads=np.array(
            [(h.size, h.continuous, h.outputs.start, h.columns.start) for h in heads.all], HEAD
        ),
        used_by_operation=heads.used_by_operation,
        operation=-1 if heads.operation is None else heads.operation,
        features=agent.features,
        features_width=features_width,
        lstm_size=size,
        lstm_width=round_up(size, LANES),
    )  # fmt: skip
