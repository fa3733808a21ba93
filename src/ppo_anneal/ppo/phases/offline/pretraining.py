"""Fit the critic, and with imitation or IQL the policy too, to recorded episodes."""

import math
from typing import Any

import numpy as np

from ppo_anneal.analysis.table import Row
from ppo_anneal.envs.random_streams import stream
from ppo_anneal.outputs.layout import Blobs
from ppo_anneal.ppo.batch import Batch, Hyperparameters, Minibatches
from ppo_anneal.ppo.phases.offline.iql import TwinQ
from ppo_anneal.ppo.phases.offline.recordings import Recordings
from ppo_anneal.ppo.phases.training_phase import TrainingPhase, rounded
from ppo_anneal.ppo.run_spec import RunSpec

STEPS_PER_UPDATE = 100  # gradient steps between two rows of telemetry
MAX_HELD_OUT_ROWS = 4096


class OfflinePretraining(TrainingPhase):
    def __init__(self, spec: RunSpec, parent: Blobs, saved: Blobs) -> None:
        super().__init__(spec, parent, saved)
        config, agent = self.config, self.agent
        self.settings, self.gamma = config.pretrain, config.ppo.gamma
        chunk_steps = config.network.lstm_chunk if config.network.lstm else 1
        self.data = data = Recordings(spec.dataset, chunk_steps, agent.heads.outputs)

        # The normalisers are set once, from the whole dataset.
        if config.env.normalize_observations and not saved:
            agent.network_inputs(data.observations[data.remaining >= 0], learn=True)
        if config.env.scales_rewards_as_it_goes and not saved:
            history = data.discounted(data.rewards, self.gamma, backwards=False)
            agent.reward_rms.update(history[data.is_step, None])
        self.rewards = agent.scale_rewards(data.rewards)
        self.returns = data.discounted(self.rewards, self.gamma, backwards=True)
        if config.ppo.normalize_values and not saved:
            agent.value_rms.update(self.returns[data.is_step, None])

        self.features, self.pixels = agent.network_inputs(data.observations)
        self.head_mask = agent.heads.head_mask(data.actions).astype(np.float32)
        chunks = len(data.rewards) // chunk_steps
        self.lstm_states = np.zeros((chunks, agent.architecture.state_size), np.float32)
        lr = self.settings.lr
        self.hp = Hyperparameters.of(
            config.ppo,
            policy_lr=lr,
            value_lr=lr,
            value_coef=1,
            value_clip=None,
            entropy_coef=0,
            value_weight_decay=0,
        )
        self.q = TwinQ(spec, self.interface) if self.settings.method == "iql" else None
        if self.q and saved and self.start:
            self.q.restore(self.start["running"]["q"])

    def step(self) -> list[Row]:
        data, done, backup = self.data, self.update * STEPS_PER_UPDATE, self.agent.backup()
        steps = min(STEPS_PER_UPDATE, self.settings.gradient_steps - done)
        shape = (steps, max(1, self.settings.batch_size // data.chunk_steps))
        generator = stream(self.spec.seed, "offline minibatches", self.update)
        self._refresh_targets()
        each = [self._fit(chunks, True) for chunks in generator.choice(data.training_chunks, shape)]
        losses = {name: float(np.mean([step[name] for step in each])) for name in each[0]}
        if len(data.held_out_chunks):
            spacing = math.ceil(len(data.held_out_chunks) * data.chunk_steps / MAX_HELD_OUT_ROWS)
            held_out = self._fit(data.held_out_chunks[::spacing], False)
            losses |= {f"held_out_{name}": loss for name, loss in held_out.items()}

        row: Row = {"step": 0, "pretrain/gradient_steps": done + steps}
        squared_units = self.agent.value_scale[1] ** 2
        for name, loss in losses.items():
            row[f"pretrain/{name}"] = rounded(loss * (1 if "policy" in name else squared_units))
        row = self.end_update(row, backup)
        self.finish_if_complete()
        return [row]

    def _refresh_targets(self) -> None:
        """Bring up to date what depends on the weights: LSTM states, and the value targets."""
        data, actor, steps = self.data, self.backend.actor(), self.data.chunk_steps
        state = np.zeros((len(data.starts), self.lstm_states.shape[1]), np.float32)
        if state.size:
            for t in range(data.lengths.max()):
                running = data.lengths > t
                rows = data.starts[running] + t
                state[running] = actor.predict(data.observations[rows], state[running])[1]
                if (t + 1) % steps == 0:
                    self.lstm_states[(rows + 1) // steps] = state[running]
        # After a time limit, the critic's own estimate continues the return.
        final_values = actor.predict(data.observations[data.finals], state)[0]
        beyond = self.agent.denormalize_values(final_values) * ~data.terminated
        targets = self.returns + self.gamma ** data.remaining.clip(min=0) * beyond[data.episode]
        self.targets = self.agent.value_rms.normalize(targets)[0].astype(np.float32)

    def _fit(self, chunks: np.ndarray, step: bool) -> dict[str, float]:
        """Return the losses on these chunks. With `step`, also take one gradient step."""
        rows, steps, losses = self.data.rows(chunks), self.data.chunk_steps, {}
        order = Minibatches(np.arange(0, len(rows), steps)[None], len(chunks), steps, 1)
        real = self.data.is_step[rows].astype(np.float32)
        batch = self._batch(chunks, rows, real / real.mean())
        if self.q:
            q_batch, actor = self.q.with_actions(batch), self.backend.actor()
            values, next_values = (
                actor.predict(self.data.observations[these], batch.lstm_states)[0]
                for these in (rows, rows + 1)
            )
            worth = self.q.target_values(q_batch)
            batch = batch._replace(
                advantages=self.q.policy_weights(worth - values),
                returns=worth,
                value_weights=self.q.expectile_weights(worth - values),
            )
            q_batch = q_batch._replace(returns=self._one_step_targets(rows, next_values))
            losses["q_loss"] = self.q.fit(q_batch, order, self.hp, step)
        critic_only = self.settings.method == "value"
        policy_loss, losses["value_loss"] = self.backend.fit(
            batch, order, self.hp, critic_only, step
        )
        return losses if critic_only else losses | {"policy_loss": policy_loss}

    def _batch(self, chunks: np.ndarray, rows: np.ndarray, weights: np.ndarray) -> Batch:
        """Gather a minibatch. Its `advantages` are the weights of the recorded actions."""
        head_mask, masks = self.head_mask.take(rows, 0), self.data.action_masks.take(rows, 0)
        return Batch(
            observations=self.features.take(rows, 0),
            pixels=self.pixels.take(rows, 0),
            lstm_states=self.lstm_states.take(chunks, 0).repeat(self.data.chunk_steps, 0),
            episode_starts=np.zeros(len(rows), bool),
            actions=self.data.actions.take(rows, 0),
            action_masks=masks,
            action_noise=np.zeros(masks.shape, np.float32),
            head_mask=head_mask,
            entropy_weights=np.zeros_like(head_mask),
            old_log_probs=np.zeros_like(head_mask),
            old_values=np.zeros_like(weights),
            advantages=weights,
            returns=self.targets[rows],
            value_weights=weights,
        )

    def _one_step_targets(self, rows: np.ndarray, next_values: np.ndarray) -> np.ndarray:
        """Return reward + γ V(next), or the reward alone where the episode terminated."""
        data = self.data
        goes_on = ~((data.remaining[rows] == 1) & data.terminated[data.episode[rows]])
        following = self.gamma * goes_on * self.agent.denormalize_values(next_values)
        return self.agent.value_rms.normalize(self.rewards[rows] + following)[0].astype(np.float32)

    def is_complete(self) -> bool:
        return self.update * STEPS_PER_UPDATE >= self.settings.gradient_steps

    def running_state(self) -> dict[str, Any]:
        return {"q": self.q.state()} if self.q else {}
