"""Fine-tuning from a checkpoint, and extending a finished run."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from projects import TINY, outputs, write_params

import ppo_anneal
from ppo_anneal import InputError
from ppo_anneal.ppo.checkpoint import read_checkpoint

ENV = "toy_envs:Spaces-v0"
LEARNS = TINY | {"ppo.policy_lr": 0.03, "env.normalize_observations": True}


def starting_from(path):
    return {"pretrain": {"method": "checkpoint", "checkpoint": path}}


def test_fine_tuning_is_an_arm_like_any_other(in_process):
    ppo_anneal.train(ENV, LEARNS | {"seeds": 7}, out="first")
    arms = {
        "scratch": {},
        "each_seed": starting_from("first/models/ppo"),
        "one_file": starting_from("first/models/ppo/seed_0.pt"),
    }
    changed = LEARNS | {"seeds": 7, "env.kwargs.max_episode_steps": 4}
    result = ppo_anneal.compare(ENV, arms, changed, out="second")
    areas = result.scores.pivot(index="seed", columns="arm", values="return_auc")
    assert (areas[["each_seed", "one_file"]].min(axis=1) > areas.scratch).all()
    for arm, seed in (("each_seed", 3), ("one_file", 0)):
        source = read_checkpoint(f"first/models/ppo/seed_{seed}.pt")
        start = read_checkpoint(f"second/models/ablation/comparison/{arm}/pretrained/seed_3.pt")
        for section in ("weights", "normalizers"):
            np.testing.assert_equal(start[section], source[section])
        assert not start["optimizers"]["policy.steps"]
    with pytest.raises(InputError, match=r"no file first/models/ppo/seed_7\.pt"):
        ppo_anneal.compare(ENV, arms, changed | {"seeds": 8})


def test_another_checkpoint_under_the_same_name_retrains(work):
    ppo_anneal.train(ENV, LEARNS, out="first")
    trained = []
    for seed in (0, 0, 1):
        Path("start.pt").write_bytes(Path(f"first/models/ppo/seed_{seed}.pt").read_bytes())
        work(), ppo_anneal.train(ENV, LEARNS | starting_from("start.pt"))
        trained.append(bool(work()))
    assert trained == [True, False, True]


RESCALED = {
    "name": "gymnasium.wrappers:RescaleAction",
    "kwargs": {"min_action": 0, "max_action": 1},
}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"env.wrappers": [RESCALED]}, r"the low bound of the action is \[-2.0\], not \[0.0\]"),
        ({"env.wrappers": ["gymnasium.wrappers:TimeAwareObservation"]}, r"the observation.*3.*4"),
        ({"network.hidden": [9]}, r"policy.hidden0.weight is \(8, 3\).*\(9, 3\)"),
        ({"network.activation": "tanh"}, "network.activation = relu, not tanh"),
    ],
)
def test_a_checkpoint_that_does_not_fit_is_refused_with_the_difference(change, message, in_process):
    ppo_anneal.train("Pendulum-v1", TINY | {"seeds": 1}, out="a")
    with pytest.raises(InputError, match=message):
        ppo_anneal.train("Pendulum-v1", TINY | change | starting_from("a/models/ppo/seed_0.pt"))


def test_a_finished_run_goes_on_with_its_optimisers_and_its_schedules_at_their_end(
    cli, here, work, monkeypatch
):
    write_params(here, {"env.id": ENV, "schedule.policy_lr_final": 1e-4})
    cli("train --out a")
    before, _ = pd.read_csv("a/data/train/telemetry.csv"), work()
    cli("train --resume a --total-steps 320")
    assert work()["train"] == 2 * 128
    after = pd.read_csv("a/data/train/telemetry.csv")
    pd.testing.assert_frame_equal(after.query("update < 3").reset_index(drop=True), before)
    assert after["schedule/policy_lr"].tolist() == pytest.approx([3e-4, 2e-4, 1e-4, 1e-4, 1e-4] * 2)
    assert read_checkpoint("a/models/ppo/seed_0.pt")["optimizers"]["policy.steps"] == 5 * 8
    assert "already finished" in cli("train --resume a")
    monkeypatch.setenv("PPO_ANNEAL_STORE", "off")
    cli("train -S ppo.extra_steps=128 --out b")
    assert outputs("a") == outputs("b")


def test_a_run_that_cannot_be_repeated_is_extended_from_its_own_files(cli, here, work):
    write_params(here, {"env.id": "toy_envs:Unrepeatable-v0"})
    cli("train --out a")
    for steps in (256, 320):
        before, _ = pd.read_csv("a/data/train/telemetry.csv"), work()
        cli(f"train --resume a --total-steps {steps}")
        assert work()["train"] == 2 * 64
        kept = pd.read_csv("a/data/train/telemetry.csv").query(f"step < {steps}")
        pd.testing.assert_frame_equal(kept.reset_index(drop=True), before)


def test_a_checkpoint_that_is_not_used_earns_a_remark(in_process, capsys):
    ppo_anneal.train(ENV, TINY | {"pretrain.checkpoint": "start.pt"})
    assert "does nothing without pretrain.method = checkpoint" in capsys.readouterr().err
