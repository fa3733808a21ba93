"""The LSTM, over a block of chunks. Row `t × chunks + c` is step t of chunk c.

The gates are [rows, 4 × width], and the carried h and c are [chunks, width].
"""

from typing import Any

from numpy import ndarray as Array

from ppo_anneal.ppo.kernels.decorators import kernel
from ppo_anneal.ppo.kernels.functions import sigmoid, tanh
from ppo_anneal.ppo.kernels.layers import NO_FLOOR, dense_backward, dense_forward
from ppo_anneal.ppo.kernels.layout import NetworkLayout
from ppo_anneal.ppo.kernels.matrices import clear, matmul
from ppo_anneal.ppo.kernels.vector import LANES, broadcast, fma, load, matrix, store

Trunk = Any  # a record of layout.TRUNK


@kernel
def exchange_state(net: NetworkLayout, chunk: int, state: Array, load_it: bool) -> None:
    """Copy one chunk's state, [state], into or out of what the trunks carry."""
    for index in range(2 * len(net.trunks)):
        trunk = net.trunks[index // 2]
        carried = (trunk.carried_c if index % 2 else trunk.carried_h) + chunk * net.lstm_width
        for j in range(net.lstm_size):
            if load_it:
                net.activations[carried + j] = state[index * net.lstm_size + j]
            else:
                state[index * net.lstm_size + j] = net.activations[carried + j]


@kernel
def lstm_forward(net: NetworkLayout, trunk: Trunk, steps: int, chunks: int) -> None:
    """c = forget × c + write × candidate, and h = read × tanh(c). It moves the carried state on."""
    buffer, rows, width = net.activations, steps * chunks, net.lstm_width
    recurrent = net.layers[trunk.first + 1]
    weight = matrix(net.weights, recurrent.weight, width, recurrent.outputs)
    gates = matrix(buffer, recurrent.y, rows, recurrent.outputs)
    previous_h = matrix(buffer, recurrent.x, rows, width)
    previous_c = matrix(buffer, trunk.cell, rows, width)
    cell_tanh = matrix(buffer, trunk.cell_tanh, rows, width)
    output = matrix(buffer, trunk.output, rows, width)
    h = matrix(buffer, trunk.carried_h, chunks, width)
    c = matrix(buffer, trunk.carried_c, chunks, width)

    dense_forward(net.weights, buffer, net.layers[trunk.first], rows)
    for first in range(0, rows, chunks):
        for i in range(first, first + chunks):
            for j in range(0, width, LANES):
                store(previous_h, i, j, load(h, i - first, j) * broadcast(net.keep, 0, i))
                store(previous_c, i, j, load(c, i - first, j) * broadcast(net.keep, 0, i))
        step_gates = gates[first : first + chunks]
        matmul(previous_h[first : first + chunks], weight, step_gates, step_gates, NO_FLOOR)
        for i in range(first, first + chunks):
            for j in range(0, 3 * width, LANES):
                store(gates, i, j, sigmoid(load(gates, i, j)))
            for j in range(0, width, LANES):
                candidate = tanh(load(gates, i, 3 * width + j))
                store(gates, i, 3 * width + j, candidate)
                kept = load(gates, i, width + j) * load(previous_c, i, j)
                store(c, i - first, j, fma(load(gates, i, j), candidate, kept))
                store(cell_tanh, i, j, tanh(load(c, i - first, j)))
                store(output, i, j, load(gates, i, 2 * width + j) * load(cell_tanh, i, j))
                store(h, i - first, j, load(output, i, j))


@kernel
def lstm_backward(net: NetworkLayout, trunk: Trunk, steps: int, chunks: int) -> None:
    """The gradient stops at the start of each chunk, and at the start of an episode."""
    buffer, d_buffer = net.activations, net.d_activations
    rows, width = steps * chunks, net.lstm_width
    recurrent = net.layers[trunk.first + 1]
    transposed = matrix(net.transposed, recurrent.weight, recurrent.outputs, width)
    gates = matrix(buffer, recurrent.y, rows, recurrent.outputs)
    d_gates = matrix(d_buffer, recurrent.y, rows, recurrent.outputs)
    previous_c = matrix(buffer, trunk.cell, rows, width)
    cell_tanh = matrix(buffer, trunk.cell_tanh, rows, width)
    d_output = matrix(d_buffer, trunk.output, rows, width)
    d_h = matrix(d_buffer, trunk.carried_h, chunks, width)
    d_c = matrix(d_buffer, trunk.carried_c, chunks, width)

    clear(d_h)
    clear(d_c)
    for first in range(rows - chunks, -1, -chunks):
        for i in range(first, first + chunks):
            went_on = broadcast(net.keep, 0, min(i + chunks, rows - 1))  # into the next step
            for j in range(0, width, LANES):
                write, forget = load(gates, i, j), load(gates, i, width + j)
                read, candidate = load(gates, i, 2 * width + j), load(gates, i, 3 * width + j)
                squashed = load(cell_tanh, i, j)
                from_h = fma(load(d_h, i - first, j), went_on, load(d_output, i, j))
                d_cell = from_h * read * (1.0 - squashed * squashed)
                d_cell = fma(load(d_c, i - first, j), went_on, d_cell)
                d_forget = d_cell * load(previous_c, i, j)
                store(d_gates, i, j, d_cell * candidate * write * (1.0 - write))
                store(d_gates, i, width + j, d_forget * forget * (1.0 - forget))
                store(d_gates, i, 2 * width + j, from_h * squashed * read * (1.0 - read))
                store(d_gates, i, 3 * width + j, d_cell * write * (1.0 - candidate * candidate))
                store(d_c, i - first, j, d_cell * forget)
        if first:
            matmul(d_gates[first : first + chunks], transposed, d_h, net.zeros, NO_FLOOR)
    d_weight = matrix(net.grads, recurrent.weight, width, recurrent.outputs)
    matmul(matrix(buffer, recurrent.x, rows, width).T, d_gates, d_weight, d_weight, NO_FLOOR)
    dense_backward(net, net.layers[trunk.first], rows)
