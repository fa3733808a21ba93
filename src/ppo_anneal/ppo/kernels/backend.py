"""The compiled backend owns the buffers, checks every shape, and calls the kernels."""

from collections.abc import Callable
from operator import is_
from typing import Any

import numpy as np
from numba import typeof

from ppo_anneal.envs.masks import no_legal_action
from ppo_anneal.envs.vec_env import EnvFault, VecEnv
from ppo_anneal.ppo.agent import Agent
from ppo_anneal.ppo.backend import Iteration
from ppo_anneal.ppo.batch import (
    Batch,
    Hyperparameters,
    Metrics,
    Minibatches,
    learning_rewards,
    make_batch,
    shuffle,
)
from ppo_anneal.ppo.compiled_envs.vec_env import CompiledVecEnv
from ppo_anneal.ppo.kernels import acting, losses, ppo
from ppo_anneal.ppo.kernels.layout import aligned, block_chunks, lay_out
from ppo_anneal.ppo.kernels.networks import copy_weights
from ppo_anneal.ppo.kernels.samples import Samples, make_room, tabulate
from ppo_anneal.ppo.kernels.stepping import NO_FAULT
from ppo_anneal.ppo.kernels.vector import LANES
from ppo_anneal.ppo.rollout import Collector, Live, Rollout, bootstrap, collect_rollout


def require(array: np.ndarray, shape: tuple[int, ...], dtype: type | np.dtype, name: str) -> None:
    if array.shape != shape or array.dtype != dtype or not array.flags.c_contiguous:
        raise ValueError(
            f"{name} must be a contiguous {np.dtype(dtype)} array of shape {shape}, not"
            f" {array.dtype} of shape {array.shape}"
        )


