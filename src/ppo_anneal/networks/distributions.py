"""Log-probability and entropy of each action head, and their gradients."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from ppo_anneal.settings.heads import Heads

ILLEGAL = -1e9  # finite, so that 0 × log 0 is 0 and gradients stay finite
HALF_LOG_TWO_PI = 0.5 * math.log(2 * math.pi)


class Categorical:
    def __init__(self, logits: Tensor, legal: Tensor | None, action: Tensor) -> None:
        self.index = action.long()
        self.log_probs = (logits if legal is None else logits.where(legal, ILLEGAL)).log_softmax(1)
        self.probs = self.log_probs.exp()
        self.log_prob = self.log_probs.gather(1, self.index)
        self.entropy = -(self.probs * self.log_probs).sum(1, keepdim=True)

    def backward(self, d_log_prob: Tensor, d_entropy: Tensor) -> Tensor:
        pull = d_log_prob + d_entropy * (self.log_probs + self.entropy)
        return (-self.probs * pull).scatter_add(1, self.index, d_log_prob)


class Gaussian:
    """Scores the action as it was drawn. Only the environment sees it clipped to its bounds."""

    def __init__(self, outputs: Tensor, action: Tensor) -> None:
        mean, log_std = outputs.chunk(2, 1)
        self.precision = (-log_std).exp()
        self.distance = (action - mean) * self.precision
        self.log_prob = -(0.5 * self.distance.square() + log_std + HALF_LOG_TWO_PI).sum(1, True)
        self.entropy = (log_std + (0.5 + HALF_LOG_TWO_PI)).sum(1, keepdim=True)

    def backward(self, d_log_prob: Tensor, d_entropy: Tensor) -> Tensor:
        d_mean = d_log_prob * self.distance * self.precision
        return torch.cat([d_mean, d_log_prob * (self.distance.square() - 1) + d_entropy], 1)


class Scores(NamedTuple):
    log_probs: Tensor  # [learners, heads, samples]
    entropies: Tensor
    parts: list[Categorical | Gaussian]

    def backward(self, d_log_probs: Tensor, d_entropies: Tensor) -> Tensor:
        """The gradient with respect to the network's outputs."""
        grads = [
            part.backward(d_log_probs[:, head : head + 1], d_entropies[:, head : head + 1])
            for head, part in enumerate(self.parts)
        ]
        return _stack(grads)


def score(heads: Heads, outputs: Tensor, legal: Tensor | None, actions: Tensor) -> Scores:
    parts: list[Categorical | Gaussian] = []
    for head in heads.all:
        own, action = outputs[:, head.outputs], actions[:, head.columns]
        if head.continuous:
            parts.append(Gaussian(own, action))
        else:
            parts.append(
                Categorical(own, None if legal is None else legal[:, head.outputs], action)
            )
    return Scores(_stack([p.log_prob for p in parts]), _stack([p.entropy for p in parts]), parts)


def _stack(rows: list[Tensor]) -> Tensor:
    return rows[0] if len(rows) == 1 else torch.cat(rows, 1)
