"""The reference's formulas, on numbers that can be checked by hand."""

import math
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st

from ppo_anneal.config.ppo import PPO
from ppo_anneal.envs.actions import ActionCodec
from ppo_anneal.ppo.batch import Batch, Hyperparameters, entropy_weights
from ppo_anneal.ppo.kernels import ppo as compiled
from ppo_anneal.ppo.normalizers import RunningMeanStd
from ppo_anneal.ppo.torch import ppo
from ppo_anneal.ppo.torch.distributions import evaluate_actions

HEADS = ActionCodec(spaces.Discrete(4)).heads


class Fixed(SimpleNamespace):
    """Stands in for a network, with the outputs that it is given."""

    heads, clips_per_head = HEADS, False

    def replay(self, _):
        return self.logits, self.value


SETTINGS = PPO(value_clip=10, entropy_coef=0.05)


def terms_for(value=0.0, **fields):
    """The loss of one sample under a uniform policy, and the network's outputs."""
    network = Fixed(
        logits=torch.zeros(1, 1, 4, requires_grad=True),
        value=torch.full((1, 1), float(value), requires_grad=True),
    )
    given = dict.fromkeys(Batch._fields, 0.0) | {"head_mask": 1.0} | fields
    batch = {name: torch.full((1, 1, 1), float(each)) for name, each in given.items()}
    batch |= {name: batch[name][0] for name in ("old_values", "advantages", "returns")}
    batch["action_masks"] = torch.ones(1, 1, 4, dtype=torch.bool)
    hp = Hyperparameters.of(SETTINGS, value_clip=0.2, value_coef=1)
    return ppo.ppo_loss(network, Batch(**batch), hp), network


@pytest.mark.parametrize(
    ("old", "new", "target", "loss", "gradient"),
    [(0, 1, 2, 3.24, 0), (0, 0, 100, 10_000, -200), (0, 1, -1, 4, 4)],
)
def test_clipped_value_loss(old, new, target, loss, gradient):
    terms, network = terms_for(new, old_values=old, returns=target)
    terms.critic_loss.backward()
    assert (terms.critic_loss.item(), network.value.grad.item()) == pytest.approx((loss, gradient))


@pytest.mark.parametrize(
    ("ratio", "advantage", "loss", "moves", "kl"),
    [
        (2, 1, -1.2, False, 0.3069),
        (2, -1, 2, True, 0.3069),
        (0.5, 1, -0.5, True, 0.1931),
        (0.5, -1, 0.8, False, 0.1931),
    ],
)
def test_clipped_surrogate_and_approximate_kl(ratio, advantage, loss, moves, kl):
    terms, network = terms_for(old_log_probs=math.log(0.25 / ratio), advantages=advantage)
    terms.policy_loss.backward()
    assert (terms.policy_loss.item(), terms.approx_kl) == pytest.approx((loss, kl), abs=1e-4)
    assert network.logits.grad.any() == moves


def test_masked_entropy_and_its_gradient():
    logits, legal = torch.zeros(4, requires_grad=True), torch.tensor([True, False, True, False])
    log_prob, entropy = evaluate_actions(HEADS, logits, legal, torch.zeros(1))
    (log_prob + entropy).backward()
    assert entropy.item() == pytest.approx(0.6931, abs=1e-4)
    assert logits.grad.tolist() == pytest.approx([0.5, 0, -0.5, 0])


def test_a_gaussian_is_torchs():
    heads = ActionCodec(spaces.Box(-1, 1, (2,))).heads
    outputs, action = torch.tensor([0.3, -1, 0.5, -0.7]), torch.tensor([2.0, 0.1])
    normal = torch.distributions.Normal(outputs[:2], outputs[2:].exp())
    ours = torch.cat(evaluate_actions(heads, outputs, None, action))
    torch.testing.assert_close(
        ours, torch.stack([normal.log_prob(action), normal.entropy()]).sum(1)
    )


def test_entropy_is_normalised_by_the_legal_choices():
    legal = np.array([[1, 0, 1, 0], [1, 1, 1, 1], [0, 0, 1, 0]], bool)
    settings = PPO(normalize_entropy=True, entropy_weights={"action": 2})
    weights = entropy_weights(HEADS, settings, np.ones((3, 1), bool), legal)
    assert weights.ravel().tolist() == pytest.approx([2 / math.log(2), 2 / math.log(4), 0])


@given(st.integers(0, 2**32), st.integers(1, 20), st.floats(0, 1), st.floats(0, 1))
def test_gae_is_the_naive_sum_on_both_backends(seed, steps, gamma, gae_lambda):
    generator = np.random.default_rng(seed)
    rewards, values, next_values = generator.normal(size=(3, steps, 3))
    terminated, truncated = generator.random((2, steps, 3)) < 0.2
    done, expected = terminated | truncated, np.zeros((steps, 3))
    for first, copy in np.ndindex(steps, 3):
        for t in range(first, steps):
            following = 0 if terminated[t, copy] else next_values[t, copy]
            error = rewards[t, copy] + gamma * following - values[t, copy]
            expected[first, copy] += (gamma * gae_lambda) ** (t - first) * error
            if done[t, copy]:
                break
    arguments = rewards, values, next_values * ~terminated, done, gamma, gae_lambda
    reference, ours = ppo.gae(*arguments), np.empty_like(rewards)
    compiled.gae(*arguments, ours)
    np.testing.assert_allclose([reference, ours], [expected] * 2, atol=1e-9)


@given(st.integers(0, 2**32), st.integers(1, 29))
def test_running_moments_are_the_whole_samples(seed, cut):
    samples, moments = np.random.default_rng(seed).normal(5, 3, (30, 4)), RunningMeanStd(4)
    moments.update(samples[:cut])
    moments.update(samples[cut:])
    np.testing.assert_allclose(moments.mean[0], samples.mean(0))
    np.testing.assert_allclose(moments.std[0], samples.std(0))
