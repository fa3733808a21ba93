"""Collect experience: step the environments with the current policy, and keep what happened."""

from typing import NamedTuple, Protocol

import numpy as np

from ppo_anneal.envs.heads import Heads
from ppo_anneal.envs.random_streams import stream
from ppo_anneal.envs.vec_env import EnvFault, VecEnv
from ppo_anneal.ppo.agent import Agent

STREAMS_AHEAD = 16
Live = np.ndarray | None  # which environments are in an episode that counts; None in training


class Rollout(NamedTuple):
    """Arrays are [steps, num_envs, ...]. Values are in the critic's normalised units."""

    observations: np.ndarray  # [features], as the network sees them
    pixels: np.ndarray  # [pixels], as bytes
    lstm_states: np.ndarray  # [state_size], before the step
    sampling_noise: np.ndarray  # [outputs]: Gumbel for a logit, normal for a mean; 0 is greedy
    action_noise: np.ndarray  # [outputs]: ppo.action_noise, which the update replays
    action_masks: np.ndarray  # [outputs]: what was legal under the chosen operation
    actions: np.ndarray  # [columns]
    log_probs: np.ndarray  # [heads]
    values: np.ndarray
    next_values: np.ndarray  # of where the step led, before any reset
    rewards: np.ndarray
    terminated: np.ndarray
    done: np.ndarray  # terminated, or cut off by a time limit

    @classmethod
    def empty(cls, agent: Agent, steps: int, num_envs: int) -> "Rollout":
        def zeros(*shape: int, dtype: type = np.float32) -> np.ndarray:
            return np.zeros((steps, num_envs, *shape), dtype)

        heads = agent.heads
        return cls(
            observations=zeros(agent.features),
            pixels=zeros(agent.pixels, dtype=np.uint8),
            lstm_states=zeros(agent.architecture.state_size),
            sampling_noise=zeros(heads.outputs),
            action_noise=zeros(heads.outputs),
            action_masks=zeros(heads.outputs, dtype=bool),
            actions=zeros(heads.columns),
            log_probs=zeros(len(heads.all)),
            values=zeros(),
            next_values=zeros(),
            rewards=zeros(dtype=np.float64),
            terminated=zeros(dtype=bool),
            done=zeros(dtype=bool),
        )


class Actor(Protocol):
    """An actor chooses actions. It is a policy, or the user's own rule."""

    def act(
        self, rollout: Rollout, t: int, envs: VecEnv, lstm_state: np.ndarray, live: Live
    ) -> None:
        """Fill step `t` up to its values, and move `lstm_state` on in place.

        Only in training do the observation statistics move, and are values needed.
        """


