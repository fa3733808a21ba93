import math

import numpy as np
import pytest
import torch
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st

from ppo_anneal.envs.actions import ActionCodec
from ppo_anneal.learning.advantages import generalized_advantages
from ppo_anneal.learning.coefficients import Coefficients
from ppo_anneal.learning.losses import approx_kl, ppo_gradients, ppo_loss
from ppo_anneal.learning.normalizers import Moments
from ppo_anneal.learning.samples import Samples, entropy_weights
from ppo_anneal.networks.distributions import score
from ppo_anneal.settings.run import PPO

HEADS = ActionCodec(spaces.Discrete(4)).heads


def cell(value):
    return torch.full((1, 1, 1), float(value))


@pytest.mark.parametrize(
    ("old", "new", "target", "loss", "gradient"),
    [(0, 1, 2, 3.24, 0), (0, 0, 100, 10_000, -200), (0, 1, -1, 4, 4)],
)
def test_clipped_value_loss(old, new, target, loss, gradient):
    zero, one = cell(0), cell(1)
    samples = Samples(zero, zero, zero, None, None, one, one, zero, cell(old), zero, cell(target))
    coefficients = Coefficients(one, cell(0.2), zero, zero, zero, cell(0.2))
    now, _, d_values = ppo_gradients(
        HEADS, torch.zeros(1, 4, 1), cell(new), samples, coefficients, False
    )
    assert ppo_loss(now, samples, coefficients, False).value.item() == pytest.approx(loss)
    assert d_values.item() == pytest.approx(gradient)


def test_approximate_kl():
    assert approx_kl(torch.tensor([0.5, 2]).log()).tolist() == pytest.approx(
        [0.1931, 0.3069], abs=1e-4
    )


def test_masked_entropy_and_its_gradient():
    legal = torch.tensor([True, False, True, False]).view(1, 4, 1)
    scores = score(HEADS, torch.zeros(1, 4, 1), legal, cell(0))
    assert scores.entropies.item() == pytest.approx(0.6931, abs=1e-4)
    assert scores.backward(cell(1), cell(1)).ravel().tolist() == pytest.approx([0.5, 0, -0.5, 0])


def test_entropy_is_normalised_by_the_legal_choices():
    legal = np.array([[1, 0, 1, 0], [1, 1, 1, 1], [0, 0, 1, 0]], bool)
    settings = PPO(normalize_entropy=True, entropy_weights={"action": 2})
    weights = entropy_weights(HEADS, settings, np.ones((3, 1), bool), legal)
    assert weights.ravel().tolist() == pytest.approx([2 / math.log(2), 2 / math.log(4), 0])


@pytest.mark.parametrize(("terminated", "target"), [(False, 10.9), (True, 1)])
def test_targets_at_an_episodes_end(terminated, target):
    rewards, values = np.array([1.0, 1000]), np.array([3.0, -50, 7])
    advantages = generalized_advantages(
        rewards,
        values,
        np.array([10.0, 0]),
        np.array([terminated, False]),
        np.array([True, False]),
        0.99,
        0.95,
    )
    assert advantages[0] + values[0] == pytest.approx(target)


@given(st.integers(0, 2**32), st.integers(1, 20), st.floats(0, 1), st.floats(0, 1))
def test_gae_is_the_naive_sum(seed, steps, gamma, gae_lambda):
    generator = np.random.default_rng(seed)
    rewards, reached = generator.normal(size=(2, steps, 3))
    values = generator.normal(size=(steps + 1, 3))
    terminated, truncated = generator.random((2, steps, 3)) < 0.2
    expected = np.zeros((steps, 3))
    for first, copy in np.ndindex(steps, 3):
        for t in range(first, steps):
            following = (
                0
                if terminated[t, copy]
                else reached[t, copy]
                if truncated[t, copy]
                else values[t + 1, copy]
            )
            error = rewards[t, copy] + gamma * following - values[t, copy]
            expected[first, copy] += (gamma * gae_lambda) ** (t - first) * error
            if terminated[t, copy] or truncated[t, copy]:
                break
    ours = generalized_advantages(
        rewards, values, reached, terminated, terminated | truncated, gamma, gae_lambda
    )
    np.testing.assert_allclose(ours, expected, atol=1e-9)


@given(st.integers(0, 2**32), st.integers(1, 29))
def test_running_moments_are_the_whole_samples(seed, cut):
    samples, moments = np.random.default_rng(seed).normal(5, 3, (2, 30, 4)), Moments(2, 4)
    moments.update(samples[:, :cut])
    moments.update(samples[:, cut:])
    np.testing.assert_allclose(moments.mean[:, 0], samples.mean(1))
    np.testing.assert_allclose(moments.std[:, 0], samples.std(1))
