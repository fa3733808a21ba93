"""Fit the critic, and with imitation or IQL the policy too, to recorded episodes."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from ppo_anneal.learning.course import Course, rounded
from ppo_anneal.learning.normalizers import CLIP
from ppo_anneal.learning.offline.iql import ImplicitQ
from ppo_anneal.learning.offline.recordings import Recordings
from ppo_anneal.learning.optimizer import Adam, clipped_step
from ppo_anneal.learning.population import Population, Row
from ppo_anneal.learning.samples import take
from ppo_anneal.networks.distributions import score
from ppo_anneal.networks.layers import Tape

STEPS_PER_UPDATE = 100  # gradient steps between two rows of telemetry
MAX_HELD_OUT_ROWS = 4096


class OfflinePretraining(Course):
    STEP = "pretrain"

    def __init__(self, population: Population) -> None:
        super().__init__(population)
        run, tensor, agents = population.shape, population.tensor, self.agents
        self.settings = run.pretrain
        self.data = data = Recordings(
            population.dataset, run.network.lstm_chunk if run.network.lstm else 1
        )
        self.iql = ImplicitQ(population) if self.settings.method == "iql" else None
        self.optimizers = {name: Adam(group) for name, group in agents.network.groups.items()}
        self.optimizers |= {"q": self.iql.adam} if self.iql else {}
        self.gamma = population.each(lambda own: own.ppo.gamma)
        self.max_norm = tensor(population.each(lambda own: own.ppo.max_grad_norm))
        self.lr = torch.full_like(self.max_norm, self.settings.lr)

        if run.env.normalize_observations:
            agents.observation_moments.update(data.observations[None, data.remaining >= 0])
            moments = agents.observation_moments
            data.observations = ((data.observations - moments.mean[0]) / moments.std[0]).clip(
                -CLIP, CLIP
            )
        if run.env.normalize_rewards:
            agents.reward_moments.update(
                self._each_gamma(np.tile(data.rewards, (len(population), 1)), False)[
                    :, data.steps, None
                ]
            )
        self.rewards = agents.scale_rewards(np.tile(data.rewards, (len(population), 1, 1)))[:, 0]
        self.returns = self._each_gamma(self.rewards, backwards=True)  # up to each episode's end
        self.observations, self.actions = tensor(data.observations), tensor(data.actions)
        self.used = tensor(agents.heads.used(data.actions) * data.steps[:, None]).float()
        self.states = agents.blank_state(len(data.rewards) // data.chunk_steps)

    def _each_gamma(self, rewards: np.ndarray, backwards: bool) -> np.ndarray:
        gammas = self.gamma[:, 0].tolist()
        # Learners with one gamma also have the same scaled rewards.
        sums = {
            gamma: self.data.discounted(rewards[gammas.index(gamma)], gamma, backwards)
            for gamma in set(gammas)
        }
        return np.stack([sums[gamma] for gamma in gammas])

    def begin(self) -> None:
        if self.population.shape.ppo.normalize_values:
            self.agents.value_moments.update(self.returns[:, self.data.steps, None])
        if self.iql:
            self.iql.online.group.initialise(self.population.seeds)
            self.iql.follow(rate=1.0)

    def running_state(self, learner: int) -> dict[str, Any]:
        return (
            {
                "target": self.iql.target.group.data[learner],
                "q": self.iql.online.group.data[learner],
            }
            if self.iql
            else {}
        )

    def resume(self, states: list[dict[str, Any]]) -> None:
        for learner, state in enumerate(states if self.iql else ()):
            for name, tensor in self.running_state(learner).items():
                tensor.copy_(state[name])

    def complete(self, learner: int) -> bool:
        return self.update * STEPS_PER_UPDATE >= self.settings.gradient_steps

    def learn(self) -> list[Row]:
        data, done = self.data, self.update * STEPS_PER_UPDATE
        steps = min(STEPS_PER_UPDATE, self.settings.gradient_steps - done)
        shape = (steps, max(1, self.settings.batch_size // data.chunk_steps))
        draws = self.population.draw(
            "offline minibatches", self.update, lambda own: own.choice(data.training_chunks, shape)
        )
        self._refresh_targets()
        losses = [self._losses(chunks, fit=True) for chunks in draws.swapaxes(0, 1)]
        measured = {
            name: torch.stack([own[name] for own in losses], 1).mean(1) for name in losses[0]
        }
        if len(data.held_out_chunks):
            spacing = -(-len(data.held_out_chunks) * data.chunk_steps // MAX_HELD_OUT_ROWS)
            chunks = np.tile(data.held_out_chunks[::spacing], (len(self.population), 1))
            measured |= {
                f"held_out_{name}": loss for name, loss in self._losses(chunks, fit=False).items()
            }
        variances = self.agents.value_moments.std.ravel() ** 2
        return [
            {"step": 0, "pretrain/gradient_steps": done + steps}
            | {
                f"pretrain/{name}": rounded(
                    loss[learner].item() * (1 if "policy" in name else variance)
                )
                for name, loss in measured.items()
            }
            for learner, variance in enumerate(variances.tolist())
        ]

    def _predict(self, chunks: np.ndarray, shift: int = 0) -> Any:
        rows = np.minimum(self.data.rows(chunks) + shift, len(self.data.rewards) - 1)
        observations = self.observations[self.population.tensor(rows)].mT
        state = take(self.states, self.population.tensor(chunks))
        return self.agents.network.forward(
            observations, state, torch.zeros_like(observations[:, :1])
        )

    def _everyone(self, chunks: np.ndarray) -> np.ndarray:
        return np.tile(chunks, (len(self.population), 1))

    def _refresh_targets(self) -> None:
        """Returns, with the critic's own estimate after a time limit; and an LSTM's states."""
        data, moments = self.data, self.agents.value_moments
        first_chunks = data.starts // data.chunk_steps
        for index in range(data.chunk_counts.max() - 1 if self.agents.network.state_rows else 0):
            chunks = first_chunks[data.chunk_counts > index + 1] + index
            self.states[:, :, chunks + 1] = self._predict(self._everyone(chunks)).state
        values = self._predict(self._everyone(data.finals // data.chunk_steps)).values.cpu().numpy()
        finals = np.arange(len(data.finals)) * data.chunk_steps + data.finals % data.chunk_steps
        beyond = moments.denormalize(values[:, :, finals])[:, 0] * ~data.terminated
        targets = self.returns + self.gamma ** data.remaining.clip(min=0) * beyond[:, data.episode]
        self.targets = self.population.tensor(moments.normalize(targets[:, None]))

    def _losses(self, chunks: np.ndarray, fit: bool) -> dict[str, Tensor]:
        """Each learner's losses on its chunks. With `fit`, also take a gradient step."""
        rows = self.population.tensor(self.data.rows(chunks))
        prediction = self._predict(chunks)
        actions, used = self.actions[rows].mT.contiguous(), self.used[rows].mT.contiguous()
        real = used.amax(1, keepdim=True)  # 0 on padding
        share = real / real.sum(2, keepdim=True)
        terms = {}
        if self.iql:
            observations = self.observations[rows].mT
            advantages = (
                self.iql.target.forward(observations, actions, []).amin(1, keepdim=True)
                - prediction.values
            )
            error, value_weights = -advantages, self.iql.expectile_weights(advantages)
            used = used * self.iql.policy_weights(advantages)
            terms["q_loss"] = self._fit_q(self.iql, chunks, observations, actions, fit)
        else:
            error, value_weights = prediction.values - take(self.targets, rows), real
        terms["value_loss"] = value_weights * error.square()
        d_outputs = None
        if self.settings.method != "value":
            scores = score(self.agents.heads, prediction.outputs, None, actions)
            terms["policy_loss"] = -(scores.log_probs * used).sum(1, keepdim=True)
            d_outputs = scores.backward(-used * share, torch.zeros_like(used))
        if fit:
            self.agents.network.backward(prediction, d_outputs, 2 * value_weights * error * share)
            for name in ["value"] if d_outputs is None else self.agents.network.groups:
                self._step(self.optimizers[name])
        return {name: (term * share)[:, 0].sum(1) for name, term in terms.items()}

    def _fit_q(
        self, iql: ImplicitQ, rows: np.ndarray, observations: Tensor, actions: Tensor, fit: bool
    ) -> Tensor:
        """Regress Q on reward + γ V(next). A time limit does not end the sum; termination does."""
        data, moments, tensor = self.data, self.agents.value_moments, self.population.tensor
        carry = self.gamma * ~((data.remaining[rows] == 1) & data.terminated[data.episode[rows]])
        constant = np.take_along_axis(self.rewards, rows, 1) + carry * moments.mean[:, 0]
        targets = (
            tensor(moments.normalize(constant[:, None]))
            + tensor(carry[:, None]) * self._predict(rows, shift=1).values
        )
        tape: Tape = []
        error = iql.online.forward(observations, actions, tape) - targets
        if fit:
            iql.online.backward(error * (2 / error.shape[2]), tape)
            self._step(iql.adam)
            iql.follow()
        return error.square().mean(1, keepdim=True)

    def _step(self, adam: Adam) -> None:
        clipped_step({adam: self.lr}, self.max_norm, torch.ones_like(self.lr, dtype=torch.bool))
