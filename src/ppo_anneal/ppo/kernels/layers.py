"""Dense layers and heads, forward and backward. A backward pass adds to the gradients."""

from typing import Any

import numpy as np
from numpy import ndarray as Array

from ppo_anneal.ppo.kernels.decorators import inlined, kernel
from ppo_anneal.ppo.kernels.functions import expm1, tanh
from ppo_anneal.ppo.kernels.layout import ELU, RELU, TANH, NetworkLayout
from ppo_anneal.ppo.kernels.matrices import STRIP, TILE, dot_rows, load_strip, matmul, store_strip
from ppo_anneal.ppo.kernels.sparse import (
    add_transposed_product,
    fits_sparse,
    skipping_pays,
    sparse_matmul,
)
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
    """y = activation(x @ weight + bias)"""
    x = matrix(activations, layer.x, rows, layer.x_width)
    y = matrix(activations, layer.y, rows, layer.outputs)
    weight = matrix(weights, layer.weight, layer.inputs, layer.outputs)
    bias = matrix(weights, layer.bias, 1, layer.outputs)
    floor = 0.0 if layer.activation == RELU else NO_FLOOR
    if layer.x and skipping_pays(x, weight):
        sparse_matmul(x, weight, y, bias, floor)
    else:
        matmul(x, weight, y, bias, floor)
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
    """The activation's derivative, from its output.

    It is a factor, because choosing between gradients compiles to masked stores, which are slow.
    """
    if activation == RELU:
        return output > 0.0
    if activation == TANH:
        return fma(-output, output, 1.0)
    return minimum(output, 0.0) + 1.0 if activation == ELU else splat(1.0)


@inlined
def _scale_by_slope(y: Array, d_y: Array, i: int, j: int, activation: int) -> Vector:
    grad = load(d_y, i, j) * _slope(load(y, i, j), activation)
    store(d_y, i, j, grad)
    return grad


@kernel
def activation_backward(y: Array, d_y: Array, activation: int, d_bias: Array) -> None:
    """Turn the gradient of the activation's output into that of its input, which is the bias's."""
    in_strips = y.shape[1] // STRIP * STRIP
    for j in range(0, in_strips, STRIP):
        first, second, third, fourth = load_strip(d_bias, 0, j)
        for i in range(len(y)):
            first += _scale_by_slope(y, d_y, i, j, activation)
            second += _scale_by_slope(y, d_y, i, j + LANES, activation)
            third += _scale_by_slope(y, d_y, i, j + 2 * LANES, activation)
            fourth += _scale_by_slope(y, d_y, i, j + 3 * LANES, activation)
        store_strip(d_bias, 0, j, (first, second, third, fourth), splat(NO_FLOOR))
    for j in range(in_strips, y.shape[1], LANES):
        column_sum = load(d_bias, 0, j)
        for i in range(len(y)):
            column_sum += _scale_by_slope(y, d_y, i, j, activation)
        store(d_bias, 0, j, column_sum)


@kernel
def dense_backward(net: NetworkLayout, layer: Layer, rows: int) -> None:
    x = matrix(net.activations, layer.x, rows, layer.x_width)
    y = matrix(net.activations, layer.y, rows, layer.outputs)
    d_y = matrix(net.d_activations, layer.y, rows, layer.outputs)
    activation_backward(y, d_y, layer.activation, matrix(net.grads, layer.bias, 1, layer.outputs))
    d_weight = matrix(net.grads, layer.weight, layer.inputs, layer.outputs)
    if layer.x and skipping_pays(x, d_y):
        add_transposed_product(x, d_y, d_weight, net.scratch)
    else:
        matmul(x.T, d_y, d_weight, d_weight, NO_FLOOR)
    if layer.x:  # the observations need no gradient
        transposed = matrix(net.transposed, layer.weight, layer.outputs, layer.inputs)
        d_x = matrix(net.d_activations, layer.x, rows, layer.x_width)
        if skipping_pays(d_y, transposed):
            sparse_matmul(d_y, transposed, d_x, net.zeros, NO_FLOOR)
        else:
            matmul(d_y, transposed, d_x, net.zeros, NO_FLOOR)


@kernel
def head_forward(weights: Array, activations: Array, head: Layer, rows: int, out: Array) -> None:
    weight = matrix(weights, head.weight, head.outputs, head.x_width)
    bias = matrix(weights, head.bias, 1, head.outputs)
    dot_rows(weight, bias, matrix(activations, head.x, rows, head.x_width), out)


@kernel
def head_backward(
    net: NetworkLayout, head: Layer, rows: int, d_out: Array, d_x_start: Array
) -> None:
    """The trunk's gradient is added to `d_x_start`, since two heads may share the trunk."""
    x = matrix(net.activations, head.x, rows, head.x_width)
    d_weight = matrix(net.grads, head.weight, len(d_out), head.x_width)
    if head.outputs < TILE - 1 and fits_sparse(x):  # most of a tile would be padding
        sparse_matmul(d_out, x, d_weight[: head.outputs], d_weight, NO_FLOOR)
    else:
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
