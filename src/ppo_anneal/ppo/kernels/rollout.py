"""A whole rollout in compiled code, for the classic tasks."""

from typing import NamedTuple

from numpy import ndarray as Array

from ppo_anneal.ppo.kernels.acting import Normalizer, act, predict
from ppo_anneal.ppo.kernels.decorators import entry_point
from ppo_anneal.ppo.kernels.layout import NetworkLayout
from ppo_anneal.ppo.kernels.physics import advance, observe
from ppo_anneal.ppo.rollout import Rollout


class EnvState(NamedTuple):
    """A task's copies. Start states are drawn outside, as Gymnasium would draw them."""

    task: int
    time_limit: int
    action_scale: tuple[float, float]  # the offset and factor from a flat action to the task's
    attributes: Array
    states: Array  # [num_envs, 4]
    starts: Array  # [num_envs, ring, 4]: the start states of coming episodes, by their number
    episodes: Array  # the number of each copy's current episode
    drawn: Array  # the last episode whose start is in the ring
    returns: Array  # of each current episode so far
    lengths: Array
    ended: Array  # [num_envs, ring, 2]: the return and length of recent episodes, by their number
    observations: Array  # this and the rest are the VecEnv's own arrays
    action_masks: Array
    rewards: Array
    terminated: Array
    truncated: Array
    final_obs: Array


@entry_point
def observe_all(copies: EnvState) -> None:
    for env in range(len(copies.states)):
        observe(copies.task, copies.states[env], copies.observations[env])


@entry_point
def step(copies: EnvState, actions: Array) -> bool:
    """Whether every copy still has a start state for its next episode."""
    ring, ready = copies.starts.shape[1], True
    for env in range(len(copies.states)):
        state, action = (
            copies.states[env],
            copies.action_scale[0] + copies.action_scale[1] * actions[env, 0],
        )
        reward, terminated = advance(copies.task, state, action, copies.attributes)
        copies.returns[env] += reward
        copies.lengths[env] += 1
        truncated = copies.lengths[env] >= copies.time_limit
        copies.rewards[env], copies.terminated[env] = reward, terminated
        copies.truncated[env] = truncated
        if terminated or truncated:
            observe(copies.task, state, copies.final_obs[env])
            ended = copies.ended[env, copies.episodes[env] % ring]
            ended[0], ended[1] = copies.returns[env], copies.lengths[env]
            copies.returns[env], copies.lengths[env] = 0.0, 0
            copies.episodes[env] += 1
            for j in range(len(state)):
                state[j] = copies.starts[env, copies.episodes[env] % ring, j]
            ready &= copies.episodes[env] < copies.drawn[env]
        observe(copies.task, state, copies.observations[env])
    return ready


@entry_point
def collect_rollout(
    net: NetworkLayout,
    rms: Normalizer,
    rollout: Rollout,
    first_step: int,
    copies: EnvState,
    lstm_state: Array,
    spare_state: Array,
) -> int:
    """As `agent.rollout.collect_rollout`. It returns the step at which it needs more starts."""
    observations, training = copies.observations, len(rollout.done) > 0
    for t in range(first_step, len(rollout.done)):
        act(net, rms, rollout, t, observations, copies.action_masks, lstm_state, training)
        ready, any_truncated = step(copies, rollout.actions[t]), False
        for env in range(len(observations)):
            rollout.rewards[t, env] = copies.rewards[env]
            rollout.terminated[t, env] = copies.terminated[env]
            rollout.done[t, env] = copies.terminated[env] or copies.truncated[env]
            any_truncated |= copies.truncated[env]
            for j in range(lstm_state.shape[1]):
                spare_state[env, j] = lstm_state[env, j]
                if rollout.done[t, env]:
                    lstm_state[env, j] = 0
        if any_truncated:
            predict(net, rms, copies.final_obs, spare_state, rollout.next_values[t])
        if not ready:
            return t + 1
    return len(rollout.done)
