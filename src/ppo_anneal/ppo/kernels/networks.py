"""The actor and the critic over one block, whose observations are already in place."""

from numpy import ndarray as Array

from ppo_anneal.ppo.kernels.decorators import entry_point, kernel
from ppo_anneal.ppo.kernels.layers import dense_backward, dense_forward, head_backward, head_forward
from ppo_anneal.ppo.kernels.layout import POLICY, VALUE, NetworkLayout
from ppo_anneal.ppo.kernels.lstm import lstm_backward, lstm_forward
from ppo_anneal.ppo.kernels.matrices import clear, transpose
from ppo_anneal.ppo.kernels.vector import matrix

LSTM_LAYERS = 2  # an LSTM takes this many of a trunk's layers, before the dense ones


@entry_point
def copy_weights(flat: Array, padded: Array, spans: Array, into_padded: bool) -> None:
    """Copy between an agent's vectors, [1 or 3, weights], and the padded ones of the kernels."""
    for row in range(len(flat)):
        for span in range(len(spans)):
            own, here = flat[row, spans[span, 0] :], padded[row, spans[span, 1] :]
            source, target = (own, here) if into_padded else (here, own)
            for index in range(spans[span, 2]):
                target[index] = source[index]


@kernel
def forward(net: NetworkLayout, steps: int, chunks: int, policy: bool, value: bool) -> None:
    """Fill `net.outputs`, [outputs, rows], and `net.values`, [1, rows], as far as is asked."""
    rows, shared = steps * chunks, len(net.trunks) == 1
    for index in range(len(net.trunks)):
        if shared or (policy if index == POLICY else value):
            trunk = net.trunks[index]
            first_dense = trunk.first
            if net.lstm_size:
                lstm_forward(net, trunk, steps, chunks)
                first_dense += LSTM_LAYERS
            for layer in range(first_dense, trunk.stop):
                dense_forward(net.weights, net.activations, net.layers[layer], rows)
        if policy and index == POLICY:
            head_forward(net.weights, net.activations, net.layers[POLICY], rows, net.outputs)
    if value:
        head_forward(net.weights, net.activations, net.layers[VALUE], rows, net.values)


@kernel
def begin_gradient(net: NetworkLayout) -> None:
    """Zero the gradients, and transpose the weights that the backward pass goes through."""
    clear(matrix(net.grads, 0, 1, len(net.grads)))
    for layer in net.layers[2:]:
        if layer.x:
            weight = matrix(net.weights, layer.weight, layer.inputs, layer.outputs)
            transpose(weight, matrix(net.transposed, layer.weight, layer.outputs, layer.inputs))


@kernel
def backward(net: NetworkLayout, steps: int, chunks: int, policy: bool, value: bool) -> None:
    """Add to `net.grads`, from `net.d_outputs`, [outputs, rows], and `net.d_values`, [1, rows].

    The critic alone never moves a shared trunk.
    """
    rows, shared = steps * chunks, len(net.trunks) == 1
    if policy:
        head = net.layers[POLICY]
        head_backward(net, head, rows, net.d_outputs, net.zeros)
        for each in net.heads:  # a log standard deviation is a bias alone
            if each.continuous:
                log_std = head.weight + (each.output + each.size) * head.x_width
                clear(matrix(net.grads, log_std, each.size, head.x_width))
    if value:
        head = net.layers[VALUE]
        so_far = matrix(net.d_activations, head.x, rows, head.x_width)
        head_backward(net, head, rows, net.d_values, so_far if shared and policy else net.zeros)
    for index in range(len(net.trunks) - 1, -1, -1):
        if policy if index == POLICY else value:
            trunk = net.trunks[index]
            first_dense = trunk.first + LSTM_LAYERS if net.lstm_size else trunk.first
            for layer in range(trunk.stop - 1, first_dense - 1, -1):
                dense_backward(net, net.layers[layer], rows)
            if net.lstm_size:
                lstm_backward(net, trunk, steps, chunks)
