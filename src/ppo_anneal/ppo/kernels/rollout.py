"""A whole rollout of a `CompiledEnv`, without a return to Python."""

from numpy import ndarray as Array

from ppo_anneal.ppo.kernels.acting import NOT_STUCK, Normalizer, act, predict
from ppo_anneal.ppo.kernels.decorators import entry_point, inlined
from ppo_anneal.ppo.kernels.layout import NetworkLayout
from ppo_anneal.ppo.kernels.stepping import NO_FAULT, EnvCopies, step
from ppo_anneal.ppo.rollout import Rollout


@inlined
def _bootstrap(rollout: Rollout, t: int, following_values: Array) -> None:
    for env in range(len(following_values)):
        if not rollout.done[t, env]:
            rollout.next_values[t, env] = following_values[env]


@entry_point
def collect_rollout(
    net: NetworkLayout,
    rms: Normalizer,
    rollout: Rollout,
    copies: EnvCopies,
    everyone: Array,
    lstm_state: Array,
    spare_state: Array,
    last_values: Array,
) -> tuple[int, int, int]:
    """As `rollout.collect_rollout`. It returns its last step, and what `act` and `step` gave."""
    observations, training = copies.observations, len(rollout.done) > 0
    for t in range(len(rollout.done)):
        stuck = act(net, rms, rollout, t, observations, copies.action_masks, lstm_state, training)
        if stuck != NOT_STUCK:
            return t, stuck, NO_FAULT
        if t:
            _bootstrap(rollout, t - 1, rollout.values[t])
        failed = step(copies, rollout.actions[t], everyone)
        if failed != NO_FAULT:
            return t, NOT_STUCK, failed
        any_truncated = False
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
    for env in range(len(observations)):
        for j in range(lstm_state.shape[1]):
            spare_state[env, j] = lstm_state[env, j]
    predict(net, rms, observations, spare_state, last_values)
    _bootstrap(rollout, len(rollout.done) - 1, last_values)
    return len(rollout.done) - 1, NOT_STUCK, NO_FAULT
