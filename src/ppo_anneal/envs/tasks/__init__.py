"""Built-in tasks, and the compiled twins of Gymnasium's classic ones."""

from gymnasium.envs.registration import EnvSpec

from ppo_anneal.config.ppo import Env
from ppo_anneal.envs.compiled_env import CompiledEnv
from ppo_anneal.envs.make_env import Source
from ppo_anneal.envs.tasks import classic

# By entry point, so that an id which was registered again keeps the user's physics.
TWINS: dict[str, type[CompiledEnv]] = {
    "gymnasium.envs.classic_control.acrobot:AcrobotEnv": classic.Acrobot,
    "gymnasium.envs.classic_control.cartpole:CartPoleEnv": classic.CartPole,
    "gymnasium.envs.classic_control.mountain_car:MountainCarEnv": classic.MountainCar,
    "gymnasium.envs.classic_control.pendulum:PendulumEnv": classic.Pendulum,
    f"{__name__}.hidden_velocity:HiddenVelocityCartPoleEnv": classic.HiddenVelocityCartPole,
}


def compiled_twin(config: Env, source: Source) -> CompiledEnv | None:
    """Return our `CompiledEnv` that behaves like this environment, if there is one."""
    if not isinstance(source, EnvSpec) or not isinstance(source.entry_point, str):
        return None
    changes = (
        *(source.kwargs, source.additional_wrappers),
        *(config.kwargs, config.wrappers, config.train_wrappers, config.metrics, config.vector),
    )
    if source.entry_point not in TWINS or any(changes):
        return None
    twin = TWINS[source.entry_point]()
    return twin if set(config.curriculum) <= set(vars(twin)) else None
