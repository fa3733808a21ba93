"""Gradient clipping and AdamW, in one pass over a parameter group."""

import math

from numpy import ndarray as Array

from ppo_anneal.ppo.agent import ADAM_BETAS, ADAM_EPSILON
from ppo_anneal.ppo.batch import Hyperparameters
from ppo_anneal.ppo.kernels.decorators import inlined, kernel
from ppo_anneal.ppo.kernels.layout import VALUE, NetworkLayout
from ppo_anneal.ppo.kernels.matrices import sum_of_squares
from ppo_anneal.ppo.kernels.vector import LANES, fma, load, matrix, splat, sqrt, store, where

BETA1, BETA2 = ADAM_BETAS
NEGLIGIBLE = 1e-30  # a moment below this becomes 0, since denormal numbers are slow


@kernel
def squared_norm(values: Array, groups: Array, group: int) -> float:
    start = groups[group, 0]
    return sum_of_squares(matrix(values, start, 1, groups[group, 1] - start))


@inlined
def clip_factor(norm: float, hp: Hyperparameters) -> float:
    return min(1.0, hp.max_grad_norm / (norm + 1e-6))


@kernel
def adam_step(
    net: NetworkLayout, steps: Array, group: int, factor: float, hp: Hyperparameters
) -> None:
    """Take one step for that group of parameters, on its gradient × `factor`."""
    start, size = net.groups[group, 0], net.groups[group, 1] - net.groups[group, 0]
    weights, grads = matrix(net.weights, start, 1, size), matrix(net.grads, start, 1, size)
    first_moments = matrix(net.first_moments, start, 1, size)
    second_moments = matrix(net.second_moments, start, 1, size)
    lr = hp.value_lr if group == VALUE else hp.policy_lr
    decay = (hp.policy_weight_decay, hp.value_weight_decay, hp.shared_weight_decay)[group]
    steps[group] += 1
    root_bias = math.sqrt(1 - BETA2 ** float(steps[group]))
    step_size = splat(-lr * root_bias / (1 - BETA1 ** float(steps[group])))
    epsilon, kept, scale = splat(ADAM_EPSILON * root_bias), splat(1 - lr * decay), splat(factor)
    for j in range(0, size, LANES):
        grad = load(grads, 0, j) * scale
        first = fma(load(first_moments, 0, j), BETA1, grad * (1 - BETA1))
        second = fma(load(second_moments, 0, j), BETA2, grad * grad * (1 - BETA2))
        store(first_moments, 0, j, where(abs(first) < NEGLIGIBLE, 0.0, first))
        store(second_moments, 0, j, where(second < NEGLIGIBLE, 0.0, second))
        direction = first / (sqrt(second) + epsilon)
        store(weights, 0, j, fma(direction, step_size, load(weights, 0, j) * kept))