class ActorCritic(Actor, Protocol):
    def predict(
        self, observations: np.ndarray, lstm_state: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the values of flat observations, and the LSTM state that would follow."""


class Collector:
    """A collector holds an agent's environments, and what lasts from one rollout to the next."""

    def __init__(self, agent: Agent, envs: VecEnv, seed: int, purpose: str) -> None:
        self.agent, self.envs, self.seed, self.purpose = agent, envs, seed, purpose
        self.steps = agent.config.ppo.rollout_steps
        # At worst, every second step of an environment only resets it.
        room = self.steps if envs.autoreset_step is None else 2 * self.steps
        self.rollout = Rollout.empty(agent, room, envs.num_envs)
        self.lstm_state = np.zeros((envs.num_envs, agent.architecture.state_size), np.float32)
        self.discounted_rewards = np.zeros(envs.num_envs)  # of each episode so far
        self._streams: dict[tuple[str, int], np.random.Generator] = {}

    def stream(self, what: str, update: int) -> np.random.Generator:
        """Return an update's random stream. Making several at once saves up to 5% of the time."""
        if (what, update) not in self._streams:
            for later in range(update, update + STREAMS_AHEAD):
                self._streams[what, later] = stream(self.seed, f"{self.purpose} {what}", later)
        return self._streams.pop((what, update))

    def draw_noise(self, update: int) -> None:
        """Draw all the randomness of a rollout beforehand, so that both backends get the same."""
        heads, generator = self.agent.heads, self.stream("actions", update)
        draw_sampling_noise(heads, generator, self.rollout.sampling_noise)
        self.envs.begin_rollout(int(generator.integers(2**31)))
        if scale := self.agent.config.ppo.action_noise:
            noise = self.rollout.action_noise
            noise[:] = scale * self.stream("noise", update).standard_normal(noise.shape, np.float32)
            for head in heads.all:
                noise[..., head.log_std] = 0


def draw_sampling_noise(heads: Heads, generator: np.random.Generator, out: np.ndarray) -> None:
    """Fill `out` with normal noise for means, and with Gumbel noise for logits.

    The largest of logits plus Gumbel noise is a sample from their softmax.
    """
    for head in heads.all:
        shape = (*out.shape[:-1], head.size)
        if head.continuous:
            out[..., head.mean] = generator.standard_normal(shape)
        else:
            out[..., head.mean] = -np.log(generator.standard_exponential(shape))


def collect_rollout(collector: Collector, actor: ActorCritic, update: int) -> Rollout:
    envs, rollout, lstm_state = collector.envs, collector.rollout, collector.lstm_state
    collector.draw_noise(update)
    if envs.autoreset_step is not None:
        return _collect_without_autoreset_steps(collector, actor, envs.autoreset_step)
    for t in range(collector.steps):
        done = _step(collector, actor, t)
        if np.count_nonzero(done):
            if envs.truncated.any():
                rollout.next_values[t] = actor.predict(envs.final_obs, lstm_state)[0]
            lstm_state[done] = 0
    return bootstrap(rollout, actor.predict(envs.observations, lstm_state)[0])


def bootstrap(rollout: Rollout, last_values: np.ndarray) -> Rollout:
    """Fill in `next_values` wherever the episode went on."""
    np.copyto(rollout.next_values[:-1], rollout.values[1:], where=~rollout.done[:-1])
    np.copyto(rollout.next_values[-1], last_values, where=~rollout.done[-1])
    return rollout


def take_step(
    actor: Actor,
    rollout: Rollout,
    t: int,
    envs: VecEnv,
    lstm_state: np.ndarray,
    steps_before: int,
    live: Live = None,
) -> None:
    """Act and step the environments."""
    try:
        actor.act(rollout, t, envs, lstm_state, live)
        envs.step(rollout.actions[t], live)
    except EnvFault as fault:
        fault.step = (steps_before + 1) * envs.num_envs
        raise


def _step(collector: Collector, actor: Actor, t: int) -> np.ndarray:
    envs, rollout = collector.envs, collector.rollout
    take_step(actor, rollout, t, envs, collector.lstm_state, t)
    rollout.rewards[t], rollout.terminated[t] = envs.rewards, envs.terminated
    return np.logical_or(envs.terminated, envs.truncated, out=rollout.done[t])


def _collect_without_autoreset_steps(
    collector: Collector, actor: ActorCritic, autoreset_step: np.ndarray
) -> Rollout:
    """Step environments that spend a step on each reset, until all have enough real steps.

    An autoreset step starts from the episode's final observation, so its value is the bootstrap.
    """
    rollout, real = collector.rollout, np.zeros(collector.rollout.done.shape, bool)
    t, real_steps = 0, np.zeros(len(autoreset_step), int)
    while real_steps.min() < collector.steps:
        real[t] = ~autoreset_step
        _step(collector, actor, t)
        collector.lstm_state[~real[t]] = 0
        t, real_steps = t + 1, real_steps + real[t]
    rollout.next_values[: t - 1] = rollout.values[1:t]
    rollout.next_values[t - 1] = actor.predict(collector.envs.observations, collector.lstm_state)[0]
    kept = np.argsort(~real, axis=0, kind="stable")[: collector.steps]
    return Rollout._make(field[kept, np.arange(len(autoreset_step))] for field in rollout)
