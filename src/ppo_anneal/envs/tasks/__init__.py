"""Built-in tasks, and the classic ones of Gymnasium that the compiled backend steps itself."""

from math import pi
from typing import NamedTuple

from gymnasium.envs.registration import EnvSpec

from ppo_anneal.config.ppo import Env
from ppo_anneal.envs.make_env import Source


class ClassicTask(NamedTuple):
    name: str
    start: tuple[tuple[float, float], ...]  # each state variable's range after a reset
    attributes: dict[str, float]  # those that a curriculum can move, with Gymnasium's values


_CARTPOLE = (
    ((-0.05, 0.05),) * 4,
    {
        "gravity": 9.8,
        "length": 0.5,
        "force_mag": 10.0,
        "x_threshold": 2.4,
        "theta_threshold_radians": 12 * 2 * pi / 360,
    },
)
_CONTROL = "gymnasium.envs.classic_control"

# By entry point, so that an id which was registered again keeps the user's physics.
CLASSIC = {
    f"{_CONTROL}.cartpole:CartPoleEnv": ClassicTask("cartpole", *_CARTPOLE),
    f"{__name__}.hidden_velocity:HiddenVelocityCartPoleEnv": ClassicTask(
        "hidden_velocity", *_CARTPOLE
    ),
    f"{_CONTROL}.pendulum:PendulumEnv": ClassicTask(
        "pendulum", ((-pi, pi), (-1.0, 1.0)), {"g": 10.0, "m": 1.0, "l": 1.0}
    ),
    f"{_CONTROL}.mountain_car:MountainCarEnv": ClassicTask(
        "mountain_car",
        ((-0.6, -0.4), (0.0, 0.0)),
        {"force": 0.001, "gravity": 0.0025, "goal_position": 0.5},
    ),
    f"{_CONTROL}.acrobot:AcrobotEnv": ClassicTask("acrobot", ((-0.1, 0.1),) * 4, {}),
}


def classic_task(config: Env, source: Source) -> ClassicTask | None:
    """The compiled task that behaves like the environment of these settings, if one does."""
    if not isinstance(source, EnvSpec) or not isinstance(source.entry_point, str):
        return None
    task = CLASSIC.get(source.entry_point)
    changed = (
        *(source.kwargs, source.additional_wrappers),
        *(config.kwargs, config.wrappers, config.train_wrappers, config.metrics, config.vector),
    )
    plain = task and not any(changed) and set(config.curriculum) <= set(task.attributes)
    return task if plain else None
