"""Collect experience into buffers that are allocated once."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from ppo_anneal.learning.acting import draw_action_noise, draw_choices
from ppo_anneal.learning.agents import Agents, by_copy
from ppo_anneal.learning.environments import Environments
from ppo_anneal.learning.population import Population

CARRIED = ("state", "starting", "returns", "lengths", "discounted")


class Rollout:
    """Buffers are [steps, learners × copies, ...]."""

    def __init__(self, population: Population, agents: Agents, purpose: str) -> None:
        self.population, self.agents, self.purpose = population, agents, purpose
        run, heads = population.shape, agents.heads
        self.steps, self.copies = run.ppo.rollout_steps, run.env.num_envs
        self.envs = Environments(population, purpose, self.copies, progress=0.0)
        self.envs.reset()
        width = len(population) * self.copies
        shape = (self.steps, width)

        self.observations = np.zeros((*shape, population.interface.features), np.float32)
        self.outputs = np.zeros((*shape, heads.outputs), np.float32)
        self.actions = np.zeros((*shape, heads.columns), np.float32)
        self.legal: np.ndarray | None = None
        self.noise: np.ndarray | None = None
        self.rewards = np.zeros(shape)
        self.resets, self.terminated, self.ended = np.zeros((3, *shape), bool)
        self.values = np.zeros((self.steps + 1, width))  # in the value normaliser's units
        self.reached_values = np.zeros(shape)  # filled only where a time limit cut an episode
        # If chunks do not divide the rollout, the last one overlaps the one before it.
        last = self.steps - run.chunk_steps
        self.chunk_starts = [*range(0, last, run.chunk_steps), last]
        self.chunk_states = agents.blank_state(len(self.chunk_starts) * self.copies)

        # Carried from one rollout into the next.
        self.state = agents.blank_state(self.copies)
        self.starting = np.ones((len(population), self.copies), bool)
        self.returns, self.lengths, self.discounted = np.zeros((3, len(population), self.copies))

    def collect(self, update: int) -> None:
        agents, learners = self.agents, len(self.population)
        draws = self._draw("actions", update, draw_choices)
        scale = self.population.each(lambda run: run.ppo.action_noise).astype(np.float32)
        if scale.any():
            self.noise = self._draw("noise", update, draw_action_noise) * scale.repeat(
                self.copies, 0
            )
        memory = self.chunk_states.split(self.copies, 2) if agents.network.state_rows else ()
        stored = dict(zip(self.chunk_starts, memory, strict=False))

        for t in range(self.steps):
            if t in stored:
                stored[t].copy_(self.state)
            if agents.run.env.normalize_observations:
                agents.observation_moments.update(self.envs.observations)
            seen = agents.normalize(self.envs.observations)
            prediction = agents.predict(seen, self.state, self.starting)
            self.state = prediction.state
            self.observations[t] = seen.reshape(-1, seen.shape[2])
            self.resets[t] = self.starting.ravel()
            self.values[t] = by_copy(prediction.values)[:, 0]
            self.outputs[t] = by_copy(prediction.outputs)
            if self.noise is not None:
                self.outputs[t] += self.noise[t]

            self.actions[t], legal, transition = self.envs.play(self.outputs[t], draws[t])
            if legal is not None:
                if self.legal is None:
                    self.legal = np.ones(self.outputs.shape, bool)
                self.legal[t] = legal
            self.rewards[t], self.terminated[t] = transition.rewards, transition.terminated
            self.ended[t] = transition.terminated | transition.truncated
            self.starting = self.ended[t].reshape(learners, -1).copy()
            if transition.truncated.any():
                reached = transition.reached.reshape(seen.shape)
                self.reached_values[t] = self._value(reached, np.zeros_like(self.starting))
        self.values[-1] = self._value(self.envs.observations, self.starting)

    def finished_episodes(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Per learner: how many episodes ended, and their total return and length."""
        running, totals = np.stack([self.returns, self.lengths]), np.zeros((2, *self.returns.shape))
        for rewards, ended in zip(
            self.by_learner(self.rewards), self.by_learner(self.ended), strict=True
        ):
            running[0] += rewards
            running[1] += 1
            totals += running * ended
            running *= ~ended
        self.returns, self.lengths = running
        return self.by_learner(self.ended).sum((0, 2)), *totals.sum(2)

    def by_learner(self, buffer: np.ndarray) -> np.ndarray:
        """A view as [steps, learners, copies, ...]."""
        return buffer.reshape(len(buffer), -1, self.copies, *buffer.shape[2:])

    def snapshot(self, learner: int) -> dict[str, Any]:
        carried = {name: getattr(self, name)[learner] for name in CARRIED}
        return {**carried, "environments": self.envs.state(learner)}

    def restore(self, learner: int, snapshot: dict[str, Any]) -> bool:
        """False if some episodes had to start afresh."""
        exact = self.envs.restore(learner, snapshot["environments"])
        for name in CARRIED:
            torch.as_tensor(getattr(self, name))[learner] = snapshot[name]
        self.starting[learner] |= ~exact
        for running in (self.returns, self.lengths, self.discounted):
            running[learner] *= exact
        return bool(exact.all())

    def _value(self, observations: np.ndarray, resets: np.ndarray) -> np.ndarray:
        prediction = self.agents.predict(self.agents.normalize(observations), self.state, resets)
        return by_copy(prediction.values)[:, 0]

    def _draw(self, what: str, update: int, draw: Callable[..., np.ndarray]) -> np.ndarray:
        heads, shape = self.agents.heads, (self.steps, self.copies)
        drawn = self.population.draw(
            f"{self.purpose} {what}", update, lambda generator: draw(heads, generator, *shape)
        )
        return drawn.swapaxes(0, 1).reshape(self.outputs.shape)
