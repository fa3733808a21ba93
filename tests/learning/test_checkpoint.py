import io
import json
import subprocess
import sys
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from training import advance, checkpoint_of, config_of, evaluate, start, toy, train

from ppo_anneal import InputError, load_policy
from ppo_anneal.ppo.checkpoint import decode

FIXTURES = Path(__file__).parents[1] / "fixtures"


@pytest.fixture(scope="module")
def saved():
    return train(config_of({"schedule.value_clip_final": 0.2}))[1]


def resaved(content):
    buffer = io.BytesIO()
    torch.save(content, buffer)
    return buffer.getvalue()


def test_it_holds_everything_and_loads_with_weights_only(saved):
    content = torch.load(io.BytesIO(saved), weights_only=True)
    assert content["version"] == 3
    assert json.loads(content["settings"])["schedule"]["value_clip_final"] == 0.2
    assert content["position"] == {
        "stage": "train",
        "updates_done": 4,
        "updates": 4,
        "step": 128,
        "progress": 1,
    }
    assert content["optimizers"]["policy.steps"] == 32
    assert content["normalizers"]["values.count"] == 128


@settings(max_examples=10)
@given(
    st.lists(st.integers(1, 9), max_size=2),
    st.booleans(),
    st.none() | st.integers(1, 5),
    st.sampled_from(["box", "nested", "discrete"]),
)
def test_a_round_trip_keeps_every_byte(hidden, shared, lstm, action):
    run = config_of(
        toy("Spaces", action=action),
        {"network": {"hidden": hidden, "shared": shared, "lstm": lstm}},
    )
    trainer = start(run)
    advance(trainer, 1)
    assert checkpoint_of(start(run, saved=trainer.blobs())) == checkpoint_of(trainer)


class Trap:
    def __reduce__(self):
        return Path.touch, (Path("sprung"),)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: data[: len(data) // 2], "truncated"),
        (lambda data: b"", "truncated"),
        (
            lambda data: data[:2000] + bytes(255 - byte for byte in data[2000:2200]) + data[2200:],
            "damaged",
        ),
        (lambda data: resaved({"weight": torch.ones(1)}), "not a ppo-anneal checkpoint"),
        (
            lambda data: resaved({"format": "ppo-anneal", "version": 1, "trap": Trap()}),
            "not a ppo-anneal checkpoint",
        ),
        (lambda data: resaved({"format": "ppo-anneal", "version": 4}), "format 4.*upgrade"),
        (lambda data: resaved({"format": "ppo-anneal", "version": 1}), "lacks settings"),
    ],
)
def test_a_bad_file_is_refused_by_name(damage, message, saved, here):
    Path("bad.pt").write_bytes(damage(saved))
    with pytest.raises(InputError, match=f"bad.pt.*{message}"):
        load_policy("bad.pt")
    assert not Path("sprung").exists()


def test_the_first_format_still_loads_and_acts_the_same():
    """An LSTM with normalised observations on Pendulum. Never regenerate these two files."""
    policy = load_policy(FIXTURES / "checkpoint-v1.pt", gymnasium.make("Pendulum-v1"))
    recorded = json.loads((FIXTURES / "checkpoint-v1.json").read_text())
    for _ in range(2):
        policy.reset()
        actions = [policy.act(observation) for observation in recorded["observations"]]
        np.testing.assert_allclose(actions, recorded["actions"], atol=1e-5)
    assert not np.allclose(policy.act(recorded["observations"][0]), actions[0], atol=1e-4)


def test_the_first_format_is_evaluated_with_its_actions_unscaled():
    old = (FIXTURES / "checkpoint-v1.pt").read_bytes()
    trained = decode(old, "")["settings"]
    settings = {"env": trained["env"], "network": trained["network"]}
    plain, scaled = (config_of(settings, {"env.scale_actions": each}) for each in (False, True))
    assert evaluate(scaled, old) == evaluate(plain, old)


def test_a_new_process_acts_the_same_without_dvc_or_mlflow(here):
    trainer = start(config_of({"env.id": "Pendulum-v1", "env.normalize_observations": True}))
    advance(trainer)
    Path("a.pt").write_bytes(checkpoint_of(trainer))
    agent, named = trainer.agent, trainer.agent.named_weights
    seen = agent.network_inputs(np.float32([[0.5, -0.5, 3]]))[0].T
    hidden = np.maximum(named["policy.hidden0.weight"] @ seen + named["policy.hidden0.bias"], 0)
    mean = (named["policy.head.weight"] @ hidden + named["policy.head.bias"])[0]
    script = (
        "import sys, ppo_anneal; policy = ppo_anneal.load_policy('a.pt');"
        "print(*{policy.act([0.5, -0.5, 3]).item() for _ in range(50)});"
        "assert not {'dvc', 'mlflow', 'sympy'} & set(sys.modules)"
    )
    assert float(subprocess.check_output([sys.executable, "-c", script])) == pytest.approx(
        2 * mean.item(),
        rel=1e-5,  # 1 stands for a torque of 2
    )


def test_a_policy_obeys_masks_and_refuses_what_does_not_fit(saved, here):
    Path("a.pt").write_bytes(saved)
    policy = load_policy("a.pt")
    assert [policy.act(np.zeros(4), action_mask=mask) for mask in ([1, 0], [0, 1])] == [0, 1]
    with pytest.raises(InputError, match="4 features"):
        policy.act(np.zeros(3))
    with pytest.raises(InputError, match="does not match the environment"):
        load_policy("a.pt", gymnasium.make("Acrobot-v1"))
