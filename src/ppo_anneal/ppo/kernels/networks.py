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
def copy_weights(flat: Array, padded: Array, runs: Array, into_padded: bool) -> None:
    """Between rows of an agent's own flat vectors, and the padded ones that kernels work on."""
    for row in range(len(flat)):
        for run in range(len(runs)):
            own, here = flat[row, runs[run, 0] :], padded[row, runs[run, 1] :]
            source, target = (own, here) if into_padded else (here, own)
            for index in range(runs[run, 2]):
                target[index] = source[index]


@kernel
def forward(net: NetworkLayout, steps: int, chunks: int, policy: bool, value: bool) -> None:
    """Fill `net.outputs` if `policy` is wanted, and `net.values` if `value` is."""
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
    """From `net.d_outputs` and `net.d_values`. The critic alone never moves a shared trunk."""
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
