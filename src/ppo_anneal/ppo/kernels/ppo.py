"""This is `ppo/torch/ppo.py` compiled, with its gradients in closed form. Read that first."""

import math
from typing import NamedTuple

import numpy as np
from numpy import ndarray as Array

from ppo_anneal.ppo.batch import KL_MARGIN, Hyperparameters, Minibatches
from ppo_anneal.ppo.kernels.adam import adam_step, clip_factor, squared_norm
from ppo_anneal.ppo.kernels.decorators import any_int, entry_point, kernel
from ppo_anneal.ppo.kernels.layout import POLICY, SHARED, VALUE, NetworkLayout
from ppo_anneal.ppo.kernels.losses import (
    APPROX_KL,
    LARGEST_OUTPUT,
    RATIO_MAX,
    imitation_loss,
    policy_loss,
    value_loss,
)
from ppo_anneal.ppo.kernels.matrices import TILE, clear, sum_of_squares
from ppo_anneal.ppo.kernels.networks import backward, begin_gradient, forward
from ppo_anneal.ppo.kernels.samples import ADVANTAGE, Samples, gather
from ppo_anneal.ppo.kernels.vector import LANES, load, matrix, total

# The entries of `Sums.counts` and the rows of `Sums.norms`. Each head has a row from HEAD_NORMS on.
POLICY_SAMPLES, VALUE_SAMPLES, POLICY_STEPS, KL_STOPPED = range(4)
POLICY_NORM, VALUE_NORM, VALUE_SHARE, HEAD_NORMS = range(4)


class Objective(NamedTuple):
    policy: bool  # whether the policy's loss is part of it
    value: bool
    per_head: bool  # ppo.ratio_clip
    imitation: bool  # in place of the clipped surrogate
    block_chunks: int


class Sums(NamedTuple):
    """The telemetry of an update."""

    totals: Array  # [metrics, 16]: summed over the current minibatch
    metrics: Array  # [metrics]: summed over all minibatches
    counts: Array
    norms: Array  # [norms, 2]: sums of gradient norms, and how many they are


@entry_point
def gae(
    rewards: Array,
    values: Array,
    next_values: Array,
    done: Array,
    gamma: float,
    gae_lambda: float,
    advantages: Array,
) -> None:
    """Fill `advantages` by generalised advantage estimation. Arrays are [steps, num_envs]."""
    for env in range(rewards.shape[1]):
        advantage = 0.0
        for t in range(len(rewards) - 1, -1, -1):
            delta = rewards[t, env] + gamma * next_values[t, env] - values[t, env]
            advantage = delta + (0.0 if done[t, env] else gamma * gae_lambda * advantage)
            advantages[t, env] = advantage


@kernel
def advantage_scale(table: Array, starts: Array, steps: int, stride: int) -> tuple[float, float]:
    """Return (mean, 1 / std) of the advantages in the chunks that begin at `starts`, [chunks].

    `table` is [samples, fields]. A single advantage is left as it is.
    """
    count, mean, squares = len(starts) * steps, 0.0, 0.0
    if count == 1:
        return 0.0, 1.0
    origin = np.float64(table[starts[0], ADVANTAGE])  # so that the squares lose no precision
    for t in range(steps):
        for start in starts:
            shifted = table[start + t * stride, ADVANTAGE] - origin
            mean, squares = mean + shifted, squares + shifted * shifted
    variance = max(0.0, squares - mean * mean / count) / (count - 1)
    return origin + mean / count, 1 / (math.sqrt(variance) + 1e-8)


@kernel
def minibatch_gradient(
    net: NetworkLayout,
    samples: Samples,
    starts: Array,
    order: Minibatches,
    hp: Hyperparameters,
    objective: Objective,
    totals: Array,
) -> None:
    """Fill `net.grads` and `totals` for the chunks that begin at `starts`, [chunks]."""
    steps, share = order.chunk_steps, 1 / (len(starts) * order.chunk_steps)
    scale = advantage_scale(samples.table, starts, steps, order.stride)
    begin_gradient(net)
    clear(totals)
    for first in range(0, len(starts), objective.block_chunks):
        block = starts[first : first + objective.block_chunks]
        chunks = (len(block) + TILE - 1) // TILE * TILE
        gather(net, samples, block, steps, order.stride, chunks)
        forward(net, steps, chunks, objective.policy, objective.value)
        if objective.policy and objective.imitation:
            imitation_loss(net, samples, steps * chunks, share, totals)
        elif objective.policy:
            policy_loss(net, samples, steps * chunks, share, hp, objective.per_head, scale, totals)
        if objective.value:
            value_loss(net, samples.fields, steps * chunks, share, hp, totals)
        backward(net, steps, chunks, objective.policy, objective.value)


