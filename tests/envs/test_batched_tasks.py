import gymnasium
import numpy as np
import pytest

from ppo_anneal.envs.interface import Interface
from ppo_anneal.envs.making import is_batched
from ppo_anneal.envs.tasks import BATCHED
from ppo_anneal.settings.run import Env
from ppo_anneal.settings.streams import environment_keys, episode_seeds


def pumping(env_id, state, generator):
    """Mostly random, but often enough energetic to reach goals, walls and speed limits."""
    if env_id == "Pendulum-v1":
        return 3 * np.sign(state[1]) if generator.random() < 0.8 else generator.normal()
    if "CartPole" in env_id:
        return generator.integers(2)
    return 1 + np.sign(state[-1]) if generator.random() < 0.85 else generator.integers(3)


@pytest.mark.parametrize("scale", [1.0, 1.1], ids=["plain", "curriculum"])
@pytest.mark.parametrize("env_id", BATCHED)
def test_step_for_step_like_gymnasium(env_id, scale):
    env = gymnasium.make(env_id)
    twin, codec = BATCHED[env_id](env.spec.max_episode_steps), Interface.of(env).actions
    attributes = {name: scale * getattr(env.unwrapped, name) for name in twin.ATTRIBUTES}
    vars(env.unwrapped).update(attributes)
    twin.set_attributes(attributes if scale != 1 else {})
    twin.reset(environment_keys(0, "train", 1))
    env.reset(seed=0)
    generator, endings = np.random.default_rng(0), 0
    for _ in range(1200):
        # Rounding grows in a chaotic system, so each step starts from the same state.
        env.unwrapped.state = twin.variables[:, 0].copy()
        action = np.float32([[pumping(env_id, twin.variables[:, 0], generator)]])
        observation, reward, terminated, truncated, _ = env.step(codec.decode(action)[0])
        ours = twin.step(action)
        np.testing.assert_allclose(ours.reached[0], observation, atol=1e-6)
        assert ours.rewards[0] == pytest.approx(reward, abs=1e-6)
        assert (ours.terminated[0], ours.truncated[0]) == (terminated, truncated)
        if terminated or truncated:
            endings += 1
            env.reset()
    assert endings >= 3


@pytest.mark.parametrize("env_id", BATCHED)
def test_episodes_start_like_gymnasiums(env_id):
    env, twin = gymnasium.make(env_id), BATCHED[env_id](None)
    twin.reset(environment_keys(0, "train", 2000))
    theirs = np.array([env.reset(seed=seed)[0] for seed in range(2000)])
    shares = [0.01, 0.25, 0.75, 0.99]
    gap = np.quantile(twin.observations, shares, axis=0) - np.quantile(theirs, shares, axis=0)
    assert (np.abs(gap) <= 0.06 * np.ptp(theirs, axis=0)).all()


def test_a_changed_environment_has_no_twin():
    assert is_batched(Env())
    assert not is_batched(Env(kwargs={"sutton_barto_reward": True}))
    assert not is_batched(Env(wrappers=["gymnasium.wrappers:TimeAwareObservation"]))
    assert not is_batched(Env(curriculum={"masspole": {"start": 1, "final": 2}}))


def test_seeds_share_no_stream_with_each_other_or_with_evaluation():
    def seeds(purpose):
        keys = np.concatenate([environment_keys(seed, purpose, 4) for seed in (0, 1)])
        return episode_seeds(keys[:, None], np.arange(100))

    training, evaluation = seeds("train"), seeds("evaluate")
    assert len(np.unique(training)) == training.size == 800
    assert (training % 2 == 0).all()
    assert (evaluation % 2 == 1).all()
