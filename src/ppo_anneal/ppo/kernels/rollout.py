"""A whole rollout of a `CompiledEnv`, without a return to Python."""

from numpy import ndarray as Array

from ppo_anneal.ppo.kernels.acting import NOT_STUCK, Normalizer, act, predict
from ppo_anneal.ppo.kernels.decorators import entry_point
from ppo_anneal.ppo.kernels.layout import NetworkLayout
from ppo_anneal.ppo.kernels.stepping import NO_FAULT, EnvArrays, step
from ppo_anneal.ppo.rollout import Rollout


@entry_point
def collect_rollout(
    net: NetworkLayout,
    rms: Normalizer,
    rollout: Rollout,
    envs: EnvArrays,
    everyone: Array,
    lstm_state: Array,
    spare_state: Array,
) -> tuple[int, int, int]:
    """Fill `rollout`, [steps, num_envs, ...], up to the values that `bootstrap` adds.

    Both LSTM states are [num_envs, state]. It returns its last step, and the results of `act` and
    `step` there.
    """
    observations, training = envs.observations, len(rollout.done) > 0
    for t in range(len(rollout.done)):
        stuck = act(net, rms, rollout, t, observations, envs.action_masks, lstm_state, training)
        if stuck != NOT_STUCK:
            return t, stuck, NO_FAULT
        failed = step(envs, rollout.actions[t], everyone)
        if failed != NO_FAULT:
            return t, NOT_STUCK, failed
        any_truncated = False
        for env in range(len(observations)):
            rollout.rewards[t, env] = envs.rewards[env]
            rollout.terminated[t, env] = envs.terminated[env]
            rollout.done[t, env] = envs.terminated[env] or envs.truncated[env]
            any_truncated |= envs.truncated[env]
            for j in range(lstm_state.shape[1]):
                spare_state[env, j] = lstm_state[env, j]
                if rollout.done[t, env]:
                    lstm_state[env, j] = 0
        if any_truncated:
            predict(net, rms, envs.final_obs, spare_state, rollout.next_values[t])
    return len(rollout.done) - 1, NOT_STUCK, NO_FAULT
