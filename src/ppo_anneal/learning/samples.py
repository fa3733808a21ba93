"""Turn a rollout into training samples, and samples into minibatches of chunks."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ppo_anneal.learning.advantages import discounted_history, generalized_advantages
from ppo_anneal.learning.rollout import Rollout
from ppo_anneal.networks.distributions import score
from ppo_anneal.settings.heads import Heads
from ppo_anneal.settings.run import PPO


class Samples(NamedTuple):
    """Each field is [learners, rows, samples]. Values are in the value normaliser's units."""

    observations: Tensor
    resets: Tensor
    actions: Tensor
    legal: Tensor | None
    noise: Tensor | None
    used: Tensor  # per head: 1 where it gets credit
    entropy_weights: Tensor  # per head: its weight in the entropy bonus
    log_probs: Tensor  # per head, when the action was taken
    values: Tensor
    advantages: Tensor
    targets: Tensor


class Experience(NamedTuple):
    samples: Samples
    chunks: Tensor  # [chunks, steps]: the samples that make up each chunk
    states: Tensor  # [learners, rows, chunks]: the recurrent state at each chunk's start

    def shuffled(self, order: Tensor, minibatch_chunks: int) -> tuple[Samples, Tensor]:
        """Samples and states with each learner's chunks in its own `order`, [learners, chunks].

        Advantages come normalised within each minibatch.
        """
        columns = self.chunks[order].flatten(1)
        fields = [None if field is None else take(field, columns) for field in self.samples]
        samples, size = Samples._make(fields), minibatch_chunks * self.chunks.shape[1]
        whole = columns.shape[1] // size * size
        normalize_(samples.advantages[:, 0, :whole].unflatten(1, (whole // size, size)))
        normalize_(samples.advantages[:, :, whole:])
        return samples, take(self.states, order)


def normalize_(advantages: Tensor) -> None:
    """In place, along the last axis. A single advantage is left as it is."""
    if (size := advantages.shape[2]) > 1:
        advantages -= advantages.sum(2, keepdim=True) / size
        std = torch.linalg.vector_norm(advantages, dim=2, keepdim=True) / (size - 1) ** 0.5
        advantages /= std + 1e-8


def take(field: Tensor, columns: Tensor) -> Tensor:
    return field.gather(2, columns[:, None].expand(-1, field.shape[1], -1))


def minibatches(samples: Samples, states: Tensor, chunks: int) -> Iterator[tuple[Samples, Tensor]]:
    """Consecutive minibatches of `chunks` chunks. The last one may be smaller."""
    size = chunks * (samples.targets.shape[2] // states.shape[2])
    parts = states.split(chunks, 2)
    fields = [[None] * len(parts) if field is None else field.split(size, 2) for field in samples]
    return zip(map(Samples._make, zip(*fields, strict=True)), parts, strict=True)


def prepare(rollout: Rollout, gae_lambda: np.ndarray | float) -> Experience:
    """Compute advantages and targets, and move the reward and value normalisers."""
    population, agents, view = rollout.population, rollout.agents, rollout.by_learner
    gamma, ended, moments = (
        population.each(lambda run: run.ppo.gamma),
        view(rollout.ended),
        agents.value_moments,
    )

    def by_sample(array: np.ndarray) -> np.ndarray:
        """[steps, learners, copies, ...] as [learners, rows, steps × copies]."""
        rows = array.reshape(*array.shape[:3], -1).transpose(1, 3, 0, 2)
        return np.ascontiguousarray(rows).reshape(*rows.shape[:2], -1)

    def tensor(buffer: np.ndarray) -> Tensor:
        return population.tensor(by_sample(view(buffer)))

    def in_return_units(buffer: np.ndarray) -> np.ndarray:
        return moments.denormalize(view(buffer).swapaxes(0, 1)).swapaxes(0, 1)

    rewards = view(rollout.rewards)
    if agents.run.env.normalize_rewards:
        history = discounted_history(rewards, ended, gamma, rollout.discounted)
        agents.reward_moments.update(by_sample(history).mT)
        rewards = agents.scale_rewards(rewards.swapaxes(0, 1)).swapaxes(0, 1)
    values, reached = in_return_units(rollout.values), in_return_units(rollout.reached_values)
    advantages = generalized_advantages(
        rewards, values, reached, view(rollout.terminated), ended, gamma, gae_lambda
    )
    targets = by_sample(values[:-1] + advantages)
    agents.track_values(targets)

    actions = tensor(rollout.actions)
    legal = None if rollout.legal is None else tensor(rollout.legal)
    used = agents.heads.used(rollout.actions) | (not agents.run.ppo.causal_credit)
    samples = Samples(
        observations=tensor(rollout.observations),
        resets=tensor(rollout.resets).float(),
        actions=actions,
        legal=legal,
        noise=None if rollout.noise is None else tensor(rollout.noise),
        used=tensor(used).float(),
        entropy_weights=tensor(entropy_weights(agents.heads, agents.run.ppo, used, rollout.legal)),
        log_probs=score(agents.heads, tensor(rollout.outputs), legal, actions).log_probs,
        values=population.tensor(moments.normalize(by_sample(values[:-1]))),
        advantages=population.tensor(by_sample(advantages)),
        targets=population.tensor(moments.normalize(targets)),
    )
    grid = torch.arange(rollout.steps * rollout.copies, device=population.device).view(
        rollout.steps, -1
    )
    chunks = grid.unfold(0, agents.run.chunk_steps, 1)[rollout.chunk_starts].flatten(0, 1)
    return Experience(samples, chunks, rollout.chunk_states)


def entropy_weights(
    heads: Heads, ppo: PPO, used: np.ndarray, legal: np.ndarray | None
) -> np.ndarray:
    """[..., heads]: zero for a head that is not used, or that has no choice to make."""
    weights = used.astype(np.float32)
    for index, head in enumerate(heads.all):
        weights[..., index] *= ppo.entropy_weights.get(head.name, 1.0)
        if ppo.normalize_entropy and not head.continuous:
            choices = np.asarray(head.size if legal is None else legal[..., head.outputs].sum(-1))
            weights[..., index] *= (choices > 1) / np.log(np.maximum(choices, 2))
    return weights
