"""Each head's log-probability and entropy, and their gradients, for 16 samples from column `j`.

`outputs`, and the arrays that take what is saved and its gradient, are [outputs, rows].
"""

import math
from typing import Any

from numpy import ndarray as Array

from ppo_anneal.ppo.batch import ILLEGAL_LOGIT
from ppo_anneal.ppo.kernels.decorators import inlined, kernel
from ppo_anneal.ppo.kernels.functions import exp, log
from ppo_anneal.ppo.kernels.samples import Samples
from ppo_anneal.ppo.kernels.vector import Vector, fma, load, maximum, splat, store, where

Head = Any  # a record of layout.HEAD
HALF_LOG_TWO_PI = 0.5 * math.log(2 * math.pi)


@inlined
def _noisy(outputs: Array, samples: Samples, output: int, j: int) -> Vector:
    return load(outputs, output, j) + load(samples.fields, samples.action_noise + output, j)


@inlined
def _categorical(
    outputs: Array, probs: Array, samples: Samples, head: Head, j: int
) -> tuple[Vector, Vector]:
    """Return the action's log-probability and the entropy, for a categorical head.

    It leaves each choice's probability in `probs`, and its logarithm in `samples.log_probs`.
    """
    log_probs, first = samples.log_probs[len(samples.entropies) :], head.output
    largest, normaliser = splat(ILLEGAL_LOGIT), splat(0.0)
    for output in range(first, first + head.size):
        legal = load(samples.fields, samples.action_masks + output, j)
        logit = where(legal, _noisy(outputs, samples, output, j), ILLEGAL_LOGIT)
        store(log_probs, output, 0, logit)
        largest = maximum(logit, largest)
    for output in range(first, first + head.size):
        store(probs, output, j, exp(load(log_probs, output, 0) - largest))
        normaliser += load(probs, output, j)
    action = load(samples.fields, samples.actions + head.column, j)
    log_normaliser, log_prob, entropy = log(normaliser), splat(0.0), splat(0.0)
    for output in range(first, first + head.size):
        choice_log_prob = load(log_probs, output, 0) - largest - log_normaliser
        store(log_probs, output, 0, choice_log_prob)
        store(probs, output, j, load(probs, output, j) / normaliser)
        entropy -= load(probs, output, j) * choice_log_prob
        log_prob = where(action == output - first, choice_log_prob, log_prob)
    return log_prob, entropy


@inlined
def _gaussian(
    outputs: Array, saved: Array, samples: Samples, head: Head, j: int
) -> tuple[Vector, Vector]:
    """Do the same for a Gaussian. It leaves (action − mean) / std and 1 / std in `saved`."""
    log_prob = entropy = splat(0.0)
    for index in range(head.size):
        mean = _noisy(outputs, samples, head.output + index, j)
        log_std = load(outputs, head.output + head.size + index, j)
        inv_std = exp(-log_std)
        z = (load(samples.fields, samples.actions + head.column + index, j) - mean) * inv_std
        store(saved, head.output + index, j, z)
        store(saved, head.output + head.size + index, j, inv_std)
        log_prob -= fma(0.5 * z, z, log_std + HALF_LOG_TWO_PI)
        entropy += log_std + (0.5 + HALF_LOG_TWO_PI)
    return log_prob, entropy


@kernel
def evaluate_actions(heads: Array, outputs: Array, saved: Array, samples: Samples, j: int) -> None:
    """Fill `samples.log_probs` and `samples.entropies` for every head."""
    for index in range(len(heads)):
        if heads[index].continuous:
            log_prob, entropy = _gaussian(outputs, saved, samples, heads[index], j)
        else:
            log_prob, entropy = _categorical(outputs, saved, samples, heads[index], j)
        store(samples.log_probs, index, 0, log_prob)
        store(samples.entropies, index, 0, entropy)


@inlined
def head_gradient(
    heads: Array,
    index: int,
    d_outputs: Array,
    samples: Samples,
    j: int,
    d_log_prob: Vector,
    d_entropy: Vector,
) -> None:
    """Replace what `evaluate_actions` saved in `d_outputs` by that head's gradient."""
    head, entropy = heads[index], load(samples.entropies, index, 0)
    for choice in range(head.size):
        output = head.output + choice
        if head.continuous:
            z, inv_std = load(d_outputs, output, j), load(d_outputs, output + head.size, j)
            store(d_outputs, output, j, d_log_prob * z * inv_std)
            store(d_outputs, output + head.size, j, fma(d_log_prob, z * z - 1.0, d_entropy))
        else:
            taken = load(samples.fields, samples.actions + head.column, j) == choice
            surprise = load(samples.log_probs, len(heads) + output, 0) + entropy
            pull = load(d_outputs, output, j) * fma(d_entropy, surprise, d_log_prob)
            store(d_outputs, output, j, taken * d_log_prob - pull)
