"""The PPO loss, and its gradient in closed form.

`ppo_loss` is the definition. Training uses `ppo_gradients`, which the tests hold to autograd's
gradient of that definition. Tensors are [learners, rows, samples]; nothing mixes learners.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from ppo_anneal.learning.coefficients import Coefficients
from ppo_anneal.learning.samples import Samples
from ppo_anneal.networks.distributions import score
from ppo_anneal.settings.heads import Heads

MAX_LOG_RATIO = 30.0  # keeps finite a learner that the KL stop has already halted


class Current(NamedTuple):
    """What the network, as it is now, makes of some samples."""

    log_probs: Tensor  # per head
    entropies: Tensor  # per head
    values: Tensor


class Loss(NamedTuple):
    """Per sample. A learner minimises the mean of `total` over a minibatch."""

    policy: Tensor
    value: Tensor
    total: Tensor


def log_ratios(log_probs: Tensor, samples: Samples, per_head: bool = False) -> Tensor:
    """One row, or one per head. A head that is not used adds nothing."""
    change = (log_probs - samples.log_probs) * samples.used
    if not per_head and change.shape[1] > 1:
        change = change.sum(1, keepdim=True)
    return change.clamp(max=MAX_LOG_RATIO)


def approx_kl(log_ratio: Tensor) -> Tensor:
    """(ratio − 1) − log ratio, written so that it keeps its precision near 1."""
    return log_ratio.expm1() - log_ratio


def surrogates(ratio: Tensor, advantages: Tensor, clip_range: Tensor) -> tuple[Tensor, Tensor]:
    """The plain and the clipped objective."""
    return advantages * ratio, advantages * ratio.clamp(1 - clip_range, 1 + clip_range)


def value_errors(values: Tensor, samples: Samples, clip: Tensor) -> tuple[Tensor, Tensor]:
    """The plain error, and the error of a prediction held within `clip` of the old one."""
    held = values.clamp(samples.values - clip, samples.values + clip)
    return values - samples.targets, held - samples.targets


def ppo_loss(now: Current, samples: Samples, coefficients: Coefficients, per_head: bool) -> Loss:
    ratio = log_ratios(now.log_probs, samples, per_head).exp()
    objective = torch.minimum(*surrogates(ratio, samples.advantages, coefficients.clip_range))
    policy = -(objective * samples.used).sum(1, keepdim=True) if per_head else -objective
    bonus = (now.entropies * samples.entropy_weights).sum(1, keepdim=True)
    error, clipped_error = value_errors(now.values, samples, coefficients.value_clip)
    value = torch.maximum(error.square(), clipped_error.square())
    total = policy - coefficients.entropy_coef * bonus + coefficients.value_coef * value
    return Loss(policy, value, total)


def ppo_gradients(
    heads: Heads,
    outputs: Tensor,
    values: Tensor,
    samples: Samples,
    coefficients: Coefficients,
    per_head: bool,
) -> tuple[Current, Tensor, Tensor]:
    """The gradient of the minibatch's mean loss with respect to `outputs` and to `values`."""
    if samples.noise is not None:
        outputs = outputs + samples.noise
    scores = score(heads, outputs, samples.legal, samples.actions)
    now = Current(scores.log_probs, scores.entropies, values)
    share = 1 / values.shape[2]

    ratio = log_ratios(now.log_probs, samples, per_head).exp()
    plain, clipped = surrogates(ratio, samples.advantages, coefficients.clip_range)
    d_log_probs = (plain * (plain <= clipped) * -share) * samples.used
    d_entropies = samples.entropy_weights * (coefficients.entropy_coef * -share)
    d_outputs = scores.backward(d_log_probs, d_entropies)

    error, clipped_error = value_errors(values, samples, coefficients.value_clip)
    d_values = (
        error * (error.abs() >= clipped_error.abs()) * (coefficients.value_coef * (2 * share))
    )
    return now, d_outputs, d_values
