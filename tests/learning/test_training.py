import numpy as np
import pytest
from training import (
    BACKENDS,
    SLOTS,
    advance,
    checkpoint_of,
    column,
    config_of,
    evaluate,
    iterate,
    start,
    toy,
    train,
    weights,
)

from ppo_anneal import RunError
from ppo_anneal.config.ppo import SCHEDULABLE
from ppo_anneal.ppo.checkpoint import decode

on_both_backends = pytest.mark.parametrize("backend", BACKENDS)


def values_of(trainer, observations):
    """In units of return."""
    seen = np.float32(observations)
    values, _ = trainer.backend.actor().predict(seen, np.zeros((len(seen), 0), np.float32))
    return trainer.agent.denormalize_values(values)


def test_weights_start_orthogonal():
    named = start(config_of({"network.hidden": [16, 16]})).agent.named_weights
    for name, gain in (("policy.hidden1", 2**0.5), ("policy.head", 0.01), ("value.head", 1)):
        rows = named[f"{name}.weight"] / gain
        np.testing.assert_allclose(rows @ rows.T, np.eye(len(rows)), atol=1e-5)


@pytest.mark.parametrize("name", SCHEDULABLE)
def test_a_schedule_acts_unless_it_ends_where_it_starts(name):
    base = {"network.shared": True, "ppo.policy_lr": 0.01}
    first = getattr(config_of(base).ppo, name)
    plain, flat, falling = (
        train(config_of(base, {f"schedule.{name}_final": final}))
        for final in (None, first, first / 1000)
    )
    assert np.array_equal(weights(plain[1]), weights(flat[1]))
    assert not np.array_equal(weights(plain[1]), weights(falling[1]))
    assert column(falling[0], f"schedule/{name}")[::3] == [first, first / 1000]


def test_the_adaptive_rate_follows_the_logged_kl_within_its_limits():
    limits = {"schedule.policy_lr_floor": 2e-3, "schedule.policy_lr_ceiling": 0.02}
    base, seen = {"ppo.total_steps": 32 * 25, "ppo.policy_lr": 0.005} | limits, set()
    for target in (1e-9, 2e-3, 1e3):
        rows, _ = train(config_of(base, {"schedule.policy_lr_target_kl": target}))
        rates, kls = column(rows, "schedule/policy_lr"), column(rows, "train/approx_kl")
        for rate, kl, following in zip(rates, kls, rates[1:], strict=False):
            factor = 1 / 1.5 if kl > 2 * target else 1.5 if kl < target / 2 else 1
            assert following == pytest.approx(np.clip(rate * factor, 2e-3, 0.02))
            seen |= {factor, following}
    assert seen >= {1 / 1.5, 1, 1.5, 2e-3, 0.02}


@on_both_backends
def test_the_value_clip_is_in_units_of_return(backend):
    def fractions(reward, clip):
        config = config_of(toy("Counter", lengths=[2], reward=reward), {"ppo.value_clip": clip})
        return column(train(config, backend=backend)[0], "train/value_clip_fraction")[1:]

    # With the value statistics in place, only the clip's size beside the rewards matters.
    assert min(fractions(700.0, 1e-3)) == 7 / 8  # all but the first minibatch of an update
    assert max(fractions(700.0, 100)) == max(fractions(7.0, 1)) == 0
    assert min(fractions(700.0, 1)) > 0


def test_constant_returns_are_no_divergence():
    rows, _ = train(config_of(toy("Counter", lengths=[1], reward=-200.0)))
    assert column(rows, "diverged") == [None] * 4


def test_predictions_stay_when_the_value_statistics_move():
    trainer, seen = start(config_of()), np.random.default_rng(0).normal(size=(5, 4))
    before = values_of(trainer, seen)
    trainer.agent.popart_update(np.array([900.0, 1100]))
    assert trainer.agent.value_scale == (1000, 100)
    np.testing.assert_allclose(values_of(trainer, seen), before, atol=1e-3)


