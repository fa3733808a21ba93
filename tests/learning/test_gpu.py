"""A GPU against the same updates on a CPU. Without one, these are skipped."""

import numpy as np
import pytest
import torch
from backend_cases import CLIPPING, OPTIONS, assert_same
from projects import TINY
from training import (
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
from ppo_anneal.envs.datasets import Recording

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")

ENCODERS = {
    "pictures": toy("Pictures", shape=[4, 84, 84]) | {"network.encoder": "cnn"},
    "grid": toy("Pictures", shape=[7, 7, 3], in_dict=True) | {"network.encoder": "cnn"},
    "batch norm": {"network.encoder": "toy_encoders:Noisy"},
    "gru": {"network.encoder": "toy_encoders:Recurrent"},
}


def on_both(config, **options):
    return [train(config, backend="torch", device=each, **options) for each in ("cuda", "cpu")]


@pytest.mark.parametrize("option", OPTIONS)
def test_every_option_gives_the_cpus_updates(option):
    assert_same(*on_both(config_of(CLIPPING, OPTIONS[option])))


@pytest.mark.parametrize("option", ["default", "shared lstm", "gaussian"])
def test_value_pretraining_gives_the_cpus_updates(option):
    config = config_of(CLIPPING, OPTIONS[option], {"pretrain.max_steps": 96})
    assert_same(*on_both(config, phase="pretrain"))


@pytest.mark.parametrize("method", ["value", "imitation", "iql"])
def test_learning_from_a_dataset_gives_the_cpus_updates(method):
    pretrain = {"method": method, "dataset": "given", "gradient_steps": 20, "batch_size": 16}
    random = np.random.default_rng(0)
    dataset = [
        Recording(
            random.normal(size=(9, 4)).astype(np.float32),
            random.integers(2, size=(8, 1)).astype(np.float32),
            random.normal(size=8),
            True,
        )
        for _ in range(10)
    ]
    assert_same(*on_both(config_of({"pretrain": pretrain}), phase="pretrain", dataset=dataset))


@pytest.mark.parametrize("phase", ["pretrain", "train"])
@pytest.mark.parametrize("encoder", ["grid", "gru"])
def test_an_encoder_gives_the_cpus_updates(encoder, phase):
    config = config_of(ENCODERS[encoder], {"ppo.total_steps": 64, "pretrain.max_steps": 64})
    assert_same(*on_both(config, phase=phase))


@pytest.mark.parametrize("encoder", ENCODERS)
def test_an_encoder_leaves_the_ratio_at_1(encoder):
    rows, _ = train(config_of(ENCODERS[encoder], {"ppo.policy_lr": 0}), device="cuda")
    assert max(column(rows, "train/approx_kl")) < 1e-9


@pytest.mark.parametrize("settings", [{}, *ENCODERS.values()], ids=["none", *ENCODERS])
def test_a_run_repeats_and_resumes_exactly(settings):
    config = config_of(settings, {"ppo.total_steps": 512, "ppo.minibatch_size": 32})
    rows, whole = train(config, device="cuda")
    trainer = start(config, device="cuda")
    early = advance(trainer, 2)
    resumed = start(config, saved=trainer.blobs(), device="cuda")
    assert early + advance(resumed) == rows
    assert checkpoint_of(resumed) == whole


def test_checkpoints_move_between_devices():
    config = config_of()
    trainer = start(config, device="cuda")
    advance(trainer, 2)
    resumed = start(config, saved=trainer.blobs(), backend="torch")
    advance(resumed)
    whole = train(config, device="cuda")[1]
    np.testing.assert_allclose(weights(checkpoint_of(resumed)), weights(whole), 1e-2, 1e-3)
    assert evaluate(config, whole, device="cuda") == evaluate(config, whole, backend="torch")


def test_a_study_gives_the_cpus_scores(here):
    arms = {"constant": {}, "decay": {"schedule.policy_lr_final": 0.0}}
    on_gpu, on_cpu = (
        ppo_anneal.compare("CartPole-v1", arms, TINY | {"compute.device": device}).scores
        for device in ("cuda", "cpu")
    )
    for score in ("return_auc", "evaluation_return"):
        np.testing.assert_allclose(on_gpu[score], on_cpu[score], 1e-3)
