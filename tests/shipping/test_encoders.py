"""Encoders: the built-in CNN, Stable-Baselines3's extractors, and the user's own."""

from pathlib import Path

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from learners import advance, checkpoint_of, column, config_of, evaluate, start, toy, train, weights
from projects import TINY, write_params
from stable_baselines3.common.preprocessing import preprocess_obs
from stable_baselines3.common.torch_layers import CombinedExtractor
from toy_encoders import Noisy
from toy_envs import Pictures

import ppo_anneal
from ppo_anneal import InputError, load_policy
from ppo_anneal.ppo.checkpoint import decode

NOISY = {"network.encoder": "toy_encoders:Noisy"}


@pytest.mark.parametrize(
    ("shape", "in_dict"),
    [
        ([7, 7, 3], False),
        ([2, 5, 6], True),
        ([5, 5], False),
        ([84, 84, 4], True),
        ([4, 84, 84], False),
    ],
    ids=str,
)
def test_the_cnn_learns_where_the_bright_patch_is(shape, in_dict):
    settings = {"network": {"encoder": "cnn", "shared": True, "hidden": []}, "ppo.gamma": 0}
    settings |= {"ppo.total_steps": 256, "ppo.minibatch_size": 16, "evaluate.episodes": 12}
    config = config_of(
        toy("Pictures", shape=shape, in_dict=in_dict), settings, {"ppo.policy_lr": 1e-3}
    )
    trainer = start(config)
    advance(trainer)
    rollout = trainer.learner.rollout
    assert (rollout.pixels.dtype, rollout.pixels.shape[2]) == (np.uint8, np.prod(shape))
    assert rollout.observations.shape[2] == 3 * in_dict
    assert set(column(evaluate(config, checkpoint_of(trainer)), "return")) == {1}


def test_a_stable_baselines3_extractor_gets_what_it_gets_there(here):
    encoder = {"name": "stable_baselines3.common.torch_layers:CombinedExtractor"}
    encoder["kwargs"] = {"cnn_output_dim": 8}
    env = {"shape": [40, 40, 3], "in_dict": True}
    config = config_of(toy("Pictures", **env), {"network.encoder": encoder, "network.lstm": 4})
    fresh, (_, checkpoint) = checkpoint_of(start(config)), train(config)
    assert not np.array_equal(*(weights(each, "policy.encoder") for each in (fresh, checkpoint)))
    Path("a.pt").write_bytes(checkpoint)
    policy, seen = load_policy("a.pt", encoder=CombinedExtractor), []
    policy._backend.network.policy.encoder.register_forward_pre_hook(lambda _, x: seen.extend(x))
    observation, _ = Pictures(**env).reset(seed=0)
    policy.act(observation)
    space = spaces.Dict(picture=spaces.Box(0, 255, (3, 40, 40), np.uint8), mode=spaces.Discrete(3))
    theirs = observation | {"picture": observation["picture"].transpose(2, 0, 1)}
    expected = preprocess_obs({k: torch.tensor(np.array([v])) for k, v in theirs.items()}, space)
    torch.testing.assert_close(seen[0], expected)


def test_dropout_and_buffers_resume_exactly_and_pair_across_arms():
    config = config_of(NOISY, {"env.normalize_observations": True})
    torch.manual_seed(1)
    rows, whole = train(config)
    assert decode(whole, "")["buffers"]["policy.encoder.layers.1.running_mean"].any()
    torch.manual_seed(2)
    trainer = start(config)
    early = advance(trainer, 2)
    resumed = start(config, saved=trainer.blobs())
    assert (early + advance(resumed), checkpoint_of(resumed)) == (rows, whole)
    assert evaluate(config, whole) == evaluate(config, whole)

    other_arm = config.with_settings({"ppo.entropy_coef": 0, "network.hidden": [3]})
    first, paired, other_seed = (
        weights(checkpoint_of(start(each, seed)), "policy.encoder")
        for each, seed in ((config, 0), (other_arm, 0), (config, 1))
    )
    assert np.array_equal(first, paired)
    assert not np.array_equal(first, other_seed)


def test_a_checkpoint_never_chooses_code_to_import(cli, here):
    write_params(here, NOISY)
    cli("train --out a")
    path = "a/models/ppo/seed_0.pt"
    with pytest.raises(InputError, match="never chooses code to import"):
        load_policy(path)
    assert load_policy(path, gymnasium.make("CartPole-v1"), Noisy).act(np.zeros(4)) in (0, 1)
    assert "Mean return" in cli(f"play {path}")
    Path("params.yaml").unlink()
    assert "-S network.encoder=module:Class" in cli(f"play {path}", code=2)
    assert "Mean return" in cli(f"play {path} -S network.encoder=toy_encoders:Noisy")


def test_editing_an_encoder_retrains(work, monkeypatch, tmp_path_factory):
    module = tmp_path_factory.mktemp("outside") / "my_networks.py"
    monkeypatch.syspath_prepend(module.parent)
    trained = []
    for comment in ("", "", "# an edit"):
        module.write_text(f"import toy_encoders\nclass Mine(toy_encoders.Noisy): pass\n{comment}")
        ppo_anneal.train("CartPole-v1", TINY | {"network.encoder": "my_networks:Mine", "seeds": 1})
        trained.append(bool(work()))
    assert trained == [True, False, True]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"network.encoder": "torch.nn:Identity"}, "with the attribute features_dim"),
        (
            {"network.encoder": {"name": "toy_encoders:Noisy", "kwargs": {"claims": 9}}},
            "features_dim is 9",
        ),
        ({"network.encoder": "toy_encoders:Nope"}, "neither cnn nor a module:Class"),
        (NOISY | {"compute.backend": "compiled"}, "cannot run a network.encoder"),
    ],
)
def test_an_encoder_that_cannot_serve_is_named(settings, message, in_process):
    with pytest.raises(InputError, match=message):
        ppo_anneal.train("CartPole-v1", TINY | settings)