def test_value_coef_does_not_reach_a_separate_policy():
    low, high = (
        train(config_of({"ppo.value_coef": own, "ppo.total_steps": 32}))[1] for own in (0.5, 50)
    )
    assert np.array_equal(weights(low, "policy"), weights(high, "policy"))


def test_a_shared_trunk_follows_the_policys_rate_and_reports_who_pulls_it():
    config = config_of({"network.shared": True, "ppo.policy_lr": 0, "ppo.normalize_values": False})
    (rows, checkpoint), fresh = train(config), checkpoint_of(start(config))
    assert np.array_equal(weights(checkpoint, "shared"), weights(fresh, "shared"))
    assert rows[0]["train/value_grad_share"] > 0.9
    rows, _ = train(config_of({"network.shared": True, "ppo.value_coef": 0}))
    assert rows[0]["train/value_grad_share"] == 0


@on_both_backends
@pytest.mark.parametrize(
    "network",
    [{}, {"network.lstm": 8, "network.lstm_chunk": 5}, {"network.lstm": 8, "network.shared": True}],
    ids=["mlp", "lstm", "shared lstm"],
)
@pytest.mark.parametrize(
    "env", [{}, toy("Spaces", action="nested"), SLOTS], ids=["plain", "nested", "masked"]
)
def test_the_update_sees_the_policy_and_values_of_the_rollout(env, network, backend):
    """With one gradient step in an update, its ratios are 1 and no value has moved."""
    noisy = {"ppo.action_noise": 0.5, "env.normalize_observations": True, "ppo.policy_lr": 0.01}
    one_step = {"ppo.epochs": 1, "ppo.minibatch_size": 99, "ppo.value_clip": 1e-3}
    rows, _ = train(config_of(env, network, noisy, one_step), backend=backend)
    assert column(rows, "train/ratio_max") == pytest.approx([1] * 4, abs=2e-5)
    assert max(column(rows, "train/approx_kl")) < 1e-9
    assert not any(column(rows, "train/value_clip_fraction"))


def test_no_return_is_logged_where_no_episode_ends():
    rows, _ = train(config_of(toy("Counter", lengths=[40])))
    assert column(rows, "train/episode_return") == [None, None, 40, None]


@on_both_backends
@pytest.mark.parametrize("ending", ["terminated", "truncated", "both"])
def test_every_row_of_a_rollout_is_real(ending, backend):
    plain = {"ppo.rollout_steps": 12, "ppo.normalize_values": False}
    trainer = start(config_of(toy("Counter", ending=ending), plain), backend=backend)
    (final,), batch = values_of(trainer, [[3]]), iterate(trainer).batch
    assert batch.observations.ravel().tolist() == [0, 0, 1, 1, 2, 2] * 4
    assert [episode[1:3] for episode in trainer.envs.finished] == [(3, 3)] * 8
    assert batch.returns[4] == pytest.approx(1 + 0.99 * final * (ending == "truncated"))


@pytest.mark.parametrize(
    "sizes",
    [
        {"ppo.minibatch_size": 31},
        {"ppo.minibatch_size": 999},
        {"ppo.rollout_steps": 1, "env.num_envs": 1, "ppo.total_steps": 3},
        {"network.lstm": 3, "ppo.rollout_steps": 17, "ppo.minibatch_size": 13},
    ],
    ids=str,
)
def test_sizes_need_not_divide(sizes):
    rows, checkpoint = train(config_of(sizes))
    assert not any(column(rows, "diverged"))
    assert np.isfinite(weights(checkpoint)).all()


@pytest.mark.parametrize("method", [False, True], ids=["info", "action_masks()"])
@on_both_backends
def test_masks_hold_in_training_and_evaluation(method, backend):
    run = config_of(toy("Masked", mask=[0, 1, 0, 1], method=method), {"ppo.policy_lr": 0})
    rows, checkpoint = train(run, backend=backend)  # the environment rejects an illegal action
    assert rows[0]["train/entropy"] == pytest.approx(0.6931, abs=1e-3)
    assert len(evaluate(run, checkpoint, backend=backend)) == 3


