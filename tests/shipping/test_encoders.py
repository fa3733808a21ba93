"""Encoders: the built-in CNN, Stable-Baselines3's extractors, and the user's own."""

from pathlib import Path

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.wrappers import TransformObservation
from projects import TINY, write_params
from stable_baselines3.common.preprocessing import preprocess_obs
from stable_baselines3.common.torch_layers import CombinedExtractor
from toy_encoders import Noisy, Recurrent
from toy_envs import Pictures
from training import (
    SMALL,
    advance,
    checkpoint_of,
    column,
    config_of,
    evaluate,
    start,
    toy,
    train,
    weights,
)

import ppo_anneal
from ppo_anneal import InputError, load_policy
from ppo_anneal.ppo.checkpoint import decode, encode

CNN = {"network.encoder": "cnn"}
NOISY = {"network.encoder": "toy_encoders:Noisy"}


@pytest.mark.parametrize(
    ("shape", "in_dict"),
    [
        ([7, 7, 3], False),
        ([2, 5, 6], True),
        ([5, 5], False),
        ([84, 84, 4], True),
        ([4, 84, 84], False),
        ([2, 36, 36, 3], True),
        ([36, 36], False),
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
    rollout = trainer.collector.rollout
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


@pytest.mark.parametrize("shape", [[2, 36, 36, 3], [2, 3, 36, 36], [36, 36], [36, 36, 3]], ids=str)
def test_every_kind_of_camera_reaches_convolutions_between_0_and_1(shape):
    trainer = start(config_of(toy("Pictures", shape=shape, in_dict=True), CNN))
    (convolution, *_), seen = trainer.backend.network.policy.encoder.parts[0].layers, []
    convolution.register_forward_pre_hook(lambda _, inputs: seen.extend(inputs))
    advance(trainer, 1)
    assert seen[0].shape[1:] == (np.prod(shape) // 36**2, 36, 36)
    assert 0.5 <= seen[0].max() <= 1


@pytest.mark.parametrize("shape", [[2, 36, 36, 3], [36, 36]], ids=str)
def test_a_cnn_of_format_2_takes_its_pictures_as_it_did(shape, in_process):
    env = {"shape": shape, "in_dict": True}
    observations = [Pictures(**env).reset(seed=seed)[0] for seed in range(2)]
    if len(shape) == 4:  # a cnn needed one part to convolve
        observations = [each | {"map": np.zeros((3, 3))} for each in observations]

    def make():
        made = Pictures(**env)
        if len(shape) == 4:
            space = spaces.Dict({**made.observation_space, "map": spaces.Box(0, 1, (3, 3))})
            return TransformObservation(made, lambda seen: seen | {"map": np.zeros((3, 3))}, space)
        return made

    raw = {"network.encoder": {"name": "cnn", "kwargs": {"raw_pictures": True}}}
    Path("raw.pt").write_bytes(checkpoint_of(start(config_of(raw), source=make)))
    old = decode(Path("raw.pt").read_bytes(), "") | {"version": 2}
    old["settings"]["network"]["encoder"]["kwargs"] = {}
    Path("old.pt").write_bytes(encode(old))

    def outputs(path):
        policy = load_policy(path)
        flat = np.stack([policy._interface.observations.flatten(each) for each in observations])
        return policy._backend.predict(flat, np.zeros((2, 0), np.float32))[0]

    assert np.array_equal(outputs("old.pt"), outputs("raw.pt"))

    start_from_it = {"pretrain": {"method": "checkpoint", "checkpoint": "old.pt"}, "seeds": 1}
    ppo_anneal.train(make, SMALL | CNN | start_from_it, out="tuned")
    assert np.array_equal(outputs("tuned/models/pretrained/seed_0.pt"), outputs("raw.pt"))


def test_dropout_and_batch_norm_leave_the_ratio_at_1():
    trainer = start(config_of(NOISY, {"ppo.policy_lr": 0}))
    assert max(column(advance(trainer), "train/approx_kl")) < 1e-10
    assert "dropout is off" in trainer.notes[0]


@pytest.mark.parametrize("how", ["requires_grad", "eval"])
def test_a_frozen_part_keeps_its_statistics(how):
    encoder = {"name": "toy_encoders:Noisy", "kwargs": {"frozen_by": how}}
    _, checkpoint = train(config_of({"network.encoder": encoder}))
    assert not decode(checkpoint, "")["buffers"]["policy.encoder.layers.1.running_mean"].any()


@pytest.mark.parametrize("shared", [False, True])
def test_a_recurrent_layer_is_in_the_mode_that_cudnn_differentiates(shared, monkeypatch):
    monkeypatch.setattr(Recurrent, "modes_seen", set())
    settings = {"network.encoder": "toy_encoders:Recurrent", "network.shared": shared}
    train(config_of(settings, {"pretrain.episodes": 2}), phase="pretrain")
    assert Recurrent.modes_seen == {True}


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


def test_editing_an_encoder_retrains(here, capsys, monkeypatch, tmp_path_factory):
    module = tmp_path_factory.mktemp("outside") / "my_networks.py"
    monkeypatch.syspath_prepend(module.parent)
    trained = []
    for edit in ("", "# a comment", "Mine.edited = True"):
        module.write_text(f"import toy_encoders\nclass Mine(toy_encoders.Noisy): pass\n{edit}")
        ppo_anneal.train("CartPole-v1", TINY | {"network.encoder": "my_networks:Mine", "seeds": 1})
        trained.append("reused" not in capsys.readouterr().out)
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
