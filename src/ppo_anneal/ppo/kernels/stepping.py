"""Step the copies of any `CompiledEnv`, whose own code is a C function that `compiled_envs` makes.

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


class EnvCopies(NamedTuple):
    function: int  # its address
    addresses: Array  # [num_envs, ...]: where it finds that copy's state, and these buffers
    action: Array  # [columns]
    whole_action: Array  # the same memory as integers, or empty if the action has a Box
    outcome: Array
    legal: Array  # [operations, choices]: what `mask_actions` fills, or empty
    decoding: Array  # [columns] of DECODING
    choice_outputs: Array  # [choices]: each one's place among the policy's outputs
    mask_features: Array  # [entries, 3]: a feature that, at 0, forbids an (operation, output)
    time_limit: int
    keys: Array  # each copy's stream of episodes
    episodes: Array  # the number of each copy's current episode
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
    """The C function at that address. It returns 0 if the environment raised an error."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data = context.make_array(signature.args[2])(context, builder, arguments[2]).data
        kind = ir.FunctionType(ir.IntType(64), [ir.IntType(64), data.type])
        return builder.call(builder.inttoptr(arguments[0], kind.as_pointer()), [arguments[1], data])

    return types.int64(types.int64, types.int64, addresses), emit


@inlined
def _episode_seed(key: Any, episode: int) -> int:
    """As `random_streams.episode_seed`."""
    bits = key + uint64(episode + 1) * uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ bits >> uint64(30)) * uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ bits >> uint64(27)) * uint64(0x94D049BB133111EB)
    return np.int64((bits ^ bits >> uint64(31)) >> uint64(34) << uint64(1) | key & uint64(1))  # type: ignore[return-value]


@inlined
def _run(copies: EnvCopies, env: int, method: int) -> bool:
    """Whether it raised no error, and gave a finite observation."""
    if not _call(copies.function, method, copies.addresses[env]):
        return False
    finite = True
    for j in range(copies.observations.shape[1]):
        finite &= math.isfinite(copies.observations[env, j])
    return finite


@inlined
def _read_mask(copies: EnvCopies, env: int) -> None:
    masks, entries = copies.action_masks, copies.mask_features
    for entry in range(len(entries)):
        masks[env, entries[entry, 1], entries[entry, 2]] = True
    for operation in range(len(copies.legal)):
        for choice in range(copies.legal.shape[1]):
            masks[env, operation, copies.choice_outputs[choice]] = copies.legal[operation, choice]
    for entry in range(len(entries)):
        if not copies.observations[env, entries[entry, 0]]:
            masks[env, entries[entry, 1], entries[entry, 2]] = False


@inlined
def _decode(copies: EnvCopies, actions: Array, env: int) -> None:
    for column in range(len(copies.decoding)):
        rule = copies.decoding[column]
        value = actions[env, column] * rule.scale + rule.offset
        if rule.is_whole:
            value = np.rint(value)
        value = min(max(value, rule.low), rule.high)
        if len(copies.whole_action):
            copies.whole_action[column] = value
        else:
            copies.action[column] = np.float32(value) if rule.is_single else value


@entry_point
def begin_episode(copies: EnvCopies, env: int) -> bool:
    """Whether all went well."""
    for j in range(copies.tallies.shape[1]):
        copies.tallies[env, j] = 0
    seed_generator(copies.generators[env], _episode_seed(copies.keys[env], copies.episodes[env]))
    if not _run(copies, env, BEGIN):
        return False
    _read_mask(copies, env)
    return True


@kernel
def _end_episode(copies: EnvCopies, env: int) -> None:
    row = copies.ended_count[0]
    copies.ended_count[0], copies.ended_envs[row] = row + 1, env
    for j in range(copies.tallies.shape[1]):
        copies.ended_tallies[row, j] = copies.tallies[env, j]
    for j in range(copies.observations.shape[1]):
        copies.final_obs[env, j] = copies.observations[env, j]
    copies.episodes[env] += 1


@entry_point
def step(copies: EnvCopies, actions: Array, live: Array) -> int:
    """As `VecEnv.step`. It returns the copy that failed, or NO_FAULT."""
    outcome, tallies = copies.outcome, copies.tallies
    for env in range(len(live)):
        copies.terminated[env] = copies.truncated[env] = False
        if not live[env]:
            continue
        _decode(copies, actions, env)
        if not _run(copies, env, ADVANCE) or not math.isfinite(outcome[REWARD]):
            return env
        copies.rewards[env] = outcome[REWARD]
        tallies[env, RETURN] += outcome[REWARD]
        tallies[env, LENGTH] += 1
        for key in range(len(outcome) - INFO):
            tallies[env, METRICS + 2 * key] += outcome[INFO + key]
            tallies[env, METRICS + 2 * key + 1] = outcome[INFO + key]
        copies.terminated[env] = outcome[TERMINATED] != 0
        copies.truncated[env] = outcome[TRUNCATED] != 0 or tallies[env, LENGTH] >= copies.time_limit
        if copies.terminated[env] or copies.truncated[env]:
            _end_episode(copies, env)
            if not begin_episode(copies, env):
                return env
        else:
            _read_mask(copies, env)
    return NO_FAULT