@kernel
def add_metrics(sums: Sums) -> None:
    for metric in range(len(sums.metrics)):
        if metric in (RATIO_MAX, LARGEST_OUTPUT):
            for lane in range(LANES):
                sums.metrics[metric] = max(sums.metrics[metric], sums.totals[metric, lane])
        else:
            sums.metrics[metric] += total(load(sums.totals, metric, 0))


@kernel
def add_norm(norms: Array, row: int, norm: float) -> None:
    norms[row, 0] += norm
    norms[row, 1] += 1


@kernel
def split_gradient(net: NetworkLayout, norms: Array) -> None:
    """Record each head's gradient, and on a shared trunk each loss's, from `net.policy_grads`."""
    layer, policy, value = net.layers[POLICY], any_int(POLICY), any_int(VALUE)
    for index in range(len(net.heads)):
        head = net.heads[index]
        outputs = head.size * (1 + head.continuous)
        weight = layer.weight + head.output * layer.x_width
        squares = sum_of_squares(matrix(net.grads, weight, outputs, layer.x_width))
        for output in range(head.output, head.output + outputs):
            squares += net.grads[layer.bias + output] ** 2
        add_norm(norms, HEAD_NORMS + index, math.sqrt(squares))
    start, stop = net.groups[SHARED, 0], net.groups[SHARED, 1]
    if stop > start:
        by_policy = by_value = 0.0
        for j in range(start, stop):
            by_policy += net.policy_grads[j] ** 2
            by_value += (net.grads[j] - net.policy_grads[j]) ** 2
        add_norm(norms, policy, math.sqrt(by_policy + squared_norm(net.grads, net.groups, policy)))
        add_norm(norms, value, math.sqrt(by_value + squared_norm(net.grads, net.groups, value)))
        both = max(math.sqrt(by_policy) + math.sqrt(by_value), 1e-30)
        add_norm(norms, any_int(VALUE_SHARE), math.sqrt(by_value) / both)


@kernel
def optimizer_step(
    net: NetworkLayout, steps: Array, hp: Hyperparameters, policy: bool, joint: bool, norms: Array
) -> None:
    """Step the critic, and with `policy` the rest, under one `joint` clip or one for each group."""
    joint_squares = 0.0
    if joint:
        for group in range(3):
            joint_squares += squared_norm(net.grads, net.groups, group)
    for group in range(3):
        if group == VALUE or policy:
            norm = math.sqrt(joint_squares if joint else squared_norm(net.grads, net.groups, group))
            if group != SHARED and not joint:
                add_norm(norms, group, norm)
            adam_step(net, steps, group, clip_factor(norm, hp), hp)


@entry_point
def update(
    net: NetworkLayout,
    adam_steps: Array,
    samples: Samples,
    order: Minibatches,
    hp: Hyperparameters,
    objective: Objective,
    sums: Sums,
) -> None:
    """Take a step on each minibatch. After the KL stop, only a separate critic goes on."""
    joint = len(net.trunks) == 1 and objective.policy and not objective.imitation
    policy, value, per_head, imitation, block = objective
    for epoch in range(len(order.permutations)):
        for first in range(0, order.permutations.shape[1], order.size):
            starts = order.permutations[epoch][first : first + order.size]
            if joint and first == 0:
                alone = Objective(policy, not value, per_head, imitation, block)
                minibatch_gradient(net, samples, starts, order, hp, alone, sums.totals)
                for j in range(len(net.grads)):
                    net.policy_grads[j] = net.grads[j]
            current = Objective(policy, value, per_head, imitation, block)
            minibatch_gradient(net, samples, starts, order, hp, current, sums.totals)

            size = len(starts) * order.chunk_steps
            add_metrics(sums)
            sums.counts[VALUE_SAMPLES] += size
            sums.counts[POLICY_SAMPLES] += size * policy
            if policy and first == 0:
                split_gradient(net, sums.norms)
            if policy and total(load(sums.totals, APPROX_KL, 0)) / size > KL_MARGIN * hp.target_kl:
                policy, sums.counts[KL_STOPPED] = False, 1
                if joint:
                    return
                squares = squared_norm(net.grads, net.groups, any_int(POLICY))
                add_norm(sums.norms, any_int(POLICY_NORM), math.sqrt(squares))
            sums.counts[POLICY_STEPS] += policy
            optimizer_step(net, adam_steps, hp, policy, joint, sums.norms)
