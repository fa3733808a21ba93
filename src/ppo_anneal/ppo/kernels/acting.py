"""Turn observations into values and legal actions, for one step or for a whole rollout."""

import math
from typing import NamedTuple

import numpy as np
from numpy import ndarray as Array

from ppo_anneal.ppo.agent import LARGEST_VALUE
from ppo_anneal.ppo.kernels.decorators import any_int, entry_point, inlined, kernel
from ppo_anneal.ppo.kernels.distributions import HALF_LOG_TWO_PI, Head
from ppo_anneal.ppo.kernels.layout import BLOCK_ROWS, NetworkLayout
from ppo_anneal.ppo.kernels.lstm import exchange_state
from ppo_anneal.ppo.kernels.matrices import TILE
from ppo_anneal.ppo.kernels.networks import forward
from ppo_anneal.ppo.kernels.stepping import NO_FAULT, EnvArrays, step
from ppo_anneal.ppo.kernels.vector import matrix
from ppo_anneal.ppo.normalizers import CLIP, MIN_VARIANCE
from ppo_anneal.ppo.rollout import Rollout

NOT_STUCK = -1


class Normalizer(NamedTuple):
    """The arrays of the agent's RunningMeanStd of observations."""

    enabled: bool
    mean: Array
    variance: Array
    samples: Array  # its count


@kernel
def update_normalizer(rms: Normalizer, observations: Array) -> None:
    """Merge `observations`, [num_envs, features], into the statistics."""
    size = len(observations)
    rms.samples[0, 0] += size
    share = size / rms.samples[0, 0]
    for j in range(observations.shape[1]):
        mean = variance = 0.0
        for env in range(size):
            mean += observations[env, j]
        mean /= size
        for env in range(size):
            variance += (observations[env, j] - mean) ** 2
        shift = mean - rms.mean[0, j]
        rms.mean[0, j] += share * shift
        spread = (1 - share) * (rms.variance[0, j] + share * shift**2)
        rms.variance[0, j] = spread + share * variance / size


@kernel
def forward_block(
    net: NetworkLayout,
    rms: Normalizer,
    observations: Array,
    lstm_state: Array,
    policy: bool,
    value: bool,
) -> None:
    """Run one step for a block of `observations`, [rows, features].

    It moves `lstm_state`, [rows, state], on.
    """
    count = len(observations)
    rows = (count + TILE - 1) // TILE * TILE
    x = matrix(net.activations, 0, rows, net.features_width)
    for j in range(net.features):
        inv_std = 1 / math.sqrt(max(rms.variance[0, j], MIN_VARIANCE)) if rms.enabled else 1.0
        for env in range(count):
            x[env, j] = observations[env, j]
            if rms.enabled:
                x[env, j] = min(max((x[env, j] - rms.mean[0, j]) * inv_std, -CLIP), CLIP)
    recurrent = net.lstm_size > 0
    if recurrent:
        for env in range(count):
            net.keep[0, env] = 1
            exchange_state(net, env, lstm_state[env], recurrent)
    forward(net, any_int(1), rows, policy, value)
    if recurrent:
        for env in range(count):
            exchange_state(net, env, lstm_state[env], not recurrent)


@entry_point
def predict(
    net: NetworkLayout, rms: Normalizer, observations: Array, lstm_state: Array, values: Array
) -> None:
    """Fill `values`, [n], from `observations`, [n, features]. `lstm_state` moves on."""
    for first in range(0, len(observations), BLOCK_ROWS):
        block = slice(first, first + BLOCK_ROWS)
        seen = observations[block]
        forward_block(net, rms, seen, lstm_state[block], net.lstm_size > 0, len(seen) > 0)
        for row in range(len(seen)):
            values[first + row] = net.values[0, row]


@inlined
def _bounded(value: float) -> float:
    return min(value, LARGEST_VALUE) if value > -LARGEST_VALUE else -LARGEST_VALUE  # NaN too


@inlined
def _output(net: NetworkLayout, rollout: Rollout, t: int, env: int, output: int) -> float:
    return _bounded(net.outputs[output, env % BLOCK_ROWS] + rollout.action_noise[t, env, output])


@inlined
def _sample_gaussian(net: NetworkLayout, rollout: Rollout, t: int, env: int, head: Head) -> float:
    """Draw an action, and return its log-probability as it is stored, in single precision."""
    log_prob = 0.0
    for index in range(head.size):
        mean = _output(net, rollout, t, env, head.output + index)
        log_std = min(_output(net, rollout, t, env, head.output + head.size + index), 20.0)
        std, noise = math.exp(log_std), rollout.sampling_noise[t, env, head.output + index]
        rollout.actions[t, env, head.column + index] = _bounded(mean + std * noise)
        z = (rollout.actions[t, env, head.column + index] - mean) / std
        log_prob -= 0.5 * z * z + log_std + HALF_LOG_TWO_PI
    return log_prob


