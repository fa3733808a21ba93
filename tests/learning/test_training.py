import numpy as np
import pytest
import torch
from learners import SLOTS, advance, evaluate, run_of, start, toy, train, weights

from ppo_anneal import RunError
from ppo_anneal.learning import update
from ppo_anneal.learning.checkpoint import decode
from ppo_anneal.learning.coefficients import Coefficients
from ppo_anneal.learning.samples import prepare
from ppo_anneal.learning.training import ValuePretraining
from ppo_anneal.networks import kernels
from ppo_anneal.settings.schedules import SCHEDULABLE


def column(rows, name):
    return [row[name] for row in rows]


@pytest.fixture
def minibatches(monkeypatch):
    """(what the network made of it, the minibatch, the coefficients), for every gradient step."""
    seen, gradients = [], update.ppo_gradients

    def watched(heads, outputs, values, batch, coefficients, per_head):
        result = gradients(heads, outputs, values, batch, coefficients, per_head)
        seen.append((result[0], batch, coefficients))
        return result

    monkeypatch.setattr(update, "ppo_gradients", watched)
    return seen


def test_a_rate_that_ends_at_zero_moves_no_policy_weight():
    settings = {
        "ppo.total_steps": 10_000,
        "ppo.epochs": 1,
        "schedule.policy_lr_final": 0,
        "ppo.weight_decay.policy": 0.1,
    }
    course = start(run_of(settings, base={}))
    (rows,) = advance(course, 4)
    before = course.snapshot(0)
    rows += advance(course)[0]
    assert column(rows, "schedule/policy_lr") == pytest.approx([3e-4, 2.25e-4, 1.5e-4, 7.5e-5, 0])
    assert rows[-1]["schedule/policy_lr"] == 0
    assert torch.equal(weights(before, "policy"), weights(course.results[0], "policy"))
    assert not torch.equal(weights(before, "value"), weights(course.results[0], "value"))


@pytest.mark.parametrize("name", SCHEDULABLE)
def test_a_schedule_acts_unless_it_ends_where_it_starts(name):
    base = {"network.shared": True, "ppo.policy_lr": 0.01}
    first = getattr(run_of(base).ppo, name)
    plain, flat, falling = (
        train(run_of(base, {f"schedule.{name}_final": final}))
        for final in (None, first, first / 1000)
    )
    assert torch.equal(weights(plain[1]), weights(flat[1]))
    assert not torch.equal(weights(plain[1]), weights(falling[1]))
    assert column(falling[0], f"schedule/{name}")[::3] == [first, first / 1000]


def test_a_tiny_value_clip_is_in_units_of_return(minibatches):
    course = start(run_of(toy("Counter", lengths=[2], reward=700.0), {"ppo.value_clip": 1e-3}))
    (rows,) = advance(course)
    clipped = [
        ((now.values - batch.values).abs() > own.value_clip).any()
        for now, batch, own in minibatches
    ]
    assert not any(clipped[::8])
    assert all(clipped[7::8])
    assert minibatches[-1][
        2
    ].value_clip.item() * course.agents.value_moments.std.item() == pytest.approx(1e-3)
    assert 0 < rows[0]["train/value_clip_fraction"] < 1
    assert rows[0]["train/value_loss"] > 500**2


def test_constant_returns_are_no_divergence():
    rows, _ = train(run_of(toy("Counter", lengths=[1], reward=-200.0)))
    assert column(rows, "diverged") == [None] * 4


def test_predictions_stay_when_the_value_statistics_move():
    agents, seen = (
        start(run_of()).agents,
        np.float32(np.random.default_rng(0).normal(size=(1, 5, 4))),
    )

    def predictions():
        values = agents.predict(seen, agents.blank_state(5), np.zeros((1, 5))).values
        return agents.value_moments.denormalize(values.numpy())

    before = predictions()
    agents.track_values(np.array([[900.0, 1100]]))
    assert agents.value_moments.mean.item() == 1000
    np.testing.assert_allclose(predictions(), before, atol=1e-3)


@pytest.mark.parametrize("shared", [False, True])
def test_the_kl_stop_halts_one_learner_before_the_offending_step(shared):
    base = {"ppo.epochs": 4, "network.shared": shared, "ppo.policy_lr": 0.01}
    course = start([run_of(base, {"ppo.target_kl": 1e-8}), run_of(base)], [0, 0])
    (stopped,), (free,) = advance(course, 1)
    assert (stopped["train/policy_steps"], stopped["train/kl_stopped"]) == (1, 1)
    assert (free["train/policy_steps"], free["train/kl_stopped"]) == (16, None)
    steps = {name: adam.steps[0].item() for name, adam in course.optimizers.items()}
    assert steps == (
        {"policy": 1, "value": 1, "shared": 1} if shared else {"policy": 1, "value": 16}
    )


def test_value_coef_does_not_reach_a_separate_policy():
    low, high = (
        train(run_of({"ppo.value_coef": own, "ppo.total_steps": 32}))[1] for own in (0.5, 50)
    )
    assert torch.equal(weights(low, "policy"), weights(high, "policy"))


