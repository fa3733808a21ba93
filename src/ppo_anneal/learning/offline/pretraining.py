"""Fit the critic, and with imitation or IQL the policy too, to recorded episodes."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ppo_anneal.learning.course import Course, rounded
from ppo_anneal.learning.offline.iql import ImplicitQ
from ppo_anneal.learning.offline.replay import Replay
from ppo_anneal.learning.optimizer import Adam, clipped_step
from ppo_anneal.learning.population import Population, Row
from ppo_anneal.networks.distributions import score
from ppo_anneal.networks.layers import Tape

STEPS_PER_UPDATE = 100  # gradient steps between two rows of telemetry
MAX_HELD_OUT_ROWS = 4096


class OfflinePretraining(Course):
    STEP = "pretrain"

    def __init__(self, population: Population) -> None:
        super().__init__(population)
        self.settings = population.shape.pretrain
        self.replay = Replay(population, self.agents)
        self.iql = ImplicitQ(population) if self.settings.method == "iql" else None
        groups = self.agents.network.groups | ({"q": self.iql.online.group} if self.iql else {})
        self.optimizers = {name: Adam(group) for name, group in groups.items()}
        self.max_norm = population.tensor(population.each(lambda own: own.ppo.max_grad_norm))
        self.lr = torch.full_like(self.max_norm, self.settings.lr)
        self.everyone = torch.ones_like(self.lr, dtype=torch.bool)

    def learn(self) -> list[Row]:
        data, done = self.replay.data, self.update * STEPS_PER_UPDATE
        steps = min(STEPS_PER_UPDATE, self.settings.gradient_steps - done)
        shape = (steps, max(1, self.settings.batch_size // data.chunk_steps))
        draws = self.population.draw(
            "offline minibatches", self.update, lambda own: own.choice(data.training_chunks, shape)
        )
        self.replay.refresh()
        each = [self._losses(chunks, fit=True) for chunks in draws.swapaxes(0, 1)]
        losses = {name: torch.stack([own[name] for own in each], 1).mean(1) for name in each[0]}
        if len(data.held_out_chunks):
            spacing = math.ceil(len(data.held_out_chunks) * data.chunk_steps / MAX_HELD_OUT_ROWS)
            held_out = self._losses(
                self.replay.for_everyone(data.held_out_chunks[::spacing]), fit=False
            )
            losses |= {f"held_out_{name}": loss for name, loss in held_out.items()}

        rows: list[Row] = [{"step": 0, "pretrain/gradient_steps": done + steps} for _ in draws]
        squared_units = self.agents.value_moments.std.ravel() ** 2
        for name, loss in losses.items():
            values = loss.cpu().double().numpy() * (1 if "policy" in name else squared_units)
            for row, value in zip(rows, values, strict=True):
                row[f"pretrain/{name}"] = rounded(value)
        return rows

    def _losses(self, chunks: np.ndarray, fit: bool) -> dict[str, Tensor]:
        """Each learner's losses on its chunks. With `fit`, also take a gradient step."""
        replay, network, rows = self.replay, self.agents.network, self.replay.data.rows(chunks)
        prediction, (actions, used) = replay.predict(chunks), replay.actions(rows)
        real = used.amax(1, keepdim=True)  # 0 on padding
        share = real / real.sum(2, keepdim=True)
        terms = {}
        if self.iql:
            worth = self.iql.target.forward(replay.observations(rows), actions, []).amin(1, True)
            error = prediction.values - worth
            value_weights = self.iql.expectile_weights(-error)
            used = used * self.iql.policy_weights(-error)
            terms["q_loss"] = self._q_loss(self.iql, rows, actions, fit)
        else:
            error, value_weights = prediction.values - replay.return_targets(rows), real
        terms["value_loss"] = value_weights * error.square()
        d_outputs = None
        if self.settings.method != "value":
            scores = score(self.agents.heads, prediction.outputs, None, actions)
            terms["policy_loss"] = -(scores.log_probs * used).sum(1, keepdim=True)
            d_outputs = scores.backward(-used * share, torch.zeros_like(used))
        if fit:
            network.backward(prediction, d_outputs, 2 * value_weights * error * share)
            for group in ["value"] if d_outputs is None else network.groups:
                self._step(group)
        return {name: (term * share)[:, 0].sum(1) for name, term in terms.items()}

    def _q_loss(self, iql: ImplicitQ, rows: np.ndarray, actions: Tensor, fit: bool) -> Tensor:
        tape: Tape = []
        predicted = iql.online.forward(self.replay.observations(rows), actions, tape)
        error = predicted - self.replay.one_step_targets(rows)
        if fit:
            iql.online.backward(error * (2 / error.shape[2]), tape)
            self._step("q")
            iql.follow()
        return error.square().mean(1, keepdim=True)

    def _step(self, group: str) -> None:
        clipped_step({self.optimizers[group]: self.lr}, self.max_norm, self.everyone)

    def complete(self, learner: int) -> bool:
        return self.update * STEPS_PER_UPDATE >= self.settings.gradient_steps

    def running_state(self, learner: int) -> dict[str, Any]:
        twins = {"online": self.iql.online, "target": self.iql.target} if self.iql else {}
        return {name: twin.group.data[learner] for name, twin in twins.items()}

    def resume(self, states: list[dict[str, Any]]) -> None:
        for learner, state in enumerate(states):
            for name, tensor in self.running_state(learner).items():
                tensor.copy_(state[name])
