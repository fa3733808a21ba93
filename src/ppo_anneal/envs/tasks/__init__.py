"""Built-in tasks, and batched twins of Gymnasium's that step all copies in one NumPy call."""

from ppo_anneal.envs.tasks.batched import BatchedTask
from ppo_anneal.envs.tasks.classic import (
    Acrobot,
    CartPole,
    HiddenVelocityCartPole,
    MountainCar,
    Pendulum,
)

BATCHED: dict[str, type[BatchedTask]] = {
    "Acrobot-v1": Acrobot,
    "CartPole-v1": CartPole,
    "MountainCar-v0": MountainCar,
    "Pendulum-v1": Pendulum,
    "ppo_anneal/HiddenVelocityCartPole-v1": HiddenVelocityCartPole,
}