def test_a_shared_trunk_follows_the_policys_rate_and_reports_who_pulls_it():
    run = run_of({"network.shared": True, "ppo.policy_lr": 0, "ppo.normalize_values": False})
    rows, checkpoint = train(run)
    assert torch.equal(weights(checkpoint, "shared"), weights(start(run).snapshot(0), "shared"))
    assert rows[0]["train/value_grad_share"] > 0.9
    assert (
        train(run_of({"network.shared": True, "ppo.value_coef": 0}))[0][0]["train/value_grad_share"]
        == 0
    )


@pytest.mark.parametrize("group", ["policy", "shared", "value"])
def test_weight_decay_shrinks_only_its_group(group):
    base = {
        "network.shared": True,
        "ppo.total_steps": 32,
        "ppo.minibatch_size": 32,
        "ppo.epochs": 1,
    }
    plain, decayed = (
        train(run_of(base, {f"ppo.weight_decay.{group}": own}))[1] for own in (0, 100)
    )
    for name in ("policy", "shared", "value"):
        assert (weights(decayed, name).norm() < weights(plain, name).norm()) == (name == group)


@pytest.mark.parametrize(
    "network",
    [{}, {"network.lstm": 8, "network.lstm_chunk": 5}, {"network.lstm": 8, "network.shared": True}],
    ids=str,
)
@pytest.mark.parametrize(
    "env", [{}, toy("Spaces", action="nested"), SLOTS], ids=["plain", "nested", "masked"]
)
def test_ratios_start_at_one(env, network, minibatches):
    noisy = {"ppo.action_noise": 0.5, "env.normalize_observations": True, "ppo.policy_lr": 0.01}
    course = start(run_of(env, network, noisy))
    for _ in range(4):
        minibatches.clear()
        advance(course, 1)
        now, batch, _ = minibatches[0]
        assert ((now.log_probs - batch.log_probs).sum(1).exp() - 1).abs().max() < 1e-5
        torch.testing.assert_close(now.values, batch.values)


def test_no_return_is_logged_where_no_episode_ends():
    rows, _ = train(run_of(toy("Counter", lengths=[40])))
    assert column(rows, "train/episode_return") == [None, None, 40, None]


@pytest.mark.parametrize("ending", ["terminated", "truncated", "both"])
def test_every_row_of_a_rollout_is_real(ending):
    course = start(
        run_of(
            toy("Counter", ending=ending), {"ppo.rollout_steps": 12, "ppo.normalize_values": False}
        )
    )
    agents = course.agents
    final = agents.predict(
        np.float32([[[3]]]), agents.blank_state(1), np.zeros((1, 1))
    ).values.item()
    course.rollout.collect(0)
    samples = prepare(course.rollout, 0.95).samples
    assert samples.observations.ravel().tolist() == [0, 0, 1, 1, 2, 2] * 4
    assert [own.item() for own in course.rollout.finished_episodes()] == [8, 24, 24]
    assert samples.targets[0, 0, 4].item() == pytest.approx(
        1 + 0.99 * final * (ending == "truncated")
    )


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
    rows, checkpoint = train(run_of(sizes))
    assert not any(column(rows, "diverged"))
    assert weights(checkpoint).isfinite().all()


@pytest.mark.parametrize("method", [False, True], ids=["info", "action_masks()"])
def test_masks_hold_in_training_and_evaluation(method):
    run = run_of(toy("Masked", mask=[0, 1, 0, 1], method=method), {"ppo.policy_lr": 0})
    rows, checkpoint = train(run)  # the environment rejects an illegal action
    assert rows[0]["train/entropy"] == pytest.approx(0.6931, abs=1e-3)
    assert len(evaluate(run, checkpoint)) == 3


@pytest.mark.parametrize(
    ("env", "head"),
    [(toy("Masked", mask=[0] * 4), "action"), (toy("TwoHeads", used=["spare"]), "spare")],
)
def test_a_head_in_use_needs_a_legal_action(env, head):
    with pytest.raises(RunError, match=f"no legal action on the head '{head}'"):
        train(run_of(env))


def test_an_unused_head_gets_no_gradient_and_adds_no_entropy_or_kl(minibatches):
    course = start(run_of(toy("TwoHeads")))
    head = course.agents.network.policy_head
    before = head.weight.data[:, 2:].clone()
    ((row,),) = advance(course, 1)
    assert row["train/entropy"] == pytest.approx(0.6931, abs=1e-3)
    assert (row["train/entropy/spare"], row["train/grad_norm/spare"]) == (None, 0)
    assert row["train/grad_norm/op"] > 0
    assert torch.equal(head.weight.data[:, 2:], before)
    _, batch, _ = minibatches[-1]
    assert not update.log_ratios(batch.log_probs + torch.tensor([[0.0], [5.0]]), batch).any()
    without = train(run_of(toy("TwoHeads"), {"ppo.causal_credit": False}))[0][0]
    assert without["train/entropy"] == pytest.approx(np.log(8), abs=1e-2)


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
        run = run_of(base, {"network.lstm": lstm})
        returns[lstm] = np.mean(column(evaluate(run, train(run)[1]), "return"))
    assert returns[8] == 1
    assert returns[None] < 0.75