class CompiledBackend:
    def __init__(self, agent: Agent) -> None:
        self.agent, self.net = agent, lay_out(agent)
        rms = agent.observation_rms
        self.rms = acting.Normalizer(
            agent.config.env.normalize_observations, rms.mean, rms.variance, rms.count
        )
        self._one_step = Rollout.empty(agent, 1, 1)  # for the shapes that a rollout must have
        self._checked: tuple[object, ...] = (None,) * 4
        self._samples: Samples | None = None
        self._typed: dict[object, Callable[..., Any]] = {}
        self._totals = aligned(losses.PER_HEAD + 2 * len(self.net.heads), LANES)

    def _call(self, kernel: Any, *arguments: Any) -> Any:
        """Call a kernel with the types of its first call, which Numba is slow to work out."""
        if kernel not in self._typed:
            self._typed[kernel] = kernel.compile(tuple(map(typeof, arguments)))
        return self._typed[kernel](*arguments)

    def actor(self) -> "CompiledBackend":
        copy_weights(self.agent.learned[:1], self.net.learned, self.net.spans, True)
        return self

    def act(
        self, rollout: Rollout, t: int, envs: VecEnv, lstm_state: np.ndarray, live: Live
    ) -> None:
        self._check_step(rollout, t, envs, lstm_state)
        inputs = envs.observations, envs.action_masks, lstm_state
        stuck = self._call(acting.act, self.net, self.rms, rollout, t, *inputs, live is None)
        if stuck != acting.NOT_STUCK:
            raise self._no_legal_action(stuck)

    def _no_legal_action(self, stuck: int) -> EnvFault:
        env, head = divmod(stuck, len(self.net.heads))
        return EnvFault(env, no_legal_action(self.agent.heads.all[head].name))

    def predict(
        self, observations: np.ndarray, lstm_state: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        self._check_inputs(observations, lstm_state, len(observations))
        values, next_state = np.empty(len(observations), np.float32), lstm_state.copy()
        self._call(acting.predict, self.net, self.rms, observations, next_state, values)
        return values, next_state

    def iteration(
        self, collector: Collector, hp: Hyperparameters, number: int, critic_only: bool
    ) -> Iteration:
        """Take the steps of `iteration` in `ppo/torch/ppo.py`."""
        agent, rollout = self.agent, self.collect_rollout(collector, number)
        rewards = learning_rewards(collector, rollout, hp.gamma)
        values = agent.denormalize_values(rollout.values)
        next_values = agent.denormalize_values(rollout.next_values)
        next_values[rollout.terminated] = 0
        advantages = np.empty_like(rewards)
        ppo.gae(rewards, values, next_values, rollout.done, hp.gamma, hp.gae_lambda, advantages)
        returns = values + advantages
        agent.popart_update(returns)
        if critic_only:
            agent.fit_value_level(advantages)
        batch, order = make_batch(agent, rollout, advantages, returns), shuffle(collector, number)
        sums = self.update(batch, order, hp.in_critic_units(agent), critic_only)
        return Iteration(rollout, batch, self._metrics(sums))

    def collect_rollout(self, collector: Collector, update: int) -> Rollout:
        envs, rollout, state = collector.envs, collector.rollout, collector.lstm_state
        # A timeout is for one step, which only the loop in Python can time.
        if not isinstance(envs, CompiledVecEnv) or self.agent.config.env.timeout:
            return collect_rollout(collector, self.actor(), update)
        self.actor()._check_step(rollout, 0, envs, state)
        collector.draw_noise(update)
        states = state, np.empty_like(state)
        with envs.stepping(collector.steps):
            arguments = self.net, self.rms, rollout, envs.copies, envs.everyone, *states
            t, stuck, failed = self._call(acting.collect_rollout, *arguments)
        if stuck != acting.NOT_STUCK:
            fault = self._no_legal_action(stuck)
        elif failed != NO_FAULT:
            fault = envs.fault(failed, rollout.actions[: t + 1], envs.everyone)
        else:
            return bootstrap(rollout, self.predict(envs.observations, state)[0])
        fault.step = (t + 1) * envs.num_envs
        raise fault

    def fit(
        self, batch: Batch, order: Minibatches, hp: Hyperparameters, critic_only: bool, step: bool
    ) -> tuple[float, float]:
        sums = self.update(batch, order, hp, critic_only, imitation=True, keep=step)
        means = sums.metrics / sums.counts[ppo.VALUE_SAMPLES]
        return means.item(losses.POLICY_LOSS), means.item(losses.VALUE_LOSS)

    def update(
        self,
        batch: Batch,
        order: Minibatches,
        hp: Hyperparameters,
        critic_only: bool,
        imitation: bool = False,
        keep: bool = True,
    ) -> ppo.Sums:
        """Take the gradient steps. Only with `keep` does the agent get the new weights."""
        self._check_batch(batch, order)
        agent, net, heads = self.agent, self.net, len(self.net.heads)
        per_head = agent.config.ppo.ratio_clip == "per_head"
        objective = ppo.Objective(
            not critic_only, True, per_head, imitation, block_chunks(order.chunk_steps)
        )
        if self._samples is None or len(self._samples.table) != len(batch.returns):
            self._samples = make_room(net, batch)
        samples = tabulate(batch, self._samples)
        sums = ppo.Sums(
            self._totals,
            np.zeros(len(self._totals)),
            np.zeros(4),
            np.zeros((ppo.HEAD_NORMS + heads, 2)),
        )
        copy_weights(agent.learned, net.learned, net.spans, True)
        steps = agent.adam_steps if keep else agent.adam_steps.copy()
        self._call(ppo.update, net, steps, samples, order, hp, objective, sums)
        if keep:
            copy_weights(agent.learned, net.learned, net.spans, False)
        return sums

    def _metrics(self, sums: ppo.Sums) -> Metrics:
        def mean(total: float, count: float) -> float | None:
            return total / count if count else None

        metrics, norms = sums.metrics.tolist(), sums.norms.tolist()
        totals = dict(zip(losses.METRICS, metrics, strict=False))
        policy_samples, value_samples, policy_steps, kl_stopped = sums.counts.tolist()
        counts = dict.fromkeys(("policy_loss", "entropy", "approx_kl"), policy_samples)
        counts |= dict.fromkeys(("value_loss", "value_clip_fraction"), value_samples)
        counts |= {"clip_fraction": totals["ratios"], "ratio_max": 1, "largest_output": 1}
        means = {name: mean(totals[name], count) for name, count in counts.items()}
        means |= {"policy_steps": policy_steps, "kl_stopped": kl_stopped}
        for row, name in enumerate(("policy_grad_norm", "value_grad_norm", "value_grad_share")):
            means[name] = mean(*norms[row])
        for index, head in enumerate(self.agent.heads.all):
            means[f"grad_norm/{head.name}"] = mean(*norms[ppo.HEAD_NORMS + index])
            means[f"entropy/{head.name}"] = mean(*metrics[losses.PER_HEAD + 2 * index :][:2])
        return means

    def _check_inputs(self, observations: np.ndarray, lstm_state: np.ndarray, count: int) -> None:
        require(observations, (count, self.agent.features), np.float32, "observations")
        require(lstm_state, (count, self.agent.architecture.state_size), np.float32, "lstm_state")

    def _check_step(self, rollout: Rollout, t: int, envs: VecEnv, lstm_state: np.ndarray) -> None:
        """Check the arrays at the first step, since the same ones come at every step."""
        arrays = (rollout, envs.observations, envs.action_masks, lstm_state)
        if not all(map(is_, arrays, self._checked)):
            size = (len(rollout.done), len(lstm_state))
            self._check_inputs(envs.observations, lstm_state, size[1])
            require(envs.action_masks, (size[1], *self.agent.heads.mask_shape), bool, "masks")
            for name, array, like in zip(Rollout._fields, rollout, self._one_step, strict=True):
                require(array, size + like.shape[2:], like.dtype, name)
            self._checked = arrays
        if not 0 <= t < len(rollout.done):
            raise ValueError(f"step {t} is outside a rollout of {len(rollout.done)}")

    def _check_batch(self, batch: Batch, order: Minibatches) -> None:
        count, heads = len(batch.returns), self.agent.heads
        self._check_inputs(batch.observations, batch.lstm_states, count)
        columns, outputs, by_head = (heads.columns,), (heads.outputs,), (len(heads.all),)
        widths = ((), columns, outputs, outputs, by_head, by_head, by_head, (), (), (), ())
        for name, array, width in zip(Batch._fields[3:], batch[3:], widths, strict=True):
            if array.shape != (count, *width):
                raise ValueError(f"{name} must have shape {(count, *width)}, not {array.shape}")
        starts, steps = order.permutations, order.chunk_steps
        require(starts, (len(starts), starts.shape[-1]), np.int64, "permutations")
        if min(order.size, order.stride, steps) < 1 or starts.min() < 0:
            raise ValueError(f"minibatches need positive sizes and rows, not {order}")
        if starts.max() + (steps - 1) * order.stride >= count:
            raise ValueError(f"a chunk reaches past the batch's {count} samples")
        if steps * block_chunks(steps) > self.net.keep.shape[1]:
            raise ValueError(f"chunks of {steps} steps are longer than network.lstm_chunk")
