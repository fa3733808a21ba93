"""What the vector environments of other packages do differently from Gymnasium's own.

They are recognised by the modules of their classes, so that none has to be installed.
"""

import warnings
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv, VectorWrapper
from gymnasium.vector.utils import batch_space, iterate

from ppo_anneal.errors import InputError

CLIP_IN_TRAINING = (
    "To learn from clipped rewards and still score the game's own, add env.train_wrappers: [{name:"
    " 'gymnasium.wrappers.vector:ClipReward', kwargs: {min_reward: -1, max_reward: 1}}]"
)


def is_from(package: str, env: Any) -> bool:
    return any(kind.__module__.partition(".")[0] == package for kind in type(env).__mro__)


def as_gymnasium(env: Any) -> Any:
    """Give what a user's function made Gymnasium's conventions. Most need no change."""
    if is_from("stable_baselines3", env) and hasattr(env, "step_async"):
        raise InputError(
            "the function returned a Stable-Baselines3 VecEnv. Return one of the Gymnasium"
            " environments inside it, as in `lambda: gymnasium.make(...)`: env.num_envs makes the"
            " copies, and the normalize settings replace VecNormalize. With SuperSuit, pass"
            " base_class='gymnasium'"
        )
    if is_from("envpool", getattr(env, "unwrapped", env)):
        warnings.filterwarnings("ignore", "EnvPool seeds are fixed")  # the probe sees to that
    if is_from("supersuit", env) and isinstance(env, VectorEnv):
        return SuperSuitAdapter(env)
    return env


def merged_infos(env: VectorEnv, infos: Any) -> Any:
    """Turn a list with one info for each environment into Gymnasium's dict of arrays."""
    if not isinstance(infos, list | tuple) or len(infos) != env.num_envs:
        return infos
    merged: dict[str, Any] = {}
    for index, info in enumerate(infos):
        merged = env._add_info(merged, info, index)
    return merged


class SuperSuitAdapter(VectorWrapper):
    """SuperSuit's spaces are not batched, and it resets in the same step without saying so."""

    def __init__(self, env: VectorEnv) -> None:
        super().__init__(env)
        self.single_observation_space = env.observation_space
        self.single_action_space = env.action_space
        self.observation_space = batch_space(env.observation_space, env.num_envs)
        self.action_space = batch_space(env.action_space, env.num_envs)
        self.metadata = {**env.metadata, "autoreset_mode": AutoresetMode.SAME_STEP}

    def reset(self, *, seed: Any = None, options: Any = None) -> Any:
        observations, infos = self.env.reset(seed=seed, options=options)
        return observations, merged_infos(self, infos)

    def step(self, actions: Any) -> Any:
        infos: Any
        observations, rewards, terminated, truncated, infos = self.env.step(actions)
        terminated, truncated = np.asarray(terminated, bool), np.asarray(truncated, bool)
        infos = [dict(info) for info in infos]
        for index, observation in enumerate(iterate(self.observation_space, observations)):
            if terminated[index] or truncated[index]:
                # An agent that leaves before the game ends has no terminal observation.
                infos[index]["final_obs"] = infos[index].pop("terminal_observation", observation)
        return observations, rewards, terminated, truncated, merged_infos(self, infos)

    def close(self, **kwargs: Any) -> None:
        self.env.close()


def score_remarks(env: VectorEnv) -> list[str]:
    """Say where a package's own options make the scores differ from the game's.

    An option that the user did not choose is refused.
    """
    base: Any = env.unwrapped
    if is_from("envpool", base):
        options, clipping = base.config, "reward_clip"
    elif is_from("ale_py", base) and base.spec is None:  # it keeps no record of its arguments
        return [
            "unless it was made with reward_clipping=False, it clips rewards, and no score is the"
            " game's. Make it with gymnasium.make_vec to have that checked"
        ]
    elif is_from("ale_py", base):
        options, clipping = base.spec.kwargs, "reward_clipping"
        if clipping not in options:
            raise InputError(
                "ale-py's vector environment clips rewards to ±1 by default, so no score would be"
                " the game's. Pass reward_clipping=False, as in env.kwargs: {reward_clipping:"
                f" false}}. {CLIP_IN_TRAINING}"
            )
    else:
        return []
    if options.get("batch_size", 0) not in (0, env.num_envs):
        raise InputError("it steps only some of its copies at a time: leave out its batch_size")
    remarks = []
    if options.get(clipping):
        remarks.append(
            f"its scores are sums of clipped rewards: pass {clipping}=False. {CLIP_IN_TRAINING}"
        )
    if options.get("episodic_life"):
        remarks.append("its scores are those of single lives: pass episodic_life=False")
    return remarks
