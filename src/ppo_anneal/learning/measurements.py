"""The telemetry of one update, summed on the device and read back once."""

from collections import defaultdict

import numpy as np
import torch
from torch import Tensor

from ppo_anneal.learning.coefficients import Coefficients
from ppo_anneal.learning.losses import Current, approx_kl, log_ratios, ppo_loss
from ppo_anneal.learning.samples import Samples
from ppo_anneal.networks.actor_critic import ActorCritic, Prediction
from ppo_anneal.settings.heads import Heads


class Measurements:
    """A learner's means cover the minibatches up to the one on which its KL stop fired."""

    def __init__(
        self, network: ActorCritic, heads: Heads, coefficients: Coefficients, per_head: bool
    ) -> None:
        self.network, self.heads = network, heads
        self.coefficients, self.per_head = coefficients, per_head
        self._sums: dict[str, Tensor] = {}
        self._counts: dict[str, Tensor] = {}
        self._totals: dict[str, Tensor] = defaultdict(
            lambda: torch.zeros_like(coefficients.value_coef[:, 0, 0])
        )
        self._minibatches: list[tuple[Current, Tensor, Tensor, dict[str, Tensor]]] = []

    def add_minibatch(
        self, now: Current, counted: Tensor, stepped: Tensor, norms: dict[str, Tensor]
    ) -> None:
        self._minibatches.append((now, counted, stepped, norms))

    def split_gradient(
        self, prediction: Prediction, d_outputs: Tensor, d_values: Tensor, counted: Tensor
    ) -> None:
        """Whose gradient is it? This takes extra backward passes, so it is asked once an epoch."""
        network, several = self.network, len(self.heads.all) > 1
        if several or network.shared:
            network.backward(prediction, d_outputs, None)
        for head in self.heads.all if several else ():
            squares = sum(
                own.grad[:, head.outputs].square().sum(2).sum(1, keepdim=True)
                for own in network.policy_head.parameters
            )
            self._mean(f"grad_norm/{head.name}", squares**0.5, counted)
        if network.shared and "shared" in network.groups:
            policy = network.groups["shared"].gradient_norm()
            network.backward(prediction, None, d_values)
            value = network.groups["shared"].gradient_norm()
            self._mean("value_grad_share", value / (policy + value).clamp(min=1e-30), counted)
            for name, trunk in (("policy", policy), ("value", value)):
                squares = trunk.square() + network.groups[name].gradient_norm().square()
                self._mean(f"{name}_grad_norm", squares.sqrt(), counted)

    def close_epoch(self, samples: Samples, last: Prediction) -> None:
        currents, counted_steps, stepped, norms = zip(*self._minibatches, strict=True)
        self._minibatches = []
        now = Current(*(torch.cat(field, 2) for field in zip(*currents, strict=True)))
        sizes = [current.values.shape[2] for current in currents]
        counted = torch.cat(
            [flag.expand(-1, n) for flag, n in zip(counted_steps, sizes, strict=True)], 1
        )
        critic_counted = counted if self.network.shared else torch.ones_like(counted)
        self._policy(now, samples, counted.float())
        error, moved = now.values - samples.targets, (now.values - samples.values).abs()
        self._mean("value_loss", error.square()[:, 0], critic_counted.float())
        self._mean(
            "value_clip_fraction",
            (moved > self.coefficients.value_clip)[:, 0],
            critic_counted.float(),
        )
        for name in norms[0]:
            weights = torch.cat(counted_steps, 1) | (name == "value")
            self._mean(f"{name}_grad_norm", torch.cat([own[name] for own in norms], 1), weights)
        self._totals["policy_steps"] += torch.cat(stepped, 1).sum(1)
        self._totals["kl_stopped"] = 1 - stepped[-1][:, 0].float()
        self._totals["largest_output"] = last.outputs.abs().amax((1, 2))

    def _policy(self, now: Current, samples: Samples, counted: Tensor) -> None:
        log_ratio = log_ratios(now.log_probs, samples)[:, 0]
        ratio, entropies = log_ratio.exp(), now.entropies * samples.used
        self._mean(
            "policy_loss",
            ppo_loss(now, samples, self.coefficients, self.per_head).policy[:, 0],
            counted,
        )
        self._mean("entropy", entropies.sum(1), counted)
        self._mean("approx_kl", approx_kl(log_ratio), counted)
        self._totals["ratio_max"] = self._totals["ratio_max"].maximum((ratio * counted).amax(1))
        clipped, weights = ratio[:, None], counted[:, None]
        if self.per_head:
            clipped, weights = (
                log_ratios(now.log_probs, samples, True).exp(),
                weights * samples.used,
            )
        outside = (clipped - 1).abs() > self.coefficients.clip_range
        self._mean("clip_fraction", outside.flatten(1), weights.flatten(1))
        for index, head in enumerate(self.heads.all if len(self.heads.all) > 1 else ()):
            self._mean(
                f"entropy/{head.name}", entropies[:, index], counted * samples.used[:, index]
            )

    def _mean(self, name: str, values: Tensor, weights: Tensor) -> None:
        self._sums[name] = self._sums.get(name, 0) + (values * weights).sum(1)
        self._counts[name] = self._counts.get(name, 0) + weights.sum(1).float()

    def read(self) -> dict[str, np.ndarray]:
        """One value per learner. A mean over no samples is masked."""
        names = [*self._sums, *self._totals]
        sums = torch.stack([*self._sums.values(), *self._totals.values()]).cpu().double().numpy()
        counts = np.ones_like(sums)
        counts[: len(self._counts)] = torch.stack(list(self._counts.values())).cpu().numpy()
        means = np.ma.masked_array(sums / np.maximum(counts, 1), counts == 0)
        return dict(zip(names, means, strict=True))
