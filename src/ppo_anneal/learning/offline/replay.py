"""Recorded episodes as a population sees them: normalised, with value targets and LSTM states."""

import numpy as np
import torch
from torch import Tensor

from ppo_anneal.learning.agents import Agents
from ppo_anneal.learning.normalizers import CLIP
from ppo_anneal.learning.offline.recordings import Recordings
from ppo_anneal.learning.population import Population
from ppo_anneal.learning.samples import take
from ppo_anneal.networks.actor_critic import Prediction


class Replay:
    """Making one sets the agents' normalisers. `chunks` and `rows` are [learners, indices]."""

    def __init__(self, population: Population, agents: Agents) -> None:
        self.agents, self.tensor = agents, population.tensor
        run, learners = population.shape, len(population)
        chunk_steps = run.network.lstm_chunk if run.network.lstm else 1
        self.data = data = Recordings(population.dataset, chunk_steps)
        self.gamma = population.each(lambda own: own.ppo.gamma)

        observations, rewards = data.observations, np.tile(data.rewards, (learners, 1))
        if run.env.normalize_observations:  # the same statistics for every learner
            moments = agents.observation_moments
            moments.update(observations[None, data.remaining >= 0])
            observations = ((observations - moments.mean[0]) / moments.std[0]).clip(-CLIP, CLIP)
        if run.env.normalize_rewards:
            history = self._discounted(rewards, backwards=False)
            agents.reward_moments.update(history[:, data.steps, None])
        self.rewards = agents.scale_rewards(rewards[:, None])[:, 0]
        self.returns = self._discounted(self.rewards, backwards=True)  # up to each episode's end
        if run.ppo.normalize_values:
            agents.value_moments.update(self.returns[:, data.steps, None])

        self._observations, self._actions = self.tensor(observations), self.tensor(data.actions)
        self._used = self.tensor(agents.heads.used(data.actions) * data.steps[:, None]).float()
        self._states = agents.blank_state(len(data.rewards) // chunk_steps)

    def _discounted(self, rewards: np.ndarray, backwards: bool) -> np.ndarray:
        """Computed once per gamma: learners that share one also share their scaled rewards."""
        gammas = self.gamma[:, 0].tolist()
        sums = {
            gamma: self.data.discounted(rewards[gammas.index(gamma)], gamma, backwards)
            for gamma in set(gammas)
        }
        return np.stack([sums[gamma] for gamma in gammas])

    def for_everyone(self, chunks: np.ndarray) -> np.ndarray:
        return np.tile(chunks, (self.agents.learners, 1))

    def observations(self, rows: np.ndarray) -> Tensor:
        return self._observations[self.tensor(rows)].mT

    def actions(self, rows: np.ndarray) -> tuple[Tensor, Tensor]:
        """The actions, and which heads each uses. Padding uses none."""
        index = self.tensor(rows)
        return self._actions[index].mT.contiguous(), self._used[index].mT.contiguous()

    def predict(self, chunks: np.ndarray) -> Prediction:
        observations = self.observations(self.data.rows(chunks))
        state, no_resets = (
            take(self._states, self.tensor(chunks)),
            torch.zeros_like(observations[:, :1]),
        )
        return self.agents.network.forward(observations, state, no_resets)

    def refresh(self) -> None:
        """Bring up to date what depends on the weights: LSTM states, and the value targets."""
        data, moments, steps = self.data, self.agents.value_moments, self.data.chunk_steps
        for index in range(data.chunk_counts.max() - 1 if self.agents.network.state_rows else 0):
            chunks = (data.starts // steps)[data.chunk_counts > index + 1] + index
            self._states[:, :, chunks + 1] = self.predict(self.for_everyone(chunks)).state
        # After a time limit, the critic's own estimate continues the return.
        values = self.predict(self.for_everyone(data.finals // steps)).values.cpu().numpy()
        finals = np.arange(len(data.finals)) * steps + data.finals % steps
        beyond = moments.denormalize(values[:, :, finals])[:, 0] * ~data.terminated
        targets = self.returns + self.gamma ** data.remaining.clip(min=0) * beyond[:, data.episode]
        self._targets = self.tensor(moments.normalize(targets[:, None]))

    def return_targets(self, rows: np.ndarray) -> Tensor:
        return take(self._targets, self.tensor(rows))

    def one_step_targets(self, rows: np.ndarray) -> Tensor:
        """Reward + γ V(next), for a network with no LSTM. Only termination ends the sum."""
        data, moments = self.data, self.agents.value_moments
        carry = self.gamma * ~((data.remaining[rows] == 1) & data.terminated[data.episode[rows]])
        # V is in normalised units, so its mean joins the reward and the rest is added as it is.
        fixed = np.take_along_axis(self.rewards, rows, 1) + carry * moments.mean[:, 0]
        following = self.tensor(carry[:, None]) * self.predict(rows + 1).values
        return self.tensor(moments.normalize(fixed[:, None])) + following
