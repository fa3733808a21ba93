"""The gradient of each loss with respect to the network's outputs, for one block.

`ppo_loss` in `ppo/torch/ppo.py` is the definition. Each function fills `net.d_outputs`, [outputs,
rows], or `net.d_values`, [1, rows], and adds its metrics to `totals`, [metrics, 16]. `share` is 1
over the minibatch's samples, since a loss is their mean.
"""

from numpy import ndarray as Array

from ppo_anneal.ppo.batch import MAX_LOG_RATIO, Hyperparameters
from ppo_anneal.ppo.kernels.decorators import inlined, kernel
from ppo_anneal.ppo.kernels.distributions import evaluate_actions, head_gradient
from ppo_anneal.ppo.kernels.functions import clip, expm1
from ppo_anneal.ppo.kernels.layout import POLICY, NetworkLayout
from ppo_anneal.ppo.kernels.samples import ADVANTAGE, OLD_VALUE, REAL, RETURN, VALUE_WEIGHT, Samples
from ppo_anneal.ppo.kernels.vector import LANES, Vector, load, maximum, minimum, splat, store, where

# The rows of `totals`. From PER_HEAD on, each head has two: its entropy, and its uses.
METRICS = (
    "policy_loss", "entropy", "approx_kl", "clip_fraction", "ratios", "value_loss",
    "value_clip_fraction", "ratio_max", "largest_output",
)  # fmt: skip
POLICY_LOSS, ENTROPY, APPROX_KL, CLIP_FRACTION, RATIOS, VALUE_LOSS = range(6)
VALUE_CLIP_FRACTION, RATIO_MAX, LARGEST_OUTPUT, PER_HEAD = range(6, 10)


@inlined
def _add(totals: Array, metric: int, counted: Vector, values: Vector) -> None:
    store(totals, metric, 0, load(totals, metric, 0) + where(counted, values, 0.0))


@inlined
def _raise_to(totals: Array, metric: int, counted: Vector, values: Vector) -> None:
    store(totals, metric, 0, maximum(where(counted, values, 0.0), load(totals, metric, 0)))


@inlined
def _log_ratio(samples: Samples, head: int, j: int) -> Vector:
    """Return one head's log ratio, which is 0 where the head is not used."""
    old_log_prob = load(samples.fields, samples.old_log_probs + head, j)
    change = load(samples.log_probs, head, 0) - old_log_prob
    return where(load(samples.fields, samples.head_mask + head, j), change, 0.0)


@inlined
def _clipped_surrogate(
    ratio: Vector, advantage: Vector, clip_range: float, counted: Vector, totals: Array
) -> Vector:
    """Return the loss's gradient with respect to the log ratio."""
    plain = advantage * ratio
    clipped = advantage * clip(ratio, 1 - clip_range, 1 + clip_range)
    _add(totals, POLICY_LOSS, counted, -minimum(plain, clipped))
    _add(totals, CLIP_FRACTION, counted, abs(ratio - 1.0) > clip_range)
    _add(totals, RATIOS, counted, splat(1.0))
    return where(counted * (plain <= clipped), -plain, 0.0)


@kernel
def policy_loss(
    net: NetworkLayout,
    samples: Samples,
    rows: int,
    share: float,
    hp: Hyperparameters,
    per_head: bool,
    advantage_scale: tuple[float, float],
    totals: Array,
) -> None:
    """The clipped surrogate and the entropy bonus. `advantage_scale` is (mean, 1 / std)."""
    fields, heads = samples.fields, net.heads
    for j in range(0, rows, LANES):
        real = load(fields, REAL, j)
        for output in range(net.layers[POLICY].outputs):
            _raise_to(totals, LARGEST_OUTPUT, real, abs(load(net.outputs, output, j)))
        evaluate_actions(heads, net.outputs, net.d_outputs, samples, j)
        advantage = (load(fields, ADVANTAGE, j) - advantage_scale[0]) * advantage_scale[1]
        log_ratio = splat(0.0)
        for head in range(len(heads)):
            log_ratio += _log_ratio(samples, head, j)
        log_ratio = minimum(log_ratio, MAX_LOG_RATIO)
        excess = expm1(log_ratio)
        _add(totals, APPROX_KL, real, excess - log_ratio)
        _raise_to(totals, RATIO_MAX, real, excess + 1.0)
        d_log_ratio = splat(0.0)
        if not per_head:
            d_log_ratio = _clipped_surrogate(excess + 1.0, advantage, hp.clip_range, real, totals)
        for head in range(len(heads)):
            used = real * load(fields, samples.head_mask + head, j)
            if per_head:
                ratio = expm1(minimum(_log_ratio(samples, head, j), MAX_LOG_RATIO)) + 1.0
                d_log_ratio = _clipped_surrogate(ratio, advantage, hp.clip_range, used, totals)
            bonus = real * load(fields, samples.entropy_weights + head, j) * hp.entropy_coef
            d_log_prob, d_entropy = used * d_log_ratio * share, -bonus * share
            head_gradient(heads, head, net.d_outputs, samples, j, d_log_prob, d_entropy)
            _add(totals, ENTROPY, used, load(samples.entropies, head, 0))
            _add(totals, PER_HEAD + 2 * head, used, load(samples.entropies, head, 0))
            _add(totals, PER_HEAD + 2 * head + 1, used, used)


@kernel
def imitation_loss(
    net: NetworkLayout, samples: Samples, rows: int, share: float, totals: Array
) -> None:
    """−advantage × log π(action), over the heads in use."""
    for j in range(0, rows, LANES):
        evaluate_actions(net.heads, net.outputs, net.d_outputs, samples, j)
        weight = load(samples.fields, REAL, j) * load(samples.fields, ADVANTAGE, j)
        for head in range(len(net.heads)):
            used = weight * load(samples.fields, samples.head_mask + head, j)
            _add(totals, POLICY_LOSS, used, -used * load(samples.log_probs, head, 0))
            head_gradient(net.heads, head, net.d_outputs, samples, j, -used * share, splat(0.0))


@kernel
def value_loss(
    net: NetworkLayout, fields: Array, rows: int, share: float, hp: Hyperparameters, totals: Array
) -> None:
    """The larger of the plain squared error and that of a value held near the old one."""
    for j in range(0, rows, LANES):
        real, weight = load(fields, REAL, j), load(fields, VALUE_WEIGHT, j)
        value, old_value = load(net.values, 0, j), load(fields, OLD_VALUE, j)
        held = clip(value, old_value - hp.value_clip, old_value + hp.value_clip)
        error, held_error = value - load(fields, RETURN, j), held - load(fields, RETURN, j)
        learns = real * (abs(error) >= abs(held_error))
        store(net.d_values, 0, j, where(learns, weight * error * (2 * hp.value_coef * share), 0.0))
        _add(totals, VALUE_LOSS, real, weight * error * error)
        _add(totals, VALUE_CLIP_FRACTION, real, abs(value - old_value) > hp.value_clip)
