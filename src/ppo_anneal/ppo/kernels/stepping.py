"""Step `num_envs` of any `CompiledEnv`, whose own code is a C function that `compiled_envs` makes.

These kernels do what `SyncVecEnv` and a time limit do in Python, and compile once for all classes.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic
from numpy import ndarray as Array
from numpy import uint64

from ppo_anneal.ppo.kernels.decorators import entry_point, inlined, kernel
from ppo_anneal.ppo.kernels.pcg64 import seed_generator

BEGIN, ADVANCE = range(2)  # what the C function is asked to do. Either way, it then observes
REWARD, TERMINATED, TRUNCATED, INFO = range(4)  # its outcome; from INFO on, the `info_keys`
RETURN, LENGTH, METRICS = range(3)  # a tally; from METRICS on, each key's sum and last value
NO_FAULT = -1
# How a column of a flat action becomes the environment's, as in `ActionCodec.decode`.
DECODING = np.dtype(
    [(name, float) for name in ("offset", "scale", "low", "high")]
    + [("is_whole", bool), ("is_single", bool)],
    align=True,
)


class EnvArrays(NamedTuple):
    function: int  # its address
    addresses: Array  # [num_envs, ...]: where it finds that environment's state, and these buffers
    action: Array  # [columns]
    whole_action: Array  # the same memory as integers, or empty if the action has a Box
    outcome: Array
    legal: Array  # [operations, choices]: what `mask_actions` fills, or empty
    decoding: Array  # [columns] of DECODING
    choice_outputs: Array  # [choices]: each one's place among the policy's outputs
    mask_features: Array  # [entries, 3]: a feature that, at 0, forbids an (operation, output)
    time_limit: int
    keys: Array  # each environment's stream of episodes
    episodes: Array  # the number of each environment's current episode
    generators: Array  # [num_envs, pcg64.WORDS]
    tallies: Array  # [num_envs, ...]: each current episode so far
    ended_tallies: Array  # of the episodes that Python has yet to collect
    ended_envs: Array
    ended_count: Array  # [1]
    observations: Array  # this and the rest are the VecEnv's own arrays
    action_masks: Array
    rewards: Array
    terminated: Array
    truncated: Array
    final_obs: Array


@intrinsic
def _call(_: Any, function: Any, method: Any, addresses: Any) -> Any:
    """Call the C function at that address. It returns 0 if the environment raised an error."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data = context.make_array(signature.args[2])(context, builder, arguments[2]).data
        kind = ir.FunctionType(ir.IntType(64), [ir.IntType(64), data.type])
        return builder.call(builder.inttoptr(arguments[0], kind.as_pointer()), [arguments[1], data])

    return types.int64(types.int64, types.int64, addresses), emit


@inlined
def _episode_seed(key: Any, episode: int) -> int:
    """Compute `random_streams.episode_seed`."""
    bits = key + uint64(episode + 1) * uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ bits >> uint64(30)) * uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ bits >> uint64(27)) * uint64(0x94D049BB133111EB)
    return np.int64((bits ^ bits >> uint64(31)) >> uint64(34) << uint64(1) | key & uint64(1))  # type: ignore[return-value]


@inlined
def _run(envs: EnvArrays, env: int, method: int) -> bool:
    """Call one method, and say whether it gave a finite observation without an error."""
    if not _call(envs.function, method, envs.addresses[env]):
        return False
    finite = True
    for j in range(envs.observations.shape[1]):
        finite &= math.isfinite(envs.observations[env, j])
    return finite


@inlined
def _read_mask(envs: EnvArrays, env: int) -> None:
    masks, entries = envs.action_masks, envs.mask_features
    for entry in range(len(entries)):
        masks[env, entries[entry, 1], entries[entry, 2]] = True
    for operation in range(len(envs.legal)):
        for choice in range(envs.legal.shape[1]):
            masks[env, operation, envs.choice_outputs[choice]] = envs.legal[operation, choice]
    for entry in range(len(entries)):
        if not envs.observations[env, entries[entry, 0]]:
            masks[env, entries[entry, 1], entries[entry, 2]] = False


@inlined
def _decode(envs: EnvArrays, actions: Array, env: int) -> None:
    for column in range(len(envs.decoding)):
        rule = envs.decoding[column]
        value = actions[env, column] * rule.scale + rule.offset
        if rule.is_whole:
            value = np.rint(value)
        value = min(max(value, rule.low), rule.high)
        if len(envs.whole_action):
            envs.whole_action[column] = value
        else:
            envs.action[column] = np.float32(value) if rule.is_single else value


@entry_point
def begin_episode(envs: EnvArrays, env: int) -> bool:
    """Start that environment's next episode, and say whether all went well."""
    for j in range(envs.tallies.shape[1]):
        envs.tallies[env, j] = 0
    seed_generator(envs.generators[env], _episode_seed(envs.keys[env], envs.episodes[env]))
    if not _run(envs, env, BEGIN):
        return False
    _read_mask(envs, env)
    return True


@kernel
def _end_episode(envs: EnvArrays, env: int) -> None:
    row = envs.ended_count[0]
    envs.ended_count[0], envs.ended_envs[row] = row + 1, env
    for j in range(envs.tallies.shape[1]):
        envs.ended_tallies[row, j] = envs.tallies[env, j]
    for j in range(envs.observations.shape[1]):
        envs.final_obs[env, j] = envs.observations[env, j]
    envs.episodes[env] += 1


@entry_point
def step(envs: EnvArrays, actions: Array, live: Array) -> int:
    """Take `actions`, [num_envs, columns], where `live`, [num_envs], is true.

    It returns the index of an environment that failed, or NO_FAULT.
    """
    outcome, tallies = envs.outcome, envs.tallies
    for env in range(len(live)):
        envs.terminated[env] = envs.truncated[env] = False
        if not live[env]:
            continue
        _decode(envs, actions, env)
        if not _run(envs, env, ADVANCE) or not math.isfinite(outcome[REWARD]):
            return env
        envs.rewards[env] = outcome[REWARD]
        tallies[env, RETURN] += outcome[REWARD]
        tallies[env, LENGTH] += 1
        for key in range(len(outcome) - INFO):
            tallies[env, METRICS + 2 * key] += outcome[INFO + key]
            tallies[env, METRICS + 2 * key + 1] = outcome[INFO + key]
        envs.terminated[env] = outcome[TERMINATED] != 0
        envs.truncated[env] = outcome[TRUNCATED] != 0 or tallies[env, LENGTH] >= envs.time_limit
        if envs.terminated[env] or envs.truncated[env]:
            _end_episode(envs, env)
            if not begin_episode(envs, env):
                return env
        else:
            _read_mask(envs, env)
    return NO_FAULT
