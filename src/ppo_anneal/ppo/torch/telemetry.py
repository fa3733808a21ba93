"""The telemetry of one update, summed on the device and read back once."""

from collections import defaultdict
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ppo_anneal.ppo.batch import Measured
from ppo_anneal.ppo.torch.stacked_learners import StackedLearners


class Terms(NamedTuple):
    """One minibatch's loss, which is `actor_loss + critic_loss`, and what to log of it."""

    actor_loss: Tensor
    critic_loss: Tensor
    policy_loss: Tensor
    value_loss: Tensor
    approx_kl: Tensor
    ratio_max: Tensor
    clipped_ratios: Tensor
    ratios: Tensor
    value_clip_fraction: Tensor
    entropies: Tensor  # [heads]: summed over the samples that use the head
    head_uses: Tensor  # [heads]
    samples: Tensor
    largest_output: Tensor


class Telemetry:
    """A learner's means cover the minibatches up to the one at which its KL stop fired."""

    def __init__(self, learners: StackedLearners, critic_only: bool) -> None:
        self._learners, self._critic_only = learners, critic_only
        self._sums: dict[str, Any] = defaultdict(float)
        self._counts: dict[str, Any] = defaultdict(float)
        self._by_policy: Tensor | None = None  # the actor loss's gradient, if the trunk is shared
        zeros = learners.everyone * 0.0
        self._plain = dict.fromkeys(("ratio_max", "largest_output", "policy_steps"), zeros)

    def add_losses(self, terms: Terms, active: Tensor, split_gradient: bool) -> None:
        learners = self._learners
        if split_gradient and not self._critic_only:
            self._split_gradient(terms, active)
        terms, size = Terms._make(term.detach() for term in terms), terms.samples
        stops_whole = learners.network.is_shared and not self._critic_only
        for name in ("value_loss", "value_clip_fraction"):
            counted = active if stops_whole else learners.everyone
            self._add(name, getattr(terms, name) * size, size, counted)
        for name in ("policy_loss", "approx_kl"):
            self._add(name, getattr(terms, name) * size, size, active)
        self._add("entropy", terms.entropies.sum(1), size, active)
        self._add("clip_fraction", terms.clipped_ratios, terms.ratios, active)
        for index, head in enumerate(learners.network.heads.all):
            uses = terms.head_uses[:, index]
            self._add(f"entropy/{head.name}", terms.entropies[:, index], uses, active)
        for name in ("ratio_max", "largest_output"):
            self._plain[name] = self._plain[name].maximum(getattr(terms, name).where(active, 0))

    def add_trunk_shares(self, gradient: Tensor, active: Tensor) -> None:
        """Each loss's part of the whole gradient, for a minibatch whose gradient was split."""
        by_policy = self._by_policy
        if by_policy is None:
            return
        by_value, norm, self._by_policy = gradient - by_policy, self._learners.norm, None
        policy, value = norm(by_policy, "shared"), norm(by_value, "shared")
        self._add("value_grad_share", value / (policy + value).clamp(min=1e-30), 1, active)
        self._add("policy_grad_norm", norm(by_policy, "policy", "shared"), 1, active)
        self._add("value_grad_norm", norm(by_value, "value", "shared"), 1, active)

    def add_norms(self, policy_norm: Tensor, value_norm: Tensor, active: Tensor) -> None:
        self._add("policy_grad_norm", policy_norm, 1, active)
        self._add("value_grad_norm", value_norm, 1, self._learners.everyone)

    def add_step(self, active: Tensor) -> None:
        self._plain["policy_steps"] = self._plain["policy_steps"] + active
        self._plain["kl_stopped"] = (~active & (not self._critic_only)).float()

    def _split_gradient(self, terms: Terms, active: Tensor) -> None:
        """Each head's gradient. It costs a backward pass."""
        learners, heads = self._learners, self._learners.network.heads
        trunk = learners.architecture.groups["shared"]
        if len(heads.all) == 1 and trunk.stop == trunk.start:
            return
        by_policy = learners.gradient(terms.actor_loss, keep_graph=True)
        weight, bias = (p for p in learners.architecture.parameters if "policy.head" in p.name)
        stop = learners.architecture.groups["policy"].stop  # the head is the last of its group
        d_weight, d_bias = by_policy[:, stop - weight.size - bias.size : stop].split(
            [weight.size, bias.size], 1
        )
        squares = d_weight.unflatten(1, weight.shape).square().sum(2) + d_bias.square()
        for head in heads.all:
            self._add(f"grad_norm/{head.name}", squares[:, head.outputs].sum(1).sqrt(), 1, active)
        if trunk.stop > trunk.start:
            self._by_policy = by_policy

    def _add(self, name: str, total: Tensor, count: Tensor | int, counted: Tensor) -> None:
        self._sums[name] = self._sums[name] + total.where(counted, 0).double()
        self._counts[name] = self._counts[name] + (count * counted).double()

    def read(self) -> list[Measured]:
        """One for each learner. A mean over no samples is None."""
        names = [*self._sums, *self._plain]
        sums = torch.stack([*self._sums.values(), *self._plain.values()]).T.tolist()
        counts = torch.stack(list(self._counts.values())).T.tolist()
        measured = []
        for totals, sizes in zip(sums, counts, strict=True):
            each = zip(names, totals, sizes + [1] * len(self._plain), strict=True)
            metrics = {name: total / size if size else None for name, total, size in each}
            measured.append(Measured(metrics, metrics.pop("largest_output") or 0.0))
        return measured
