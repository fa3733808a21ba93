"""Dense layers and heads, forward and backward. A backward pass adds to the gradients."""

from typing import Any

import numpy as np
from numpy import ndarray as Array

from ppo_anneal.ppo.kernels.decorators import inlined, kernel
from ppo_anneal.ppo.kernels.functions import expm1, tanh
from ppo_anneal.ppo.kernels.layout import ELU, RELU, TANH, NetworkLayout
from ppo_anneal.ppo.kernels.matrices import dot_rows, matmul
from ppo_anneal.ppo.kernels.vector import (
    LANES,
    Vector,
    fma,
    load,
    matrix,
    minimum,
    splat,
    store,
    where,
)

Layer = Any  # a record of layout.LAYER
NO_FLOOR = -np.inf


@kernel
def dense_forward(weights: Array, activations: Array, layer: Layer, rows: int) -> None:
    """y = activation(x @ weight + bias), for x [rows, inputs] and weight [inputs, width]."""
    x = matrix(activations, layer.x, rows, layer.x_width)
    y = matrix(activations, layer.y, rows, layer.outputs)
    weight = matrix(weights, layer.weight, layer.inputs, layer.outputs)
    bias = matrix(weights, layer.bias, 1, layer.outputs)
    matmul(x, weight, y, bias, 0.0 if layer.activation == RELU else NO_FLOOR)
    entries = matrix(activations, layer.y, 1, y.size)
    if layer.activation == TANH:
        for j in range(0, y.size, LANES):
            store(entries, 0, j, tanh(load(entries, 0, j)))
    elif layer.activation == ELU:
        for j in range(0, y.size, LANES):
            z = load(entries, 0, j)
            store(entries, 0, j, where(z > 0.0, z, expm1(z)))


@inlined
def _slope(output: Vector, activation: int) -> Vector:
    """Return the activation's derivative, from its output.

    It is a factor, because choosing between gradients compiles to masked stores, which are slow.
    """
    if activation == RELU:
        return output > 0.0
    if activation == TANH:
        return fma(-output, output, 1.0)
    return minimum(output, 0.0) + 1.0 if activation == ELU else splat(1.0)


@kernel
def activation_backward(y: Array, d_y: Array, activation: int, d_bias: Array) -> None:
    """Take `d_y`, [rows, width], back through the activation, and sum it into `d_bias`."""
    for j in range(0, y.shape[1], LANES):
        column_sum = load(d_bias, 0, j)
        for i in range(len(y)):
            grad = load(d_y, i, j) * _slope(load(y, i, j), activation)
            store(d_y, i, j, grad)
            column_sum += grad
        store(d_bias, 0, j, column_sum)


@kernel
def dense_backward(net: NetworkLayout, layer: Layer, rows: int) -> None:
    """d_weight += x.T @ d_y, and d_x = d_y @ weight.T, for d_y [rows, width]."""
    x = matrix(net.activations, layer.x, rows, layer.x_width)
    y = matrix(net.activations, layer.y, rows, layer.outputs)
    d_y = matrix(net.d_activations, layer.y, rows, layer.outputs)
    activation_backward(y, d_y, layer.activation, matrix(net.grads, layer.bias, 1, layer.outputs))
    d_weight = matrix(net.grads, layer.weight, layer.inputs, layer.outputs)
    matmul(x.T, d_y, d_weight, d_weight, NO_FLOOR)
    if layer.x:  # the observations need no gradient
        transposed = matrix(net.transposed, layer.weight, layer.outputs, layer.inputs)
        d_x = matrix(net.d_activations, layer.x, rows, layer.x_width)
        matmul(d_y, transposed, d_x, net.zeros, NO_FLOOR)


@kernel
def head_forward(weights: Array, activations: Array, head: Layer, rows: int, out: Array) -> None:
    """Fill `out`, [outputs, rows], from the trunk's activations, [rows, width]."""
    weight = matrix(weights, head.weight, head.outputs, head.x_width)
    bias = matrix(weights, head.bias, 1, head.outputs)
    dot_rows(weight, bias, matrix(activations, head.x, rows, head.x_width), out)


@kernel
def head_backward(
    net: NetworkLayout, head: Layer, rows: int, d_out: Array, d_x_start: Array
) -> None:
    """Go back from `d_out`, [outputs, rows]. A shared trunk's gradient adds to `d_x_start`."""
    x = matrix(net.activations, head.x, rows, head.x_width)
    d_weight = matrix(net.grads, head.weight, len(d_out), head.x_width)
    matmul(d_out, x, d_weight, d_weight, NO_FLOOR)
    for output in range(head.outputs):
        row_sum = np.float32(0)
        for i in range(rows):
            row_sum += d_out[output, i]
        net.grads[head.bias + output] += row_sum
    if head.x:
        weight = matrix(net.weights, head.weight, head.outputs, head.x_width)
        d_x = matrix(net.d_activations, head.x, rows, head.x_width)
        matmul(d_out.T, weight, d_x, d_x_start, NO_FLOOR)