@pytest.mark.parametrize(
    ("env", "head"),
    [(toy("Masked", mask=[0] * 4), "action"), (toy("TwoHeads", used=["spare"]), "spare")],
)
@on_both_backends
def test_a_head_in_use_needs_a_legal_action(env, head, backend):
    with pytest.raises(RunError, match=f"no legal action on the head '{head}'"):
        train(config_of(env), backend=backend)


@on_both_backends
def test_an_unused_head_gets_no_gradient_and_adds_no_entropy(backend):
    trainer = start(config_of(toy("TwoHeads")), backend=backend)
    spare = trainer.agent.named_weights["policy.head.weight"][2:]
    before = spare.copy()
    (row,) = advance(trainer, 1)
    assert row["train/entropy"] == pytest.approx(0.6931, abs=1e-3)
    assert (row["train/entropy/spare"], row["train/grad_norm/spare"]) == (None, 0)
    assert row["train/grad_norm/op"] > 0
    assert np.array_equal(spare, before)
    rows, _ = train(config_of(toy("TwoHeads"), {"ppo.causal_credit": False}), backend=backend)
    assert rows[0]["train/entropy"] == pytest.approx(np.log(8), abs=1e-2)


def test_only_an_lstm_recalls():
    base = toy("Recall") | {
        "env.num_envs": 16,
        "ppo.total_steps": 2560,
        "ppo.minibatch_size": 64,
        "ppo.epochs": 4,
        "ppo.policy_lr": 0.01,
        "evaluate.episodes": 40,
    }
    returns = {}
    for lstm in (None, 8):
        run = config_of(base, {"network.lstm": lstm})
        returns[lstm] = np.mean(column(evaluate(run, train(run)[1]), "return"))
    assert returns[8] == 1
    assert returns[None] < 0.75


def test_cartpole_is_learned():
    run = config_of({"ppo.total_steps": 16_384}, base={})
    rows, checkpoint = train(run)
    assert rows[-1]["train/episode_return"] > 150
    assert np.mean(column(evaluate(run, checkpoint), "return")) > 200


def test_a_curriculum_reaches_the_environment_and_evaluation_uses_its_end():
    ramp = {"env.curriculum.reward": {"start": 1, "final": 4}}
    run = config_of(toy("Counter", lengths=[2]), ramp)
    rows, checkpoint = train(run)
    assert column(rows, "schedule/env.reward") == [1, 2, 3, 4]
    assert column(rows, "train/episode_return") == [2, 4, 6, 8]
    assert column(evaluate(run, checkpoint), "return") == [8] * 3


def test_rewards_are_normalised_but_logged_raw():
    small, large = (
        train(config_of(toy("Counter", reward=own), {"env.normalize_rewards": True}))[0][-1]
        for own in (1.0, 1000.0)
    )
    assert (small["train/episode_return"], large["train/episode_return"]) == (3, 3000)
    assert small["train/value_loss"] == pytest.approx(large["train/value_loss"], rel=1e-3)


@pytest.mark.parametrize("shared", [False, True])
def test_pretraining_fits_the_critic_and_never_the_policy(shared):
    run = config_of(
        toy("Counter"), {"network.shared": shared, "pretrain.episodes": 200, "ppo.value_lr": 0.02}
    )
    rows, checkpoint = train(run, phase="pretrain")
    assert rows[-2]["pretrain/episodes"] < 200 <= rows[-1]["pretrain/episodes"]
    fresh = checkpoint_of(start(run))
    for part in ("policy", "shared")[: 1 + shared]:
        assert np.array_equal(weights(checkpoint, part), weights(fresh, part))
    warm, cold = (advance(start(run, parent=parent), 1)[0] for parent in (checkpoint, None))
    assert warm["train/value_loss"] < cold["train/value_loss"] / 2
    assert decode(checkpoint, "")["normalizers"]["values.count"] == rows[-1]["step"]


def test_pretraining_ends_even_if_episodes_do_not():
    config = config_of(toy("Counter", lengths=[-1]), {"pretrain.max_steps": 64})
    trainer = start(config, phase="pretrain")
    assert len(advance(trainer)) == 2
    assert "pretrain.max_steps" in trainer.notes[0]
