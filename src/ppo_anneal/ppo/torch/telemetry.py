"""The telemetry of one update, as means over its minibatches."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np
from torch import Tensor

from ppo_anneal.ppo.batch import Hyperparameters, Metrics
from ppo_anneal.ppo.torch.networks import ActorCritic
from ppo_anneal.ppo.torch.optimizer import Optimizer, TensorBatch


class Terms(NamedTuple):
    """One minibatch's loss is `actor_loss + critic_loss`. The other fields went into it."""

    actor_loss: Tensor
    critic_loss: Tensor
    policy_loss: Tensor
    approx_kl: float
    outputs: Tensor  # this and the rest are [steps, chunks, ...]
    values: Tensor
    entropies: Tensor
    log_ratio: Tensor
    ratio: Tensor
    counted: Tensor  # 1 for each ratio that is in the loss


class Telemetry:
    """The policy's means cover the minibatches up to the one at which the KL stop fired."""

    def __init__(self, network: ActorCritic, optimizer: Optimizer, hp: Hyperparameters) -> None:
        self._network, self._optimizer, self._hp = network, optimizer, hp
        self._sums: dict[str, float] = defaultdict(float)
        self._counts: dict[str, float] = defaultdict(float)
        self._ratio_max = self._largest_output = 0.0
        self._policy_minibatches = 0
        self.kl_stopped = False

    def add(
        self, terms: Terms, batch: TensorBatch, gradient: Tensor, policy: bool, starts_epoch: bool
    ) -> None:
        """Count one minibatch. `policy` says whether the policy still learns."""
        values, norm = _array(terms.values), self._optimizer.norm
        self._add("value_loss", np.square(values - _array(batch.returns)).sum(), values.size)
        held_back = abs(values - _array(batch.old_values)) > self._hp.value_clip
        self._add("value_clip_fraction", held_back.sum(), values.size)
        if policy:
            self._add_policy(terms, _array(batch.head_mask), values.size)
        if policy and starts_epoch:
            self._add_gradient_parts(terms, gradient)
        if not (policy and self._network.is_shared):
            self._add("value_grad_norm", norm(gradient, "value"))
        if policy and not self._network.is_shared:
            self._add("policy_grad_norm", norm(gradient, "policy"))

    def _add_policy(self, terms: Terms, head_mask: np.ndarray, samples: int) -> None:
        self._policy_minibatches += 1
        self._add("policy_loss", terms.policy_loss.item() * samples, samples)
        self._add("approx_kl", terms.approx_kl * samples, samples)
        clipped, counted = abs(_array(terms.ratio) - 1) > self._hp.clip_range, _array(terms.counted)
        self._add("clip_fraction", (clipped * counted).sum(), counted.sum())
        entropies, uses = (_array(terms.entropies) * head_mask).sum((0, 1)), head_mask.sum((0, 1))
        self._add("entropy", entropies.sum(), samples)
        for index, head in enumerate(self._network.heads.all):
            self._add(f"entropy/{head.name}", entropies[index], uses[index])
        self._ratio_max = np.maximum(self._ratio_max, np.exp(_array(terms.log_ratio).max()))
        self._largest_output = np.maximum(self._largest_output, abs(_array(terms.outputs)).max())

    def _add_gradient_parts(self, terms: Terms, gradient: Tensor) -> None:
        """Measure each head's part of the gradient, and on a shared trunk each loss's part."""
        optimizer = self._optimizer
        named = optimizer.agent.architecture.views(gradient)
        squares = named["policy.head.weight"].square().sum(1) + named["policy.head.bias"][:, 0] ** 2
        for head in self._network.heads.all:
            self._add(f"grad_norm/{head.name}", squares[head.outputs].sum().sqrt().item())
        trunk = optimizer.groups["shared"]
        if trunk.stop > trunk.start:
            by_policy = optimizer.gradient(terms.actor_loss)
            by_value = gradient - by_policy
            policy, value = optimizer.norm(by_policy, "shared"), optimizer.norm(by_value, "shared")
            self._add("value_grad_share", value / max(policy + value, 1e-30))
            self._add("policy_grad_norm", optimizer.norm(by_policy, "policy", "shared"))
            self._add("value_grad_norm", optimizer.norm(by_value, "value", "shared"))

    def _add(self, name: str, total: float, count: float = 1) -> None:
        self._sums[name] += float(total)
        self._counts[name] += float(count)

    def metrics(self) -> Metrics:
        means = {
            name: self._sums[name] / count if count else None
            for name, count in self._counts.items()
        }
        return means | {
            "ratio_max": float(self._ratio_max),
            "largest_output": float(self._largest_output),
            "policy_steps": self._policy_minibatches - self.kl_stopped,
            "kl_stopped": float(self.kl_stopped),
        }


def _array(tensor: Tensor) -> np.ndarray:
    return tensor.numpy(force=True)