@inlined
def _sample_categorical(
    net: NetworkLayout, rollout: Rollout, t: int, env: int, head: Head
) -> float:
    """Draw a choice that `rollout.action_masks` allows, and return its log-probability."""
    best, chosen_logit, largest = -np.inf, 0.0, -np.inf
    for output in range(head.output, head.output + head.size):
        if rollout.action_masks[t, env, output]:
            logit = _output(net, rollout, t, env, output)
            largest = max(largest, logit)
            if logit + rollout.sampling_noise[t, env, output] > best:
                best, chosen_logit = logit + rollout.sampling_noise[t, env, output], logit
                rollout.actions[t, env, head.column] = output - head.output
    normaliser = np.float32(0)
    for output in range(head.output, head.output + head.size):
        if rollout.action_masks[t, env, output]:
            normaliser += math.exp(np.float32(_output(net, rollout, t, env, output) - largest))
    return chosen_logit - largest - math.log(normaliser)


@inlined
def _sample(net: NetworkLayout, rollout: Rollout, t: int, env: int, masks: Array) -> int:
    """Draw each head's action, and return a head that has no legal choice, or NOT_STUCK.

    The operation goes first, since it picks the row of `masks`, [num_envs, operations, outputs].
    """
    operation = 0
    first_turn = -1 if net.operation >= 0 else 0  # turn −1 is the operation's
    for turn in range(first_turn, len(net.heads)):
        if turn == net.operation >= 0:
            continue
        index = net.operation if turn < 0 else turn
        head, any_legal = net.heads[index], False
        outputs = 2 * head.size if head.continuous else head.size  # means and log deviations
        for choice in range(outputs):
            legal = masks[env, choice if turn < 0 else operation, head.output + choice]
            rollout.action_masks[t, env, head.output + choice] = legal
            any_legal |= legal
        if not any_legal:
            if net.used_by_operation[operation, index]:
                return index
            for choice in range(head.size):  # it is not in use: any choice will do
                rollout.action_masks[t, env, head.output + choice] = True
        if head.continuous:
            rollout.log_probs[t, env, index] = _sample_gaussian(net, rollout, t, env, head)
        else:
            rollout.log_probs[t, env, index] = _sample_categorical(net, rollout, t, env, head)
        if turn < 0:
            operation = int(rollout.actions[t, env, head.column])
    return NOT_STUCK


@entry_point
def act(
    net: NetworkLayout,
    rms: Normalizer,
    rollout: Rollout,
    t: int,
    observations: Array,
    action_masks: Array,
    lstm_state: Array,
    training: bool,
) -> int:
    """Fill step `t` from `observations`, [num_envs, features], as `Actor.act` does.

    It returns NOT_STUCK, or env × heads + head where a head in use has no legal choice.
    """
    if training and rms.enabled:
        update_normalizer(rms, observations)
    for env in range(len(observations)):
        for j in range(lstm_state.shape[1]):
            rollout.lstm_states[t, env, j] = lstm_state[env, j]
    for first in range(0, len(observations), BLOCK_ROWS):
        block = slice(first, first + BLOCK_ROWS)
        seen = observations[block]
        forward_block(net, rms, seen, lstm_state[block], len(seen) > 0, training)
        x = matrix(net.activations, 0, len(seen), net.features_width)
        for row in range(len(seen)):
            for j in range(net.features):
                rollout.observations[t, first + row, j] = x[row, j]
            rollout.values[t, first + row] = net.values[0, row]
            stuck = _sample(net, rollout, t, first + row, action_masks)
            if stuck != NOT_STUCK:
                return (first + row) * len(net.heads) + stuck
    return NOT_STUCK


@entry_point
def collect_rollout(
    net: NetworkLayout,
    rms: Normalizer,
    rollout: Rollout,
    envs: EnvArrays,
    everyone: Array,
    lstm_state: Array,
    spare_state: Array,
) -> tuple[int, int, int]:
    """Play a `CompiledEnv` for a whole rollout, without a return to Python.

    It fills `rollout` up to the values that `bootstrap` adds. Both LSTM states are [num_envs,
    state]. It returns its last step, and the results of `act` and `step` there.
    """
    observations, training = envs.observations, len(rollout.done) > 0
    for t in range(len(rollout.done)):
        stuck = act(net, rms, rollout, t, observations, envs.action_masks, lstm_state, training)
        if stuck != NOT_STUCK:
            return t, stuck, NO_FAULT
        failed = step(envs, rollout.actions[t], everyone)
        if failed != NO_FAULT:
            return t, NOT_STUCK, failed
        any_truncated = False
        for env in range(len(observations)):
            rollout.rewards[t, env] = envs.rewards[env]
            rollout.terminated[t, env] = envs.terminated[env]
            rollout.done[t, env] = envs.terminated[env] or envs.truncated[env]
            any_truncated |= envs.truncated[env]
            for j in range(lstm_state.shape[1]):
                spare_state[env, j] = lstm_state[env, j]
                if rollout.done[t, env]:
                    lstm_state[env, j] = 0
        if any_truncated:
            predict(net, rms, envs.final_obs, spare_state, rollout.next_values[t])
    return len(rollout.done) - 1, NOT_STUCK, NO_FAULT
