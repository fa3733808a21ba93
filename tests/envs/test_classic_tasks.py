"""The tasks that the compiled rollout steps itself, against Gymnasium's."""

import gymnasium
import numpy as np
import pytest
from gymnasium.envs.classic_control import CartPoleEnv
from training import column, config_of, evaluate, start, train

from ppo_anneal.config.ppo import Env
from ppo_anneal.envs.make_env import find_spec
from ppo_anneal.envs.random_streams import environment_keys, episode_seed
from ppo_anneal.envs.tasks import compiled_twin
from ppo_anneal.ppo.compiled_envs.vec_env import CompiledVecEnv

TASKS = ["CartPole-v1", "CartPole-v0", "ppo_anneal/HiddenVelocityCartPole-v1"]
TASKS += ["Pendulum-v1", "MountainCar-v0", "Acrobot-v1"]
pytestmark = pytest.mark.filterwarnings("ignore:.*out of date")


def pumping(env_id, state, generator):
    """Mostly random, but often enough energetic to reach goals, walls and speed limits."""
    if env_id == "Pendulum-v1":
        return 3 * np.sign(state[1]) if generator.random() < 0.8 else generator.normal()
    if "CartPole" in env_id:
        return generator.integers(2)
    return 1 + np.sign(state[-1]) if generator.random() < 0.85 else generator.integers(3)


@pytest.mark.parametrize("scale", [1.0, 1.1], ids=["plain", "curriculum"])
@pytest.mark.parametrize("env_id", TASKS)
def test_step_for_step_like_gymnasium(env_id, scale):
    env, ours = gymnasium.make(env_id), start(config_of({"env.id": env_id, "env.num_envs": 1})).envs
    assert isinstance(ours, CompiledVecEnv)
    constants = set(vars(ours.env)) - {"state"}
    attributes = {name: scale * getattr(env.unwrapped, name) for name in constants}
    vars(env.unwrapped).update(attributes)
    ours.set_attributes(attributes if scale != 1 else {})
    ours.reset([8])
    observation, _ = env.reset(seed=episode_seed(8, 0))
    generator, state = np.random.default_rng(0), ours.states.records["state"][0]
    seen = []
    for _ in range(1200):
        seen.append((ours.observations[0].copy(), observation))
        # Rounding grows in a chaotic system, so each step starts from the same state.
        env.unwrapped.state = state.copy()
        action = np.float32([[pumping(env_id, state, generator)]])
        observation, reward, *ending, _ = env.step(ours.interface.actions.decode(action)[0])
        ours.step(action)
        assert ours.rewards[0] == pytest.approx(reward, abs=1e-6)
        assert [ours.terminated[0], ours.truncated[0]] == ending
        if any(ending):
            seen.append((ours.final_obs[0].copy(), observation))
            observation, _ = env.reset(seed=episode_seed(8, len(ours.finished)))
    np.testing.assert_allclose(*zip(*seen, strict=True), atol=1e-6)
    assert len(ours.finished) >= 3


def test_a_no_op_kwarg_keeps_the_start_states_and_the_evaluation_episodes():
    ours, theirs = config_of(), config_of({"env.kwargs.sutton_barto_reward": False})
    assert not isinstance(start(theirs).envs, CompiledVecEnv)
    (rows, checkpoint), (same_rows, _) = train(ours), train(theirs)
    assert column(rows, "train/episode_return") == column(same_rows, "train/episode_return")
    assert evaluate(ours, checkpoint) == evaluate(theirs, checkpoint)


@pytest.mark.parametrize(
    "change",
    [
        {"kwargs": {"sutton_barto_reward": True}},
        {"wrappers": ["gymnasium.wrappers:TimeAwareObservation"]},
        {"train_wrappers": ["gymnasium.wrappers:NormalizeReward"]},
        {"curriculum": {"masspole": {"start": 1, "final": 2}}},
    ],
    ids=lambda change: next(iter(change)),
)
def test_a_changed_environment_is_stepped_in_python(change):
    spec = find_spec("CartPole-v1")
    assert compiled_twin(Env(), spec)
    assert not compiled_twin(Env(**change), spec)


class Generous(CartPoleEnv):
    def step(self, action):
        observation, reward, *rest = super().step(action)
        return observation, 7 * reward, *rest


@pytest.mark.filterwarnings("ignore:.*Overriding")
def test_an_id_that_was_registered_again_keeps_the_users_physics(monkeypatch):
    monkeypatch.setitem(gymnasium.registry, "CartPole-v1", gymnasium.spec("CartPole-v1"))
    gymnasium.register("CartPole-v1", Generous, max_episode_steps=5)
    rows, _ = train(config_of(), source=find_spec("CartPole-v1"))
    assert set(column(rows, "train/episode_return")) == {35}


def test_seeds_share_no_stream_with_each_other_or_with_evaluation():
    def seeds(purpose):
        keys = [key for seed in (0, 1) for key in environment_keys(seed, purpose, 4)]
        return np.array([episode_seed(key, episode) for key in keys for episode in range(100)])

    training, evaluation = seeds("train"), seeds("evaluate")
    assert len(np.unique(training)) == training.size == 800
    assert (np.r_[training, seeds("validate")] % 2 == 0).all()
    assert (evaluation % 2 == 1).all()