def test_cartpole_is_learned():
    run = run_of({"ppo.total_steps": 16_384}, base={})
    rows, checkpoint = train(run)
    assert rows[-1]["train/episode_return"] > 150
    assert np.mean(column(evaluate(run, checkpoint), "return")) > 200


def test_a_curriculum_reaches_the_environment_and_evaluation_uses_its_end():
    ramp = {"env.curriculum.reward": {"start": 1, "final": 4}}
    run = run_of(toy("Counter", lengths=[2]), ramp)
    rows, checkpoint = train(run)
    assert column(rows, "schedule/env.reward") == [1, 2, 3, 4]
    assert column(rows, "train/episode_return") == [2, 4, 6, 8]
    assert column(evaluate(run, checkpoint), "return") == [8] * 3


def test_rewards_are_normalised_but_logged_raw():
    small, large = (
        train(run_of(toy("Counter", reward=own), {"env.normalize_rewards": True}))[0][-1]
        for own in (1.0, 1000.0)
    )
    assert (small["train/episode_return"], large["train/episode_return"]) == (3, 3000)
    assert small["train/value_loss"] == pytest.approx(large["train/value_loss"], rel=1e-3)


@pytest.mark.parametrize("shared", [False, True])
def test_pretraining_fits_the_critic_and_never_the_policy(shared):
    run = run_of(
        toy("Counter"), {"network.shared": shared, "pretrain.episodes": 200, "ppo.value_lr": 0.02}
    )
    rows, checkpoint = train(run, kind=ValuePretraining)
    assert rows[-2]["pretrain/episodes"] < 200 <= rows[-1]["pretrain/episodes"]
    fresh = start(run).snapshot(0)
    for part in ("policy", "shared")[: 1 + shared]:
        assert torch.equal(weights(checkpoint, part), weights(fresh, part))
    warm, cold = (advance(start(run, starts=starts), 1)[0][0] for starts in ([checkpoint], []))
    assert warm["train/value_loss"] < cold["train/value_loss"] / 2
    assert decode(checkpoint, "")["normalizers"]["values.count"] == rows[-1]["step"]


def test_pretraining_ends_even_if_episodes_do_not():
    course = start(
        run_of(toy("Counter", lengths=[-1]), {"pretrain.max_steps": 64}), kind=ValuePretraining
    )
    assert len(advance(course)[0]) == 2
    assert "pretrain.max_steps" in course.notes[0]


@pytest.mark.parametrize("network", [{}, {"network.shared": True, "network.lstm": 4}], ids=str)
def test_an_update_never_reads_from_the_device(network):
    """Meta tensors hold no data, so any `.item()`, branch or copy to the host would raise."""
    run = run_of(SLOTS, network, {"ppo.target_kl": 0.01})
    host = start(run)
    host.rollout.collect(0)
    experience = torch.utils._pytree.tree_map_only(
        torch.Tensor, lambda own: own.to("meta"), prepare(host.rollout, 0.9)
    )
    course = start(run, device=torch.device("meta"))
    coefficients = Coefficients(*torch.ones(6, 1, 1, 1, device="meta"))
    orders = torch.zeros(1, 1, len(experience.chunks), dtype=torch.long, device="meta")
    measured = course.updater.update(experience, orders, coefficients)
    with pytest.raises(NotImplementedError, match="meta"):
        measured.read()


def test_the_device_kernels_train_like_the_cpus(monkeypatch):
    run = run_of({"network.lstm": 4, "ppo.target_kl": 1e-5})
    ours = train(run)[1]
    monkeypatch.setattr(kernels, "on_host", lambda tensor: False)
    torch.testing.assert_close(weights(train(run)[1]), weights(ours), atol=1e-4, rtol=1e-3)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_checkpoints_move_between_devices():
    run, gpu = run_of(), torch.device("cuda")
    course = start(run, device=gpu)
    advance(course, 2)
    resumed = start(run, starts=[course.snapshot(0)])
    advance(resumed)
    torch.testing.assert_close(
        weights(resumed.results[0]), weights(train(run, device=gpu)[1]), atol=1e-3, rtol=1e-2
    )


def test_compiling_changes_no_result_beyond_rounding(monkeypatch):
    """Traced as one graph. Generating C++ from it takes too long for a test."""
    compile_ = torch.compile
    monkeypatch.setattr(
        torch, "compile", lambda f, **kw: compile_(f, backend="eager", fullgraph=True, **kw)
    )
    torch.testing.assert_close(
        weights(train(run_of(), compile=True)[1]), weights(train(run_of())[1])
    )
