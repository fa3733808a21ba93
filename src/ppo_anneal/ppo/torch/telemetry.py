"""The telemetry of one update, summed on the device and read back once."""

from collections import defaultdict
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ppo_anneal.ppo.batch import Measured
from ppo_anneal.ppo.torch.stacked_learners import StackedLearners, Tensors

MOST_WAITING = 32


class Terms(NamedTuple):
    """One minibatch's loss, which is `actor_loss + critic_loss`, and what went into it."""

    actor_loss: Tensor
    critic_loss: Tensor
    policy_loss: Tensor
    approx_kl: Tensor
    outputs: Tensor  # this and the rest are [steps, chunks, ...]
    values: Tensor
    entropies: Tensor
    log_ratio: Tensor
    ratio: Tensor
    counted: Tensor  # 1 for each ratio that is in the loss


class Telemetry:
    """A run's means cover the minibatches up to the one at which its KL stop fired.

    A call to torch costs more than a minibatch's sums, so those are taken for many at once.
    """

    def __init__(self, runs: StackedLearners, critic_only: bool) -> None:
        self._runs, self._critic_only = runs, critic_only
        self._sums: dict[str, Any] = defaultdict(float)
        self._counts: dict[str, Any] = defaultdict(float)
        self._largest = dict.fromkeys(("ratio_max", "largest_output"), runs.everyone * 0.0)
        self._by_policy: Tensor | None = None  # the actor loss's gradient, if the trunk is shared
        self._waiting: list[tuple[Tensor, ...]] = []  # minibatches that are not summed yet
        self._norms: list[tuple[Tensor, Tensor, Tensor]] = []
        self._stepped: list[Tensor] = []

    def add_losses(
        self, terms: Terms, minibatch: Tensors, active: Tensor, starts_epoch: bool
    ) -> None:
        if starts_epoch and not self._critic_only:
            self._split_gradient(terms, active)
        targets = (minibatch.returns, minibatch.old_values, minibatch.head_mask)
        if len(self._waiting) == MOST_WAITING or (
            self._waiting and self._waiting[0][-1].shape != targets[-1].shape
        ):
            self._sum_waiting()
        self._waiting.append((*terms, active, *targets))

    @torch.no_grad()
    def _sum_waiting(self) -> None:
        """Tensors here are [minibatches, runs, ...]."""
        *stacked, active, returns, old_values, head_mask = map(
            torch.stack, zip(*self._waiting, strict=True)
        )
        self._waiting.clear()
        runs, terms, samples = self._runs, Terms._make(stacked), (-2, -1)
        size, value_clip = (
            returns.shape[-2] * returns.shape[-1],
            runs.hp.value_clip[..., None, None],
        )
        critic_active = active
        if not runs.network.is_shared or self._critic_only:
            critic_active = torch.ones_like(active)
        errors, moved = (terms.values - returns).square(), (terms.values - old_values).abs()
        self._add("value_loss", errors.sum(samples), size, critic_active)
        self._add("value_clip_fraction", (moved > value_clip).sum(samples), size, critic_active)
        self._add("policy_loss", terms.policy_loss * size, size, active)
        self._add("approx_kl", terms.approx_kl * size, size, active)
        ratios, counted = terms.ratio.flatten(-3), terms.counted.flatten(-3)
        clipped = (ratios - 1).abs() > runs.hp.clip_range[..., None]
        self._add("clip_fraction", (clipped * counted).sum(-1), counted.sum(-1), active)
        entropies, uses = (terms.entropies * head_mask).sum((-3, -2)), head_mask.sum((-3, -2))
        self._add("entropy", entropies.sum(-1), size, active)
        for index, head in enumerate(runs.network.heads.all):
            self._add(f"entropy/{head.name}", entropies[..., index], uses[..., index], active)
        peaks = {"ratio_max": terms.log_ratio.exp(), "largest_output": terms.outputs.abs()}
        for name, values in peaks.items():
            largest = values.flatten(-3).amax(-1).where(active, 0).amax(0)
            self._largest[name] = self._largest[name].maximum(largest)

    def add_trunk_shares(self, gradient: Tensor, active: Tensor) -> None:
        """Each loss's part of the whole gradient, for a minibatch whose gradient was split."""
        by_policy = self._by_policy
        if by_policy is None:
            return
        by_value, norm, self._by_policy = gradient - by_policy, self._runs.norm, None
        policy, value = norm(by_policy, "shared"), norm(by_value, "shared")
        self._add("value_grad_share", value / (policy + value).clamp(min=1e-30), 1, active)
        self._add("policy_grad_norm", norm(by_policy, "policy", "shared"), 1, active)
        self._add("value_grad_norm", norm(by_value, "value", "shared"), 1, active)

    def add_norms(self, policy_norm: Tensor, value_norm: Tensor, active: Tensor) -> None:
        self._norms.append((policy_norm, value_norm, active))

    def add_step(self, active: Tensor) -> None:
        self._stepped.append(active)

    def _split_gradient(self, terms: Terms, active: Tensor) -> None:
        """Each head's gradient. It costs a backward pass."""
        runs, heads = self._runs, self._runs.network.heads
        trunk = runs.architecture.groups["shared"]
        if len(heads.all) == 1 and trunk.stop == trunk.start:
            return
        by_policy = runs.gradient(terms.actor_loss, keep_graph=True)
        weight, bias = (p for p in runs.architecture.parameters if "policy.head" in p.name)
        stop = runs.architecture.groups["policy"].stop  # the head is the last of its group
        d_head = by_policy[..., stop - weight.size - bias.size : stop]
        d_weight, d_bias = d_head.split([weight.size, bias.size], -1)
        squares = d_weight.unflatten(-1, weight.shape).square().sum(-1) + d_bias.square()
        for head in heads.all:
            norm = squares[..., head.outputs].sum(-1).sqrt()
            self._add(f"grad_norm/{head.name}", norm, 1, active)
        if trunk.stop > trunk.start:
            self._by_policy = by_policy

    def _add(self, name: str, total: Tensor, count: Tensor | int, counted: Tensor) -> None:
        """From one minibatch, or from several along a first axis."""
        shape = (-1, *self._runs.everyone.shape)
        self._sums[name] += total.where(counted, 0).double().reshape(shape).sum(0)
        self._counts[name] += (count * counted).double().reshape(shape).sum(0)

    def read(self) -> list[Measured]:
        """One for each run. A mean over no samples is None."""
        self._sum_waiting()
        if self._norms:
            policy_norms, value_norms, active = map(torch.stack, zip(*self._norms, strict=True))
            self._add("policy_grad_norm", policy_norms, 1, active)
            self._add("value_grad_norm", value_norms, 1, torch.ones_like(active))
        plain = self._largest | {
            "policy_steps": torch.stack(self._stepped).sum(0).float(),
            "kl_stopped": (~self._stepped[-1] & (not self._critic_only)).float(),
        }
        names = [*self._sums, *plain]
        sums, counts = (
            torch.stack(each, -1).reshape(-1, len(each)).tolist()
            for each in ([*self._sums.values(), *plain.values()], [*self._counts.values()])
        )
        measured = []
        for totals, sizes in zip(sums, counts, strict=True):
            each = zip(names, totals, sizes + [1] * len(plain), strict=True)
            metrics = {name: total / size if size else None for name, total, size in each}
            measured.append(Measured(metrics, metrics.pop("largest_output") or 0.0))
        return measured
